import pytest

from pipeline.options import Side
from pipeline.stations import n_category
from pipeline.stations.table import STATIONS

RIGHT, LEFT = Side.RIGHT, Side.LEFT


def nodes(names):
    return [(name, STATIONS[name].side) for name in names.split()]


@pytest.mark.parametrize(
    ("stations", "right_tumor", "left_tumor"),
    [
        ("", "N0", "N0"),
        ("10R 11R 12-14R", "N1", "N3"),
        ("13L", "N3", "N1"),
        ("7", "N2a", "N2a"),
        ("4R 4R 10R", "N2a", "N3"),
        ("4R 7", "N2b", "N3"),
        ("5", "N3", "N2a"),
        ("5 6", "N3", "N2b"),
        ("8L 9L", "N3", "N2b"),
        ("3A 3P", "N2b", "N2b"),
        ("1R", "N3", "N3"),
    ],
)
def test_the_highest_category_wins_and_stations_are_counted(stations, right_tumor, left_tumor):
    assert n_category(RIGHT, nodes(stations)) == right_tumor
    assert n_category(LEFT, nodes(stations)) == left_tumor


def test_station_3_takes_the_side_on_which_the_node_lies():
    assert n_category(RIGHT, [("3A", RIGHT)]) == "N2a"
    assert n_category(RIGHT, [("3P", LEFT)]) == "N3"


def test_a_node_outside_the_map_does_not_count():
    assert n_category(RIGHT, [(None, None)]) == "N0"


def test_n0_needs_every_station_searched():
    assert n_category(RIGHT, [], not_assessed=["1R"]) == "NX"
    assert n_category(RIGHT, nodes("7"), not_assessed=["1R"]) == "N2a"


def test_a_mass_that_would_raise_the_category_leaves_it_open():
    assert n_category(RIGHT, [], mass_stations=["10R"]) == "NX"
    assert n_category(RIGHT, nodes("4R"), mass_stations=["7"]) == "NX"
    assert n_category(RIGHT, nodes("4R"), mass_stations=["10R", "4R"]) == "N2a"
