import numpy as np
import pytest
from scipy import ndimage

from pipeline.characterization.snake import (
    FLOW_SMOOTHNESS,
    edge_map,
    fill_curve,
    gradient_vector_flow,
    refine_contour,
    run_snake,
)
from pipeline.measurement.axes import measure_axes
from tests.pipeline.shapes import cube, ellipsoid

Y, X = np.indices((48, 64))


def disc(x, radius):
    return np.hypot(Y - 24, X - x) <= radius


def test_a_loose_curve_settles_on_the_edge():
    curve = run_snake(edge_map(disc(24, 9)), disc(25, 14))
    np.testing.assert_allclose(np.hypot(*(curve - 24).T), 9, atol=0.5)


def test_repulsion_parts_neighbours_where_plain_gvf_leaks():
    image = 0.7 * disc(20, 8) + disc(48, 11)
    start = disc(20, 12) | disc(26, 9)  # around the faint object, and near the bright one
    plain, repelled = (run_snake(edge_map(image), start, repulsive=on) for on in (False, True))
    assert plain[:, 1].max() > 36
    np.testing.assert_allclose(np.hypot(*(repelled - [24, 20]).T), 8, atol=0.7)


def test_the_flow_points_at_an_edge_from_where_the_gradient_is_nil():
    force = np.array(np.gradient(edge_map(X > 31)))
    flow = gradient_vector_flow(force)
    assert force[1, 24, 24] == force[1, 24, 39] == 0
    assert flow[1, 24, 24] > 0 > flow[1, 24, 39]


def test_the_flow_nears_the_solution_of_its_equation():
    force = np.array(np.gradient(edge_map(disc(24, 9))))
    flow = gradient_vector_flow(force)
    spread = FLOW_SMOOTHNESS * ndimage.laplace(flow, axes=(1, 2))
    residual = spread - (force**2).sum(0) * (flow - force)
    assert np.abs(residual).max() < 0.01 * np.abs(force).max()


def test_a_filled_curve_has_the_curves_area():
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = 20 + 10.3 * np.column_stack([np.cos(angles), np.sin(angles)])
    assert fill_curve(circle, (41, 41)).sum() == pytest.approx(np.pi * 10.3**2, rel=0.01)


@pytest.mark.parametrize("drawn_mm", [12.5, 16.0])
def test_a_contour_drawn_too_tight_or_loose_moves_to_the_node(drawn_mm):
    grid = cube(25, (50, 0.8, 0.8))
    node = ellipsoid(grid, (14, 14, 1e4))
    noise = np.random.default_rng(0).normal(0, 12, grid.shape)
    scan = node.with_array(np.where(node.array, 45, -90) + noise)
    refined = refine_contour(scan, ellipsoid(grid, (drawn_mm, drawn_mm, 1e4)))
    assert measure_axes(refined).short_mm == pytest.approx(14, abs=0.7)
