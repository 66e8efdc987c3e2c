"""Where simulated lesions grow, and how they make room.

A lesion fills the fat around its seed. Each vessel, airway or pleura in its way is shifted aside
as a whole, so it keeps its calibre; the lesion then moulds itself to whatever still overlaps it.
Where there is room, as in the neck, it spreads instead: all around it, muscle too, moves outward.
A nestling lesion pushes little: it encases its neighbours, and dents the pulmonary vessels.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.spatial.transform import Rotation

from pipeline.anatomy.network_io import COARSE_SPACING_MM
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.network.warp import voxel_centres_mm
from pipeline.volume import Box, box_between

SHORT_AXIS_RANGE_MM = (5.0, 50.0)
MOST_PUSHES = 3
NESTLING_SHARE = 0.5
SPREADING_SHARE = 0.8  # of those that may
SITE_VOXELS_A_SEED = 120  # a patch that only touches the sites gets few seeds
# The paper's false positives are enlarged too, so that bulk alone never means "node".
SWELLS = (Structure.PERICARDIAL_RECESS, Structure.AZYGOS_ARCH, Structure.THYROID)


class Kind(Enum):
    NODE = auto()
    MASS = auto()
    GOITRE = auto()
    RECESS = auto()  # a pericardial one, distended with fluid
    DECOY = auto()  # the same push and paint, with fat: the seams say nothing


LABELLED_AS = {
    Kind.MASS: Structure.MASS,
    Kind.GOITRE: Structure.THYROID,
    Kind.RECESS: Structure.PERICARDIAL_RECESS,
}
# Organs that swell into a node's shape: how often where one is in view, and the short axis.
SWELLINGS = {Kind.GOITRE: (0.25, (16, 40)), Kind.RECESS: (0.12, (10, 22))}


@dataclass(frozen=True, eq=False)
class Growth:
    kind: Kind
    centre_mm: np.ndarray
    axes_mm: np.ndarray  # the three semi-axes as columns
    nestles: bool

    @property
    def radius_mm(self) -> float:
        return float(abs(np.linalg.det(self.axes_mm)) ** (1 / 3))

    @property
    def structure(self) -> Structure | None:
        return LABELLED_AS.get(self.kind)

    @property
    def dents(self) -> bool:
        """Larger ones would blot out a whole vessel."""
        return self.nestles and self.radius_mm < 14

    def around(
        self, shape: tuple[int, ...], spacing_mm: np.ndarray, reach: float = 1.0
    ) -> tuple[Box, np.ndarray]:
        """The box that holds it, and there the (3, z, y, x) offsets from its centre."""
        half_mm = np.linalg.norm(self.axes_mm, axis=1) * reach + spacing_mm
        low = ((self.centre_mm - half_mm) / spacing_mm).astype(int).clip(0, np.array(shape) - 1)
        high = ((self.centre_mm + half_mm) / spacing_mm + 1).astype(int).clip(low + 1, shape)
        box = box_between(low, high)
        axes = zip(voxel_centres_mm(shape, spacing_mm), box, self.centre_mm, strict=True)
        offsets = np.meshgrid(*(axis[part] - float(at) for axis, part, at in axes), indexing="ij")
        return box, np.stack(offsets)

    def unit(self, offsets_mm: np.ndarray) -> np.ndarray:
        """Offsets in the frame where the lesion is the unit ball."""
        return np.tensordot(np.linalg.inv(self.axes_mm).astype(np.float32), offsets_mm, 1)


def plan_growths(rng: np.random.Generator, sites: np.ndarray, seeds: int) -> list[Growth]:
    points = np.argwhere(sites)
    if len(points) < 20:
        return []
    weights = sites[sites > 0].astype(float)
    seeds = min(seeds, 1 + len(points) // SITE_VOXELS_A_SEED)
    growths: list[Growth] = []
    for point in rng.choice(points, seeds, p=weights / weights.sum()):
        centre_mm = (point + rng.random(3)) * COARSE_SPACING_MM
        kind = (Kind.NODE, Kind.DECOY, Kind.MASS)[rng.choice(3, p=[0.87, 0.08, 0.05])]
        short_mm = rng.uniform(28, 55) if kind is Kind.MASS else rng.lognormal(np.log(14), 0.47)
        axes_mm = _random_axes(rng, np.clip(short_mm, *SHORT_AXIS_RANGE_MM))
        growth = Growth(
            kind, centre_mm, axes_mm, kind is Kind.MASS or rng.random() < NESTLING_SHARE
        )
        if any(np.linalg.norm(centre_mm - g.centre_mm) < g.radius_mm + 4 for g in growths):
            continue
        growths.append(growth)
        while kind is Kind.NODE and rng.random() < 0.2:  # a chain of matted neighbours
            axes_mm = _random_axes(rng, max(min(short_mm, 25) * rng.uniform(0.6, 1.1), 5))
            gap_mm = (growths[-1].radius_mm + np.linalg.norm(axes_mm, axis=0).mean()) * 0.9
            apart_mm = np.linalg.norm(points * COARSE_SPACING_MM - growths[-1].centre_mm, axis=1)
            if (free := points[abs(apart_mm - gap_mm) < 2]).size:
                centre_mm = (rng.choice(free) + 0.5) * COARSE_SPACING_MM
                growths.append(Growth(kind, centre_mm, axes_mm, growth.nestles))
    return growths


def plan_swellings(rng: np.random.Generator, tissue: np.ndarray) -> list[Growth]:
    """Painted like nodes, but in an organ's own density and joined to it."""
    swellings = []
    for kind, (share, range_mm) in SWELLINGS.items():
        points = np.argwhere(tissue == LABELLED_AS[kind])
        if len(points) > 50 and rng.random() < share:
            low = points[points[:, 0] <= np.median(points[:, 0])]  # a goitre grows downwards
            centre_mm = (
                rng.choice(low if kind is Kind.GOITRE else points) + 0.5
            ) * COARSE_SPACING_MM
            axes_mm = _random_axes(rng, rng.uniform(*range_mm))
            swellings.append(Growth(kind, centre_mm, axes_mm, nestles=False))
    return swellings


