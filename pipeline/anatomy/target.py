"""The part of a scan that the paper's method works on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.tissues import UNENHANCED_BLOOD_HU
from pipeline.volume import AIR_HU, Box, Grid, Volume

SPACING_MM = 2.0

# LPS corners, from the carina, of a box that the aortic root and pulmonary arteries all but fill.
_GREAT_VESSELS_MM = ((-25, -60, -45), (35, -10, 0))


@dataclass(frozen=True, eq=False)
class Target:
    """The chest's box, on one grid along the patient's axes."""

    ct: Volume
    labels: np.ndarray  # lungs, airways, spine and bone
    region: np.ndarray
    carina_lps_mm: np.ndarray

    @classmethod
    def of(cls, scan: Volume, chest: Chest) -> Self:
        grid = Grid.covering(chest.low_lps_mm, chest.high_lps_mm, SPACING_MM)
        labels, region = (part.nearest(grid).array for part in (chest.labels, chest.region))
        return cls(scan.linear(grid, fill=AIR_HU), labels, region > 0, chest.carina_lps_mm)

    @property
    def grid(self) -> Grid:
        return self.ct.grid

    @cached_property
    def blood_hu(self) -> float:
        """A first estimate, for use before any structure is known."""
        return self.median_hu(self.grid.box_around(self.carina_lps_mm + _GREAT_VESSELS_MM))

    def median_hu(self, vessel: np.ndarray | Box) -> float:
        """The blood in a mask or box, whatever fat or lung it also holds."""
        hu = self.ct.array[vessel]
        return float(np.median(hu[hu > 0])) if (hu > 0).any() else UNENHANCED_BLOOD_HU
