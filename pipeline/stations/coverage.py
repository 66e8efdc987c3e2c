"""Which stations the scan does not cover."""

import numpy as np

from pipeline.anatomy.chest import Chest
from pipeline.stations.landmarks import HIATUS_BELOW_HEART_MM, Landmarks
from pipeline.stations.table import STATIONS

END_MM = 3  # a landmark this near the scan's end may be the end, and not the landmark
NECK_ABOVE_APEX_MM = 10  # the supraclavicular fossae; most chest scans stop short of the cricoid
AROUND_HILUM_MM = 20
PREVASCULAR_MM = 5  # ahead of the ascending aorta
OUTSIDE_VIEW_HU = -990  # a hilum is never as dark as the padding around a field of view
MAX_PADDING_SHARE = 0.25


def not_covered(chest: Chest, at: Landmarks) -> tuple[str, ...]:
    """The stations that an end of the scan, or the edge of its field of view, cuts."""
    bottom, top = chest.low_lps_mm[2], chest.high_lps_mm[2]
    end_of_ct = chest.ct.grid.corners_lps_mm[-1, 2]  # in the tall, above the box's top
    lung_top = max(at.inlet.right_apex_mm, at.inlet.left_apex_mm)
    missed: set[str] = set()
    if end_of_ct < lung_top + NECK_ABOVE_APEX_MM:
        missed |= {"1R", "1L"}
    if end_of_ct < at.inlet.manubrium_top_mm + END_MM:
        missed |= {"2R", "2L", "3A", "3P"}
    if top < at.arch_top_mm + END_MM:
        missed |= {"4R", "4L", "6"}
    if top < at.arch_underside_mm + END_MM:
        missed.add("5")
    if bottom > at.diaphragm_mm + HIATUS_BELOW_HEART_MM - END_MM:
        missed |= {"8R", "8L", "9R", "9L"}
    for hilum in (at.right_hilum, at.left_hilum):
        side = hilum.side.name[0]
        if bottom > hilum.lower_origin_lps_mm[2] - END_MM:
            missed |= {"7", "10" + side}
        if not _in_view(chest, hilum.lower_origin_lps_mm):
            missed |= {"11" + side, "12-14" + side}
    x, _, z = at.carina_lps_mm
    if not _in_view(chest, np.array([x, at.ascending_aorta.front(z) - PREVASCULAR_MM, z]), END_MM):
        missed.add("3A")
    return tuple(name for name in STATIONS if name in missed)


def _in_view(chest: Chest, centre_lps_mm: np.ndarray, margin_mm: float = AROUND_HILUM_MM) -> bool:
    low, high = centre_lps_mm - margin_mm, centre_lps_mm + margin_mm
    if (low < chest.low_lps_mm).any() or (high > chest.high_lps_mm).any():
        return False
    hu = chest.ct.array[chest.ct.grid.box_around([low, high])]
    return bool(hu.size and (hu < OUTSIDE_VIEW_HU).mean() < MAX_PADDING_SHARE)
