"""Step 2 of the paper, second half: joint label fusion (Wang and others, 2013).

Each atlas votes with a weight that falls with its own error around the voxel, and with the error
that it shares with other atlases, so that a mistake made by two does not count twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

from pipeline.anatomy.registration import WarpedAtlas
from pipeline.anatomy.structures import Structure

CLASSES = int(Structure.MASS)  # the background, and each traced structure but a mass

_PATCH_VOXELS = 5
_SHARPNESS = 2  # Wang's beta
_RIDGE = 0.01  # Wang's alpha, in squared shades to the power of beta
_BAND_VOXELS = 1  # beyond the votes' borders


@dataclass(frozen=True, eq=False)
class Fusion:
    labels: np.ndarray
    band: np.ndarray  # where the atlases disagree, or a border is near
    support: np.ndarray  # (voxels of the band, CLASSES): the weighted votes, the paper's Eq. 1


def fuse(atlases: Sequence[WarpedAtlas]) -> Fusion:
    votes = np.stack([atlas.structures for atlas in atlases])
    width = 2 * _BAND_VOXELS + 1
    band = ndimage.maximum_filter(votes.max(0), width) != ndimage.minimum_filter(
        votes.min(0), width
    )
    weights = joint_weights([atlas.error for atlas in atlases], band)
    support = np.zeros((len(weights), CLASSES), np.float32)
    for vote, weight in zip(votes, weights.T, strict=True):
        support[np.arange(len(support)), vote[band]] += weight
    labels = votes[0].copy()
    labels[band] = support.argmax(1)
    return Fusion(labels, band, support)


def joint_weights(errors: Sequence[np.ndarray], where: np.ndarray) -> np.ndarray:
    """For each voxel in `where`, a weight for each atlas; they sum to 1. The paper's Eq. 2."""
    sizes = [np.abs(error.astype(np.float32)) for error in errors]
    dependency = np.empty((where.sum(), len(errors), len(errors)))
    for i, j in combinations_with_replacement(range(len(errors)), 2):
        shared = ndimage.uniform_filter(sizes[i] * sizes[j], _PATCH_VOXELS)[where]
        dependency[:, i, j] = dependency[:, j, i] = shared**_SHARPNESS
    dependency += _RIDGE * np.eye(len(errors))
    weights = np.linalg.solve(dependency, np.ones(len(errors)))
    return weights / weights.sum(1, keepdims=True)
