"""A net under the detectors: thick solid tissue near the carina that no structure accounts for.

They have seen few real masses and overlook many, above all where they merge with a tumour of the
lung. This rule needs no examples, only the anatomy.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.structures import Structure
from pipeline.detection.candidate import Candidate
from pipeline.detection.regions import on_scan
from pipeline.measurement.contour import LEVEL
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
    """The candidates, and a mass for each bulk that the nodes to be reported do not explain.

    A detector often sees a mass in pieces, or only in part, so masses that touch become one.
    """
    reported = [each for each in candidates if each.confidence >= reported_from]
    nodes = [each for each in reported if not each.is_mass]
    masses = [each for each in reported if each.is_mass]
    masses += [Candidate(bulk, CONFIDENCE, True) for bulk in _bulks(nodes, scan, chest, anatomy)]
    masses = _joined(masses, scan) if len(masses) > 1 else masses
    unlikely = [
        each
        for each in candidates
        if each.confidence < reported_from and not any(_lies_in(each, mass) for mass in masses)
    ]
    return [*nodes, *masses, *unlikely]


def _bulks(
    nodes: Sequence[Candidate], scan: Volume, chest: Chest, anatomy: Volume
) -> Iterator[Volume]:
    region = chest.region.around(chest.carina_lps_mm + SEARCHED_LPS_MM)
    grid = region.grid
    hu = ndimage.uniform_filter(scan.linear(grid).array, (1, 3, 3))
    unnamed = np.isin(anatomy.nearest(grid).array, (0, Structure.MASS))
    solid = region.array & unnamed & (hu > SOLID_HU[0]) & (hu < SOLID_HU[1])
    core = ndimage.distance_transform_edt(solid, grid.spacing_mm) > HALF_THICKNESS_MM
    if not core.any():
        return
    near_core = ndimage.distance_transform_edt(~core, grid.spacing_mm) <= HALF_THICKNESS_MM + RIM_MM
    pieces, count = ndimage.label(solid & near_core)
    explained = np.zeros(grid.shape, bool)
    for node in nodes:
        explained |= mask_of(node.membership).nearest(grid).array

    for number in range(1, count + 1):
        piece = pieces == number
        areas, rest = piece.sum((1, 2)), piece & ~explained
        if (
            rest.sum() >= max(SMALLEST_ML / grid.voxel_ml, areas.sum() / 2)
            and areas[0] < DOME_SHARE * areas.max()
            and np.median(hu[piece]) > FLUID_BELOW_HU
        ):
            smooth = ndimage.gaussian_filter(rest.astype(np.float32), 0.7)
            (box,) = ndimage.find_objects((smooth > 0.01).view(np.uint8))
            yield on_scan(region.with_array(smooth).crop(box), scan)


def _joined(masses: Sequence[Candidate], scan: Volume) -> list[Candidate]:
    grid = scan.around([mass.membership.grid.corners_lps_mm for mass in masses]).grid
    shares = np.array([mass.membership.nearest(grid).array for mass in masses])
    inside = shares > LEVEL
    touches = [inside[:, ndimage.maximum_filter(mask, 3)].any(1) for mask in inside]
    count, group_of = connected_components(np.array(touches), directed=False)
    confidences = np.array([mass.confidence for mass in masses])
    return [
        Candidate(Volume(shares[members].max(0), grid), float(confidences[members].max()), True)
        for members in (group_of == group for group in range(count))
    ]


def _lies_in(candidate: Candidate, other: Candidate) -> bool:
    own = mask_of(candidate.membership)
    return bool(own.array.any()) and share_on(own, mask_of(other.membership)) > 0
