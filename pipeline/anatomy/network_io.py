"""What the network takes and gives. Training and inference must agree on all of it."""

import numpy as np

from pipeline.anatomy.structures import Structure

FINE_SPACING_MM = np.array([2.5, 1.0, 1.0])  # CT going in, and the lesion map coming out
COARSE_SPACING_MM = np.array([2.5, 2.0, 2.0])  # position going in; classes and seams coming out
FINE_MULTIPLE = np.array([8, 16, 16])  # three halvings below the coarse grid

NODE_CLASS = Structure.MASS + 1  # classes below it are background and the traced structures
CLASSES = NODE_CLASS + 1

INPUTS = ("hu", "from_carina_mm")
OUTPUTS = ("classes", "lesion", "seam")
