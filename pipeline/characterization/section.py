"""The node's largest axial cross-section, on which both papers work."""

from dataclasses import dataclass

import numpy as np

from pipeline.volume import AIR_HU, Grid, Volume

WINDOW_HU = (-200, 400)  # the texture paper's display window: level 100, width 600
BOX_MARGIN_MM = 2.0  # its surgeon drew a loose box around each node
MIN_BOX_PX = 16  # the shortest side among its boxes


@dataclass(frozen=True, eq=False)
class Section:
    """A box of square pixels around the node."""

    hu: np.ndarray
    mask: np.ndarray
    pixel_mm: float

    @property
    def grey(self) -> np.ndarray:
        """From 0 to 1 across the window."""
        low, high = WINDOW_HU
        return ((self.hu - low) / (high - low)).clip(0, 1)


def largest_section(scan: Volume, mask: Volume) -> Section:
    """The scan's own pixels, unless they are not square. `mask` must not be empty."""
    z = int(mask.array.sum((1, 2)).argmax())
    pixels = np.argwhere(mask.array[z])
    spacing_mm = mask.grid.spacing_mm[1:]
    pixel_mm = float(spacing_mm.min())
    zoom = spacing_mm / pixel_mm

    sides = np.ceil((np.ptp(pixels, axis=0) + 1) * zoom - 1e-3).astype(int)
    margins = np.maximum(round(BOX_MARGIN_MM / pixel_mm), (MIN_BOX_PX - sides + 1) // 2)
    first = pixels.min(0) - 0.5 + (0.5 - margins) / zoom
    grid = Grid(
        (1, *(sides + 2 * margins).tolist()),
        mask.grid.to_lps([z, *first]),
        mask.grid.steps_lps_mm / np.r_[1, zoom][:, None],
    )
    hu = scan.nearest(grid, fill=AIR_HU).array[0].astype(float)
    return Section(hu, mask.nearest(grid).array[0], pixel_mm)
