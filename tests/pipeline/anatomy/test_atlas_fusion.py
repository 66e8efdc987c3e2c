import numpy as np
import pytest
from scipy import ndimage

from pipeline.anatomy.fusion import fuse, joint_weights
from pipeline.anatomy.local_search import refine, to_voxels
from pipeline.anatomy.neighbourhood import around
from pipeline.anatomy.registration import WarpedAtlas
from pipeline.anatomy.structures import Structure
from pipeline.anatomy.tissues import Tissue, classify_tissues, render

SHAPE = (12, 12, 12)


def atlas_with(structure, error):
    labels = np.zeros(SHAPE, np.uint8)
    labels[3:9, 3:9, 3:9] = structure
    return WarpedAtlas(labels, np.broadcast_to(np.float32(error), SHAPE))


def test_one_atlas_that_matches_outvotes_two_that_do_not():
    right, wrong = atlas_with(Structure.SVC, 0.05), atlas_with(Structure.HEART, 1.0)
    fusion = fuse([wrong, right, wrong])
    assert np.array_equal(fusion.labels, right.structures)
    assert fusion.support.sum(1) == pytest.approx(1, abs=1e-5)


def test_two_atlases_with_the_same_mistakes_share_one_vote():
    even = np.indices(SHAPE).sum(0) % 2 == 0
    centre = np.zeros(SHAPE, bool)
    centre[6, 6, 6] = True
    (weights,) = joint_weights([2.0 * even, 2.0 * even, 2.0 * ~even], centre)
    assert weights == pytest.approx([0.25, 0.25, 0.5], abs=0.02)


def test_the_local_search_recovers_a_shift():
    fixed = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(30, 30, 30)), 2.5)
    fixed = (fixed / fixed.std()).astype(np.float32)
    moving = ndimage.shift(fixed, (1.5, -1, 0), mode="nearest")
    shift = to_voxels(refine(fixed, moving, np.ones(fixed.shape, bool)), fixed.shape)
    assert shift[:, 8:22, 8:22, 8:22].mean((1, 2, 3)) == pytest.approx([1.5, -1, 0], abs=0.15)


def test_neighbours_beyond_the_edge_repeat_it():
    image = np.arange(27).reshape(3, 3, 3)
    values = around(image, np.array([[0, 0, 2], [1, 1, 1]]), [(0, 0, 1), (-2, 1, 0)])
    assert values.tolist() == [[2, 14], [5, 7]]


def test_tissues_survive_rendering_and_classing():
    order = [Tissue.FAT, Tissue.SOFT, Tissue.MARROW, Tissue.CORTEX, Tissue.AIR]
    tissues = np.broadcast_to(np.repeat(np.uint8(order), 5), (3, 3, 25))
    nothing = np.zeros(tissues.shape, np.uint8)
    found = classify_tissues(render(tissues, nothing, 200), nothing, nothing > 0)
    assert found[1, 1, 2::5].tolist() == order


def test_each_vessel_can_be_rendered_with_its_own_contrast():
    vessels = np.uint8([Structure.SVC, Structure.AORTIC_ARCH])
    blood = np.full(2, Tissue.BLOOD, np.uint8)
    assert render(blood, vessels, 200, {Structure.SVC: 600}).tolist() == [600, 200]
