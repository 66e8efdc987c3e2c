import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import mask_of
from pipeline.measurement.splitting import is_conglomerate, split_nodes
from pipeline.volume import Volume
from tests.pipeline.shapes import balls, cube, ellipsoid


def short_axes_mm(parts):
    return sorted(measure_axes(part).short_mm for part in parts)


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 0, 1), (0.6, 0.6, 0.53)])
@pytest.mark.parametrize("slice_mm", [1, 3])
def test_touching_nodes_are_split_at_their_waist(direction, slice_mm):
    grid = cube(22, (slice_mm, 0.8, 0.8))
    pair = balls(grid, (18, -7 * np.array(direction)), (12, 7 * np.array(direction)))
    parts = split_nodes(pair)
    assert short_axes_mm(parts) == pytest.approx([12, 18], abs=1)  # less their overlap
    assert np.array_equal(sum(mask_of(part).nearest(grid).array for part in parts), pair.array)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    diameters_mm=st.tuples(st.floats(6, 12), st.floats(6, 20), st.floats(20, 40)),
    degrees=st.tuples(*[st.floats(0, 180)] * 3),
    slice_mm=st.floats(1, 5),
)
def test_a_plain_elongated_node_is_never_cut(diameters_mm, degrees, slice_mm):
    rotation = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    node = ellipsoid(cube(22, (slice_mm, 0.9, 0.9)), diameters_mm, rotation=rotation)
    assert len(split_nodes(node)) == 1


def test_a_bent_node_and_a_hollow_one_stay_whole():
    bend = [(10, (12 * np.cos(angle), 12 * np.sin(angle), 0)) for angle in np.linspace(0, 3, 20)]
    hollow = ellipsoid(cube(), (30, 16, 20)).array & ~ellipsoid(cube(), (10, 12, 40)).array
    assert len(split_nodes(balls(cube(), *bend))) == len(split_nodes(Volume(hollow, cube()))) == 1


def test_a_crumb_stays_with_its_neighbour_but_a_distant_speck_does_not():
    assert len(split_nodes(balls(cube(), (14, (0, 0, 1)), (2.5, (10, 0, 1))))) == 1
    assert len(split_nodes(balls(cube(), (14, (0, 0, 1)), (2.5, (20, 0, 1))))) == 2


def test_splitting_keeps_the_sub_voxel_contour():
    ball = ellipsoid(cube(), 13.3)
    soft = ball.with_array(ndimage.gaussian_filter(ball.array.astype(np.float32), 1))
    assert short_axes_mm(split_nodes(soft)) == pytest.approx(short_axes_mm([soft]))


def test_matted_nodes_are_a_conglomerate_and_a_large_smooth_node_is_not():
    grid = cube(36, (2, 1, 1))
    matted = balls(grid, (24, (-8, -4, 0)), (24, (8, -4, 0)), (24, (0, 10, 0)))
    shapes = [matted, ellipsoid(grid, (50, 40, 45)), ellipsoid(grid, 62)]
    assert [len(split_nodes(shape)) for shape in shapes] == [1, 1, 1]
    verdicts = [is_conglomerate(shape, measure_axes(shape).short_mm) for shape in shapes]
    assert verdicts == [True, False, True]
