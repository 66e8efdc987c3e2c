import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.options import Side
from pipeline.stations import Assignment, assign
from pipeline.stations.table import STATIONS
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import cube, ellipsoid, points_of

GRID = cube(70, 2)
X, Y, Z = np.moveaxis(points_of(GRID), -1, 0)


def station_map(regions):
    values = [STATIONS[name].value for name in regions]
    labels = np.select(list(regions.values()), values) * (np.abs(Y) < 30)
    return Volume(labels.astype(np.uint8), GRID)


PARATRACHEAL = station_map({"4R": X < 1, "4L": X > 1})


def ball(diameter_mm, centre, spacing_mm=1.0):
    grid = Grid.covering(np.subtract(centre, diameter_mm), np.add(centre, diameter_mm), spacing_mm)
    return ellipsoid(grid, diameter_mm, centre)


def test_a_node_within_one_station_has_no_runner_up():
    assert assign(PARATRACHEAL, ball(10, (-15, 0, 0))) == Assignment(
        station="4R", side=Side.RIGHT, zone="upper", stations=("4R",)
    )


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(1, 3), st.sampled_from([-1, 1]), st.floats(0.7, 1.5))
def test_a_straddling_node_takes_the_larger_share_on_any_grid(offset_mm, sign, spacing_mm):
    found = assign(PARATRACHEAL, ball(16, (1 + sign * offset_mm, 0, 0), spacing_mm))
    assert (found.station, found.runner_up) == ("4R", "4L")[::-sign]


def test_a_node_that_was_taken_for_a_vessel_gets_the_station_around_it():
    hole = ellipsoid(GRID, 26, (-20, 0, 0)).array
    labels = PARATRACHEAL.with_array(np.where(hole, 0, PARATRACHEAL.array))
    assert assign(labels, ball(24, (-20, 0, 0))).station == "4R"


@pytest.mark.parametrize("centre", [(0, 40, 0), (0, 65, 0), (500, 0, 0)])
def test_a_node_outside_the_map_gets_none(centre):
    assert assign(PARATRACHEAL, ball(12, centre)) == Assignment()


def test_an_empty_mask_gets_none():
    assert assign(PARATRACHEAL, Volume(np.zeros(GRID.shape, bool), GRID)) == Assignment()


def test_a_mass_lists_every_station_that_it_enters():
    labels = station_map({"7": Z < -22, "4R": X < 9, "4L": X > 9})
    assert assign(labels, ball(60, (0, 10, 0), 2)).stations == ("4R", "4L", "7")


def test_a_precarinal_node_names_station_10_as_runner_up():
    labels = station_map({"10R": (X < -8) & (Z < 6), "4R": X < 20})
    assert assign(labels, ball(8, (0, 0, 0))).runner_up == "10R"
    assert assign(labels, ball(8, (0, 0, 14))).runner_up is None


@pytest.mark.parametrize(("x", "side"), [(-2, Side.RIGHT), (11, None), (24, Side.LEFT)])
def test_station_3_has_a_side_off_the_tracheal_midline(x, side):
    labels = station_map({"1R": (Z > 40) & (X < 11), "1L": Z > 40, "3A": Z <= 40})
    found = assign(labels, ball(8, (x, 0, 0)))
    assert (found.station, found.side) == ("3A", side)
