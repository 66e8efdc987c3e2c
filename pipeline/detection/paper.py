"""The paper's method: atlas fusion for the anatomy; forest, level set and committee for nodes."""

import json
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from pipeline.anatomy.atlas import Atlas
from pipeline.anatomy.chest import Chest
from pipeline.anatomy.correction import Corrector
from pipeline.anatomy.fusion import fuse
from pipeline.anatomy.registration import register
from pipeline.anatomy.target import Target
from pipeline.detection.candidate import Candidate
from pipeline.detection.committee import Committee
from pipeline.detection.forest import Forest
from pipeline.detection.proposals import propose
from pipeline.detection.voxel_features import voxel_features
from pipeline.reasons import Code, Refusal
from pipeline.volume import Volume

FORMAT = 1  # covers the files and the features that they were trained on
DESCRIPTION = "paper.json"

# What a missing, cut or foreign file raises; RuntimeError is ITK's.
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    KeyError,
    TypeError,
    RuntimeError,
    BadZipFile,
    zlib.error,
    Refusal,
)


@dataclass(frozen=True, eq=False)
class PaperMethod:
    atlases: dict[str, Atlas]  # by the name of each one's folder
    corrector: Corrector
    forest: Forest
    committee: Committee
    min_confidence: float

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / DESCRIPTION).read_bytes())
            if stored["format"] > FORMAT:
                raise ValueError(f"format {stored['format']} needs a newer Mediastinode")
            atlases = sorted(path for path in (folder / "atlases").iterdir() if path.is_dir())
            if not atlases:
                raise ValueError("it has no atlas")
            return cls(
                {path.name: Atlas.load(path) for path in atlases},
                Corrector.load(folder / "corrector.npz"),
                Forest.load(folder / "forest.npz"),
                Committee.load(folder / "committee.npz"),
                float(stored["min_confidence"]),
            )
        except _DAMAGE as error:
            raise Refusal(Code.BAD_MODEL, f"no usable paper model in {folder}: {error}") from error

    def save(self, folder: Path) -> None:
        """Replaces the atlases of an earlier training, but not the CT atlases that a site added."""
        (folder / DESCRIPTION).unlink(missing_ok=True)  # written last: half a model never loads
        for earlier in folder.glob("atlases/*/tissues.nii.gz"):
            shutil.rmtree(earlier.parent)
        for name, atlas in self.atlases.items():
            atlas.save(folder / "atlases" / name)
        self.corrector.save(folder / "corrector.npz")
        self.forest.save(folder / "forest.npz")
        self.committee.save(folder / "committee.npz")
        stored = {"format": FORMAT, "min_confidence": self.min_confidence}
        (folder / DESCRIPTION).write_text(json.dumps(stored, indent=2) + "\n")

    def segment(self, scan: Volume, chest: Chest) -> PaperSegmentation:
        target = Target.of(scan, chest)
        fusion = fuse([register(atlas, target) for atlas in self.atlases.values()])
        anatomy = Volume(self.corrector.correct(target, fusion), target.grid)
        return PaperSegmentation(self, scan, target, anatomy)


@dataclass(frozen=True, eq=False)
class PaperSegmentation:
    method: PaperMethod
    scan: Volume
    target: Target
    anatomy: Volume

    def candidates(self) -> list[Candidate]:
        features = voxel_features(self.target, self.anatomy.array)
        chances = self.method.forest.probability(features.values)
        proposals = propose(self.scan, self.target.grid, features.voxels, chances)
        if not proposals:
            return []
        confidences = self.method.committee.confidence(np.array([p.features for p in proposals]))
        return [
            Candidate(proposal.membership, float(confidence))
            for proposal, confidence in zip(proposals, confidences, strict=True)
        ]
