from math import dist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.special import expit

from pipeline.findings import Recist
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.recist import recist_class, shown_mm
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import balls, cube, ellipsoid, points_of


def exact_short_mm(grid, diameters_mm, centre, rotation, slice_index):
    """The minor axis of the ellipse in which a slice cuts the ellipsoid."""
    to_ball = rotation * 2 / np.asarray(diameters_mm)
    plane = np.linalg.qr(grid.steps_lps_mm[1:].T)[0].T @ to_ball
    point = (grid.to_lps([slice_index, 0, 0]) - centre) @ to_ball
    normal = np.cross(*plane) / np.linalg.norm(np.cross(*plane))
    return 2 * np.sqrt(max(1 - (point @ normal) ** 2, 0)) / np.linalg.norm(plane, 2)


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    diameters_mm=st.tuples(*[st.floats(8, 40)] * 3),
    degrees=st.tuples(*[st.floats(0, 180)] * 3),
    centre=st.tuples(*[st.floats(-2.5, 2.5)] * 3),
    pixel_mm=st.floats(0.6, 1),
    slice_mm=st.floats(1, 5),
    soft=st.booleans(),
)
def test_short_axis_of_any_ellipsoid_is_within_half_a_millimetre(
    diameters_mm, degrees, centre, pixel_mm, slice_mm, soft
):
    grid = cube(max(diameters_mm) / 2 + 5, (slice_mm, pixel_mm, pixel_mm))
    centre = np.add(centre, (0.013, 0.027, 0.041))  # no voxel centre exactly on the surface
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    membership = ellipsoid(grid, diameters_mm, centre, rotation)
    if soft:
        radius = np.linalg.norm(2 * (points_of(grid) - centre) @ rotation / diameters_mm, axis=-1)
        membership = Volume(expit((1 - radius) * min(diameters_mm)), grid)
    axes = measure_axes(membership)
    exact = [exact_short_mm(grid, diameters_mm, centre, rotation, z) for z in range(grid.shape[0])]
    assert axes.short_mm == pytest.approx(exact[axes.slice_index], abs=0.5)
    assert axes.short_mm == pytest.approx(max(exact), abs=0.5)


@pytest.mark.parametrize("tilt_degrees", [0, 25])
def test_calipers_are_perpendicular_and_lie_on_the_outline_in_one_slice(tilt_degrees):
    tilt = np.radians(tilt_degrees)
    steps = np.array([[0, 0, 3], [0, 0.9 * np.cos(tilt), 0.9 * np.sin(tilt)], [0.6, 0, 0]])
    grid = Grid((15, 50, 70), -np.array([7, 25, 35]) @ steps, steps)
    rotation = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    axes = measure_axes(ellipsoid(grid, (30, 14, 20), rotation=rotation))

    ends = np.array([*axes.short_ends_lps_mm, *axes.long_ends_lps_mm])
    exact_mm = exact_short_mm(grid, (30, 14, 20), 0, rotation, axes.slice_index)
    assert axes.short_mm == pytest.approx(exact_mm, abs=0.3)
    assert grid.to_index(ends)[:, 0] == pytest.approx(axes.slice_index, abs=0.01)
    assert dist(*ends[:2]) == pytest.approx(axes.short_mm, abs=0.02)
    assert dist(*ends[2:]) == pytest.approx(axes.long_mm, abs=0.02)
    assert (ends[1] - ends[0]) @ (ends[3] - ends[2]) == pytest.approx(0, abs=0.5)
    assert np.linalg.norm(2 * ends @ rotation / (30, 14, 20), axis=1) == pytest.approx(1, abs=0.06)


def test_short_axis_is_axial_and_not_the_ellipsoids_minor_axis():
    assert measure_axes(ellipsoid(cube(), (24, 18, 8))).short_mm == pytest.approx(18, abs=0.8)


def test_calipers_span_a_hollow_centre():
    shell = ellipsoid(cube(), 20).array & ~ellipsoid(cube(), 10).array
    assert measure_axes(Volume(shell, cube())).short_mm == pytest.approx(20, abs=0.4)


def test_short_axis_of_a_crescent_stays_inside_it():
    crescent = ellipsoid(cube(), 30).array & ~ellipsoid(cube(), (34, 34, 200), (0, 12, 0)).array
    assert measure_axes(Volume(crescent, cube())).short_mm == pytest.approx(10, abs=1)


def test_two_parts_in_a_slice_are_not_measured_across():
    pair = balls(cube(), (12, (-10, 0, 1)), (8, (10, 0, 1)))
    assert measure_axes(pair).long_mm == pytest.approx(12, abs=0.5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 9), (2, 2, 2), (1, 12, 1)])
def test_specks_and_lines_that_fill_their_grid_are_measured(shape):
    axes = measure_axes(Volume(np.ones(shape, bool), Grid(shape, np.zeros(3), np.eye(3)[::-1])))
    assert 0 < axes.short_mm <= axes.long_mm <= max(shape) + 1.5


def test_nothing_inside_the_contour_has_no_axes():
    assert measure_axes(Volume(np.full(cube().shape, 0.4), cube())) is None


@pytest.mark.parametrize(
    ("short_mm", "shown", "expected"),
    [
        (9.94, 9.9, Recist.NORMAL),
        (9.96, 10.0, Recist.NON_TARGET),
        (14.94, 14.9, Recist.NON_TARGET),
        (14.96, 15.0, Recist.TARGET),
    ],
)
def test_class_agrees_with_the_value_shown(short_mm, shown, expected):
    assert (shown_mm(short_mm), recist_class(short_mm)) == (shown, expected)
