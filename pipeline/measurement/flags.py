"""What a reader would remark on inside a node: calcium, a fatty hilum, a necrotic centre.

The limits are conventions. Each rule also asks for the pattern that tells the real thing from
noise, from partial volume and from the streaks of dense contrast.
"""

import numpy as np
from scipy import ndimage

from pipeline.findings import Flag
from pipeline.measurement.masks import filled, place_in
from pipeline.volume import CORNERS, Volume

SURROUNDINGS_MM = 12.0
NOISE_BLUR_MM = 0.8

CALCIUM_HU = 250  # after the blur; enhancing nodes stay under 200
SOFT_TISSUE_HU = 50
# A spot nearer the outline is bronchial cartilage or a small vessel, unless it fills this share.
CALCIUM_DEPTH_MM = 2.5
CALCIUM_SHARE_AT_EDGE = 0.25
STREAK_SOURCE_HU = 700  # undiluted contrast or metal
STREAK_SHARE = 0.4  # a bright streak stays under this share of its source

FAT_HU = (-150, -30)
AIR_BELOW_HU = -300
AIR_REACH_MM = 3.0  # partial volume with air passes for fat or fluid
SMALLEST_HILUM_MM2 = 3.0
HILUM_NOTCH_MM = 5.0  # outlines often leave the hilum out; a notch this wide is closed first
CORTEX_MM = 2.0  # the hilum lies at least this deep,
HILUM_DEPTH_SHARE = 0.4  # and this far towards the middle: a dent in a bulky node is none

FLUID_HU = (-15, 30)
NECROSIS_BLUR_MM = 1.3
NECROSIS_CONTRAST_HU = 25  # darker than the rim by this much
SMALLEST_NECROSIS_MM2 = 12.0
RIM_MM = (1.0, 3.0)  # depths; the outermost millimetre is mixed with its surroundings


def find_flags(scan: Volume, mask: Volume) -> tuple[Flag, ...]:
    """`mask` lies on a crop of the scan's grid."""
    ct = scan.around(mask.grid.corners_lps_mm, SURROUNDINGS_MM)
    inside = np.zeros(ct.grid.shape, bool)
    inside[place_in(ct.grid, mask.grid)] = mask.array
    pixel_mm = ct.grid.spacing_mm[1:]
    raw_hu = ct.array.astype(np.float32)
    hu = ndimage.gaussian_filter(raw_hu, (0, *(NOISE_BLUR_MM / pixel_mm)))

    calcified = _has_calcium(hu, filled(inside), pixel_mm)
    flags = [Flag.CALCIFIED] if calcified else []
    # The widest slice is the one least mixed with the fat above and below the node.
    widest = int(inside.sum((1, 2)).argmax())
    if hu[widest].max() < STREAK_SOURCE_HU:  # else dark streaks pass for fat and fluid
        air = ndimage.minimum_filter(hu[widest], _pixels(2 * AIR_REACH_MM, pixel_mm))
        clear = air > AIR_BELOW_HU
        if _has_fatty_hilum(hu[widest], inside[widest], clear, pixel_mm):
            flags.append(Flag.FATTY_HILUM)
        elif not calcified and _has_necrosis(raw_hu[widest], inside[widest], clear, pixel_mm):
            flags.append(Flag.NECROTIC)
    return tuple(flags)


def _has_calcium(hu: np.ndarray, inside: np.ndarray, pixel_mm: np.ndarray) -> bool:
    """A dense spot that ends in the node: the edge of a vessel runs on outside."""
    spots, count = ndimage.label(inside & (hu > CALCIUM_HU), CORNERS)
    for peak in ndimage.maximum_position(hu, spots, range(1, count + 1)) if count else ():
        bright, _ = ndimage.label(hu >= (hu[peak] + SOFT_TISSUE_HU) / 2, CORNERS)
        spot, z = bright == bright[peak], peak[0]
        at_edge = (
            _depth_mm(inside[z], pixel_mm)[peak[1:]] < CALCIUM_DEPTH_MM
            and spot[z][inside[z]].mean() < CALCIUM_SHARE_AT_EDGE
        )
        is_streak = hu[peak] < STREAK_SHARE * hu[z][~inside[z]].max(initial=0)
        if inside[spot].mean() > 0.5 and not at_edge and not is_streak:
            return True
    return False


def _has_fatty_hilum(
    hu: np.ndarray, inside: np.ndarray, clear: np.ndarray, pixel_mm: np.ndarray
) -> bool:
    grown = ndimage.distance_transform_edt(~inside, pixel_mm) <= HILUM_NOTCH_MM / 2
    depth_mm = _depth_mm(grown, pixel_mm) - HILUM_NOTCH_MM / 2
    central = depth_mm > max(CORTEX_MM, HILUM_DEPTH_SHARE * depth_mm.max())
    fat = (hu > FAT_HU[0]) & (hu < FAT_HU[1]) & central & clear
    return np.median(hu[inside]) > 0 and _largest_mm2(fat, pixel_mm) >= SMALLEST_HILUM_MM2


def _has_necrosis(
    raw_hu: np.ndarray, inside: np.ndarray, clear: np.ndarray, pixel_mm: np.ndarray
) -> bool:
    depth_mm = _depth_mm(inside, pixel_mm)
    rim = (depth_mm > RIM_MM[0]) & (depth_mm <= RIM_MM[1])
    if not rim.any():
        return False
    hu = ndimage.gaussian_filter(raw_hu, NECROSIS_BLUR_MM / pixel_mm)
    limit_hu = min(FLUID_HU[1], np.median(raw_hu[rim]) - NECROSIS_CONTRAST_HU)
    fluid = (hu > FLUID_HU[0]) & (hu < limit_hu) & (depth_mm > RIM_MM[1]) & clear
    return _largest_mm2(fluid, pixel_mm) >= SMALLEST_NECROSIS_MM2


def _depth_mm(inside: np.ndarray, pixel_mm: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(ndimage.binary_fill_holes(inside), pixel_mm)


def _largest_mm2(mask: np.ndarray, pixel_mm: np.ndarray) -> float:
    parts, _ = ndimage.label(mask)
    return float(np.bincount(parts[mask]).max(initial=0) * pixel_mm.prod())


def _pixels(length_mm: float, pixel_mm: np.ndarray) -> np.ndarray:
    return np.round(length_mm / pixel_mm).astype(int) | 1
