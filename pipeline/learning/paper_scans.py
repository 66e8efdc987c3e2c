"""Training scans of the paper's method, with their costly steps kept on disk for a later run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

import numpy as np

from pipeline.anatomy.atlas import Atlas
from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.fusion import Fusion, fuse
from pipeline.anatomy.registration import WarpedAtlas, register
from pipeline.anatomy.target import Target
from pipeline.learning.dataset import Case, LabelledNode, digest
from pipeline.volume import Grid, Volume

Arrays = Mapping[str, np.ndarray]

_CACHE = "paper-2"  # raise the number whenever a cached step would give another result


@dataclass(frozen=True, eq=False)
class TrainingScan:
    """Holds no voxels, so that memory does not grow with the number of scans."""

    case: Case
    folder: Path
    nodes: tuple[LabelledNode, ...]
    has_anatomy: bool
    all_nodes_labelled: bool
    slice_mm: float

    @classmethod
    def prepare(cls, case: Case, work: Path) -> Self:
        """Raises the refusal of a scan in which no chest is found."""
        scan = case.load()
        name = digest(scan.ct.array, scan.labels.array, scan.ct.grid.corners_lps_mm)
        prepared = cls(
            case,
            work / _CACHE / name,
            scan.nodes,
            scan.has_anatomy,
            scan.all_nodes_labelled,
            float(scan.ct.grid.spacing_mm[0]),
        )

        def locate() -> Arrays:
            target = Target.of(scan.ct, find_chest(scan.ct))
            return {
                "ct": target.ct.array,
                "labels": target.labels,
                "region": target.region,
                "carina": target.carina_lps_mm,
                "origin": target.grid.origin_lps_mm,
                "steps": target.grid.steps_lps_mm,
                "truth": scan.labels.nearest(target.grid).array,
            }

        prepared.cached("target", locate)
        return prepared

    @property
    def atlas_name(self) -> str:
        """The case's name as one folder's."""
        return quote(self.case.name, safe="")

    def cached(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        path = self.folder / f"{name}.npz"
        if not path.exists():
            arrays = compute()
            self.folder.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".part.npz")
            np.savez(unfinished, allow_pickle=False, **arrays)
            unfinished.replace(path)
        with np.load(path) as stored:
            return dict(stored)

    def target(self) -> Target:
        with np.load(self.folder / "target.npz") as stored:
            ct = Volume(stored["ct"], Grid(stored["ct"].shape, stored["origin"], stored["steps"]))
            return Target(ct, stored["labels"], stored["region"], stored["carina"])

    def truth(self) -> np.ndarray:
        """The given labels on the target's grid."""
        with np.load(self.folder / "target.npz") as stored:
            return stored["truth"]

    def as_atlas(self) -> Atlas:
        scan = self.case.load()
        atlas = Atlas.build(scan.ct, scan.labels, find_chest(scan.ct))
        return Atlas(atlas.structures, atlas.tissues)

    def fused(self, atlases: Mapping[str, Atlas]) -> Fusion:
        """A scan is never its own atlas, so that later steps learn from real mistakes."""
        others = {
            digest(atlas.structures.array, atlas.tissues.array): atlas
            for name, atlas in atlases.items()
            if name != self.atlas_name
        }

        def warped(key: str) -> WarpedAtlas:
            stored = self.cached(f"atlas-{key}", lambda: vars(register(others[key], self.target())))
            return WarpedAtlas(**stored)

        name = f"fusion-{digest(np.array(sorted(others), bytes))}"
        return Fusion(**self.cached(name, lambda: vars(fuse([*map(warped, sorted(others))]))))
