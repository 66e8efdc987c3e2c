"""maps.npz: `Findings.maps` exactly, small and quick. findings.json's schema is its version.

Each map has `NAME.shape`, `NAME.origin` and `NAME.steps` (its Grid), and `NAME.values` and
`NAME.runs`: run lengths make a label map a hundred times quicker to compress.
"""

from dataclasses import fields
from pathlib import Path

import numpy as np

from dicomnode.results.objects import STORE_FILE
from pipeline.findings import Maps
from pipeline.volume import Grid, Volume


def save_maps(folder: Path, maps: Maps) -> None:
    arrays: dict[str, np.ndarray] = {}
    for name in (field.name for field in fields(maps)):
        if (volume := getattr(maps, name)) is None:
            continue
        flat = volume.array.ravel()
        starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]][: flat.size])
        arrays |= {
            f"{name}.shape": np.array(volume.grid.shape),
            f"{name}.origin": volume.grid.origin_lps_mm,
            f"{name}.steps": volume.grid.steps_lps_mm,
            f"{name}.values": flat[starts],
            f"{name}.runs": np.diff(starts, append=flat.size).astype(np.uint32),
        }
    np.savez_compressed(folder / STORE_FILE, **arrays)  # type: ignore[arg-type]


def load_maps(folder: Path) -> Maps:
    volumes = {}
    with (folder / STORE_FILE).open("rb") as file, np.load(file) as arrays:
        for name in {key.partition(".")[0] for key in arrays}:
            shape = tuple(arrays[f"{name}.shape"].tolist())
            voxels = np.repeat(arrays[f"{name}.values"], arrays[f"{name}.runs"]).reshape(shape)
            grid = Grid(shape, arrays[f"{name}.origin"], arrays[f"{name}.steps"])
            volumes[name] = Volume(voxels, grid)
    return Maps(**volumes)
