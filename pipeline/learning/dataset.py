"""Labelled scans as training and evaluation see them, whatever files they came from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.findings import Point
from pipeline.volume import Volume


def digest(*arrays: np.ndarray) -> str:
    """Names what is cached by its inputs, so that a corrected label never meets a stale result."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class LabelledNode:
    label: int
    short_axis_mm: float
    station: str | None = None
    sure: bool = True
    human: bool = False  # drawn or confirmed by a person; otherwise model-labelled


@dataclass(frozen=True)
class Probe:
    """A point well inside a station."""

    station: str
    lps_mm: Point


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledScan:
    ct: Volume
    labels: Volume  # on the CT's grid: Structure values to MASS, and a value for each node
    nodes: tuple[LabelledNode, ...]
    probes: tuple[Probe, ...] = ()
    has_anatomy: bool = True
    all_nodes_labelled: bool = True  # False: unlabelled tissue may hold more nodes

    @property
    def digest(self) -> str:
        """Of everything that training reads from this scan."""
        facts = (self.nodes, self.probes, self.has_anatomy, self.all_nodes_labelled)
        text = np.frombuffer(repr(facts).encode(), np.uint8)
        return digest(text, self.ct.array, self.labels.array, self.ct.grid.corners_lps_mm)

    @property
    def ct_digest(self) -> str:
        """Recognises the scan again, whatever its labels or file format."""
        middle = self.ct.array[len(self.ct.array) // 2].clip(-1000, 1000).astype(np.int16)
        return hashlib.sha256(middle.tobytes()).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True)
class Case:
    """A scan that is read only when needed, so that memory does not grow with the set."""

    name: str
    fold: int  # one patient's scans share a fold
    contrast: bool | None
    load: Callable[[], LabelledScan]
