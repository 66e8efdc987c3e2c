"""Where each voxel of a patch comes from in its scan. Left and right are never mirrored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from pipeline.anatomy.network_io import COARSE_SPACING_MM
from pipeline.learning.network.prepared import SPACING_MM
from pipeline.volume import box_between

ROTATION_SD_DEGREES = (7.0, 4.0, 5.0)  # about z, y and x
ELASTIC_SD_MM = 3.0
ELASTIC_PERIOD_MM = 35.0


def smooth_field(rng: np.random.Generator, shape: tuple[int, ...], knots: np.ndarray) -> np.ndarray:
    """Random values of about unit spread that vary smoothly between a few knots on each axis."""
    field = rng.standard_normal(np.maximum(knots, 2).astype(int), np.float32)
    for count in shape:
        gap = np.linspace(0, len(field) - 1, count)[:, None] - np.arange(len(field))
        weights = np.exp(-(gap**2) / 0.7).astype(np.float32)
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        field = np.tensordot(field, weights, (0, 1))
    return field


def voxel_centres_mm(shape: tuple[int, ...], spacing_mm: np.ndarray) -> list[np.ndarray]:
    """The z, y and x of a patch's voxels, measured from its corner."""
    return [
        ((np.arange(count) + 0.5) * step).astype(np.float32)
        for count, step in zip(shape, spacing_mm, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Warp:
    source_mm: np.ndarray  # (3, z, y, x) on the patch's coarse grid
    matrix: np.ndarray  # the affine part, from patch to scan

    @classmethod
    def random(cls, rng: np.random.Generator, shape: tuple[int, ...], at_mm: np.ndarray) -> Self:
        turn = Rotation.from_rotvec(rng.normal(0, ROTATION_SD_DEGREES), degrees=True).as_matrix()
        matrix = (turn * np.exp(rng.normal(0, 0.07) + rng.normal(0, 0.06, 3))).astype(np.float32)
        size_mm = COARSE_SPACING_MM * shape
        axes = voxel_centres_mm(shape, COARSE_SPACING_MM)
        z, y, x = np.ix_(*(axis - axis.mean() for axis in axes))
        strength = rng.uniform(0.2, 1.2) * ELASTIC_SD_MM
        source = [
            smooth_field(rng, shape, size_mm / ELASTIC_PERIOD_MM + 1) * strength
            + (row[0] * z + row[1] * y + float(start) + row[2] * x)
            for row, start in zip(matrix, at_mm, strict=True)
        ]
        return cls(np.stack(source), matrix)

    def moved(self, shift_mm: np.ndarray) -> Warp:
        """The same warp with the patch's content shifted by a (3, z, y, x) field."""
        return Warp(self.source_mm - np.tensordot(self.matrix, shift_mm, 1), self.matrix)

    def coarse_labels(self, *arrays: np.ndarray) -> list[np.ndarray]:
        flat = _flat_index(self.source_mm, arrays[0].shape)
        return [np.asarray(array).ravel().take(flat) for array in arrays]

    def fine(self, hu: np.ndarray, tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """CT and tissue on the fine grid; the scan's last voxels repeat beyond its ends."""
        coarse = torch.from_numpy(self.source_mm)
        source_mm = functional.interpolate(coarse, scale_factor=2, mode="bilinear").numpy()
        index = self.source_mm.reshape(3, -1) / SPACING_MM[:, None].astype(np.float32)
        low = np.floor(index.min(1)).astype(int).clip(0, np.array(hu.shape) - 2)
        high = (np.ceil(index.max(1)).astype(int) + 1).clip(low + 2, hu.shape)
        part = torch.from_numpy(hu[box_between(low, high)].astype(np.float32))
        scale = 2 / ((high - low - 1) * SPACING_MM)
        offset = -1 - low * SPACING_MM * scale
        unit = [source_mm[axis] * float(scale[axis]) + float(offset[axis]) for axis in (2, 1, 0)]
        warped = functional.grid_sample(
            part[None, None],
            torch.from_numpy(np.stack(unit, -1))[None],
            padding_mode="border",
            align_corners=True,
        )
        labels = np.asarray(tissue).ravel().take(_flat_index(source_mm, tissue.shape))
        return warped[0, 0].numpy(), labels


def _flat_index(source_mm: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    z, y, x = (
        (along / float(step) + 0.5).astype(np.int32).clip(0, count - 1)
        for along, step, count in zip(source_mm, SPACING_MM, shape, strict=True)
    )
    return (z * shape[1] + y) * shape[2] + x
