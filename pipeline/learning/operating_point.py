"""The confidence from which a method reports."""

import numpy as np
from numpy.typing import ArrayLike


def operating_point(false_confidences: ArrayLike, allowed: float, lowest: float) -> float:
    """The lowest confidence, in thousandths, that lets at most `allowed` false reports pass."""
    too_many = np.sort(false_confidences)[::-1][int(allowed) :]
    return max(lowest, float(np.floor(too_many.max(initial=0) * 1000) + 1) / 1000)
