"""The bony and pulmonary landmarks of the thoracic inlet."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.anatomy.structures import Structure
from pipeline.stations.course import Course
from pipeline.volume import Volume

STERNUM_HU = 130  # marrow and thin cortex, on the coarse grid
STERNUM_SEARCH_HALF_WIDTH_MM = 36
NOTCH_SEARCH_HALF_WIDTH_MM = 12
MIN_STERNUM_ML = 5
MIN_NOTCH_WIDTH_SHARE = 0.8
MIN_MANUBRIUM_SLICES = 5
MIN_AHEAD_OF_TRACHEA_MM = 4
MAX_APEX_DIFFERENCE_MM = 15  # a lung that ends lower than this has lost its apex to disease
APEX_ABOVE_CARINA_MM = (55, 130)
NOTCH_BELOW_APEX_MM = (0, 30, 65)  # least, typical, most
TYPICAL_STERNUM_AHEAD_MM = (25, 65)  # of the trachea: at the notch, at the carina


@dataclass(frozen=True, eq=False)
class Inlet:
    sternum: Course
    manubrium_top_mm: float
    right_apex_mm: float
    left_apex_mm: float


def find_inlet(ct: Volume, anatomy: Volume, trachea: Course, carina_lps_mm: np.ndarray) -> Inlet:
    """Both volumes are on one grid along the patient's axes."""
    heights = ct.grid.origin_lps_mm[2] + ct.grid.spacing_mm[0] * np.arange(ct.grid.shape[0])
    tops = [
        heights[(anatomy.array == lung).any((1, 2))].max(initial=-np.inf)
        for lung in (Structure.RIGHT_LUNG, Structure.LEFT_LUNG)
    ]
    apex = float(np.clip(max(tops), *(carina_lps_mm[2] + APEX_ABOVE_CARINA_MM)))
    right, left = np.clip(tops, apex - MAX_APEX_DIFFERENCE_MM, apex).tolist()
    least, typical, most = apex - np.array(NOTCH_BELOW_APEX_MM)

    bone = _sternal_bone(ct, anatomy, trachea, carina_lps_mm)
    if len(bone) * ct.grid.voxel_ml < MIN_STERNUM_ML:
        z = np.linspace(typical, carina_lps_mm[2], 20)
        y = trachea.front(z) - np.linspace(*TYPICAL_STERNUM_AHEAD_MM, len(z))
        return Inlet(Course.of(np.c_[trachea.x(z), y, z]), typical, right, left)
    middle = np.median(bone[bone[:, 2] <= np.median(bone[:, 2]), 0])
    bone = bone[np.abs(bone[:, 0] - middle) <= NOTCH_SEARCH_HALF_WIDTH_MM]
    notch = float(np.clip(_notch_mm(bone), most, least))
    midline = (np.abs(bone[:, 0] - middle) <= NOTCH_SEARCH_HALF_WIDTH_MM / 2) & (
        bone[:, 2] <= notch
    )
    return Inlet(Course.of(bone[midline] if midline.any() else bone), notch, right, left)


def _notch_mm(bone: np.ndarray) -> float:
    """The top of the last stretch of bone right across the midline; the clavicles are apart."""
    heights, widths = np.unique(np.unique(bone[:, [0, 2]], axis=0)[:, 1], return_counts=True)
    across = ndimage.median_filter(widths, 3) >= MIN_NOTCH_WIDTH_SHARE * widths.max()
    stretches, _ = ndimage.label(across)
    long_enough = across & (np.bincount(stretches) >= MIN_MANUBRIUM_SLICES)[stretches]
    return float(heights[long_enough].max(initial=-np.inf))


def _sternal_bone(
    ct: Volume, anatomy: Volume, trachea: Course, carina_lps_mm: np.ndarray
) -> np.ndarray:
    """The largest piece of bone ahead of the trachea, which is not a vessel full of contrast."""
    x, y, z = carina_lps_mm
    middle = float(trachea.x(z + APEX_ABOVE_CARINA_MM[0]))
    corners = [
        (min(x, middle) - STERNUM_SEARCH_HALF_WIDTH_MM, y - 200, z - 30),
        (max(x, middle) + STERNUM_SEARCH_HALF_WIDTH_MM, y, z + APEX_ABOVE_CARINA_MM[1]),
    ]
    box = ct.grid.box_around(corners)
    labels = anatomy.array[box]
    vessels = ndimage.maximum_filter((labels > 0) & (labels < Structure.MASS), 3)
    bone = (ct.array[box] > STERNUM_HU) & ~vessels & (labels != Structure.SPINE)
    pieces, count = ndimage.label(ndimage.maximum_filter(bone, (3, 1, 1)))  # across its joint
    if not count:
        return np.empty((0, 3))
    largest = np.bincount(pieces[bone]).argmax()
    points = ct.grid.crop(box).to_lps(np.argwhere(bone & (pieces == largest)))
    return points[points[:, 1] < trachea.front(points[:, 2]) - MIN_AHEAD_OF_TRACHEA_MM]
