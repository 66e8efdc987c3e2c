"""What the network takes and gives. Training and inference must agree on all of it."""

import numpy as np
from numpy.typing import ArrayLike

from pipeline.anatomy.structures import Structure
from pipeline.volume import Box, box_between

FINE_SPACING_MM = np.array([2.5, 1.0, 1.0])  # CT going in, and the lesion map coming out
COARSE_SPACING_MM = np.array([2.5, 2.0, 2.0])  # position going in; classes and seams coming out
FINE_MULTIPLE = np.array([8, 16, 16])  # three halvings below the coarse grid

NODE_CLASS = Structure.MASS + 1  # classes below it are background and the traced structures
CLASSES = NODE_CLASS + 1

INPUTS = ("hu", "from_carina_mm")
OUTPUTS = ("classes", "lesion", "seam")


def whole_blocks(box: Box, block: ArrayLike) -> Box:
    """The box grown until it starts and ends on multiples of the block's size."""
    low, high = np.array([(part.start, part.stop) for part in box]).T
    size = np.asarray(block)
    return box_between(low // size * size, -(-high // size) * size)


def coarse_box(fine: Box) -> Box:
    z, y, x = fine
    return z, slice(y.start // 2, y.stop // 2), slice(x.start // 2, x.stop // 2)
