"""The pipeline's answer. All but `Findings.maps` is plain data that JSON can hold."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from pipeline.options import MethodName, Side
from pipeline.reasons import Reason
from pipeline.volume import Volume

Point = tuple[float, float, float]  # LPS millimetres


class Recist(StrEnum):
    NORMAL = auto()
    NON_TARGET = auto()
    TARGET = auto()  # eligible as one; a person chooses the targets


class Flag(StrEnum):
    CALCIFIED = auto()
    FATTY_HILUM = auto()
    NECROTIC = auto()


@dataclass(frozen=True, kw_only=True)
class Lesion:
    id: int  # nodes from 1, then masses; its value in `Maps.nodes`
    short_axis_mm: float  # rounded to 0.1, as shown and classed
    long_axis_mm: float
    short_axis_lps_mm: tuple[Point, Point]  # caliper ends, all four on one slice of the scan
    long_axis_lps_mm: tuple[Point, Point]
    volume_ml: float
    centroid_lps_mm: Point
    mean_hu: float
    confidence: float
    flags: tuple[Flag, ...] = ()
    tracking_uid: str | None = None  # kept from a prior or an earlier revision, else given later


@dataclass(frozen=True, kw_only=True)
class Node(Lesion):
    station: str | None  # "4R", "7"; None outside the IASLC map
    runner_up: str | None = None
    side: Side | None
    zone: str | None
    recist: Recist
    largest_in_station: bool = False
    features: dict[str, float] | None = None
    malignancy_probability: float | None = None


@dataclass(frozen=True, kw_only=True)
class Mass(Lesion):
    """A mass or conglomerate: solid tissue that is no discrete node."""

    stations: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Maps:
    nodes: Volume  # uint16 ids on a crop of the scan's own grid
    anatomy: Volume  # Structure values, traced and threshold ones together
    stations: Volume  # values of the station table


@dataclass(frozen=True, kw_only=True)
class Findings:
    method: MethodName
    model_id: str  # a digest of the model files
    from_contours: bool = False  # given contours replaced detection
    min_short_axis_mm: float
    nodes: tuple[Node, ...]
    masses: tuple[Mass, ...] = ()
    stations_not_assessed: tuple[str, ...] = ()
    tumor_side: Side | None = None
    n_category: str | None = None  # by size, and only when the tumour's side is given
    malignancy_model: str | None = None
    warnings: tuple[Reason, ...] = ()
    timings_s: dict[str, float] = field(default_factory=dict)
    maps: Maps = field(repr=False, compare=False)
