"""The pipeline's answer. All but `Findings.maps` is plain data that JSON can hold."""

from dataclasses import dataclass, field
from datetime import date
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


class Origin(StrEnum):
    DETECTED = auto()
    CONTOUR = auto()  # given by the caller
    REMEASURED = auto()  # not detected, but found where the prior had it
    REVIEWER = auto()  # segmented from a reviewer's click


class Novelty(StrEnum):
    POSSIBLE = auto()  # enlarged, and without a match in the prior
    CONFIRMED = auto()  # by a reviewer; only this counts as progression


class Response(StrEnum):
    """Of the nodes alone, which is not the patient's overall response."""

    COMPLETE = auto()
    PARTIAL = auto()
    STABLE = auto()
    PROGRESSION = auto()
    NOT_EVALUABLE = auto()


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
    origin: Origin = Origin.DETECTED
    is_target: bool = False  # chosen by a reviewer, at this visit or at the baseline
    prior_short_axis_mm: float | None = None  # None: not measured in the prior
    change_mm: float | None = None  # of the short axis, since the prior
    new: Novelty | None = None


@dataclass(frozen=True, kw_only=True)
class Node(Lesion):
    station: str | None  # "4R", "7"; None outside the IASLC map
    runner_up: str | None = None
    station_reviewed: bool = False  # a reviewer set the station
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


def stations_of(lesion: Node | Mass) -> tuple[str, ...]:
    if isinstance(lesion, Mass):
        return lesion.stations
    return (lesion.station,) if lesion.station else ()


@dataclass(frozen=True, kw_only=True)
class NotEvaluable:
    """An earlier node or mass that was not found again. It is looked for at every later visit."""

    tracking_uid: str | None
    stations: tuple[str, ...]  # a node's one station, or a mass's several
    is_mass: bool = False
    is_target: bool = False
    last_short_axis_mm: float
    measured_in_prior: bool = True  # False: the last measurement is from a visit before it
    expected_lps_mm: Point  # in this scan


@dataclass(frozen=True, kw_only=True)
class FollowUp:
    """Present when a prior was used. Each lesion holds its own change."""

    prior_date: date | None
    not_evaluable: tuple[NotEvaluable, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """RECIST 1.1 for the nodes. Present once a reviewer has chosen a baseline and targets."""

    is_baseline: bool  # this scan is the baseline: no changes and no response yet
    baseline_date: date | None = None  # None at the baseline itself, and where unknown
    baseline_sum_mm: float
    nadir_sum_mm: float  # the smallest sum before this visit, the baseline's included
    sum_mm: float | None  # of the targets' short axes; None when one is not evaluable
    change_from_baseline_percent: float | None = None
    change_from_nadir_percent: float | None = None
    response: Response | None = None


@dataclass(frozen=True, eq=False)
class Maps:
    nodes: Volume  # uint16 ids on a crop of the scan's own grid
    anatomy: Volume  # Structure values, traced and threshold ones together
    stations: Volume  # values of the station table
    ct: Volume | None = None  # int16 HU of the chest's box, coarse: what a later visit registers to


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
    follow_up: FollowUp | None = None
    assessment: Assessment | None = None
    reviewed: bool = False
    rejected: tuple[NotEvaluable, ...] = ()  # by reviewers; never shown, and never called new again
    warnings: tuple[Reason, ...] = ()
    timings_s: dict[str, float] = field(default_factory=dict)
    maps: Maps = field(repr=False, compare=False)

    @property
    def lesions(self) -> tuple[Node | Mass, ...]:
        return (*self.nodes, *self.masses)

    @property
    def not_evaluable(self) -> tuple[NotEvaluable, ...]:
        return self.follow_up.not_evaluable if self.follow_up else ()


@dataclass(frozen=True)
class Prior:
    """The same patient's latest earlier result, with its maps and tracking UIDs."""

    findings: Findings
    study_date: date | None = None
