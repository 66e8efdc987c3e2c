import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.detection.committee import TEXTURE_NAMES, Committee, texture
from pipeline.detection.forest import Forest
from pipeline.detection.voxel_features import VoxelFeatures
from pipeline.learning.operating_point import operating_point
from pipeline.learning.paper_committee import (
    Examples,
    train_committee,
)
from pipeline.learning.paper_forest import as_forest, grow_forest, voxel_samples


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_a_stored_forest_answers_as_its_trees_did(tmp_path):
    features, unseen = noise(300, 4), noise(200, 4, seed=1)
    answers = features[:, 0] * features[:, 1] + 0.3 * noise(300, seed=2) > 0
    trees = [
        DecisionTreeClassifier(max_features=2, min_samples_leaf=4, random_state=seed).fit(
            features, answers
        )
        for seed in range(5)
    ]
    as_forest(trees).save(tmp_path / "forest.npz")
    expected = np.mean([tree.predict_proba(unseen)[:, 1] for tree in trees], axis=0)
    assert Forest.load(tmp_path / "forest.npz").probability(unseen) == pytest.approx(expected)


def test_a_forest_with_a_loop_is_refused():
    with pytest.raises(ValueError, match="loops"):
        Forest(np.array([0]), np.array([0]), np.array([0.5]), np.array([[0, 0]]))


def test_a_training_scan_is_judged_by_trees_that_never_saw_it():
    # Each scan's nodes lie where no other scan has any, so only having seen it can find them.
    samples = [
        (
            np.float32([[0]] * 40 + [[place]] * 40 + [[place + 1]] * 40),
            np.repeat([False, True, False], 40),
        )
        for place in (10, 10.5, 30)
    ]
    forest, unseen = grow_forest(samples)
    node = np.float32([[30]])
    assert forest.only(~unseen[2]).probability(node) > 0.9
    assert forest.only(unseen[2]).probability(node) < 0.1


@pytest.mark.parametrize("all_labelled", [True, False])
def test_negatives_keep_clear_of_nodes_and_masses_and_of_what_may_be_unlabelled(all_labelled):
    truth = np.zeros((1, 1, 60), np.uint8)
    truth[..., 20:24], truth[..., 50:] = FIRST_NODE, Structure.MASS
    voxels = np.argwhere(truth < 255)
    rows, is_node = voxel_samples(VoxelFeatures(voxels, voxels[:, 2:]), truth, all_labelled, 999)
    negatives = set(rows[~is_node, 0])
    assert sorted(rows[is_node, 0]) == [20, 21, 22, 23]
    assert len(negatives & {*range(14, 19), *range(25, 30)}) == 4
    assert not negatives & {19, 24, *range(50, 60)}
    assert (0 in negatives) == all_labelled


def test_a_candidate_has_624_texture_features():
    patch = 50 + 20 * noise(9, 9, 9)
    assert len(texture(patch, patch > 30)) == len(set(TEXTURE_NAMES)) == 624


def test_the_committee_finds_the_features_that_tell(tmp_path):
    def examples(seed):
        features, is_true = noise(90, len(TEXTURE_NAMES), seed=seed), np.arange(90) % 2 == 0
        features[:, 100:125] += 1.5 * is_true[:, None]
        return Examples(features, is_true, np.arange(90) // 10)

    trained, _ = train_committee(examples(0))
    trained.save(tmp_path / "committee.npz")
    confidence = Committee.load(tmp_path / "committee.npz").confidence(examples(1).features)
    assert trained.columns.shape == (7, 3)
    assert roc_auc_score(examples(1).is_true, confidence) > 0.97
    assert 0 < confidence.min() < 0.3 < 0.7 < confidence.max() < 1


def test_the_operating_point_allows_the_stated_false_detections():
    false = np.linspace(0.1001, 0.9, 50)
    assert (false >= operating_point(false, 12, 0.05)).sum() == 12
    assert (false >= operating_point(false, 0, 0.05)).sum() == 0
    assert operating_point(false, 60, 0.05) == operating_point([], 1, 0.05) == 0.05
