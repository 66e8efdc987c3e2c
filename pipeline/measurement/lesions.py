"""From candidates to measured nodes and masses, each in its station."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.detection.candidate import Candidate
from pipeline.findings import Lesion, Mass, Node, Origin, stations_of
from pipeline.measurement.axes import as_point, measure_axes
from pipeline.measurement.flags import find_flags
from pipeline.measurement.masks import centroid_lps_mm, mask_of, place_in, trimmed
from pipeline.measurement.recist import recist_class, shown_mm
from pipeline.measurement.splitting import CONGLOMERATE_MM, is_conglomerate, split_nodes
from pipeline.stations import assign
from pipeline.stations.table import STATIONS
from pipeline.volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class Outlined:
    lesion: Node | Mass
    membership: Volume  # on a crop of the scan's own grid

    @property
    def mask(self) -> Volume:
        return mask_of(self.membership)


def find_lesions(
    scan: Volume,
    candidates: Iterable[Candidate],
    stations: Volume,
    *,
    min_short_axis_mm: float,
) -> list[Outlined]:
    """The detections worth reporting: large enough, and within the station map."""
    return numbered(
        found
        for found in measure_candidates(scan, candidates, stations)
        if found.lesion.short_axis_mm >= min_short_axis_mm and stations_of(found.lesion)
    )


def measure_candidates(
    scan: Volume, candidates: Iterable[Candidate], stations: Volume
) -> list[Outlined]:
    """Every node and mass in the candidates, touching nodes parted."""
    return [
        measure(scan, replace(candidate, membership=part), stations, Origin.DETECTED)
        for candidate in candidates
        if mask_of(candidate.membership).array.any()
        for part in (
            [candidate.membership] if candidate.is_mass else split_nodes(candidate.membership)
        )
    ]


def measure(scan: Volume, candidate: Candidate, stations: Volume, origin: Origin) -> Outlined:
    """One lesion, taken whole. Its id is 0 until it is numbered."""
    membership = trimmed(candidate.membership)
    mask, axes = mask_of(membership), measure_axes(membership)
    assert axes, "a trimmed membership is never empty"
    hu = scan.array[place_in(scan.grid, mask.grid)][mask.array]
    lesion = Lesion(
        id=0,
        short_axis_mm=shown_mm(axes.short_mm),
        long_axis_mm=shown_mm(axes.long_mm),
        short_axis_lps_mm=axes.short_ends_lps_mm,
        long_axis_lps_mm=axes.long_ends_lps_mm,
        volume_ml=round(hu.size * mask.grid.voxel_ml, 3),
        centroid_lps_mm=as_point(centroid_lps_mm(mask)),
        mean_hu=round(float(hu.mean()), 1),
        confidence=round(float(candidate.confidence), 4),
        flags=find_flags(scan, mask),
        origin=origin,
    )
    place = assign(stations, mask)
    # Beyond the hilum, something of this size is a tumour of the lung, and must not count as N1.
    is_tumour = (
        origin is Origin.DETECTED
        and place.zone == "peripheral"
        and lesion.short_axis_mm >= CONGLOMERATE_MM
    )
    if candidate.is_mass or is_tumour or is_conglomerate(membership, lesion.short_axis_mm):
        involved = tuple(name for name in STATIONS if name in place.stations)
        return Outlined(Mass(**vars(lesion), stations=involved), membership)
    node = Node(
        **vars(lesion),
        station=place.station,
        runner_up=place.runner_up,
        side=place.side,
        zone=place.zone,
        recist=recist_class(lesion.short_axis_mm),
    )
    return Outlined(node, membership)


def with_station(node: Node, name: str | None) -> Node:
    """The node in the station that a reviewer chose."""
    if name == node.station:  # 3A and 3P keep the side of the midline that was measured
        return replace(node, runner_up=None, station_reviewed=True)
    side, zone = (STATIONS[name].side, STATIONS[name].zone) if name else (None, None)
    return replace(node, station=name, runner_up=None, side=side, zone=zone, station_reviewed=True)


def reading_order(lesion: Node | Mass) -> tuple[float, ...]:
    """Nodes before masses, by station from 1R to 14L, and the largest of each station first."""
    station = min(map(list(STATIONS).index, stations_of(lesion)), default=len(STATIONS))
    x, y, z = lesion.centroid_lps_mm
    return isinstance(lesion, Mass), station, -lesion.short_axis_mm, -z, x, y


def numbered(outlined: Iterable[Outlined]) -> list[Outlined]:
    in_order = sorted(outlined, key=lambda found: reading_order(found.lesion))
    return [
        replace(found, lesion=replace(found.lesion, id=number))
        for number, found in enumerate(in_order, 1)
    ]


def paint(outlined: Sequence[Outlined], scan_grid: Grid) -> Volume:
    """Each lesion's id, on the smallest crop of the scan's grid that holds them all."""
    corners = [found.membership.grid.corners_lps_mm for found in outlined]
    grid = scan_grid.crop(scan_grid.box_around(corners or scan_grid.origin_lps_mm))
    ids = np.zeros(grid.shape, np.uint16)
    # Small lesions last, so that none vanishes where two overlap.
    for found in sorted(outlined, key=lambda found: -found.lesion.volume_ml):
        ids[place_in(grid, found.membership.grid)][found.mask.array] = found.lesion.id
    return Volume(ids, grid)
