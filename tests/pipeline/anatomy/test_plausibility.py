import numpy as np
import pytest

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.merge import merge_anatomy
from pipeline.anatomy.plausibility import check_anatomy, has_contrast
from pipeline.anatomy.structures import Structure as S
from pipeline.phantom import make_phantom
from pipeline.reasons import Code, Refusal

SPACING_MM = (2.5, 2, 2)


@pytest.fixture(scope="module")
def phantom():
    return make_phantom((), spacing_mm=SPACING_MM)


@pytest.fixture(scope="module")
def chest(phantom):
    return find_chest(phantom.ct)


def relabelled(phantom, changes):
    table = np.arange(256, dtype=np.uint8)
    table[list(changes)] = list(changes.values())
    return phantom.labels.with_array(table[phantom.labels.array])


def test_sound_anatomy_passes_without_a_word(phantom, chest):
    assert check_anatomy(chest, phantom.labels) == ()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({S.ESOPHAGUS: 0}, "esophagus was not found"),
        ({S.ASCENDING_AORTA: S.DESCENDING_AORTA, S.DESCENDING_AORTA: S.ASCENDING_AORTA}, "ahead"),
        ({S.HEART: 0, S.PULMONARY_TRUNK: 0, S.ASCENDING_AORTA: 0, S.SVC: 0}, None),
    ],
)
def test_a_fault_is_named_and_many_faults_are_refused(phantom, chest, changes, words):
    anatomy = relabelled(phantom, changes)
    if words is None:
        with pytest.raises(Refusal, match="heart was not found") as refusal:
            check_anatomy(chest, anatomy)
        assert refusal.value.reason.code is Code.IMPLAUSIBLE_ANATOMY
    else:
        (warning,) = check_anatomy(chest, anatomy)
        assert warning.code is Code.UNCERTAIN_ANATOMY
        assert words in warning.message


def test_a_mirrored_patient_is_refused(phantom):
    ct, labels = (part.with_array(part.array[..., ::-1]) for part in (phantom.ct, phantom.labels))
    with pytest.raises(Refusal, match="not right of"):
        check_anatomy(find_chest(ct), labels)


def test_anatomy_that_misses_the_patient_is_refused(phantom, chest):
    with pytest.raises(Refusal, match="lies in the lung"):
        check_anatomy(chest, phantom.labels.with_array(np.roll(phantom.labels.array, 35, axis=2)))


def test_contrast_is_read_from_the_blood(phantom, chest):
    plain = make_phantom((), spacing_mm=SPACING_MM, contrast=False)
    assert has_contrast(chest, phantom.labels)
    assert not has_contrast(find_chest(plain.ct), plain.labels)


def test_merging_keeps_the_airways_and_otherwise_prefers_traced_labels(chest):
    traced = chest.labels.with_array(np.zeros_like(chest.labels.array))
    assert np.array_equal(merge_anatomy(chest, traced).array, chest.labels.array)
    traced.array[:] = S.HEART
    expected = np.where(chest.labels.array == S.AIRWAYS, S.AIRWAYS, S.HEART)
    assert np.array_equal(merge_anatomy(chest, traced).array, expected)
