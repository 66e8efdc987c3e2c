"""Reading an image at fixed offsets from many voxels at once."""

import numpy as np
from numpy.typing import ArrayLike


def around(image: np.ndarray, voxels: np.ndarray, offsets: ArrayLike) -> np.ndarray:
    """Shaped (offsets, voxels). Beyond the image, its edge repeats."""
    steps = np.asarray(offsets)
    reach = int(np.abs(steps).max())
    padded = np.pad(image, reach, mode="edge")
    strides = np.array([padded[0].size, padded.shape[2], 1])
    flat = (voxels + reach) @ strides
    values = np.empty((len(steps), len(voxels)), image.dtype)
    for row, step in zip(values, steps @ strides, strict=True):
        padded.take(flat + step, out=row, mode="clip")
    return values
