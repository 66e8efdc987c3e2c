import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.detection.paper import PaperMethod
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import mask_of, share_on
from pipeline.phantom import make_phantom
from pipeline.reasons import Code, Refusal
from templates import MODELS


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(spacing_mm=(2.5, 1.3, 1.3))


@pytest.fixture(scope="module")
def method():
    return PaperMethod.load(MODELS / "paper")


@pytest.fixture(scope="module")
def segmentation(method, phantom):
    return method.segment(phantom.ct, find_chest(phantom.ct))


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(MODELS / "paper", tmp_path / "paper")


def dice(anatomy, phantom, structure):
    found, true = (
        anatomy.array == structure,
        phantom.labels.nearest(anatomy.grid).array == structure,
    )
    return 2 * (found & true).sum() / (found.sum() + true.sum())


@pytest.mark.parametrize(
    "structure",
    [Structure.HEART, Structure.ASCENDING_AORTA, Structure.PULMONARY_TRUNK, Structure.SVC],
)
def test_five_atlases_find_the_phantoms_structures(method, segmentation, phantom, structure):
    assert len(method.atlases) == 5
    assert dice(segmentation.anatomy, phantom, structure) > 0.7


def test_the_phantoms_nodes_are_found_at_their_size(method, segmentation, phantom):
    likely = [
        c.membership for c in segmentation.candidates() if c.confidence >= method.min_confidence
    ]
    for value, node in enumerate(phantom.nodes, FIRST_NODE):
        drawn = phantom.labels.with_array(phantom.labels.array == value)
        (found,) = (
            membership for membership in likely if share_on(mask_of(membership), drawn) > 0.5
        )
        assert measure_axes(found).short_mm == pytest.approx(node.short_axis_mm, abs=1.5)


def test_a_sites_own_ct_serves_as_an_atlas_and_outlives_retraining(method, folder, phantom):
    own = folder / "atlases" / "site"
    own.mkdir()
    sitk.WriteImage(phantom.ct.to_image(), own / "ct.nii.gz", compressionLevel=1)
    traced = phantom.labels.array * (phantom.labels.array < Structure.MASS)
    sitk.WriteImage(phantom.labels.with_array(traced).to_image(), own / "labels.nii.gz")
    replace(method, atlases={}).save(folder)
    loaded = PaperMethod.load(folder)
    assert list(loaded.atlases) == ["site"]
    anatomy = loaded.segment(phantom.ct, find_chest(phantom.ct)).anatomy
    assert dice(anatomy, phantom, Structure.AORTIC_ARCH) > 0.85


@pytest.mark.parametrize(
    "name", ["paper.json", "corrector.npz", "forest.npz", "atlases/*/tissues.nii.gz"]
)
def test_a_damaged_model_is_refused(folder, name):
    path = min(folder.glob(name))
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(Refusal) as refusal:
        PaperMethod.load(folder)
    assert refusal.value.reason.code is Code.BAD_MODEL


def test_a_model_of_a_later_format_is_refused(folder):
    (folder / "paper.json").write_text(json.dumps({"format": 99, "min_confidence": 0.5}))
    with pytest.raises(Refusal, match="newer"):
        PaperMethod.load(folder)


def test_the_shipped_atlases_hold_labels_only(method):
    for atlas in method.atlases.values():
        assert atlas.ct is None
        assert set(np.unique(atlas.structures.array)) <= {0, *Structure}
