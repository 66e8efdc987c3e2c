"""The trachea, the central airways and the carina, by threshold."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.volume import IN_SLICE, Grid, Volume

LUMEN_HU = -600
TUBE_AREA_MM2 = (24, 900)  # from a narrowed trachea to a very wide one
MIN_TUBE_LENGTH_MM = 12
MAX_TUBES = 6
TUBE_CORE_HU = -750  # the darkest quarter of an airway is air; a tongue of lung is denser
# From generous to strict: the first threshold that stays out of the lungs is used.
GROWTH_HU = (-500, -600, -700, -775, -850, -900, -940)
LEAK_AREA_MM2 = 1500  # no slice of the central airways is this large
MIN_BRONCHUS_ML = 0.7
MIN_BRONCHUS_SPREAD_MM = 24  # between the centres of the two sides' trees
TRACHEA_ABOVE_FORK_MM = (10, 40)  # the stretch that a fork is compared with
MIN_FORK_AREA_RATIO = 0.8  # the lumen widens into the carina; a bronchus's own fork is narrower
MAX_FORK_OFFSET_MM = 18  # sideways from that stretch
MAX_STENOSIS_OFFSET_MM = 30  # between a trachea that ends and a fork that resumes it
MIN_LONE_TRACHEA_MM = 40
MIN_LONE_TRACHEA_MM2 = 90  # air in the esophagus is seldom this wide for this long
MIN_NARROW_TRACHEA_MM2 = 55  # squeezed by nodes; taken only when there is no better tube
MAX_TRACHEAL_DRIFT_MM = 8
CARINA_BELOW_APEX_MM = (50, 150)  # of the lungs
HILA_MM = ((-75, -45, -75), (80, 50, 35))  # LPS corners around the carina
FINE_SPACING_MM = (1.5, 1.2, 1.2)  # enough for segmental bronchi
FINE_GROWTH_HU = (-920, -860, -800, -730, -650, -550)
MAX_GROWTH_STEP_ML = 4  # one side's bronchi gain less from one threshold to the next; a leak, more


@dataclass(frozen=True, eq=False)
class Airways:
    lumen: np.ndarray
    carina_lps_mm: np.ndarray
    forked: bool  # False: no fork was seen, and the carina is where the trachea ends or turns


def find_airways(ct: Volume, apex_mm: float) -> Airways | None:
    """Search the middle of the chest for a tube of air that forks to both sides."""
    lone = narrow = None
    highest_carina_mm, lowest_carina_mm = (apex_mm - mm for mm in CARINA_BELOW_APEX_MM)
    # A trachea that merely runs out of the scan has not ended.
    lowest_end_mm = max(lowest_carina_mm, ct.grid.origin_lps_mm[2] + MIN_LONE_TRACHEA_MM)
    for tube in _tubes(ct):
        for lumen in _grown(ct, tube):
            carina = _fork(ct.with_array(lumen))
            if carina is None:
                if lone is None and _is_trachea(lumen, ct, MIN_NARROW_TRACHEA_MM2):
                    end = _end_of_trachea(ct.with_array(lumen), tube, highest_carina_mm)
                    found = Airways(lumen, end, forked=False) if end[2] > lowest_end_mm else None
                    if _is_trachea(lumen, ct, MIN_LONE_TRACHEA_MM2):
                        lone = found
                    elif end[2] < highest_carina_mm:
                        narrow = narrow or found
            elif carina[2] > lowest_carina_mm:
                if lone is None:
                    return Airways(lumen, carina, forked=True)
                if _resumes(lone.carina_lps_mm, carina):
                    return Airways(lumen | lone.lumen, carina, forked=True)
    return lone or narrow


def refine_bronchi(scan: Volume, lumen: Volume, carina_lps_mm: np.ndarray) -> Volume:
    """The lumen about the hila on a finer grid, grown on each side until just before it leaks."""
    low, high = carina_lps_mm + HILA_MM
    ct = scan.linear(Grid.covering(low, high, FINE_SPACING_MM))
    fine = lumen.nearest(ct.grid).array & (ct.array < LUMEN_HU)
    middle = round(ct.grid.to_index(carina_lps_mm)[2])
    for side in (np.s_[..., :middle], np.s_[..., middle:]):
        seed = grown = fine[side].copy()
        for threshold in FINE_GROWTH_HU:
            parts, count = ndimage.label((ct.array[side] < threshold) | seed)
            wider = (np.bincount(parts[seed], minlength=count + 1) > 0)[parts]
            if (wider.sum() - grown.sum()) * ct.grid.voxel_ml > MAX_GROWTH_STEP_ML:
                break
            grown = wider
        fine[side] = grown
    return ct.with_array(fine)


def _is_trachea(lumen: np.ndarray, ct: Volume, least_mm2: float) -> bool:
    wide = lumen.sum((1, 2)) * ct.grid.spacing_mm[1:].prod() >= least_mm2
    return bool(wide.sum() * ct.grid.spacing_mm[0] >= MIN_LONE_TRACHEA_MM)


def _resumes(end_lps_mm: np.ndarray, fork_lps_mm: np.ndarray) -> bool:
    return bool(np.linalg.norm((fork_lps_mm - end_lps_mm)[:2]) <= MAX_STENOSIS_OFFSET_MM)


def _tubes(ct: Volume) -> Iterator[np.ndarray]:
    """Stacks of small, closed cross-sections of air, the largest first."""
    sections, _ = ndimage.label(ct.array < LUMEN_HU, IN_SLICE)
    area_mm2 = np.bincount(sections.ravel()) * ct.grid.spacing_mm[1:].prod()
    small = (area_mm2 >= TUBE_AREA_MM2[0]) & (area_mm2 <= TUBE_AREA_MM2[1])
    small[0] = small[sections[:, [0, -1]]] = small[sections[:, :, [0, -1]]] = False
    stacks, _ = ndimage.label(small[sections])
    sizes = np.bincount(stacks.ravel())[1:]
    for label in np.argsort(-sizes, kind="stable")[:MAX_TUBES] + 1:
        tube = stacks == label
        is_air = np.percentile(ct.array[tube], 25) < TUBE_CORE_HU
        if is_air and tube.any((1, 2)).sum() * ct.grid.spacing_mm[0] >= MIN_TUBE_LENGTH_MM:
            yield tube


def _grown(ct: Volume, tube: np.ndarray) -> Iterator[np.ndarray]:
    """The air connected to a tube, without a leak: as it is, then with thin bridges cut."""
    leak_voxels = LEAK_AREA_MM2 / ct.grid.spacing_mm[1:].prod()
    for cut_bridges in (False, True):
        for threshold in GROWTH_HU:
            air = ct.array < threshold
            parts, _ = ndimage.label(ndimage.binary_erosion(air) if cut_bridges else air)
            votes = np.bincount(parts[tube], minlength=2)[1:]
            if not votes.any():
                break
            lumen = parts == votes.argmax() + 1
            if cut_bridges:
                lumen = ndimage.binary_dilation(lumen, iterations=2, mask=ct.array < LUMEN_HU)
            if lumen.sum((1, 2)).max() < leak_voxels:
                yield lumen
                break


def _fork(lumen: Volume) -> np.ndarray | None:
    """The ridge of the carina: the highest level below which the tree is a right and a left one."""
    lumen = lumen.crop(ndimage.find_objects(lumen.array.view(np.uint8))[0])
    mask, grid = lumen.array, lumen.grid
    sections_in_slice = [ndimage.label(section)[1] for section in mask]
    near, far = (round(mm / grid.spacing_mm[0]) for mm in TRACHEA_ABOVE_FORK_MM)
    areas = mask.sum((1, 2))
    for level in range(len(mask) - 1 - near, 0, -1):
        if sections_in_slice[level] < 2:
            continue
        parts, count = ndimage.label(mask[: level + 1])
        if count < 2:
            continue
        sizes_ml = np.bincount(parts.ravel())[1:] * grid.voxel_ml
        pair = np.argsort(-sizes_ml, kind="stable")[:2]
        if sizes_ml[pair[1]] < MIN_BRONCHUS_ML:
            continue
        one, other = (grid.to_lps(np.argwhere(parts == label + 1)) for label in pair)
        if abs(one[:, 0].mean() - other[:, 0].mean()) < MIN_BRONCHUS_SPREAD_MM:
            continue
        one, other = (points[points[:, 2] == points[:, 2].max()] for points in (one, other))
        gaps = np.linalg.norm(one[:, None] - other, axis=2)
        near_one, near_other = np.nonzero(gaps <= gaps.min() + grid.spacing_mm[2])
        ridge = (one[near_one].mean(0) + other[near_other].mean(0)) / 2
        trachea = np.argwhere(mask[level + near : level + far]) + np.array([level + near, 0, 0])
        offset_mm = abs(np.median(grid.to_lps(trachea)[:, 0]) - ridge[0])
        widening = areas[level : level + near].max() / np.median(areas[level + near :])
        return ridge if offset_mm < MAX_FORK_OFFSET_MM and widening > MIN_FORK_AREA_RATIO else None
    return None


def _end_of_trachea(lumen: Volume, tube: np.ndarray, highest_mm: float) -> np.ndarray:
    """With a main bronchus blocked or removed: where the lumen ends, or leaves its course."""
    levels = np.flatnonzero(lumen.array.any((1, 2)))
    levels = levels[levels <= np.flatnonzero(tube.any((1, 2)))[-1]][::-1]
    centres = lumen.grid.to_lps([(z, *np.argwhere(lumen.array[z]).mean(0)) for z in levels])
    span = round(MIN_LONE_TRACHEA_MM / 2 / lumen.grid.spacing_mm[0])
    drift = np.abs(centres[span:, 0] - centres[:-span, 0])
    low_enough = centres[2 * span :, 2] < highest_mm  # a bend above is a mass or a goitre pushing
    turned = np.flatnonzero((drift[span:] > MAX_TRACHEAL_DRIFT_MM) & low_enough)
    if not turned.size:
        return centres[-1]
    last = turned[0] + 2 * span
    return np.array([*centres[last - span // 2, :2], centres[last, 2]])
