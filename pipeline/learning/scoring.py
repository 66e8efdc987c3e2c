"""One scan's results against its labels.

A report is true when a quarter of it lies on labelled nodes of 7 mm or more, or on a mass. A sure
node of 10 mm or more is found when one true reported node covers a quarter of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.anatomy.structures import Structure
from pipeline.findings import Mass
from pipeline.learning.dataset import LabelledNode, LabelledScan
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.lesions import Outlined
from pipeline.measurement.masks import labelled_parts, place_in
from pipeline.measurement.recist import ENLARGED_MM
from pipeline.stations import assign
from pipeline.volume import CORNERS, Grid, Volume

QUARTER = 0.25
TRUE_FROM_MM = 7.0
LABELLED_IN_PART = (Structure.DESCENDING_AORTA, Structure.ESOPHAGUS)


@dataclass(frozen=True)
class Report:
    """A reported node or mass."""

    confidence: float
    short_axis_mm: float
    is_mass: bool
    is_true: bool


@dataclass(frozen=True)
class Hit:
    """A true report that covers a quarter of a labelled node."""

    report: Report
    dice: float


@dataclass(frozen=True)
class Target:
    """A sure node of 10 mm or more."""

    node: LabelledNode
    hits: tuple[Hit, ...]  # the best Dice first

    def best_hit(self, min_confidence: float, *, is_mass: bool) -> Hit | None:
        accepted = (hit for hit in self.hits if hit.report.confidence >= min_confidence)
        return next((hit for hit in accepted if hit.report.is_mass == is_mass), None)


@dataclass(frozen=True)
class Detections:
    reports: tuple[Report, ...]
    targets: tuple[Target, ...]
    # For each labelled mass in the station map: the confidence down to which reports must be
    # accepted for a quarter of it to be covered; by masses alone, and by nodes too. 0 is never.
    masses: tuple[tuple[float, float], ...]
    counts_false_reports: bool  # not where nodes may be unlabelled


@dataclass(frozen=True)
class StationCall:
    labelled: str
    assigned: str | None
    runner_up: str | None


def is_true_report(scan: LabelledScan, mask: Volume) -> bool:
    nodes = (node.label for node in scan.nodes if node.short_axis_mm >= TRUE_FROM_MM)
    return bool(np.isin(_labels_under(scan, mask), [Structure.MASS, *nodes]).mean() >= QUARTER)


def _labels_under(scan: LabelledScan, mask: Volume) -> np.ndarray:
    return scan.labels.array[place_in(scan.labels.grid, mask.grid)][mask.array]


def score_detections(
    scan: LabelledScan, outlined: Sequence[Outlined], stations: Volume
) -> Detections:
    nodes = {node.label: node for node in scan.nodes}
    reports, overlaps = [], []
    for found in outlined:
        lesion, is_true = found.lesion, is_true_report(scan, found.mask)
        reports.append(
            Report(lesion.confidence, lesion.short_axis_mm, isinstance(lesion, Mass), is_true)
        )
        overlaps.append(_labels_under(scan, found.mask))

    targets, masses = [], []
    for value, mask in labelled_parts(scan.labels).items():
        size = mask.array.sum()
        if value == Structure.MASS:
            masses = [
                (
                    _covered_from(piece, [f for f in outlined if isinstance(f.lesion, Mass)]),
                    _covered_from(piece, outlined),
                )
                for piece in _masses_in_map(mask, stations)
            ]
        elif (node := nodes.get(value)) and node.sure and node.short_axis_mm >= ENLARGED_MM:
            hits = [
                Hit(report, float(2 * shared / (size + under.size)))
                for report, under in zip(reports, overlaps, strict=True)
                if report.is_true and (shared := (under == value).sum()) >= QUARTER * size
            ]
            targets.append(Target(node, tuple(sorted(hits, key=lambda hit: -hit.dice))))
    return Detections(tuple(reports), tuple(targets), tuple(masses), scan.all_nodes_labelled)


def _masses_in_map(mask: Volume, stations: Volume) -> Iterator[Volume]:
    """Of each separate mass, the part that lies in a station, if that part is 10 mm across."""
    pieces, _ = ndimage.label(mask.array, CORNERS)
    pieces *= stations.nearest(mask.grid).array > 0
    for piece in labelled_parts(mask.with_array(pieces)).values():
        if (axes := measure_axes(piece)) and axes.short_mm >= ENLARGED_MM:
            yield piece


def _covered_from(mask: Volume, outlined: Sequence[Outlined]) -> float:
    covered = np.zeros(mask.grid.shape, bool)
    for found in sorted(outlined, key=lambda found: -found.lesion.confidence):
        covered |= found.mask.nearest(mask.grid).array
        if covered[mask.array].mean() >= QUARTER:
            return found.lesion.confidence
    return 0.0


def score_structures(scan: LabelledScan, anatomy: Volume) -> dict[str, float]:
    """Dice of each labelled structure, on the scan's own grid."""
    labelled = labelled_parts(scan.labels)
    corners = [anatomy.grid.corners_lps_mm, *(m.grid.corners_lps_mm for m in labelled.values())]
    truth = scan.labels.around(corners)
    found = anatomy.nearest(truth.grid).array
    dice = {}
    for structure in (s for s in Structure if s < Structure.MASS and s in labelled):
        mask = labelled[structure]
        box = place_in(truth.grid, mask.grid)
        counted = found[box[0]][mask.array.any((1, 2))] if structure in LABELLED_IN_PART else found
        shared = np.count_nonzero(found[box][mask.array] == structure)
        total = np.count_nonzero(counted == structure) + np.count_nonzero(mask.array)
        dice[structure.name.lower()] = float(2 * shared / total)
    return dice


def score_node_stations(scan: LabelledScan, stations: Volume) -> list[StationCall]:
    """Sure nodes, given their contours."""
    wanted = {node.label: node.station for node in scan.nodes if node.sure and node.station}
    return [
        _call(wanted[value], stations, mask)
        for value, mask in labelled_parts(scan.labels).items()
        if value in wanted
    ]


def score_probe_stations(scan: LabelledScan, stations: Volume) -> list[StationCall]:
    point = np.ones((1, 1, 1), bool)
    return [
        _call(probe.station, stations, Volume(point, Grid.covering(probe.lps_mm, probe.lps_mm, 1)))
        for probe in scan.probes
    ]


def _call(labelled: str, stations: Volume, mask: Volume) -> StationCall:
    place = assign(stations, mask)
    return StationCall(labelled, place.station, place.runner_up)
