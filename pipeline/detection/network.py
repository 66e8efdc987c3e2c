"""The default method: an ensemble of U-Nets names the anatomy and outlines the lesions."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf
from scipy.special import expit, logit

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.network import Prediction, anatomy_of, open_network, predict
from pipeline.detection.candidate import Candidate
from pipeline.detection.regions import find_candidates
from pipeline.reasons import Code, Refusal
from pipeline.volume import Volume

FORMAT = 1
DESCRIPTION = "network.json"


@dataclass(frozen=True)
class Calibration:
    """Platt scaling from the raw score to the chance of being true, and the operating point."""

    slope: float = 1.0
    intercept: float = 0.0
    min_confidence: float = 0.5

    def confidence(self, score: float) -> float:
        return float(expit(self.slope * logit(min(score, 0.9999)) + self.intercept))


@dataclass(frozen=True, eq=False)
class NetworkSegmentation:
    prediction: Prediction
    scan: Volume
    calibration: Calibration

    @cached_property
    def anatomy(self) -> Volume:
        return anatomy_of(self.prediction)

    def candidates(self) -> list[Candidate]:
        return [
            replace(candidate, confidence=self.calibration.confidence(candidate.confidence))
            for candidate in find_candidates(self.prediction, self.scan)
        ]


@dataclass(frozen=True, eq=False)
class NetworkMethod:
    networks: tuple[onnxruntime.InferenceSession, ...]
    calibration: Calibration

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            members, calibration = read_description(folder)
            return cls(tuple(map(open_network, members)), calibration)
        except (Fail, InvalidArgument, InvalidProtobuf) as error:
            raise Refusal(Code.BAD_MODEL, f"a network in {folder} is damaged: {error}") from error

    @property
    def min_confidence(self) -> float:
        return self.calibration.min_confidence

    def segment(self, scan: Volume, chest: Chest) -> NetworkSegmentation:
        return NetworkSegmentation(predict(self.networks, scan, chest), scan, self.calibration)


def read_description(folder: Path) -> tuple[list[Path], Calibration]:
    """The ONNX files of a model folder, and its calibration."""
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        if stored["format"] > FORMAT:
            raise ValueError(f"format {stored['format']} needs a newer Mediastinode")
        members = [(folder / name).resolve(strict=True) for name in stored["members"]]
        return members, Calibration(**stored["calibration"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Refusal(Code.BAD_MODEL, f"no usable network in {folder}: {error}") from error


def write_description(folder: Path, members: list[str], calibration: Calibration) -> None:
    stored = {"format": FORMAT, "members": members, "calibration": asdict(calibration)}
    (folder / DESCRIPTION).write_text(json.dumps(stored, indent=2) + "\n")
