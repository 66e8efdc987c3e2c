import numpy as np
import pytest

from pipeline.detection.candidate import Candidate
from pipeline.findings import Mass
from pipeline.measurement.given import split_contours
from pipeline.measurement.lesions import find_lesions, paint
from pipeline.reasons import Refusal
from pipeline.stations.table import STATIONS
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import balls, cube, ellipsoid, points_of

GRID = cube(40, (2, 1, 1))
SCAN = Volume(np.full(GRID.shape, 45, np.int16), GRID)
X, Y, _ = np.moveaxis(points_of(GRID), -1, 0)
MAP = Volume(np.select([Y > 10, X < 0], [0, STATIONS["4R"].value], STATIONS["4L"].value), GRID)


def candidate(*spheres, is_mass=False):
    mask = balls(GRID, *spheres)
    return Candidate(mask.with_array(mask.array.astype(np.float32)), 0.9, is_mass)


def lesions_of(*candidates, min_short_axis_mm=8):
    return find_lesions(SCAN, candidates, MAP, min_short_axis_mm=min_short_axis_mm)


def test_a_node_has_its_volume_centre_and_density():
    (found,) = lesions_of(candidate((16, (-20, -5, 4))))
    assert found.lesion.volume_ml == pytest.approx(np.pi / 6 * 1.6**3, rel=0.05)
    assert (found.lesion.centroid_lps_mm, found.lesion.mean_hu) == ((-20, -5, 4), 45)


def test_small_empty_and_unmapped_candidates_are_dropped():
    small = candidate((6, (20, 0, 0)))
    dropped = [candidate((12, (0, 32, 0))), small]
    assert lesions_of(*dropped, candidate((0.1, (0.5, 0.5, 1)))) == []
    assert len(lesions_of(small, min_short_axis_mm=5)) == 1


def test_nodes_are_numbered_by_station_then_size_and_masses_last():
    candidates = [
        candidate((24, (0, -10, 24)), is_mass=True),
        candidate((15, (20, 0, 0))),
        candidate((10, (-28, 0, 0)), (14, (-17, 0, 0))),
    ]
    for order in (candidates, candidates[::-1]):
        outlined = lesions_of(*order)
        assert [round(found.lesion.short_axis_mm) for found in outlined] == [14, 10, 15, 24]
    assert outlined[3].lesion.stations == ("4R", "4L")
    ids = paint(outlined, GRID).nearest(GRID).array
    centres = [
        GRID.to_index(found.lesion.centroid_lps_mm).round().astype(int) for found in outlined
    ]
    assert [ids[tuple(centre)] for centre in centres] == [1, 2, 3, 4]


@pytest.mark.parametrize(("station", "kind"), [("12-14R", "Mass"), ("7", "Node")])
def test_a_round_lesion_of_3_cm_is_a_mass_only_out_in_the_lung(station, kind):
    stations = MAP.with_array(np.full(GRID.shape, STATIONS[station].value))
    (found,) = find_lesions(SCAN, [candidate((34, (0, 0, 0)))], stations, min_short_axis_mm=8)
    assert type(found.lesion).__name__ == kind


def test_bulky_disease_is_reported_as_a_mass_even_if_half_of_it_lies_outside_the_map():
    (found,) = lesions_of(candidate((60, (-8, 10, 0))))
    assert isinstance(found.lesion, Mass)


def test_no_lesion_paints_an_empty_map():
    assert not paint([], GRID).array.any()


PAIR = balls(GRID, (14, (-6, 0, 0)), (14, (6.5, 0, 0)))


def test_a_binary_mask_is_split_but_a_node_with_its_own_value_is_not():
    distant = ellipsoid(GRID, 8, (0, 25, 0)).array
    assert len(split_contours(PAIR.with_array(PAIR.array | distant), GRID)) == 3
    assert len(split_contours(PAIR.with_array(PAIR.array * 5 + distant * 70_000), GRID)) == 2


def test_distant_parts_that_share_a_value_are_two_nodes():
    labels = balls(GRID, (10, (-20, 0, 0)), (10, (20, 0, 0))).array + 2 * ellipsoid(GRID, 8).array
    assert len(split_contours(Volume(labels, GRID), GRID)) == 3


def test_contours_on_another_grid_are_moved_to_the_scans():
    (mask,) = split_contours(ellipsoid(cube(12, 0.5), 16), GRID)
    assert mask.array.sum() * GRID.voxel_ml == pytest.approx(np.pi / 6 * 1.6**3, rel=0.05)


@pytest.mark.parametrize(
    ("contours", "cause"),
    [
        (PAIR.with_array(PAIR.array * 0), "empty"),
        (PAIR.with_array(PAIR.array * 0.7), "fractions"),
        (Volume(PAIR.array, Grid(GRID.shape, np.full(3, 500), GRID.steps_lps_mm)), "none of the"),
        (ellipsoid(cube(150, 10), 290), "over the limit of 4000 mL"),
        (PAIR.with_array(PAIR.array.cumsum().reshape(GRID.shape) * PAIR.array), "limit of 1000"),
    ],
)
def test_unusable_contours_are_refused_with_the_cause(contours, cause):
    with pytest.raises(Refusal, match=f"bad_contours.*{cause}"):
        split_contours(contours, GRID)
