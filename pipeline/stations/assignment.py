"""A lesion's station, from the stored map alone."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pipeline.options import Side
from pipeline.stations.table import BY_VALUE, STATIONS
from pipeline.volume import Volume

# The map leaves out vessels, and a node may have been taken for one: each voxel looks this far.
REACH_MM = 12
TOUCH_MM = 4  # two voxels of the map
MIN_SHARE_TOUCHING = 0.2
MIN_ML_TOUCHING = 2.0  # enough for a mass, however much of it lies in the lung
MIN_RUNNER_UP_SHARE = 0.1
MIN_INVOLVED_ML = 1.0
MIDLINE_MM = 5
MAX_VOTERS = 20_000


@dataclass(frozen=True, kw_only=True)
class Assignment:
    station: str | None = None  # None outside the map
    runner_up: str | None = None
    side: Side | None = None
    zone: str | None = None
    stations: tuple[str, ...] = ()  # all that the lesion involves, the largest share first


def assign(station_labels: Volume, mask: Volume) -> Assignment:
    """The station that holds most of the mask, which may be on any grid."""
    voxels = np.argwhere(mask.array)
    if not len(voxels):
        return Assignment()
    volume_ml = len(voxels) * mask.grid.voxel_ml
    points = mask.grid.to_lps(voxels[:: 1 + len(voxels) // MAX_VOTERS])
    nearby = station_labels.around(points, REACH_MM)
    mapped = np.argwhere(nearby.array)
    gaps_mm, nearest = KDTree(nearby.grid.to_lps(mapped)).query(
        points, distance_upper_bound=REACH_MM
    )
    touching = (gaps_mm <= TOUCH_MM).mean()
    if touching < MIN_SHARE_TOUCHING and touching * volume_ml < MIN_ML_TOUCHING:
        return Assignment()

    votes = nearby.array[tuple(mapped[nearest[np.isfinite(gaps_mm)]].T)]
    counts = np.bincount(votes)
    involved = (counts >= MIN_RUNNER_UP_SHARE * len(votes)) | (
        counts / len(points) * volume_ml >= MIN_INVOLVED_ML
    )
    involved[counts.argmax()] = True
    ranked = np.argsort(-counts, kind="stable").tolist()
    names = [BY_VALUE[value].name for value in ranked if involved[value]]
    station, centre = STATIONS[names[0]], points.mean(0)
    return Assignment(
        station=station.name,
        runner_up=names[1] if names[1:] else _precarinal_runner_up(station.name, nearby, centre),
        side=_side_of_midline(station_labels, centre) if station.name[0] == "3" else station.side,
        zone=station.zone,
        stations=tuple(names),
    )


def _precarinal_runner_up(station: str, nearby: Volume, centre_lps_mm: np.ndarray) -> str | None:
    """A node of station 4 that lies level with station 10 could be read as either."""
    if station not in {"4R", "4L"}:
        return None
    hilar = "10" + station[1]
    level = round(nearby.grid.to_index(centre_lps_mm)[0])
    return hilar if (nearby.array[max(level, 0) :] == STATIONS[hilar].value).any() else None


def _side_of_midline(station_labels: Volume, centre_lps_mm: np.ndarray) -> Side | None:
    """For 3A and 3P. The midline is the trachea's, where 1R meets 1L; failing that, 7's."""
    labels, grid = station_labels.array, station_labels.grid
    seam = (labels[..., :-1] == STATIONS["1R"].value) & (labels[..., 1:] == STATIONS["1L"].value)
    marks = [np.argwhere(seam) + np.array([0, 0, 0.5])]
    subcarinal = np.argwhere(labels == STATIONS["7"].value)
    if len(subcarinal):
        marks.insert(0, subcarinal[subcarinal[:, 0] == subcarinal[:, 0].max()])
    line = np.array([grid.to_lps(mark).mean(0) for mark in marks if len(mark)])
    if not len(line):
        return None
    offset_mm = centre_lps_mm[0] - np.interp(centre_lps_mm[2], line[:, 2], line[:, 0])
    if abs(offset_mm) <= MIDLINE_MM:
        return None
    return Side.LEFT if offset_mm > 0 else Side.RIGHT
