"""The IASLC map of one patient, each lesion's station, and the N category.

The exports load on first use, so that `table` can be imported without NumPy and SciPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.stations.assignment import Assignment, assign
    from pipeline.stations.mapping import StationMap, map_stations
    from pipeline.stations.staging import n_category

__all__ = ["Assignment", "StationMap", "assign", "map_stations", "n_category"]

_MODULES = {
    "Assignment": "assignment",
    "assign": "assignment",
    "StationMap": "mapping",
    "map_stations": "mapping",
    "n_category": "staging",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
