"""The scans' scores pooled into figures, each share beside its counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from pipeline.learning.held_out import ScanScore
from pipeline.learning.scoring import Detections, StationCall, Target
from pipeline.stations.table import STATIONS

FALSE_RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # false nodes a scan
RESAMPLES = 1000
SIZES_MM = {"10-15 mm": (10, 15), "15-20 mm": (15, 20), "20 mm or more": (20, np.inf)}
CONFIDENCE_BINS = (0, 0.25, 0.5, 0.75, 0.9, 1.01)

Judged = tuple[Detections, float]  # a scan's reports, and the operating point that applies to it


@dataclass(frozen=True)
class Share:
    count: int
    of: int
    share: float | None

    @classmethod
    def true_of(cls, answers: Iterable[bool]) -> Self:
        values = list(answers)
        return cls(sum(values), len(values), round(float(np.mean(values)), 4) if values else None)

    def __str__(self) -> str:
        return f"{self.count} of {self.of}" + (f" ({self.share:.0%})" if self.of else "")


@dataclass(frozen=True)
class FrocPoint:
    false_a_scan: float
    found: Share
    interval_95: list[float]  # of the share, over resampled patients


@dataclass(frozen=True)
class DetectionFigures:
    """At each scan's operating point, but for the curve."""

    scans: int
    found: Share
    inside_masses: int  # missed as nodes, but reported as part of a mass
    false_nodes: int
    false_nodes_a_scan: float | None
    median_dice: float | None
    mean_dice: float | None
    median_short_axis_error_mm: float | None
    mean_short_axis_bias_mm: float | None
    froc: list[FrocPoint]


@dataclass(frozen=True)
class MassFigures:
    reported_as_mass: Share
    reported_as_mass_or_node: Share
    false_masses: int


@dataclass(frozen=True)
class StationFigures:
    station: Share
    station_or_runner_up: Share
    zone: Share
    confusion: dict[str, dict[str, int]]  # labelled, then assigned


@dataclass(frozen=True)
class Dice:
    mean: float
    sd: float
    scans: int


@dataclass(frozen=True)
class Figures:
    """Most figures are given by group: "all", "contrast", "no contrast" and others."""

    scans: int
    refused: dict[str, str]
    structure_dice: dict[str, dict[str, Dice]]
    node_stations: dict[str, StationFigures]
    probe_stations: dict[str, StationFigures]
    real_nodes: dict[str, DetectionFigures]
    simulated_nodes: dict[str, DetectionFigures]
    masses: MassFigures
    true_by_confidence: dict[str, Share]


def pool(scores: Sequence[ScanScore]) -> Figures:
    groups = {
        "all": list(scores),
        "contrast": [score for score in scores if score.contrast],
        "no contrast": [score for score in scores if not score.contrast],
    }
    judged = {
        name: [(score.detections, score.min_confidence) for score in group]
        for name, group in groups.items()
    }
    simulated = [(score.simulated, score.min_confidence) for score in scores if score.simulated]
    return Figures(
        scans=len(scores),
        refused={score.name: score.refusal for score in scores if score.refusal},
        structure_dice={name: _dice(group) for name, group in groups.items()},
        node_stations={
            name: _stations([call for score in group for call in score.node_stations])
            for name, group in groups.items()
        },
        probe_stations={
            name: _stations([call for score in group for call in score.probe_stations])
            for name, group in groups.items()
        },
        real_nodes={name: detection(scans) for name, scans in judged.items()}
        | _by_group(judged["all"], _SIZE_GROUPS | _SOURCE_GROUPS | _ZONE_GROUPS),
        simulated_nodes=_by_group(simulated, {"all": lambda _: True} | _SIZE_GROUPS),
        masses=_masses(judged["all"]),
        true_by_confidence=_reliability([score.detections for score in scores]),
    )


def _zone(station: str | None) -> str | None:
    return STATIONS[station].zone if station in STATIONS else None


def _sized(low_mm: float, high_mm: float) -> Callable[[Target], bool]:
    return lambda target: low_mm <= target.node.short_axis_mm < high_mm


def _in_zone(zone: str | None) -> Callable[[Target], bool]:
    return lambda target: _zone(target.node.station) == zone


_SIZE_GROUPS = {name: _sized(*limits) for name, limits in SIZES_MM.items()}
_ZONE_GROUPS = {f"{station.zone} zone": _in_zone(station.zone) for station in STATIONS.values()}
_ZONE_GROUPS["no labelled station"] = _in_zone(None)
_SOURCE_GROUPS: dict[str, Callable[[Target], bool]] = {
    "human-labelled": lambda target: target.node.human,
    "model-labelled": lambda target: not target.node.human,
}


def _by_group(
    scans: Sequence[Judged], groups: dict[str, Callable[[Target], bool]]
) -> dict[str, DetectionFigures]:
    figures = {name: detection(scans, wanted) for name, wanted in groups.items()}
    return {name: group for name, group in figures.items() if group.found.of}


