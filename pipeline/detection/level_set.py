"""Step 4 of the paper: a surface grows from a seed until it meets the border of the node.

The surface moves outwards where the tissue is like that at the seed, inwards where it is not, and
against its own curvature. Attenuation alone lets it run into a vessel or muscle that the node
touches, so it also needs a prior: the detector's, or else the extent that rays from the seed see.
"""

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from pipeline.volume import AIR_HU, Grid, Volume

SPACING_MM = 1.0

_REACH_MM = 30.0  # from a lone seed: half the long axis of the largest discrete nodes
_MARGIN_MM = 3.0  # around the prior, so that the surface never meets the edge of the patch
_DENOISING_MM = 0.9
_SEED_RADIUS_MM = 2.5
_FAT_HU = -110.0  # the lower border is halfway from the node to this
_BRIGHTER_HU = 55.0  # this much above the node is enhanced blood or bone
_FULL_SPEED_HU = 20.0  # this far from either border, the surface moves at full speed
_CURVATURE_WEIGHT = 0.3  # more, and small noisy nodes shrink to nothing
_MAX_ITERATIONS = 150
_SETTLED_RMS = 0.01
_RAYS = 128
_RAY_SLACK = 1.2  # this far beyond the fitted ellipsoid, the surface has left the node
_RAY_STOP_SPEED = 0.7  # rays also stop at the faint line between a node and its neighbour
_SOUND_RAYS = 0.3  # at least this share of rays, the shortest, end at the node's own border
_LONGEST_RAY = 1.4  # times the longest of those
_FITTING_ROUNDS = 3


def segment_from_seed(scan: Volume, seed_lps_mm: ArrayLike) -> Volume:
    """The node around a point, as membership on a crop of the scan: the contour runs at 0.5."""
    seed = np.asarray(seed_lps_mm, float)
    index = scan.grid.to_index(seed)
    if not ((index >= -0.5) & (index <= np.array(scan.grid.shape) - 0.5)).all():
        raise ValueError(f"the seed {seed.round(1).tolist()} lies outside the scan")
    patch = scan.linear(Grid.covering(seed - _REACH_MM, seed + _REACH_MM, SPACING_MM), fill=AIR_HU)
    start = _seed_distance(patch.grid, seed)
    speed = _tissue_speed(patch.array, start < 0)
    speed = np.minimum(speed, np.where(start < 0, 1, _ray_prior(speed)))
    return onto_scan(patch.with_array(_evolve(start, speed)), scan.grid)


def segment_within(scan: Volume, prior: Volume) -> tuple[Volume, Volume]:
    """A CT patch and the membership of its node, on one grid of `SPACING_MM`.

    The prior runs from -1 (not this node) to 1 (surely it); its core is the seed.
    """
    inside = prior.grid.to_lps(np.argwhere(prior.array > 0))
    grid = Grid.covering(inside.min(0) - _MARGIN_MM, inside.max(0) + _MARGIN_MM, SPACING_MM)
    patch, belief = scan.linear(grid, fill=AIR_HU), prior.linear(grid, fill=-1).array
    depth_mm = ndimage.distance_transform_edt(belief > 0, sampling=SPACING_MM)
    core = depth_mm >= depth_mm.max() / 2
    speed = np.minimum(_tissue_speed(patch.array, core), belief)
    start = np.where(core & (speed > 0), -0.5, 0.5)
    return patch, patch.with_array(_evolve(start, speed))


def onto_scan(membership: Volume, scan: Grid) -> Volume:
    """The membership on the smallest crop of the scan's grid that holds it."""
    inside = np.argwhere(membership.array > 0)
    points = membership.grid.to_lps(inside) if len(inside) else membership.grid.corners_lps_mm
    return membership.linear(scan.crop(scan.box_around(points, scan.spacing_mm)))


def _seed_distance(grid: Grid, seed_lps_mm: np.ndarray) -> np.ndarray:
    offsets = np.indices(grid.shape).T - grid.to_index(seed_lps_mm)
    return np.linalg.norm(offsets, axis=-1).T * SPACING_MM - _SEED_RADIUS_MM


def _tissue_speed(hu: np.ndarray, seed: np.ndarray) -> np.ndarray:
    # Air is clipped first: blurred in, it would eat into a node that lies against a lung.
    smooth = ndimage.gaussian_filter(hu.clip(2 * _FAT_HU), _DENOISING_MM / SPACING_MM)
    node_hu = np.median(smooth[seed])
    room_hu = np.minimum(smooth - (node_hu + _FAT_HU) / 2, node_hu + _BRIGHTER_HU - smooth)
    return (room_hu / _FULL_SPEED_HU).clip(-1, 1)


def _ray_prior(speed: np.ndarray) -> np.ndarray:
    """Positive within an ellipsoid fitted to where rays from the patch's centre leave the node."""
    rays = np.random.default_rng(0).normal(size=(_RAYS // 2, 3))
    rays = np.concatenate([rays, -rays]) / np.tile(np.linalg.norm(rays, axis=1), 2)[:, None]
    steps = np.arange(2, _REACH_MM / SPACING_MM, 0.5)
    centre = (np.array(speed.shape) - 1) / 2
    for _ in range(_FITTING_ROUNDS):
        points = centre + rays[:, None] * steps[:, None]
        left = (
            ndimage.map_coordinates(speed, np.moveaxis(points, -1, 0), order=1, cval=-1)
            < _RAY_STOP_SPEED
        )
        length = np.where(left.any(1), steps[left.argmax(1)], steps[-1])
        ends = (
            centre
            + rays * np.minimum(length, _LONGEST_RAY * np.quantile(length, _SOUND_RAYS))[:, None]
        )
        centre = ends.mean(0)
    # Points spread over an ellipsoid have a third of each squared semi-axis as their variance.
    form = np.linalg.inv(3 * np.cov(ends.T))
    offsets = np.moveaxis(np.indices(speed.shape), 0, -1) - centre
    radius = np.sqrt(((offsets @ form) * offsets).sum(-1))
    return ((_RAY_SLACK - radius) / (_RAY_SLACK - 1) * 2).clip(-1, 1)


def _evolve(start: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Membership after the surface, at first where `start` is zero, has settled."""
    if start.min() >= 0:
        return np.zeros(start.shape, np.float32)
    # ITK's speed is the feature's distance from the nearer threshold: here, the feature itself.
    surface = sitk.ThresholdSegmentationLevelSet(
        sitk.GetImageFromArray(start.astype(np.float32)),
        sitk.GetImageFromArray(speed.astype(np.float32)),
        lowerThreshold=0,
        upperThreshold=4,
        maximumRMSError=_SETTLED_RMS,
        curvatureScaling=_CURVATURE_WEIGHT,
        numberOfIterations=_MAX_ITERATIONS,
    )
    return (0.5 - sitk.GetArrayFromImage(surface) / 3).clip(0, 1).astype(np.float32)
