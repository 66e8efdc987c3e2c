import numpy as np
import pytest
from scipy import ndimage

from pipeline.findings import Flag
from pipeline.measurement.flags import find_flags
from pipeline.measurement.masks import trimmed
from pipeline.volume import Volume
from tests.pipeline.shapes import cube, ellipsoid

GRID = cube(25, (2.5, 0.7, 0.7))
NODE = ellipsoid(GRID, (22, 18, 20))


def flags_with(*blobs, node_hu=70, noise_hu=15, mask=NODE):
    """A node in fat, with blobs of (HU, diameters, centre) painted over both."""
    hu = np.where(NODE.array, node_hu, -90.0)
    for blob_hu, diameters_mm, centre in blobs:
        hu[ellipsoid(GRID, diameters_mm, centre).array] = blob_hu
    hu = ndimage.gaussian_filter(hu, (0, 0.7, 0.7))
    hu += np.random.default_rng(0).normal(0, noise_hu, hu.shape)
    return find_flags(Volume(hu, GRID), trimmed(mask))


@pytest.mark.parametrize(("node_hu", "noise_hu"), [(20, 10), (40, 50), (170, 40)])
def test_a_plain_node_has_no_flag_however_dense_or_noisy(node_hu, noise_hu):
    assert flags_with(node_hu=node_hu, noise_hu=noise_hu) == ()


@pytest.mark.parametrize("calcium", [(600, 4, (3, 0, 0)), (900, (22, 18, 20), (0, 0, 0))])
def test_calcium_is_flagged_from_a_speck_to_the_whole_node(calcium):
    assert flags_with(calcium) == (Flag.CALCIFIED,)


def test_the_edge_of_a_bright_vessel_is_no_calcium():
    assert flags_with((450, (16, 16, 99), (16, 0, 0))) == ()


def test_cartilage_at_the_edge_of_a_loose_outline_is_no_calcium():
    assert flags_with((600, (2.5, 6, 6), (11, 0, 0)), mask=ellipsoid(GRID, (25, 20, 22))) == ()


def test_streaks_from_dense_contrast_are_neither_calcium_nor_fat():
    vein = (2500, (10, 10, 99), (19, 0, 0))
    assert flags_with(vein, (420, (16, 3, 9), (2, 3, 0)), (-80, (18, 4, 9), (2, -2, 0))) == ()


def test_a_fatty_hilum_is_flagged_whether_or_not_the_outline_holds_it():
    hilum = (-80, (4, 16, 8), (0, 5, 0))
    notched = NODE.with_array(NODE.array & ~ellipsoid(GRID, *hilum[1:]).array)
    assert flags_with(hilum) == flags_with(hilum, mask=notched) == (Flag.FATTY_HILUM,)


def test_fat_within_a_loose_outline_is_no_hilum():
    assert flags_with(mask=ellipsoid(GRID, (26, 22, 24))) == ()


def test_a_fluid_centre_within_an_enhancing_rim_is_necrosis():
    assert flags_with((12, (12, 10, 12), (0, 0, 0))) == (Flag.NECROTIC,)
