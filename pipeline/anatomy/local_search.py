"""The last few millimetres of a registration.

Joint label fusion searches each voxel's neighbourhood for the best-matching patch of each atlas.
Here a smooth field of shifts does that search, by Gauss-Newton steps, at a fraction of the cost.
A field is given at knots, one at the centre of each block of `KNOT_VOXELS` cubed voxels.
"""

from itertools import product

import numpy as np
from scipy import ndimage, sparse

KNOT_VOXELS = 3

# For each level: the blur in voxels, the stride between the voxels compared, the number of steps,
# and the smoothing of each step in knots.
_LEVELS = ((1.6, 3, 12, 1.7), (1.0, 2, 8, 1.2), (0.0, 1, 4, 0.9))
_FIELD_SMOOTHING_KNOTS = 0.38
_DAMPING = 0.01  # a squared gradient: flatter parts of the image follow their neighbours
_MISMATCH_WEIGHT = 0.3  # of the squared error, which limits a step as in the demons algorithm


def to_voxels(field: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A field of shape (3, knots...) at every voxel; linear, also beyond the outer knots."""
    for axis, count in reversed(list(enumerate(shape, 1))):
        lower, share = _between_knots(np.arange(count), field.shape[axis])
        slope = np.diff(field, axis=axis).take(lower, axis)
        field = field.take(lower, axis) + slope * share.reshape(-1, *[1] * (3 - axis))
    return field


def refine(fixed: np.ndarray, moving: np.ndarray, band: np.ndarray) -> np.ndarray:
    """Shifts in voxels that make `moving`, read at shifted places, like `fixed` in the band."""
    knots = tuple(-(-count // KNOT_VOXELS) for count in fixed.shape)
    shift = np.zeros((*knots, 3), np.float32)
    for blur, stride, steps, smoothing in _LEVELS:
        here, there = (
            ndimage.gaussian_filter(image, blur, truncate=2) for image in (fixed, moving)
        )
        voxels = np.argwhere(band[::stride, ::stride, ::stride]) * stride
        weights = _knot_weights(voxels, knots)
        spread = weights.T * np.float32((stride / KNOT_VOXELS) ** 3)
        wanted = here[tuple(voxels.T)]
        slope_here = _slope(here, voxels)
        for _ in range(steps):
            places = voxels + weights @ shift.reshape(-1, 3)
            error = (wanted - ndimage.map_coordinates(there, places.T, order=1, mode="nearest"))[
                :, None
            ]
            slope = (slope_here + _slope(there, (places + 0.5).astype(np.intp))) / 2
            firmness = np.einsum("ij,ij->i", slope, slope)[:, None] + _MISMATCH_WEIGHT * error**2
            sums = (spread @ np.hstack([error * slope, firmness])).reshape(*knots, 4)
            sums = _smooth(sums, smoothing)
            shift = _smooth(
                shift + 2 * sums[..., :3] / (sums[..., 3:] + _DAMPING), _FIELD_SMOOTHING_KNOTS
            )
    return np.moveaxis(shift, -1, 0)


def _smooth(field: np.ndarray, knots: float) -> np.ndarray:
    return ndimage.gaussian_filter(field, knots, truncate=2.5, axes=(0, 1, 2))


def _slope(image: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    flat = np.ravel_multi_index(tuple(voxels.T), image.shape, mode="clip")
    strides = (image[0].size, image.shape[2], 1)
    rises = [image.take(flat + s, mode="clip") - image.take(flat - s, mode="clip") for s in strides]
    return np.stack(rises, axis=1) / 2


def _between_knots(
    voxels: np.ndarray, knots: int | tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The knot below each voxel, and the share of the way to the next."""
    place = (voxels - (KNOT_VOXELS - 1) / 2) / KNOT_VOXELS
    lower = place.astype(np.intp).clip(0, np.subtract(knots, 2))
    return lower, (place - lower).astype(np.float32)


def _knot_weights(voxels: np.ndarray, knots: tuple[int, ...]) -> sparse.csr_array:
    """The matrix that interpolates a field from the knots to the voxels."""
    lower, share = _between_knots(voxels, knots)
    z, y, x = np.stack([1 - share, share], axis=-1).clip(0, 1).swapaxes(0, 1)
    weights = z[:, :, None, None] * y[:, None, :, None] * x[:, None, None, :]
    corners = np.ravel_multi_index(tuple(np.transpose(list(product((0, 1), repeat=3)))), knots)
    columns = np.ravel_multi_index(tuple(lower.T), knots)[:, None] + corners
    rows = np.arange(len(voxels) + 1) * len(corners)
    return sparse.csr_array((weights.ravel(), columns.ravel(), rows), (len(voxels), np.prod(knots)))
