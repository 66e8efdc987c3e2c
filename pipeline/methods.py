"""The one interface behind which the paper's method and the network stand."""

from pathlib import Path
from typing import Protocol

from pipeline.anatomy.chest import Chest
from pipeline.detection.candidate import Candidate
from pipeline.options import MethodName
from pipeline.volume import Volume


class Segmentation(Protocol):
    """One method's reading of one scan."""

    @property
    def anatomy(self) -> Volume:
        """The traced structures, on a grid along the patient's axes over the chest's box."""

    def candidates(self) -> list[Candidate]:
        """Every possible node or mass, however unlikely; none overlaps another."""


class Method(Protocol):
    @property
    def min_confidence(self) -> float:
        """The operating point that training chose."""

    def segment(self, scan: Volume, chest: Chest) -> Segmentation: ...


def load_method(name: MethodName, models: Path) -> Method:
    """Import only the method that is asked for: each has heavy libraries of its own."""
    if name is MethodName.PAPER:
        from pipeline.detection.paper import PaperMethod

        return PaperMethod.load(models / "paper")
    from pipeline.detection.network import NetworkMethod

    return NetworkMethod.load(models / "network")
