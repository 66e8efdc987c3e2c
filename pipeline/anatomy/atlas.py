"""An atlas is a label map of structures and one of tissues; its image is rendered on demand."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import SimpleITK as sitk

from pipeline.anatomy.chest import Chest, find_chest
from pipeline.anatomy.structures import Structure
from pipeline.anatomy.tissues import classify_tissues
from pipeline.volume import AIR_HU, Grid, Volume

SPACING_MM = 1.5
_MARGIN_MM = 15.0  # around the chest's box, for patients larger than the atlas


@dataclass(frozen=True, eq=False)
class Atlas:
    """The volumes share one grid along the patient's axes, whose origin is the carina."""

    structures: Volume  # traced and threshold members of Structure; no masses or nodes
    tissues: Volume
    ct: Volume | None = None  # a site's real CT, used in place of the rendering; never saved

    @classmethod
    def build(cls, ct: Volume, labels: Volume, chest: Chest, grid: Grid | None = None) -> Self:
        """From a labelled scan, over the chest's box unless another grid is given."""
        if grid is None:
            corners = ct.grid.corners_lps_mm
            low = np.maximum(chest.low_lps_mm - _MARGIN_MM, corners.min(0))
            high = np.minimum(chest.high_lps_mm + _MARGIN_MM, corners.max(0))
            grid = Grid.covering(low, high, SPACING_MM)
        hu = ct.linear(grid, fill=AIR_HU).array
        traced = labels.nearest(grid).array
        structures = np.where(traced > 0, traced, chest.labels.nearest(grid).array)
        tissues = classify_tissues(hu, structures, chest.region.nearest(grid).array > 0)
        structures[traced >= Structure.MASS] = 0
        centred = Grid(grid.shape, grid.origin_lps_mm - chest.carina_lps_mm, grid.steps_lps_mm)
        return cls(*(Volume(part, centred) for part in (structures.astype(np.uint8), tissues, hu)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """A saved atlas, or a site's own `ct.nii.gz` with its `labels.nii.gz`."""
        if (folder / "ct.nii.gz").exists():
            ct = _read(folder / "ct.nii.gz")
            return cls.build(ct, _read(folder / "labels.nii.gz"), find_chest(ct))
        return cls(_read(folder / "structures.nii.gz"), _read(folder / "tissues.nii.gz"))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(self.structures.to_image(), folder / "structures.nii.gz")
        sitk.WriteImage(self.tissues.to_image(), folder / "tissues.nii.gz")


def _read(path: Path) -> Volume:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing")
    return Volume.from_image(sitk.ReadImage(path))
