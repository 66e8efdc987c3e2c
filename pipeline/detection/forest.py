"""A random forest as plain arrays, which outlive any version of the library that grew it."""

from dataclasses import dataclass

import numpy as np

from pipeline.detection.stored_arrays import StoredArrays

LEAF = -1

# Most voxels are plainly no node, so those that the first trees all but agree on skip the rest.
_SCREENING_TREES = 8
_SCREENING_PROBABILITY = 0.01


@dataclass(frozen=True, eq=False)
class Forest(StoredArrays):
    """The nodes of all trees in one run. A node's children come after it."""

    roots: np.ndarray
    feature: np.ndarray  # LEAF at a leaf
    value: np.ndarray  # a split's threshold; a leaf's probability
    children: np.ndarray  # (nodes, 2): at most the threshold, above it

    def __post_init__(self) -> None:
        splits = np.flatnonzero(self.feature != LEAF)
        if (self.children[splits] <= splits[:, None]).any():
            raise ValueError("a tree of the forest loops")

    def only(self, trees: np.ndarray) -> Forest:
        return Forest(self.roots[trees], self.feature, self.value, self.children)

    def probability(self, features: np.ndarray) -> np.ndarray:
        """One value for each row of features."""
        features = np.ascontiguousarray(features, np.float32)
        total = np.zeros(len(features), np.float32)
        votes = np.zeros_like(total)
        rows = np.arange(len(features))
        for done, root in enumerate(self.roots):
            if done == _SCREENING_TREES:
                rows = rows[total > _SCREENING_PROBABILITY * done]
            total[rows] += self._leaves(root, features, rows)
            votes[rows] += 1
        return total / votes

    def _leaves(self, root: int, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Send all rows down one tree together, a level at a time."""
        result = np.empty(len(rows), np.float32)
        place, start = np.arange(len(rows)), rows * features.shape[1]
        node = np.full(len(rows), root)
        while len(node):
            feature, value = self.feature[node], self.value[node]
            arrived = feature == LEAF
            if arrived.any():
                result[place[arrived]] = value[arrived]
                going = np.flatnonzero(~arrived)
                place, start, node = place[going], start[going], node[going]
                feature, value = feature[going], value[going]
            above = features.ravel()[start + feature] > value
            node = self.children.ravel()[2 * node + above].astype(np.intp)
        return result
