from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.measurement.axes import measure_axes
from pipeline.phantom import DEFAULT_NODES, make_phantom

COARSE_MM = (5, 2, 2)


@pytest.fixture(scope="module")
def phantom():
    return make_phantom()


def test_nodes_have_the_stated_size_and_place_and_lie_in_fat(phantom):
    for value, node in enumerate(phantom.nodes, FIRST_NODE):
        box = phantom.ct.grid.box_around(node.centre_lps_mm, 20)
        ct = phantom.ct.crop(box)
        mask = phantom.labels.array[box] == value
        shell = ndimage.binary_dilation(mask, iterations=2) & ~ndimage.binary_dilation(mask)
        axes = measure_axes(ct.with_array(mask))
        assert axes.short_mm == pytest.approx(node.short_axis_mm, abs=0.7)
        assert axes.long_mm == pytest.approx(node.long_axis_mm, abs=0.7)
        assert ct.grid.to_lps(np.argwhere(mask).mean(0)) == pytest.approx(
            node.centre_lps_mm, abs=0.5
        )
        assert 40 < np.median(ct.array[mask]) < 80
        assert np.median(ct.array[shell]) < -50


def test_the_chest_is_found_with_its_carina_at_the_origin(phantom):
    assert np.linalg.norm(find_chest(phantom.ct).carina_lps_mm) < 6


@pytest.mark.parametrize(("contrast", "aorta_hu"), [(True, 190), (False, 42)])
def test_contrast_brightens_the_blood(contrast, aorta_hu):
    made = make_phantom((), spacing_mm=COARSE_MM, contrast=contrast)
    aorta = made.labels.array == Structure.ASCENDING_AORTA
    assert np.median(made.ct.array[aorta]) == pytest.approx(aorta_hu, abs=15)
    assert made.labels.array.max() < FIRST_NODE


def test_the_seed_alone_decides_the_noise():
    first, again, other = (make_phantom(spacing_mm=COARSE_MM, seed=s).ct.array for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_node_outside_the_phantom_is_refused():
    with pytest.raises(ValueError, match="outside the phantom"):
        make_phantom([replace(DEFAULT_NODES[0], centre_lps_mm=(0, 0, 900))])
