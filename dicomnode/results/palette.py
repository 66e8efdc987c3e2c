"""Colours, as (red, green, blue)."""

from pipeline.findings import Mass, Node, Recist
from pipeline.stations.table import STATIONS

Colour = tuple[int, int, int]

BLACK = (0, 0, 0)
PAGE = (13, 17, 23)
PANEL = (24, 30, 39)
RULE = (52, 61, 74)
TEXT = (236, 240, 245)
MUTED = (156, 167, 181)
CAUTION = (255, 196, 61)
ALARM = (255, 110, 130)
NO_STATION = (250, 250, 250)  # grey would vanish on CT


def colour_of(station: str | None) -> Colour:
    return STATIONS[station].rgb if station else NO_STATION


def lesion_colour(lesion: Node | Mass) -> Colour:
    return ALARM if isinstance(lesion, Mass) else colour_of(lesion.station)


def size_colour(lesion: Node | Mass) -> Colour:
    if isinstance(lesion, Mass):
        return ALARM
    return TEXT if lesion.recist is Recist.NORMAL else CAUTION
