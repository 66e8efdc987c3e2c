"""Where each point of an earlier scan lies in this one, and whether the two show one patient."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.structures import Structure
from pipeline.findings import Maps
from pipeline.measurement.masks import centroid_lps_mm
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume

# Every scan that shows the carina shows these whole, so their centres don't depend on coverage.
ANCHORS = (
    Structure.AORTIC_ARCH,
    Structure.AZYGOS_ARCH,
    Structure.PULMONARY_TRUNK,
    Structure.RIGHT_PULMONARY_ARTERY,
    Structure.LEFT_PULMONARY_ARTERY,
)
# Lung, fat and everything denser become three levels, so that contrast makes no difference.
TISSUE_HU = (-800, -150, 20)
# Spacing, width of the field's smoothing, iterations. The field is kept too stiff to follow one
# node's growth, or to mould one patient into another.
LEVELS_MM = ((8.0, 12.0, 60), (4.0, 7.0, 20))
MIN_OVERLAP_MM = 60.0
DETAIL_MM = (1.5, 3.0)  # the band in which patients differ: fat planes, small vessels, bronchi
AROUND_VESSELS_MM = 10.0  # where it is compared
MIN_FIT = 0.6


@dataclass(frozen=True, eq=False)
class Registration:
    grid: Grid  # in the earlier scan
    displacement_mm: np.ndarray  # (z, y, x, LPS)
    fit: float  # correlation of the mediastinum's fine detail, once registered

    def to_current(self, earlier_lps_mm: np.ndarray) -> np.ndarray:
        """For an array of points."""
        index = self.grid.to_index(earlier_lps_mm).T
        parts = np.moveaxis(self.displacement_mm, -1, 0)
        moves = [ndimage.map_coordinates(part, index, order=1, mode="nearest") for part in parts]
        return earlier_lps_mm + np.transpose(moves)


def registration_ct(chest: Chest) -> Volume:
    """What is kept of a scan for later visits."""
    ct = chest.boxed_ct
    return ct.with_array(ct.array.clip(-1024, 3071).round().astype(np.int16))


def register(earlier: Maps, current: Maps) -> Registration:
    """Demons from the great vessels' offset. It samples nothing, so it always answers the same."""
    if earlier.ct is None or current.ct is None:
        raise Refusal(Code.PRIOR_NOT_USED, "The prior result was stored without its CT.")
    shift_mm = _anchor_shift_mm(earlier.anatomy, current.anatomy)
    grid = current.ct.grid
    shifted = Grid(grid.shape, grid.origin_lps_mm - shift_mm, grid.steps_lps_mm)
    fixed, moving = _tissues(earlier.ct), _tissues(Volume(current.ct.array, shifted))
    low = np.maximum(fixed.grid.corners_lps_mm[0], shifted.corners_lps_mm[0])
    high = np.minimum(fixed.grid.corners_lps_mm[-1], shifted.corners_lps_mm[-1])
    if min(high - low) < MIN_OVERLAP_MM:
        raise Refusal(Code.PRIOR_NOT_USED, "The prior shows too little of the same anatomy.")

    field = sitk.Image([2, 2, 2], sitk.sitkVectorFloat64)  # no displacement
    for spacing_mm, smoothing_mm, iterations in LEVELS_MM:
        grid = Grid.covering(low, high, spacing_mm)
        pair = [volume.linear(grid).to_image() for volume in (fixed, moving)]
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        demons.SetMaximumRMSError(0)  # an early stop would depend on the number of threads
        demons.SetStandardDeviations(smoothing_mm / spacing_mm)
        start = sitk.Resample(field, pair[0], useNearestNeighborExtrapolator=True)
        field = demons.Execute(*pair, start)
    displacement_mm = sitk.GetArrayFromImage(field) + shift_mm
    fixed = fixed.around([low, high])
    return Registration(grid, displacement_mm, _fit(fixed, moving, field, earlier.anatomy))


def _anchor_shift_mm(earlier: Volume, current: Volume) -> np.ndarray:
    shifts = []
    for anchor in ANCHORS:
        before, now = (labels.with_array(labels.array == anchor) for labels in (earlier, current))
        if before.array.any() and now.array.any():
            shifts.append(centroid_lps_mm(now) - centroid_lps_mm(before))
    if not shifts:
        raise Refusal(Code.PRIOR_NOT_USED, "The prior shows none of the same great vessels.")
    return np.median(shifts, axis=0)


def _tissues(ct: Volume) -> Volume:
    return ct.with_array(np.interp(ct.array, TISSUE_HU, (0, 100, 200)).astype(np.float32))


def _fit(fixed: Volume, moving: Volume, field: sitk.Image, anatomy: Volume) -> float:
    transform = sitk.DisplacementFieldTransform(field)
    warped = sitk.Resample(
        moving.to_image(), fixed.to_image(), transform, useNearestNeighborExtrapolator=True
    )
    labels = anatomy.nearest(fixed.grid).array
    vessels = (labels > Structure.HEART) & (labels < Structure.MASS)  # the heart moves too much
    mediastinum = ndimage.maximum_filter(
        vessels, (2 * AROUND_VESSELS_MM // fixed.grid.spacing_mm + 1).astype(int)
    )
    fine, coarse = (width_mm / fixed.grid.spacing_mm for width_mm in DETAIL_MM)
    details = [
        (ndimage.gaussian_filter(array, fine) - ndimage.gaussian_filter(array, coarse))[mediastinum]
        for array in (fixed.array, sitk.GetArrayFromImage(warped))
    ]
    return float(np.corrcoef(details)[0, 1])
