"""The `--maps` files: nodes, anatomy and stations, each on the grid of the source."""

import json
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.reading import Series
from pipeline.anatomy.structures import Structure
from pipeline.findings import Findings
from pipeline.stations.table import STATIONS
from pipeline.volume import Volume

MAP_FILES = ("nodes.nii.gz", "anatomy.nii.gz", "stations.nii.gz", "maps.json")


def write_maps(folder: Path, findings: Findings, series: Series) -> None:
    maps, grid = findings.maps, series.source_grid
    *images, legend = MAP_FILES
    for name, labels in zip(images, (maps.nodes, maps.anatomy, maps.stations), strict=True):
        voxels = np.zeros(grid.shape, np.min_scalar_type(labels.array.max(initial=0)))
        box = grid.box_around(labels.grid.corners_lps_mm, labels.grid.spacing_mm.max())
        voxels[box] = labels.nearest(grid.crop(box)).array
        sitk.WriteImage(Volume(voxels, grid).to_image(), folder / name)
    names = {
        "anatomy": {structure.name.lower(): structure.value for structure in Structure},
        "stations": {name: station.value for name, station in STATIONS.items()},
    }
    (folder / legend).write_text(json.dumps(names, indent=2) + "\n")
