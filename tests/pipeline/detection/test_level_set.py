import numpy as np
import pytest
from scipy import ndimage

from pipeline.detection.level_set import segment_within
from pipeline.detection.proposals import FEATURE_NAMES, propose
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import centroid_lps_mm, mask_of
from pipeline.volume import Grid, Volume

GRID = Grid.covering((-36, -30, -24), (36, 30, 24), (2, 0.8, 0.8))


def points(grid=GRID):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))


def ball(x_mm, radius_mm, grid=GRID):
    return np.linalg.norm(points(grid) - (x_mm, 0, 0), axis=-1) < radius_mm


def scan_of(*parts):
    hu = np.full(GRID.shape, -90.0)
    for mask, value in parts:
        hu[mask] = value
    noise = np.random.default_rng(0).normal(0, 12, GRID.shape)
    return Volume((ndimage.gaussian_filter(hu, 0.6) + noise).astype(np.int16), GRID)


def outlined(scan, believed_radius_mm):
    prior = (believed_radius_mm - np.linalg.norm(points(), axis=-1)).clip(-1, 1)
    return segment_within(scan, Volume(prior, GRID))[1]


@pytest.mark.parametrize("diameter_mm", [8, 14, 30])
def test_a_node_in_fat_is_outlined_at_its_border_within_a_loose_prior(diameter_mm):
    membership = outlined(scan_of((ball(0, diameter_mm / 2), 50)), diameter_mm / 2 + 3)
    assert measure_axes(membership).short_mm == pytest.approx(diameter_mm, abs=1)


@pytest.mark.parametrize(("neighbour_hu", "believed_radius_mm"), [(50, 8), (220, 12)])
def test_the_surface_stays_out_of_a_touching_vessel(neighbour_hu, believed_radius_mm):
    vessel = np.linalg.norm(points()[..., :2] - (18, 0), axis=-1) < 12
    membership = outlined(scan_of((vessel, neighbour_hu), (ball(0, 7), 50)), believed_radius_mm)
    assert measure_axes(membership).long_mm < 18
    assert np.linalg.norm(centroid_lps_mm(mask_of(membership))) < 1.5


def test_two_hills_of_probability_give_two_candidates_that_do_not_overlap():
    coarse = Grid.covering((-36, -30, -24), (36, 30, 24), 2)
    voxels = np.argwhere(ball(-7, 8, coarse) | ball(7, 8, coarse))
    from_centre_mm = np.linalg.norm(np.abs(coarse.to_lps(voxels)) - (7, 0, 0), axis=1)
    scan = scan_of((ball(-7, 7.5) | ball(7, 7.5), 50))
    first, second = propose(scan, coarse, voxels, 1 - (from_centre_mm / 12) ** 2)
    masks = [mask_of(found.membership).nearest(GRID).array for found in (first, second)]
    assert not (masks[0] & masks[1]).any()
    assert [first.short_axis_mm, second.short_axis_mm] == pytest.approx([14.5, 14.5], abs=1.5)
    assert len(first.features) == len(FEATURE_NAMES)


def test_no_likely_voxels_give_no_candidates():
    assert propose(scan_of(), GRID, np.empty((0, 3), int), np.empty(0)) == []