def detection(
    scans: Sequence[Judged], wanted: Callable[[Target], bool] = lambda _: True
) -> DetectionFigures:
    targets = [(t, limit) for scan, limit in scans for t in scan.targets if wanted(t)]
    best = [(target, target.best_hit(limit, is_mass=False)) for target, limit in targets]
    dice = [hit.dice for _, hit in best if hit]
    errors_mm = [hit.report.short_axis_mm - t.node.short_axis_mm for t, hit in best if hit]
    counted = [(scan, limit) for scan, limit in scans if scan.counts_false_reports]
    false = sum(score >= limit for scan, limit in counted for score in _false_scores(scan))
    return DetectionFigures(
        scans=len(scans),
        found=Share.true_of(hit is not None for _, hit in best),
        inside_masses=sum(
            not hit and target.best_hit(limit, is_mass=True) is not None
            for (target, hit), (_, limit) in zip(best, targets, strict=True)
        ),
        false_nodes=false,
        false_nodes_a_scan=round(false / len(counted), 3) if counted else None,
        median_dice=_rounded(np.median, dice),
        mean_dice=_rounded(np.mean, dice),
        median_short_axis_error_mm=_rounded(np.median, [abs(error) for error in errors_mm]),
        mean_short_axis_bias_mm=_rounded(np.mean, errors_mm),
        froc=_froc([scan for scan, _ in scans], wanted) if counted and targets else [],
    )


def _rounded(statistic: Callable[[list[float]], np.floating], values: list[float]) -> float | None:
    return round(float(statistic(values)), 3) if values else None


def _false_scores(scan: Detections) -> list[float]:
    if not scan.counts_false_reports:
        return []
    return [report.confidence for report in scan.reports if not (report.is_true or report.is_mass)]


def _froc(scans: Sequence[Detections], wanted: Callable[[Target], bool]) -> list[FrocPoint]:
    false = [np.array(_false_scores(scan)) for scan in scans]
    found = [
        np.array(
            [
                max((h.report.confidence for h in target.hits if not h.report.is_mass), default=-1)
                for target in filter(wanted, scan.targets)
            ]
        )
        for scan in scans
    ]
    counted = np.array([scan.counts_false_reports for scan in scans])

    def answers(sample: np.ndarray) -> np.ndarray:
        """For each rate and node: is it surer than the first false report that is one too many?"""
        limits = np.r_[np.sort(np.concatenate([false[i] for i in sample]))[::-1], -1]
        allowed = (np.array(FALSE_RATES) * counted[sample].sum()).astype(int)
        limits = limits[allowed.clip(max=len(limits) - 1)]
        return np.concatenate([found[i] for i in sample]) > limits[:, None]

    samples = np.random.default_rng(0).integers(len(scans), size=(RESAMPLES, len(scans)))
    shares = [table.mean(1) for table in map(answers, samples) if table.size]
    intervals = np.percentile(shares, [2.5, 97.5], axis=0).T.round(3).tolist()
    rows = zip(FALSE_RATES, answers(np.arange(len(scans))).tolist(), intervals, strict=True)
    return [FrocPoint(rate, Share.true_of(row), interval) for rate, row, interval in rows]


def _masses(scans: Sequence[Judged]) -> MassFigures:
    masses = [(mass, max(limit, 1e-9)) for scan, limit in scans for mass in scan.masses]
    return MassFigures(
        reported_as_mass=Share.true_of(as_mass >= limit for (as_mass, _), limit in masses),
        reported_as_mass_or_node=Share.true_of(as_any >= limit for (_, as_any), limit in masses),
        false_masses=sum(
            report.is_mass and not report.is_true and report.confidence >= limit
            for scan, limit in scans
            if scan.counts_false_reports
            for report in scan.reports
        ),
    )


def _reliability(scans: Sequence[Detections]) -> dict[str, Share]:
    reports = [report for scan in scans if scan.counts_false_reports for report in scan.reports]
    return {
        f"{low}-{min(high, 1)}": Share.true_of(
            report.is_true for report in reports if low <= report.confidence < high
        )
        for low, high in pairwise(CONFIDENCE_BINS)
    }


def _dice(scores: Sequence[ScanScore]) -> dict[str, Dice]:
    values: dict[str, list[float]] = {}
    for score in scores:
        for name, dice in score.dice.items():
            values.setdefault(name, []).append(dice)
    return {
        name: Dice(round(float(np.mean(dice)), 3), round(float(np.std(dice)), 3), len(dice))
        for name, dice in values.items()
    }


def _stations(calls: Sequence[StationCall]) -> StationFigures:
    return StationFigures(
        station=Share.true_of(call.assigned == call.labelled for call in calls),
        station_or_runner_up=Share.true_of(c.labelled in (c.assigned, c.runner_up) for c in calls),
        zone=Share.true_of(
            call.assigned is not None and _zone(call.assigned) == _zone(call.labelled)
            for call in calls
        ),
        confusion={
            name: dict(Counter(call.assigned or "none" for call in calls if call.labelled == name))
            for name in STATIONS
            if any(call.labelled == name for call in calls)
        },
    )
