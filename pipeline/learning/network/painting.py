"""What a simulated lesion looks like, with the scan's own noise and slice blur."""

import numpy as np
from scipy import ndimage

from pipeline.anatomy.network_io import FINE_SPACING_MM
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.network.appearance import ENHANCED_FROM_HU
from pipeline.learning.network.growth import SWELLINGS, Growth, Kind
from pipeline.learning.network.prepared import (
    HILAR,
    HILAR_VESSELS,
    SPACING_MM,
    UNKNOWN,
    UNTRACED,
    PreparedScan,
)
from pipeline.learning.network.warp import smooth_field

FAT_HU = -90.0
NODE_HU_RANGE = (20.0, 160.0)
SMALLEST_ML = 0.05  # a 5 mm ball: anything less is not labelled in real scans either
LABELLED_FROM_HU = -120  # real labels leave out the rim that is blurred with air
FILLED = np.isin(np.arange(256), (0, Structure.RIGHT_LUNG, UNTRACED, HILAR))
VISIBLE_DENT_HU = 35  # a dent that cannot be seen would only be a wrong label


def paint(
    rng: np.random.Generator,
    hu: np.ndarray,
    tissue: np.ndarray,
    growth: Growth,
    *,
    value: int,
    scan: PreparedScan,
    donor: PreparedScan,
    blood_hu: float,
) -> None:
    """Draw one growth into the patch, and mark it with `value` in the tissue map."""
    box, offsets_mm = growth.around(hu.shape, FINE_SPACING_MM, reach=1.3)
    if min(offsets_mm.shape[1:]) < 3:
        return
    hu, tissue = hu[box], tissue[box]
    unit = growth.unit(offsets_mm)
    transplant = _transplant(rng, unit, donor) if growth.kind is Kind.NODE else None
    outline, texture = transplant or _lumpy(rng, unit, growth)

    if growth.kind not in SWELLINGS:
        level_hu = _level_hu(rng, growth, blood_hu)
    elif (organ := tissue == growth.structure).any():
        level_hu = float(np.median(hu[organ])) * rng.uniform(0.7, 1)
    else:
        return
    if rng.random() < (0.8 if growth.dents and blood_hu > ENHANCED_FROM_HU else 0.3):
        # It hugs the hilum, and bulges little into the lung.
        solid = ndimage.gaussian_filter((hu > -500) * np.float32(1), (1.2, 3, 3), truncate=2)
        outline = outline * (0.5 + (solid - rng.uniform(0.05, 0.45)) * 8).clip(0, 1)
    share = _mould(rng, outline, _free(hu, tissue, growth, level_hu))
    inside = share > 0.5
    if inside.sum() * FINE_SPACING_MM.prod() < SMALLEST_ML * 1000:
        return
    content = level_hu + texture + scan.random_noise(rng, hu.shape)
    if growth.kind not in {Kind.DECOY, Kind.RECESS}:
        _add_disease(rng, content, unit, growth, level_hu)
        if rng.random() < 0.3:  # a sliver of fat often parts a node from its neighbours
            rim = ndimage.maximum_filter(share, (1, 3, 3)) * (hu > FAT_HU) * rng.uniform(0.1, 0.4)
            hu += rim * (FAT_HU - np.minimum(hu, 100))
    blur = np.array([np.hypot(scan.slice_mm, 1) / 2.5 * 0.36, 0.55, 0.55]) * rng.uniform(0.8, 1.3)
    hu += ndimage.gaussian_filter(share, blur, truncate=2.5) * (content - hu)
    if growth.kind is not Kind.DECOY:
        tissue[inside & (hu > LABELLED_FROM_HU)] = value


def _lumpy(
    rng: np.random.Generator, unit: np.ndarray, growth: Growth
) -> tuple[np.ndarray, np.ndarray]:
    shape = unit.shape[1:]
    lumpiness = rng.uniform(0.15, 0.3) if growth.kind is Kind.MASS else rng.uniform(0.02, 0.16)
    radius = np.sqrt((unit**2).sum(0)) + lumpiness * smooth_field(rng, shape, rng.integers(3, 8, 3))
    outline = (0.5 + (1 - radius.clip(0)) * growth.radius_mm / 1.5).clip(0, 1)
    outline *= (unit**2).sum(0) < 1.3**2
    return outline, smooth_field(rng, shape, FINE_SPACING_MM * shape / 5) * rng.uniform(1, 11)


