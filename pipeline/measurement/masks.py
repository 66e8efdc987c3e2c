"""Small operations on memberships and masks."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from pipeline.measurement.contour import LEVEL
from pipeline.volume import IN_SLICE, Box, Grid, Volume, box_between, widened


def mask_of(membership: Volume) -> Volume:
    return membership.with_array(membership.array > LEVEL)


def trimmed(membership: Volume) -> Volume:
    """Cut to what lies inside the contour and one voxel around it, which places the contour."""
    (box,) = ndimage.find_objects((membership.array > LEVEL).view(np.uint8))
    return membership.crop(widened(box, 1))


def filled(mask: np.ndarray) -> np.ndarray:
    """With the holes of each slice filled."""
    return ndimage.binary_fill_holes(mask, IN_SLICE)


def centroid_lps_mm(mask: Volume) -> np.ndarray:
    return mask.grid.to_lps(np.argwhere(mask.array).mean(0))


def place_in(grid: Grid, crop: Grid) -> Box:
    """Where a crop of the grid lies in it."""
    start = np.rint(grid.to_index(crop.origin_lps_mm)).astype(int)
    return box_between(start, start + crop.shape)


def labelled_parts(labels: Volume) -> dict[int, Volume]:
    """The mask of each value of a label map, cut to size."""
    return {
        value: Volume(labels.array[box] == value, labels.grid.crop(box))
        for value, box in enumerate(ndimage.find_objects(labels.array), 1)
        if box
    }


def share_on(mask: Volume, other: Volume) -> float:
    """The share of a mask that lies where a volume on any grid is not zero."""
    return float(np.mean(other.nearest(mask.grid).array[mask.array] != 0))


def distance_mm(mask: Volume, lps_mm: ArrayLike) -> float:
    """From a point to the nearest face of a mask's voxels; 0 inside."""
    gaps = np.abs(np.argwhere(mask.array) - mask.grid.to_index(lps_mm)) - 0.5
    return float(np.linalg.norm(gaps.clip(min=0) * mask.grid.spacing_mm, axis=1).min())
