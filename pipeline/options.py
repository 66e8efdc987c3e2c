"""What a caller may choose about an analysis. Light to import: the command line needs it."""

from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from templates import MODELS


class MethodName(StrEnum):
    NETWORK = auto()
    PAPER = auto()


class Side(StrEnum):
    LEFT = auto()
    RIGHT = auto()


@dataclass(frozen=True, kw_only=True)
class Options:
    method: MethodName = MethodName.NETWORK
    models: Path = MODELS  # a folder written by `train`
    min_short_axis_mm: float = 8.0  # the detection paper's limit
    min_confidence: float | None = None  # None: the model's own operating point
    tumor_side: Side | None = None
    features: bool = False
    malignancy_model: Path | None = None
