"""The N category by size (TNM 9), for a lung tumour whose side someone has stated."""

from collections.abc import Iterable

from pipeline.options import Side
from pipeline.stations.table import STATIONS

N1_ZONES = {"hilar", "peripheral"}


def n_category(
    tumor_side: Side,
    enlarged: Iterable[tuple[str | None, Side | None]],
    *,
    mass_stations: Iterable[str] = (),
    not_assessed: Iterable[str] = (),
) -> str:
    """The highest category that the enlarged nodes, each a (station, side), give.

    A mass may be matted nodes, or the tumour itself. So it never sets the category, but the
    answer is NX if it would raise it. With no enlarged node, N0 needs every station searched.
    """
    nodes = [(station, side) for station, side in enlarged if station]
    category = _category(tumor_side, nodes)
    if _category(tumor_side, [*nodes, *((name, None) for name in mass_stations)]) != category:
        return "NX"
    return "NX" if category == "N0" and any(not_assessed) else category


def _category(tumor_side: Side, nodes: list[tuple[str, Side | None]]) -> str:
    mediastinal = set()
    for name, side in nodes:
        station = STATIONS[name]
        # 7 has no side; 3A and 3P have the side on which the node lies, or none on the midline.
        side = side if name in {"3A", "3P"} else station.side
        if station.zone == "supraclavicular" or side not in {tumor_side, None}:
            return "N3"
        if station.zone not in N1_ZONES:
            mediastinal.add(name)
    if mediastinal:
        return "N2a" if len(mediastinal) == 1 else "N2b"
    return "N1" if nodes else "N0"
