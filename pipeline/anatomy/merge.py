"""One anatomy map from the threshold stage's labels and a method's."""

import numpy as np

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.structures import Structure
from pipeline.volume import Volume


def merge_anatomy(chest: Chest, traced: Volume) -> Volume:
    """On the traced labels' grid. They win, as contrast passes for bone, except over airways."""
    threshold = chest.labels.nearest(traced.grid).array
    keep = (traced.array > 0) & (traced.array <= Structure.MASS) & (threshold != Structure.AIRWAYS)
    return traced.with_array(np.where(keep, traced.array, threshold).astype(np.uint8))
