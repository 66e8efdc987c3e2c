"""The default method: an ensemble of U-Nets names the anatomy and outlines the lesions."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.network import Prediction, anatomy_of, open_network, predict
from pipeline.detection.candidate import Candidate
from pipeline.detection.network_folder import Calibration, Description
from pipeline.detection.regions import find_candidates
from pipeline.reasons import Code, Refusal
from pipeline.volume import Volume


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
        description = Description.read(folder)
        try:
            networks = tuple(open_network(folder / member.file) for member in description.members)
        except (Fail, InvalidArgument, InvalidProtobuf) as error:
            raise Refusal(Code.BAD_MODEL, f"a network in {folder} is damaged: {error}") from error
        return cls(networks, description.calibration)

    @property
    def min_confidence(self) -> float:
        return self.calibration.min_confidence

    def segment(self, scan: Volume, chest: Chest) -> NetworkSegmentation:
        return NetworkSegmentation(predict(self.networks, scan, chest), scan, self.calibration)
