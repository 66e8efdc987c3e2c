"""Labelled scans as training and evaluation see them, whatever files they came from."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.findings import Point
from pipeline.volume import Volume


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


@dataclass(frozen=True, kw_only=True)
class Case:
    """A scan that is read only when needed, so that memory does not grow with the set."""

    name: str
    fold: int  # one patient's scans share a fold
    contrast: bool | None
    load: Callable[[], LabelledScan]