def _random_axes(rng: np.random.Generator, short_mm: float) -> np.ndarray:
    """Round to flat, and mostly longest from head to foot, as the labelled nodes are."""
    stretch = np.array([rng.uniform(1.0, 2.2), rng.uniform(1.0, 1.8), 1.0])
    stretch **= min(1.0, (14 / short_mm) ** 0.5)  # large nodes are rounder
    turn = Rotation.from_rotvec(rng.normal(0, 0.3, 3)) * Rotation.from_rotvec(
        [rng.uniform(0, np.pi), 0, 0]
    )
    return turn.as_matrix() * stretch * short_mm / 2


def make_room(rng: np.random.Generator, growths: list[Growth], tissue: np.ndarray) -> np.ndarray:
    """The (3, z, y, x) shift that clears the growths, and now and then swells a real structure."""
    shift_mm = np.zeros((3, *tissue.shape), np.float32)
    strain = np.zeros(tissue.shape, np.float32)
    axes = voxel_centres_mm(tissue.shape, COARSE_SPACING_MM)
    for growth in growths:
        offsets = np.ix_(*(a - float(c) for a, c in zip(axes, growth.centre_mm, strict=True)))
        if _may_spread(growth, growths, tissue) and rng.random() < SPREADING_SHARE:
            strain += _spread(shift_mm, offsets, growth, rng.uniform(0.6, 0.9))
            continue
        for towards_mm, depth in _obstacles(growth, tissue)[:MOST_PUSHES]:
            yields = rng.uniform(0.0, 0.5) if growth.nestles else rng.uniform(0.4, 1.0)
            share = min(depth * yields, 0.75)
            strain += _push(shift_mm, offsets, towards_mm, share, growth.radius_mm)
    present = np.flatnonzero(np.bincount(tissue[::2, ::2, ::2].ravel()))
    for value in present[(present >= FIRST_NODE) | np.isin(present, SWELLS)]:
        if rng.random() < (0.35 if value >= FIRST_NODE else 0.18):
            strain += _swell(shift_mm, axes, np.argwhere(tissue == value), rng.uniform(0.15, 0.5))
    return shift_mm / np.maximum(strain, 1)  # pushes that pile up would fold the image


