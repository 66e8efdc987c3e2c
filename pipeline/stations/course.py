"""The course of a structure that runs head to foot."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

SMOOTHING_SLICES = 1.5  # so that borders drawn from a course leave no stripes


@dataclass(frozen=True, eq=False)
class Course:
    """Its centre and walls at each height, in LPS millimetres; held level beyond its ends."""

    heights_mm: np.ndarray
    centres_mm: np.ndarray  # (x, y) for each height
    lows_mm: np.ndarray
    highs_mm: np.ndarray

    @classmethod
    def of(cls, points_lps_mm: np.ndarray) -> Self:
        """From the voxel centres of a structure on axial slices."""
        points = points_lps_mm[np.argsort(points_lps_mm[:, 2], kind="stable")]
        heights, starts, counts = np.unique(points[:, 2], return_index=True, return_counts=True)
        curves = (
            np.add.reduceat(points[:, :2], starts) / counts[:, None],
            np.minimum.reduceat(points[:, :2], starts) - 1,  # half a voxel further, to the wall
            np.maximum.reduceat(points[:, :2], starts) + 1,
        )
        steady = (ndimage.median_filter(curve, (5, 1), mode="nearest") for curve in curves)
        return cls(
            heights, *(ndimage.gaussian_filter1d(c, SMOOTHING_SLICES, axis=0) for c in steady)
        )

    def x(self, z: ArrayLike) -> np.ndarray:
        return self._at(z, self.centres_mm[:, 0])

    def y(self, z: ArrayLike) -> np.ndarray:
        return self._at(z, self.centres_mm[:, 1])

    def right(self, z: ArrayLike) -> np.ndarray:
        return self._at(z, self.lows_mm[:, 0])

    def left(self, z: ArrayLike) -> np.ndarray:
        return self._at(z, self.highs_mm[:, 0])

    def front(self, z: ArrayLike) -> np.ndarray:
        return self._at(z, self.lows_mm[:, 1])

    def back(self, z: ArrayLike) -> np.ndarray:
        return self._at(z, self.highs_mm[:, 1])

    def _at(self, z: ArrayLike, curve: np.ndarray) -> np.ndarray:
        return np.asarray(np.interp(np.asarray(z, float), self.heights_mm, curve))
