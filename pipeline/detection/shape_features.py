"""The paper's shape features of a voxel: object scale, blobness and the circular transform.

Images have cubic voxels, and `voxels` is a list of their indices.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from pipeline.anatomy.neighbourhood import around

_BLOB_SCALES_MM = (2.5, 3.5, 4.5)  # the paper's, for nodes of 10, 14 and 18 mm
_BLOB_CONTRAST_HU = 20.0  # a curvature this strong, scale-normalised, is no longer noise
_RAY_DEGREES = 20
_RAY_MM = 16.0  # the paper's 20 pixels
_SIMILAR_HU = 45.0
_HOMOGENEOUS_SHARE = 0.85  # of a ball's shell, as in Saha and Udupa's object scale
_EDGE_HU_PER_MM = 8.0  # weaker gradients are noise
_LEAST_VARIATION = 0.1  # keeps the circular transform finite at a perfect centre
_CUBE = list(product((-1, 0, 1), repeat=3))


def object_scale_mm(hu: np.ndarray, voxels: np.ndarray, spacing_mm: float) -> np.ndarray:
    """The radius of the largest homogeneous ball around each voxel."""
    own = hu[tuple(voxels.T)]
    radius_mm = np.full(len(voxels), spacing_mm / 2, np.float32)
    growing = np.arange(len(voxels))
    for shell in _rays(spacing_mm):
        similar = np.abs(around(hu, voxels[growing], shell) - own[growing]) < _SIMILAR_HU
        growing = growing[similar.mean(0) >= _HOMOGENEOUS_SHARE]
        radius_mm[growing] += spacing_mm
    return radius_mm


def blobness(
    hu: np.ndarray, voxels: np.ndarray, spacing_mm: float, scale_mm: np.ndarray
) -> np.ndarray:
    """The paper's Eq. 3, at its best scale."""
    best = np.zeros(len(voxels))
    for sigma_mm in _BLOB_SCALES_MM:
        sigma = sigma_mm / spacing_mm
        hessian = _hessian(ndimage.gaussian_filter(hu, sigma, truncate=3), voxels)
        # Only where the diagonal is negative can all three eigenvalues be.
        peaked = np.flatnonzero((hessian.diagonal(axis1=1, axis2=2) < 0).all(1))
        values = np.linalg.eigvalsh(hessian[peaked]) * sigma**2 / _BLOB_CONTRAST_HU
        roundness = 1 - np.exp(-((values[:, 1] / values[:, 0]) ** 2) / 2)
        strength = 1 - np.exp(-(values**2).sum(1) / 2)
        fit = np.exp(-(((scale_mm[peaked] - 2 * sigma_mm) / spacing_mm) ** 2) / 2)
        best[peaked] = np.maximum(best[peaked], (values[:, 2] < 0) * roundness * strength * fit)
    return best


def circular_transform(hu: np.ndarray, voxels: np.ndarray, spacing_mm: float) -> np.ndarray:
    """The paper's Eq. 4: high where rays meet strong edges, all at one distance."""
    slope = np.sqrt(sum(np.square(along) for along in np.gradient(hu, spacing_mm)))
    rays = _rays(spacing_mm)
    edge = around(slope, voxels, rays[0])
    distance = np.ones(edge.shape, np.uint8)
    climbing = np.ones(edge.shape, bool)
    for shell in rays[1:]:
        ahead = around(slope, voxels, shell)
        climbing &= (ahead >= edge) | (edge < _EDGE_HU_PER_MM)
        np.copyto(edge, ahead, where=climbing)
        distance += climbing
    variation = distance.std(0, dtype=np.float32) / distance.mean(0, dtype=np.float32)
    return edge.sum(0) / (np.sqrt(len(edge)) * np.maximum(variation, _LEAST_VARIATION))


def _rays(spacing_mm: float) -> np.ndarray:
    """Offsets shaped (steps, 54, 3): a ray every 20 degrees in three orthogonal planes."""
    angles = np.radians(np.arange(0, 360, _RAY_DEGREES))
    fan = np.stack([0 * angles, np.sin(angles), np.cos(angles)], axis=1)
    directions = np.concatenate([np.roll(fan, plane, axis=1) for plane in range(3)])
    steps = np.arange(1, round(_RAY_MM / spacing_mm) + 1)
    return (steps[:, None, None] * directions).round().astype(int)


def _hessian(smooth: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    cube = around(smooth, voxels, _CUBE).reshape(3, 3, 3, -1)
    hessian = np.empty((len(voxels), 3, 3), np.float32)
    for axis in range(3):
        line = np.moveaxis(cube, axis, 0)[:, 1, 1]
        hessian[:, axis, axis] = line[0] - 2 * line[1] + line[2]
        plane = cube.take(1, axis)
        first, second = (other for other in range(3) if other != axis)
        mixed = (plane[0, 0] + plane[2, 2] - plane[0, 2] - plane[2, 0]) / 4
        hessian[:, first, second] = hessian[:, second, first] = mixed
    return hessian