def _obstacles(growth: Growth, tissue: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """For each structure in the way: the lesion's radius towards it, and how deep it intrudes."""
    box, offsets_mm = growth.around(tissue.shape, COARSE_SPACING_MM)
    radius = np.linalg.norm(growth.unit(offsets_mm), axis=0)
    local = tissue[box]
    inside = (radius < 1) & (radius > 0.05) & (local > 0)
    inside &= (local <= Structure.AIRWAYS) | (local >= FIRST_NODE)  # bone does not move
    if growth.kind in SWELLINGS:
        inside &= local != growth.structure
    found = []
    for value in np.unique(local[inside]):
        member = inside & (local == value)
        nearest = float(radius[member].min())
        direction = (offsets_mm[:, member] * (1 - radius[member])).sum(1)
        found.append((direction / (np.linalg.norm(growth.unit(direction)) + 1e-6), 1 - nearest))
    return sorted(found, key=lambda obstacle: -obstacle[1])


def _push(
    shift_mm: np.ndarray,
    offsets_mm: tuple[np.ndarray, ...],
    towards_mm: np.ndarray,
    share: float,
    radius_mm: float,
) -> np.ndarray:
    length_mm = float(np.linalg.norm(towards_mm)) + 1e-3
    direction = (towards_mm / length_mm).astype(np.float32)
    z, y, x = offsets_mm
    ahead = direction[0] * z + direction[1] * y + direction[2] * x
    spread = np.float32(-0.5 / (1.3 * radius_mm + 9) ** 2)
    cz, cy, cx = towards_mm.astype(np.float32)
    fading = np.exp(spread * (z - cz) ** 2) * np.exp(spread * (y - cy) ** 2)
    strain = float(share) * fading * np.exp(spread * (x - cx) ** 2)
    amount = ahead.clip(0, length_mm) * strain
    for axis in range(3):
        shift_mm[axis] += direction[axis] * amount
    return strain


def _may_spread(growth: Growth, growths: list[Growth], tissue: np.ndarray) -> bool:
    """Whatever lies at its centre fills it, so that must be free, and not moved by a neighbour."""
    centre = (growth.centre_mm / COARSE_SPACING_MM).astype(int)
    around = tissue[tuple(slice(max(at - 1, 0), at + 2) for at in centre)]
    return not around.any() and all(
        np.linalg.norm(other.centre_mm - growth.centre_mm) > 2 * other.radius_mm
        for other in growths
        if other is not growth
    )


def _spread(
    shift_mm: np.ndarray, offsets_mm: tuple[np.ndarray, ...], growth: Growth, cleared: float
) -> np.ndarray:
    """Empty the growth out to this share of its radius, and keep the volume of all around it."""
    z, y, x = offsets_mm
    rows = np.linalg.inv(growth.axes_mm * cleared).astype(np.float32)
    squared = sum((row[0] * z + row[1] * y + row[2] * x) ** 2 for row in rows)
    amount = 1 - np.cbrt(1 - 1 / np.maximum(squared * np.sqrt(squared), 1))
    for axis, offset in enumerate(offsets_mm):
        shift_mm[axis] += offset * amount
    return amount


def _swell(
    shift_mm: np.ndarray, axes: list[np.ndarray], voxels: np.ndarray, share: float
) -> np.ndarray:
    """Magnify by up to 1 / (1 - share) around a structure; its real texture grows with it."""
    points_mm = (voxels + 0.5) * COARSE_SPACING_MM
    centre_mm = points_mm.mean(0)
    spread = np.float32(-0.5 / min(points_mm.std(0).mean() * 4 + 3, 20) ** 2)
    z, y, x = np.ix_(*(axis - float(at) for axis, at in zip(axes, centre_mm, strict=True)))
    amount = float(share) * np.exp(spread * z**2) * np.exp(spread * y**2) * np.exp(spread * x**2)
    for axis, offset in enumerate((z, y, x)):
        shift_mm[axis] += offset * amount
    return amount
