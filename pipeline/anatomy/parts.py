"""An anatomy map as clouds of points, with the stray islands of each structure left out."""

import numpy as np
from scipy import ndimage

from pipeline.anatomy.structures import Structure
from pipeline.volume import CORNERS, Volume

MIN_SHARE_OF_LARGEST = 0.25  # a smaller piece is an island; a larger one, a vessel with a gap
MIN_PART_ML = 0.2
NO_POINTS = np.empty((0, 3))


def parts_of(anatomy: Volume) -> dict[Structure, np.ndarray]:
    """The LPS voxel centres of each traced structure; empty for one that is missing."""
    parts = {}
    for value, box in enumerate(ndimage.find_objects(anatomy.array, Structure.MASS), start=1):
        parts[Structure(value)] = NO_POINTS
        if box:
            pieces, _ = ndimage.label(anatomy.array[box] == value, CORNERS)
            sizes_ml = np.bincount(pieces.ravel()) * anatomy.grid.voxel_ml
            sizes_ml[0] = 0
            keep = sizes_ml >= max(sizes_ml.max() * MIN_SHARE_OF_LARGEST, MIN_PART_ML)
            parts[Structure(value)] = anatomy.grid.crop(box).to_lps(np.argwhere(keep[pieces]))
    return parts
