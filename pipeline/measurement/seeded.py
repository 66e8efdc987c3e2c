"""Measuring a node at a given place: a reviewer's click, or where a prior had one."""

import numpy as np
from scipy import ndimage

from pipeline.anatomy.structures import Structure
from pipeline.characterization import segment_at
from pipeline.detection.candidate import Candidate
from pipeline.findings import Maps, Origin, Point
from pipeline.measurement.axes import as_point
from pipeline.measurement.lesions import Outlined, measure
from pipeline.measurement.masks import distance_mm, mask_of, place_in, share_on
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume

REACH_MM = 45.0  # beyond any outline that one seed gives
KEEP_OUT_SPACING_MM = 1.0
# A node may lie within these: the mask of a hilum's lung is coarse, and calcium passes for bone.
MAY_HOLD_NODES = (0, Structure.MASS, Structure.RIGHT_LUNG, Structure.LEFT_LUNG, Structure.BONE)

SEARCH_MM = 4.0  # the registration's error
OUTLINE_ERROR_MM = 0.5
SOFT_TISSUE_FROM_HU = -10
SEED_BLUR_MM = 1.0
MIN_SEED_DEPTH_MM = 1.5
MIN_VOLUME_ML = 0.05  # a ball of 4.6 mm; less may be the partial volume of any neighbour
# An outline that the detector did not see has run into its neighbours if it is this much larger
# than before, or lies this much on other structures.
MAX_UNDETECTED_GROWTH = 1.5
MAX_SHARE_ON_STRUCTURES = 0.3
MAX_SHARE_ATTACHED = 0.3  # of its surface; a remnant that lies in fat touches less


def measure_at(
    scan: Volume, maps: Maps, seed_lps_mm: Point, origin: Origin, expected_mm: float | None = None
) -> Outlined:
    """The node at a point, clear of the known lesions. Raises Refusal(BAD_REVIEW) if none is."""
    seed = np.array(seed_lps_mm)
    keep_out = _occupied(maps, Grid.covering(seed - REACH_MM, seed + REACH_MM, KEEP_OUT_SPACING_MM))
    membership = segment_at(
        scan, seed_lps_mm, keep_out=keep_out, expected_short_axis_mm=expected_mm
    )
    free = maps.nodes.nearest(membership.grid).array == 0
    membership = membership.with_array(membership.array * free)
    if not mask_of(membership).array.any():
        raise Refusal(Code.BAD_REVIEW, "There is no further node at that point.")
    confidence = 1.0 if origin is Origin.REVIEWER else 0.0  # the detector gave it none
    return measure(scan, Candidate(membership, confidence), maps.stations, origin)


def search_near(
    scan: Volume, maps: Maps, expected_lps_mm: Point, last_short_axis_mm: float
) -> Outlined | None:
    """An earlier node that the detector has not seen, or None where nothing credible is left."""
    seed = _deepest_soft_tissue(scan, maps, expected_lps_mm)
    if seed is None:
        return None
    try:
        found = measure_at(scan, maps, seed, Origin.REMEASURED, last_short_axis_mm)
    except Refusal:
        return None
    # Off by the registration's error, a node still reaches this near; a neighbour stops short.
    reach_mm = max(SEARCH_MM - found.lesion.short_axis_mm / 2, OUTLINE_ERROR_MM)
    credible = (
        distance_mm(found.mask, expected_lps_mm) <= reach_mm
        and found.lesion.volume_ml >= MIN_VOLUME_ML
        and found.lesion.short_axis_mm <= MAX_UNDETECTED_GROWTH * last_short_axis_mm
        and share_on(found.mask, _occupied(maps, found.mask.grid)) <= MAX_SHARE_ON_STRUCTURES
        and not _is_neighbours_edge(scan, found.mask, expected_lps_mm)
    )
    return found if credible else None


def _is_neighbours_edge(scan: Volume, mask: Volume, expected_lps_mm: Point) -> bool:
    """Fat fills the node's place, and the outline beside it runs on into other soft tissue."""
    place = Grid.covering(expected_lps_mm, expected_lps_mm, scan.grid.spacing_mm)
    if scan.nearest(place).array.item() > SOFT_TISSUE_FROM_HU:
        return False
    around = ndimage.binary_dilation(mask.array) & ~mask.array
    hu = scan.array[place_in(scan.grid, mask.grid)][around]
    return bool(np.mean(hu > SOFT_TISSUE_FROM_HU) > MAX_SHARE_ATTACHED)


def _occupied(maps: Maps, grid: Grid) -> Volume:
    structures = ~np.isin(maps.anatomy.nearest(grid).array, MAY_HOLD_NODES)
    return Volume(structures | (maps.nodes.nearest(grid).array > 0), grid)


def _deepest_soft_tissue(scan: Volume, maps: Maps, near_lps_mm: Point) -> Point | None:
    near = scan.around(near_lps_mm, 3 * SEARCH_MM)
    grid = near.grid
    if not near.array.size:
        return None
    hu = ndimage.gaussian_filter(
        near.array, (0, *(SEED_BLUR_MM / grid.spacing_mm[1:])), output=float
    )
    free = np.pad((hu > SOFT_TISSUE_FROM_HU) & ~_occupied(maps, grid).array, 1)
    depth_mm = ndimage.distance_transform_edt(free, grid.spacing_mm)[1:-1, 1:-1, 1:-1]
    points = grid.to_lps(np.argwhere(depth_mm >= MIN_SEED_DEPTH_MM))
    offset_mm = np.linalg.norm(points - near_lps_mm, axis=1)
    if not np.any(offset_mm <= SEARCH_MM):
        return None
    score = np.where(offset_mm <= SEARCH_MM, depth_mm[depth_mm >= MIN_SEED_DEPTH_MM], -np.inf)
    return as_point(points[(score - offset_mm / 2).argmax()])
