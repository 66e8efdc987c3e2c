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
EXACT_DEPTH_MM = 2.0  # further out than the longest ray by this, a rough depth will do
OUTSIDE_HU = -100  # the scan's end bounds a node as fat does

# Fitted to the labelled nodes of folds 0 and 1 (benchmarks/contours.py).
DARKER_HU = 32.5  # this far below the node, a ray has left it with even odds
DARKER_PER_HU = 0.25  # and this much more for each HU of the node, which stands further from fat
BRIGHTER_HU = 50.0
STEEPNESS = 3  # the odds grow with this power of the difference
KEEP_OUT_ODDS = 40.0
UNSEEN_BORDER = 0.015  # the chance, at each step, of a border that does not show
OUTLIER = 0.0003  # the same beyond a seen border: a fatty hilum or a calcification misleads a ray
FIRST_QUANTILE = 0.4  # of the rays' borders, for the starting sphere: leaks must not inflate it
SPREADS = (0.6, 0.45, 0.35, 0.3, 0.25, 0.2)  # of the log radius about the shape, round by round
REFITS = 2  # in each round
ANCHOR = 0.6  # how firmly the centre keeps to the click, against creeping into a neighbour
ROUGHNESS = 0.9  # how much of each ray's departure from the smooth shape the result keeps
MIN_RADIUS_MM = 1.5
LONGEST_RAY = 2.2  # times the median ray: a border beyond it is the far wall of a neighbour
CUTOFF_POWER = 8
CORE = 0.7  # of the radius, where the node's density is taken
# Prior variances of the log radius, relative to one ray's error.
SIZE, SHIFT, ELONGATION, LOBES = 10.0, 1.0, 1.5, 0.02
LOBE_WIDTH_RAD = 0.5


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
        near = depth > -EXACT_DEPTH_MM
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
    seed_hu: float,
    keep_out: Volume | None,
    expected_radius_mm: float | None,
) -> Surface:
    """Alternate between the rays' borders and the smooth shape, moving to the middle as we go."""

    def borders_from(centre: np.ndarray, shape_mm: np.ndarray | None) -> np.ndarray:
        profiles = sample_rays(ct, centre, outside=OUTSIDE_HU)
        core = seed_hu if shape_mm is None else profiles[CORE * shape_mm[:, None] >= RADII_MM]
        blocked = 0.0 if keep_out is None else sample_rays(keep_out, centre, outside=0)
        return _border_likelihood(profiles, float(np.median(core)), blocked)

    centre = seed_lps_mm
    borders = borders_from(centre, None)
    first_mm = expected_radius_mm or np.quantile(RADII_MM[borders.argmax(1)], FIRST_QUANTILE)
    shape, found = _refit(borders, np.full(RAYS, np.log(first_mm)), SPREADS[0])
    for spread in SPREADS[1:]:
        surface = Surface(centre, np.exp(shape))
        centre = ANCHOR * seed_lps_mm + (1 - ANCHOR) * surface.centroid_lps_mm
        shape_mm = _seen_from(surface, centre).clip(MIN_RADIUS_MM)
        shape, found = _refit(borders_from(centre, shape_mm), np.log(shape_mm), spread)
    return Surface(centre, np.exp(shape + ROUGHNESS * (found - shape)))


def _border_likelihood(hu: np.ndarray, node_hu: float, blocked: np.ndarray | float) -> np.ndarray:
    """The rate at which each ray leaves the node. It never comes back in."""
    darker = (node_hu - hu) / (DARKER_HU + DARKER_PER_HU * max(node_hu, 0))
    unlike = np.maximum(darker, (hu - node_hu) / BRIGHTER_HU)
    odds = np.maximum.accumulate(unlike**STEEPNESS + KEEP_OUT_ODDS * blocked**STEEPNESS, axis=1)
    inside = 1 / (1 + odds)
    leaving = -np.gradient(inside, axis=1)
    typical_mm = np.median(RADII_MM[(inside > 0.5).sum(1).clip(1) - 1])
    plausible = 1 / (
        1 + (RADII_MM / (LONGEST_RAY * max(typical_mm, 2 * MIN_RADIUS_MM))) ** CUTOFF_POWER
    )
    return (leaving + UNSEEN_BORDER * inside) * plausible + OUTLIER


def _refit(borders: np.ndarray, shape: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Expectation-maximisation in log radii: the smooth shape, and each ray's own border."""
    logs = np.log(RADII_MM)
    for _ in range(REFITS):
        weights = borders * np.exp(-0.5 * ((logs - shape[:, None]) / spread) ** 2)
        found = weights @ logs / weights.sum(1)
        shape = np.maximum(_smoother() @ found, np.log(MIN_RADIUS_MM))
    return shape, found


def _seen_from(surface: Surface, centre_lps_mm: np.ndarray) -> np.ndarray:
    """The same surface's radii from another centre."""
    offsets = surface.points_lps_mm - centre_lps_mm
    distances = np.linalg.norm(offsets, axis=1) + 1e-6
    return distances[(directions() @ (offsets / distances[:, None]).T).argmax(axis=1)]


@cache
def _smoother() -> np.ndarray:
    """Gaussian-process regression on the sphere, as a matrix."""
    cosine = directions() @ directions().T
    lobes = np.exp((cosine - 1) / LOBE_WIDTH_RAD**2)
    kernel = SIZE + SHIFT * cosine + ELONGATION * cosine**2 + LOBES * lobes
    return np.linalg.solve(kernel + np.eye(RAYS), kernel)
