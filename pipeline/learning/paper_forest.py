"""Sampling voxels as the paper does, and growing the forest from them."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree
from sklearn.tree import DecisionTreeClassifier

from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.anatomy.target import SPACING_MM
from pipeline.detection.forest import LEAF, Forest
from pipeline.detection.voxel_features import VoxelFeatures

TREES = 50  # the paper's
FOREST_SAMPLES = 240_000  # over all scans

_SHELL_MM = (2.4, 12.0)  # the paper's 3 to 15 pixels from a node
_MOST_FROM_ONE_NODE = 300  # 2.4 ml, so that a few bulky nodes do not outvote all the others
_ELSEWHERE = 3000  # negatives a scan from beyond the shells, which the paper's forest never sees
_ROWS_OF_A_TREE = 30_000
_MIN_LEAF = 8
_GROUPS = 3  # each tree is grown without one group of scans


def voxel_samples(
    features: VoxelFeatures, truth: np.ndarray, all_nodes_labelled: bool, quota: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of features, and whether each is a node's. Masses are neither."""
    random = np.random.default_rng(0)

    def some(eligible: np.ndarray, count: int) -> np.ndarray:
        return random.permutation(np.flatnonzero(eligible))[:count]

    at = tuple(features.voxels.T)
    label = truth[at]
    nodes = [
        some(label == value, _MOST_FROM_ONE_NODE) for value in np.unique(label[label >= FIRST_NODE])
    ]
    from_node_mm = _distance_mm(truth >= FIRST_NODE, features.voxels)
    clear = (from_node_mm > _SHELL_MM[0]) & (label != Structure.MASS)
    shell = some(clear & (from_node_mm <= _SHELL_MM[1]), sum(map(len, nodes)))
    elsewhere = some(clear & (from_node_mm > _SHELL_MM[1]), _ELSEWHERE * all_nodes_labelled)
    rows = random.permutation(np.concatenate([*nodes, shell, elsewhere]))[:quota]
    return features.values[rows], label[rows] >= FIRST_NODE


def _distance_mm(mask: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Infinite beyond the shell."""
    reach = _SHELL_MM[1] / SPACING_MM + 1
    return SPACING_MM * KDTree(np.argwhere(mask)).query(voxels, distance_upper_bound=reach)[0]


def grow_forest(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Forest, np.ndarray]:
    """The forest, and for each scan the trees to judge it by: those that never saw it."""
    random = np.random.default_rng(0)
    features, is_node = (np.concatenate(part) for part in zip(*samples, strict=True))
    scan_of = np.repeat(np.arange(len(samples)), [len(answers) for _, answers in samples])
    unseen = np.zeros((len(samples), TREES), bool)
    trees = []
    for number in range(TREES):
        if number % _GROUPS == 0:
            groups = random.permutation(len(samples)) % _GROUPS
        left_out = groups == number % _GROUPS
        if is_node[~left_out[scan_of]].any():
            unseen[:, number] = left_out
        seen = np.flatnonzero(~unseen[scan_of, number])
        rows = random.choice(seen, min(len(seen), _ROWS_OF_A_TREE))
        tree = DecisionTreeClassifier(
            max_features="sqrt", min_samples_leaf=_MIN_LEAF, random_state=number
        )
        trees.append(tree.fit(features[rows], is_node[rows]))
    unseen[~unseen.any(1)] = True  # the only scan with nodes cannot be left out
    return as_forest(trees), unseen


def as_forest(trees: Sequence[DecisionTreeClassifier]) -> Forest:
    roots = np.cumsum([0, *(tree.tree_.node_count for tree in trees[:-1])])
    feature, value, children = [], [], []
    for root, tree in zip(roots, trees, strict=True):
        nodes = tree.tree_
        leaf = nodes.children_left < 0
        chance = nodes.value[:, 0] @ tree.classes_
        feature.append(np.where(leaf, LEAF, nodes.feature))
        value.append(np.where(leaf, chance, nodes.threshold))
        children.append((np.c_[nodes.children_left, nodes.children_right] + root) * ~leaf[:, None])
    return Forest(
        roots,
        np.concatenate(feature).astype(np.int8),
        np.concatenate(value).astype(np.float32),
        np.concatenate(children).astype(np.int32),
    )
