"""A folder of trained networks: their ONNX files, and `network.json` which describes them."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from scipy.special import expit, logit

from pipeline.reasons import Code, Refusal

FORMAT = 1
DESCRIPTION_FILE = "network.json"


@dataclass(frozen=True)
class Calibration:
    """Platt scaling from the raw score to the chance of being true, and the operating point."""

    slope: float = 1.0
    intercept: float = 0.0
    min_confidence: float = 0.5

    def confidence(self, score: float) -> float:
        return float(expit(self.slope * logit(min(score, 0.9999)) + self.intercept))


@dataclass(frozen=True)
class Member:
    file: str
    trained_on: list[str]  # digests of the scans, so that it is never scored on them


@dataclass(frozen=True)
class Description:
    calibration: Calibration
    members: list[Member]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / DESCRIPTION_FILE).read_bytes())
            if stored["format"] > FORMAT:
                raise ValueError(f"its format, {stored['format']}, needs a newer Mediastinode")
            members = [Member(**member) for member in stored["members"]]
            if not members:
                raise ValueError("it lists no network")
            for member in members:
                (folder / member.file).stat()
            return cls(Calibration(**stored["calibration"]), members)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Refusal(Code.BAD_MODEL, f"No usable network in {folder}: {error}") from error

    def write(self, folder: Path) -> None:
        stored = {"format": FORMAT, **asdict(self)}
        (folder / DESCRIPTION_FILE).write_text(json.dumps(stored, indent=1) + "\n")
