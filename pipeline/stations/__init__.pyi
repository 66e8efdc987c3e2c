from .assignment import Assignment, assign
from .mapping import StationMap, map_stations
from .staging import n_category

__all__ = ["Assignment", "StationMap", "assign", "map_stations", "n_category"]
