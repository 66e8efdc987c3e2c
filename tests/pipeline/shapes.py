"""Tiny volumes with known geometry."""

import numpy as np

from pipeline.volume import Grid, Volume


def cube(half_mm=25.0, spacing_mm=(2.0, 0.8, 0.8)):
    return Grid.covering([-half_mm] * 3, [half_mm] * 3, spacing_mm)


def points_of(grid):
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))


def ellipsoid(grid, diameters_mm, centre_lps_mm=(0, 0, 0), rotation=None):
    """The mask of the voxel centres inside it."""
    offsets = (points_of(grid) - centre_lps_mm) @ (np.eye(3) if rotation is None else rotation)
    return Volume(((2 * offsets / diameters_mm) ** 2).sum(-1) <= 1, grid)


def balls(grid, *diameters_and_centres):
    masks = [ellipsoid(grid, diameter, centre).array for diameter, centre in diameters_and_centres]
    return Volume(np.any(masks, axis=0), grid)
