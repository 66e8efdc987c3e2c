import numpy as np
import pytest
from scipy import ndimage

from pipeline.characterization import segment_at
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import mask_of, share_on
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import cube, ellipsoid, points_of

GRID = cube(40)
NODE = ellipsoid(GRID, (18, 12, 16))
VESSEL = ellipsoid(GRID, (400, 20, 400), (0, 14, 0))  # a slab that flattens the node's back


def scan_of(*masks_and_hu):
    grid = masks_and_hu[0][0].grid
    hu = np.full(grid.shape, -90.0)
    for mask, value in masks_and_hu:
        hu[mask.array] = value
    noise = np.random.default_rng(0).normal(0, 12, grid.shape)
    return Volume((ndimage.gaussian_filter(hu, (0, 0.7, 0.7)) + noise).astype(np.int16), grid)


def dice(membership, truth):
    mask = mask_of(membership)
    return 2 * share_on(mask, truth) * mask.array.sum() / (mask.array.sum() + truth.array.sum())


@pytest.mark.parametrize("click", [(0, 0, 0), (5, 2, 2)])
def test_a_node_in_fat_is_outlined_wherever_it_is_clicked(click):
    membership = segment_at(scan_of((NODE, 45)), click)
    assert dice(membership, NODE) > 0.88
    assert measure_axes(membership).short_mm == pytest.approx(12, abs=1)


@pytest.mark.parametrize("spacing_mm", [(0.6, 0.5, 0.5), (5, 0.98, 0.98)])
@pytest.mark.parametrize("tilt", [0, 0.3])
def test_the_result_is_one_piece_on_a_crop_of_the_scans_grid(spacing_mm, tilt):
    grid = cube(20, spacing_mm)
    steps = grid.steps_lps_mm + np.outer([1, 0, 0], [0, tilt * spacing_mm[0], 0])
    grid = Grid(grid.shape, grid.origin_lps_mm - [0, 20 * tilt, 0], steps)
    node = ellipsoid(grid, (18, 12, 16))
    membership = segment_at(scan_of((node, 45)), (0, 0, 0))
    start = grid.to_index(membership.grid.origin_lps_mm)
    np.testing.assert_allclose(start, start.round(), atol=1e-6)
    np.testing.assert_array_equal(membership.grid.steps_lps_mm, steps)
    assert membership.array.dtype == np.float32
    assert ndimage.label(membership.array > 0.5)[1] == 1
    assert dice(membership, node) > 0.8


@pytest.mark.parametrize("vessel_hu", [45, 200])
def test_the_outline_does_not_run_along_a_vessel_that_the_node_touches(vessel_hu):
    vessel = ellipsoid(GRID, (20, 20, 400), (0, 15, 0))
    assert dice(segment_at(scan_of((vessel, vessel_hu), (NODE, 45)), (0, -1, 0)), NODE) > 0.8


def test_the_outline_keeps_out_of_known_structures():
    scan = scan_of((VESSEL, 45), (NODE, 45))
    coarse = VESSEL.nearest(cube(40, 1.5))
    free, kept = (segment_at(scan, (0, 0, 0), keep_out=mask) for mask in (None, coarse))
    assert share_on(mask_of(kept), VESSEL) < 0.05 < share_on(mask_of(free), VESSEL)


def test_a_click_inside_a_known_structure_overrules_it():
    assert dice(segment_at(scan_of((NODE, 45)), (0, 0, 0), keep_out=NODE), NODE) > 0.88


def test_the_expected_size_decides_where_no_border_shows():
    scan = scan_of((ellipsoid(GRID, 400), 45))
    small, large = (segment_at(scan, (0, 0, 0), expected_short_axis_mm=mm) for mm in (6, 15))
    assert measure_axes(small).short_mm < measure_axes(large).short_mm


@pytest.mark.parametrize("diameter_mm", [5, 45])
def test_small_and_large_nodes_are_measured(diameter_mm):
    membership = segment_at(scan_of((ellipsoid(GRID, diameter_mm), 45)), (0, 0, 0))
    assert measure_axes(membership).short_mm == pytest.approx(diameter_mm, rel=0.03, abs=1)


def test_a_node_cut_by_the_end_of_the_scan_is_outlined():
    node = ellipsoid(GRID, 16, (0, 0, 40))
    assert dice(segment_at(scan_of((node, 45)), (0, 0, 40)), node) > 0.8


def test_a_calcified_node_is_not_taken_for_bone():
    assert dice(segment_at(scan_of((NODE, 700)), (0, 0, 0)), NODE) > 0.9


@pytest.mark.parametrize(
    ("click", "cause"),
    [
        ((0, -30, 0), "fat"),
        ((-30, 0, 0), "air"),
        ((0, 0, 0), "bone"),
        ((13.5, 0, 0), "bone"),
        ((0, 0, 60), "outside"),
        ((0, np.nan, 0), "outside"),
    ],
)
def test_a_click_on_no_node_is_refused_with_the_cause(click, cause):
    lung = Volume(points_of(GRID)[..., 0] < -22, GRID)
    cortex, marrow = (ellipsoid(GRID, (width, width, 400)) for width in (32, 22))
    with pytest.raises(Refusal, match=cause) as refusal:
        segment_at(scan_of((lung, -850), (cortex, 600), (marrow, 90)), click)
    assert refusal.value.reason.code is Code.BAD_REVIEW
