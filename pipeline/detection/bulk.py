"""A net under the detectors: thick solid tissue near the carina that no structure accounts for.

They have seen few real masses and overlook many, above all where they merge with a tumour of the
lung. This rule needs no examples, only the anatomy.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.structures import Structure
from pipeline.detection.candidate import Candidate
from pipeline.detection.regions import on_scan
from pipeline.measurement.masks import mask_of, share_on
from pipeline.volume import Volume

# From the carina: below the muscles of the neck, and mostly above the diaphragm.
SEARCHED_LPS_MM = np.array([[-85, -85, -70], [90, 50, 60]])
SOLID_HU = (10, 140)
FLUID_BELOW_HU = 20
HALF_THICKNESS_MM = 8.0  # no unnamed normal tissue here is 16 mm thick in all directions
RIM_MM = 2.0
SMALLEST_ML = 8.0
DOME_SHARE = 0.6  # the liver enters from below, and is near its widest in the lowest slice
CONFIDENCE = 0.9  # a convention: the rule has no score of its own


def with_bulk(
    candidates: Sequence[Candidate],
    scan: Volume,
    chest: Chest,
    anatomy: Volume,
    reported_from: float,
) -> list[Candidate]:
    """The candidates, and a mass for each bulk that those to be reported do not explain."""
    region = chest.region.around(chest.carina_lps_mm + SEARCHED_LPS_MM)
    grid = region.grid
    hu = ndimage.uniform_filter(scan.linear(grid).array, (1, 3, 3))
    unnamed = np.isin(anatomy.nearest(grid).array, (0, Structure.MASS))
    solid = region.array & unnamed & (hu > SOLID_HU[0]) & (hu < SOLID_HU[1])
    core = ndimage.distance_transform_edt(solid, grid.spacing_mm) > HALF_THICKNESS_MM
    if not core.any():
        return list(candidates)
    near_core = ndimage.distance_transform_edt(~core, grid.spacing_mm) <= HALF_THICKNESS_MM + RIM_MM
    pieces, count = ndimage.label(solid & near_core)
    explained = np.zeros(grid.shape, bool)
    for candidate in candidates:
        if candidate.confidence >= reported_from:
            explained |= mask_of(candidate.membership).nearest(grid).array

    kept = list(candidates)
    for number in range(1, count + 1):
        piece = pieces == number
        areas, rest = piece.sum((1, 2)), piece & ~explained
        if (
            rest.sum() >= max(SMALLEST_ML / grid.voxel_ml, areas.sum() / 2)
            and areas[0] < DOME_SHARE * areas.max()
            and np.median(hu[piece]) > FLUID_BELOW_HU
        ):
            mask = region.with_array(rest)
            kept = [c for c in kept if c.confidence >= reported_from or not _lies_in(c, mask)]
            smooth = ndimage.gaussian_filter(rest.astype(np.float32), 0.7)
            (box,) = ndimage.find_objects((smooth > 0.01).view(np.uint8))
            membership = on_scan(region.with_array(smooth).crop(box), scan)
            kept.append(Candidate(membership, CONFIDENCE, is_mass=True))
    return kept


def _lies_in(candidate: Candidate, mask: Volume) -> bool:
    own = mask_of(candidate.membership)
    return bool(own.array.any()) and share_on(own, mask) > 0
