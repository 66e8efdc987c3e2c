"""A node's surface as one radius for each ray from its centre.

Each ray says where the tissue first stops looking like the node. Where a node leans on a vessel
of its own density the ray says nothing, and a smooth shape through the other rays closes the gap.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipeline.volume import Grid, Volume

RAYS = 256
REACH_MM = 36.0
RADII_MM = np.arange(0.5, REACH_MM, 0.5)

# Fitted to the labelled nodes of two folds; see docs/features.md.
DARKER_HU = 45.0  # this far below the node, a ray has left it with even odds
BRIGHTER_HU = 50.0
STEEPNESS = 3.0
KEEP_OUT_ODDS = 10.0
UNSEEN_BORDER = 0.015  # the chance, at each step, of a border that does not show
OUTLIER = 0.0003  # the same beyond a seen border: a fatty hilum or a calcification misleads a ray
SPREADS = (0.6, 0.45, 0.35, 0.3, 0.25, 0.2)  # of the log radius about the smooth shape, by round
SPREAD = 1.0
SHAPE_WEIGHTS = (1.0, 0.3, 0.1)  # variances of: size and centre, elongation, lobes
ELONG = 0.3
LOBES = 0.02
LOBE_WIDTH = 0.25
REFITS = 2
FIRST_QUANTILE = 0.4
ANCHOR = 0.6
POWER = 0.0
DARK_SLOPE = 0.25
SHRINK=0.0
ZSH=0.0
ZB=0.0
MIN_RADIUS_MM = 1.5


@dataclass(frozen=True, eq=False)
class Surface:
    centre_lps_mm: np.ndarray
    radii_mm: np.ndarray  # one for each of `directions()`

    @property
    def points_lps_mm(self) -> np.ndarray:
        return self.centre_lps_mm + self.radii_mm[:, None] * directions()

    @property
    def centroid_lps_mm(self) -> np.ndarray:
        """Each ray stands for a cone, whose centroid lies three quarters of the way out."""
        cones = self.centre_lps_mm + 0.75 * self.radii_mm[:, None] * directions()
        return np.average(cones, axis=0, weights=self.radii_mm**3)

    def depth_mm(self, grid: Grid) -> np.ndarray:
        """How far each voxel lies inside the surface, along its ray; negative outside."""
        offsets = grid.to_lps(np.indices(grid.shape).reshape(3, -1).T) - self.centre_lps_mm
        distances = np.linalg.norm(offsets, axis=1)
        depth = self.radii_mm.max() - distances
        near = depth > -2
        gaps, rays = KDTree(directions()).query(offsets[near] / (distances[near, None] + 1e-9), 3)
        radii = np.average(self.radii_mm[rays], axis=1, weights=1 / (gaps + 1e-3) ** 2)
        depth[near] = radii - distances[near]
        return depth.reshape(grid.shape)


@cache
def directions() -> np.ndarray:
    """Unit vectors spread evenly over the sphere, along a Fibonacci spiral."""
    z = 1 - (2 * np.arange(RAYS) + 1) / RAYS
    angle = np.pi * (3 - np.sqrt(5)) * np.arange(RAYS)
    ring = np.sqrt(1 - z * z)
    return np.stack([ring * np.cos(angle), ring * np.sin(angle), z], axis=1)


def sample_rays(volume: Volume, centre_lps_mm: np.ndarray, *, outside: float) -> np.ndarray:
    """Values as (ray, radius)."""
    index = volume.grid.to_index(centre_lps_mm + directions()[:, None] * RADII_MM[:, None])
    return ndimage.map_coordinates(
        volume.array, np.moveaxis(index, -1, 0), order=1, mode="grid-constant", cval=outside
    )


def fit_surface(
    ct: Volume,
    seed_lps_mm: np.ndarray,
    node_hu: float,
    keep_out: Volume | None,
    expected_radius_mm: float | None,
) -> Surface:
    """Alternate between the rays' borders and the smooth shape, moving to the middle as we go."""
    surface = None
    for spread in SPREADS:
        centre = seed_lps_mm if surface is None else surface.centroid_lps_mm
        centre = centre + ANCHOR * (seed_lps_mm - centre)
        profiles = sample_rays(ct, centre, outside=node_hu - 3 * DARKER_HU)
        if surface is not None:
            core = RADII_MM < 0.7 * _seen_from(surface, centre)[:, None]
            node_hu = float(np.median(profiles[core])) if core.any() else node_hu
        blocked = 0.0 if keep_out is None else sample_rays(keep_out, centre, outside=0)
        borders = _border_likelihood(profiles - node_hu, blocked, node_hu)
        if surface is not None:
            shape = np.log(_seen_from(surface, centre))
        else:
            first = np.quantile(RADII_MM[borders.argmax(axis=1)], FIRST_QUANTILE)
            shape = np.full(RAYS, np.log(expected_radius_mm or first))
        for _ in range(REFITS):
            found = _likeliest(borders, shape, spread * SPREAD)
            shape = np.maximum(_smoother() @ found, np.log(MIN_RADIUS_MM))
        surface = Surface(centre, np.exp(shape))
    assert surface is not None
    return Surface(surface.centre_lps_mm, np.exp(FINAL * found + (1 - FINAL) * shape))

FINAL = 0.9

def _border_likelihood(above_node_hu: np.ndarray, blocked: np.ndarray | float, node_hu: float) -> np.ndarray:
    unlike = np.maximum(-above_node_hu / (DARKER_HU + DARK_SLOPE * (node_hu - 50)), above_node_hu / BRIGHTER_HU)
    odds = np.maximum.accumulate(unlike**STEEPNESS + KEEP_OUT_ODDS * blocked**STEEPNESS, axis=1)
    inside = 1 / (1 + odds)
    return (-np.gradient(inside, axis=1) + UNSEEN_BORDER * inside + OUTLIER) * np.exp(-(SHRINK+ZSH*directions()[:,2:]**2) * RADII_MM)


def _likeliest(borders: np.ndarray, shape: np.ndarray, spread: float) -> np.ndarray:
    """Each ray's expected log radius, given its borders and the shape."""
    logs = np.log(RADII_MM)
    weights = borders * RADII_MM**POWER * np.exp(-0.5 * ((logs - shape[:, None]) / spread) ** 2) + 1e-300
    return weights @ logs / weights.sum(axis=1)


def _seen_from(surface: Surface, centre_lps_mm: np.ndarray) -> np.ndarray:
    """The same surface's radii from another centre."""
    offsets = surface.points_lps_mm - centre_lps_mm
    distances = np.linalg.norm(offsets, axis=1) + 1e-6
    return distances[(directions() @ (offsets / distances[:, None]).T).argmax(axis=1)]


@cache
def _smoother() -> np.ndarray:
    """Gaussian-process regression on the sphere, as a matrix."""
    cosine = directions() @ directions().T
    kernel = 10 + cosine + ELONG * cosine**2 + LOBES * np.exp((cosine - 1) / LOBE_WIDTH)
    return np.linalg.solve(kernel + np.eye(RAYS), kernel)
