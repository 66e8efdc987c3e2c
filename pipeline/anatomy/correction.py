"""Corrective learning (Wang and Yushkevich, 2013): undoing the mistakes that fusion keeps making.

A small perceptron looks at each voxel of the fusion's band, at the votes there and at the image
around it, and names the structure again.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from pipeline.anatomy.fusion import CLASSES, Fusion
from pipeline.anatomy.neighbourhood import around
from pipeline.anatomy.registration import shade
from pipeline.anatomy.structures import Structure
from pipeline.anatomy.target import Target
from pipeline.volume import box_between

_CUBE = np.array(list(product((-1, 0, 1), repeat=3)))
_FACES = _CUBE[np.abs(_CUBE).sum(1) <= 1]
_STAR = _CUBE[(np.abs(_CUBE).sum(1) <= 1) | (_CUBE[:, 0] == 0)]  # eight in the slice, and two
# The further from the voxel, the more the image is blurred: (blur in voxels, offsets).
_VIEWS = ((0, _FACES), (0.8, 2 * _STAR), (1.2, 4 * _STAR), (2.0, 7 * _STAR))
_NEARBY_VOXELS = (3, 9)  # widths of the boxes in which each structure's votes are pooled
# Structures that meet at a plane, not at a border in the image, are told apart by place.
_ANCHORS = (
    Structure.AORTIC_ARCH,
    Structure.SVC,
    Structure.PULMONARY_TRUNK,
    Structure.ASCENDING_AORTA,
)
_ANCHOR_VOXELS = 12
_CARINA_MM = 40
_HU_UNIT = 100
_BATCH = 20_000


def correction_features(target: Target, fusion: Fusion, rows: np.ndarray | slice) -> np.ndarray:
    """For these voxels of the band, a row each of values of about unit size."""
    voxels = np.argwhere(fusion.band)[rows]
    image = shade(target.ct.array, target.labels)
    columns = [
        around(ndimage.gaussian_filter(image, blur, truncate=2), voxels, offsets)
        for blur, offsets in _VIEWS
    ]
    for guide in (Structure.AIRWAYS, Structure.SPINE):
        near = ndimage.uniform_filter((target.labels == guide).astype(np.float32), 9)
        columns.append(4 * around(near, voxels, 3 * _FACES))
    hu = ndimage.uniform_filter(target.ct.array.clip(-_HU_UNIT, 6 * _HU_UNIT), (1, 3, 3))
    own_hu = hu[tuple(voxels.T)]
    for vessel in (Structure.DESCENDING_AORTA, Structure.PULMONARY_TRUNK):
        blood_hu = target.median_hu(fusion.labels == vessel)
        columns.append(np.tanh((own_hu - blood_hu) / _HU_UNIT * 2)[None])
    columns.append(np.full((1, len(voxels)), np.tanh(target.blood_hu / _HU_UNIT - 1)))
    columns.append((target.grid.to_lps(voxels) - target.carina_lps_mm).T / _CARINA_MM)
    for anchor in _ANCHORS:
        members = np.argwhere(fusion.labels == anchor)
        offsets = voxels - members.mean(0) if len(members) else 0 * voxels
        columns.append(2 * np.tanh(offsets.T / _ANCHOR_VOXELS))
    columns += [2 * fusion.support[rows].T, *_nearby_support(fusion, voxels)]
    return np.concatenate(columns, dtype=np.float32).T


def _nearby_support(fusion: Fusion, voxels: np.ndarray) -> np.ndarray:
    pooled = np.zeros((len(_NEARBY_VOXELS), CLASSES - 1, len(voxels)), np.float32)
    reach = max(_NEARBY_VOXELS) // 2
    banded = np.argwhere(fusion.band)
    for structure in range(1, CLASSES):
        voted = np.flatnonzero(fusion.support[:, structure])
        if not len(voted):
            continue
        low = (banded[voted].min(0) - reach).clip(0)
        box = box_between(low, banded[voted].max(0) + reach + 1)
        support = (fusion.labels[box] == structure).astype(np.float32)
        support[tuple((banded[voted] - low).T)] = fusion.support[voted, structure]
        within = np.ones(len(voxels), bool)
        for along, part in zip(voxels.T, box, strict=True):
            within &= (along >= part.start) & (along < part.stop)
        for result, width in zip(pooled, _NEARBY_VOXELS, strict=True):
            mean = ndimage.uniform_filter(support, width)[tuple((voxels[within] - low).T)]
            result[structure - 1, within] = 2 * np.sqrt(mean.clip(0))
    return pooled


@dataclass(frozen=True, eq=False)
class Corrector:
    layers: tuple[np.ndarray, ...]  # each a matrix of weights, with the biases as its last row

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(tuple(arrays.values()))

    def save(self, path: Path) -> None:
        np.savez_compressed(path, *self.layers)

    def correct(self, target: Target, fusion: Fusion) -> np.ndarray:
        """The structure at each voxel of the target."""
        features = correction_features(target, fusion, slice(None))
        batches = np.array_split(features, len(features) // _BATCH + 1)
        chances = np.concatenate([self._chances(batch) for batch in batches])
        # Each voxel also hears its six neighbours, which smooths the borders.
        own = np.arange(len(chances), dtype=np.int32)
        row = np.full(fusion.band.shape, -1, np.int32)
        row[fusion.band] = own
        heard = chances.copy()
        for neighbour in around(row, np.argwhere(fusion.band), _FACES):
            heard += chances[np.where(neighbour < 0, own, neighbour)]
        labels = fusion.labels.copy()
        labels[fusion.band] = heard.argmax(1)
        return labels

    def _chances(self, features: np.ndarray) -> np.ndarray:
        # In double precision, so that the order in which threads add up cannot change a label.
        values = features.astype(np.float64)
        for layer in self.layers[:-1]:
            values = np.maximum(values @ layer[:-1] + layer[-1], 0)
        scores = (values @ self.layers[-1][:-1] + self.layers[-1][-1]).astype(np.float32)
        return softmax(scores, axis=1)