def _transplant(
    rng: np.random.Generator, unit: np.ndarray, donor: PreparedScan
) -> tuple[np.ndarray, np.ndarray] | None:
    """Now and then, the outline and texture of a real node of another training scan."""
    nodes = donor.centres[donor.centres[:, 0] >= FIRST_NODE]
    if not len(nodes) or rng.random() > 0.25:
        return None
    value, *point = rng.choice(nodes).tolist()
    box = tuple(slice(max(at - 24, 0), at + 25) for at in point)
    mask = donor.tissue[box] == value
    points = np.argwhere(mask)
    if len(points) * SPACING_MM.prod() < 400:  # too small to have a shape of its own
        return None
    variances, directions = np.linalg.eigh(np.cov(points.T) + np.eye(3) / 12)
    semi_axes = (directions * np.sqrt(5 * variances))[:, ::-1]  # of a solid ellipsoid
    index = np.tensordot(semi_axes, unit, 1) + points.mean(0)[:, None, None, None]
    soft = ndimage.uniform_filter(mask.astype(np.float32), 3)
    outline = (0.5 + 3 * (ndimage.map_coordinates(soft, index, order=1) - 0.45)).clip(0, 1)
    detail = (donor.hu[box] - np.median(donor.hu[box][mask])).clip(-40, 40) * (soft > 0.9)
    return outline * ((unit**2).sum(0) < 1.3**2), ndimage.map_coordinates(
        detail, index, order=1
    ) / 2


def _free(hu: np.ndarray, tissue: np.ndarray, growth: Growth, level_hu: float) -> np.ndarray:
    """What a growth may take: no airway, bone or other lesion, and of vessels only a dent."""
    free = FILLED[tissue] & (hu < 170)
    if growth.kind is Kind.DECOY:
        return free & (hu < 0) & (hu > -200)
    if growth.kind is Kind.MASS:
        free |= (tissue == UNKNOWN) | (tissue == Structure.PERICARDIAL_RECESS)
    elif growth.kind in SWELLINGS:
        free |= ndimage.maximum_filter(tissue == growth.structure, (1, 3, 3)) & FILLED[tissue]
        free |= tissue == growth.structure
    if growth.dents:
        for value in HILAR_VESSELS:
            vessel = tissue == value
            if vessel.any() and np.median(hu[vessel]) > level_hu + VISIBLE_DENT_HU:
                free |= vessel | (ndimage.maximum_filter(vessel, (3, 5, 5)) & FILLED[tissue])
    return free


def _mould(rng: np.random.Generator, outline: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The outline within the free space, rounded off."""
    sigma = rng.uniform(0.7, 1.8)
    rounded = ndimage.gaussian_filter(outline * free, (0.3, sigma, sigma), truncate=2.5)
    share = (0.5 + (rounded - 0.47) * 2.5 * sigma).clip(0, 1) * free
    parts, count = ndimage.label(share > 0.3)
    if count > 1:  # a lesion does not reappear on the far side of a vessel
        share *= parts == np.bincount(parts.ravel())[1:].argmax() + 1
    return share.astype(np.float32)


def _level_hu(rng: np.random.Generator, growth: Growth, blood_hu: float) -> float:
    if growth.kind is Kind.DECOY:
        return FAT_HU + rng.normal(0, 15)
    uptake_hu = min(blood_hu - 45, 130) * rng.beta(1.3, 3.5) * 1.05
    return float(np.clip(rng.normal(33, 11) + max(uptake_hu, 0), *NODE_HU_RANGE))


def _add_disease(
    rng: np.random.Generator, content: np.ndarray, unit: np.ndarray, growth: Growth, level: float
) -> None:
    def spot(size: float, off_centre: float) -> np.ndarray:
        offsets = unit - rng.normal(0, off_centre, 3).astype(np.float32)[:, None, None, None]
        ragged = 0.15 * size * smooth_field(rng, content.shape, np.full(3, 6))
        depth_mm = (size - np.sqrt((offsets**2).sum(0)) + ragged) * growth.radius_mm
        return (0.5 + depth_mm / 2.5).clip(0, 1)

    if rng.random() < min(growth.radius_mm / 50, 0.4):  # necrosis
        content += spot(rng.uniform(0.4, 0.8), 0.12) * (rng.uniform(5, 30) - level)
    if rng.random() < 0.08 and growth.radius_mm < 14:  # calcification, from a fleck to the whole
        content += spot(float(rng.choice([0.2, 0.3, 0.5, 0.9])), 0.3) * rng.uniform(150, 900)
    elif rng.random() < 0.12 and growth.radius_mm < 10:  # a fatty hilum
        content += spot(rng.uniform(0.25, 0.45), 0.35) * rng.uniform(-110, -50)
