"""Step 1, shared by both methods: lungs, airways, spine and the region of interest."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.anatomy.airways import Airways, find_airways, refine_bronchi
from pipeline.anatomy.lungs import MIN_LUNG_PART_ML, air_in_body, find_lungs
from pipeline.anatomy.spine import BONE_HU, find_spine
from pipeline.anatomy.structures import Structure
from pipeline.reasons import Code, Reason, Refusal
from pipeline.volume import AIR_HU, Grid, Volume

SPACING_MM = 2.0
SCOUT_SPACING_MM = 4.0
MIN_LUNG_ML = 300  # less than one lung breathed out; more than the sinuses
MIN_LUNG_AREA_MM2 = 3000
LUNG_MEAN_HU = (-975, -450)  # gas and room air are darker than emphysema with its vessels
MAX_LUNG_PARTS = 4
NECK_MM = 50  # searched above the lungs
AIRWAY_SEARCH_HALF_WIDTH_MM = 85
MIN_LUNG_AT_CARINA_MM2 = 2000
CUT_LUNG_SHARE = 0.4  # of its widest section, in the scan's first or last slice
# LPS corners of the box around the carina: from the cricoid to the diaphragm, sternum to spine.
BOX_LOW_MM = (-90, -115, -160)
BOX_HIGH_MM = (110, 70, 130)
AROUND_AIRWAYS_MM = (50, 35)  # (x, y) kept in the region where no lung flanks the mediastinum


@dataclass(frozen=True, eq=False)
class Chest:
    """The volumes share one coarse grid along the patient's axes, cut to the chest."""

    ct: Volume
    labels: Volume  # the threshold members of Structure
    region: Volume  # the hull of lungs and spine, less lungs, airways and spine
    carina_lps_mm: np.ndarray
    low_lps_mm: np.ndarray  # corners of the box that holds every station that the scan covers
    high_lps_mm: np.ndarray
    bronchi: Volume  # the lumen about the hila, on a finer grid of its own
    warnings: tuple[Reason, ...] = ()

    @property
    def boxed_ct(self) -> Volume:
        return self.ct.around([self.low_lps_mm, self.high_lps_mm])


def find_chest(scan: Volume) -> Chest:
    """Locate the chest in a scan of any length, or refuse the scan."""
    scout = _scout(scan)
    inner_air = air_in_body(scout)
    rough_lungs = _rough_lungs(scout, inner_air)
    lung_points = scout.grid.to_lps(np.argwhere(rough_lungs))
    scan_low, scan_high = scan.grid.corners_lps_mm.min(0), scan.grid.corners_lps_mm.max(0)
    lung_low, lung_high = lung_points.min(0), lung_points.max(0)
    # One lung may be airless, so the whole width of the body is kept.
    body = scout.array[scout.grid.box_around([lung_low, lung_high])[0]] > BONE_HU
    body_x = scout.grid.to_lps(np.argwhere(body))[:, 0] if body.any() else lung_points[:, 0]
    left, right = np.percentile(body_x, [99, 1])
    low = np.maximum([min(lung_low[0] - 15, right), lung_low[1] - 35, lung_low[2] - 10], scan_low)
    high = np.minimum(
        [max(lung_high[0] + 15, left), lung_high[1] + 30, lung_high[2] + NECK_MM], scan_high
    )
    ct = scan.linear(Grid.covering(low, high, SPACING_MM), fill=AIR_HU)

    inside = scout.with_array(ndimage.maximum_filter(inner_air, 3)).nearest(ct.grid).array
    airways = _central_airways(ct, inside, (left + right) / 2, lung_high[2])
    if airways is None:
        raise _no_carina(rough_lungs)
    carina = airways.carina_lps_mm
    right_lung, left_lung = find_lungs(ct, inside, airways.lumen, carina)
    lungs = right_lung | left_lung
    if lungs[round(ct.grid.to_index(carina)[0])].sum() * SPACING_MM**2 < MIN_LUNG_AT_CARINA_MM2:
        raise _no_carina(rough_lungs)
    spine = find_spine(ct, carina)
    hull = _hull(lungs | spine | _around_airways(ct.with_array(airways.lumen), carina))

    labels = np.zeros(ct.grid.shape, np.uint8)
    labels[(ct.array > BONE_HU) & ~hull] = Structure.BONE  # within the hull, it is contrast
    labels[spine] = Structure.SPINE
    labels[right_lung] = Structure.RIGHT_LUNG
    labels[left_lung] = Structure.LEFT_LUNG
    labels[airways.lumen] = Structure.AIRWAYS
    unforked = Reason(
        Code.UNCERTAIN_ANATOMY,
        "The trachea was not seen to divide: a main bronchus may be blocked or removed. "
        "The carina's position, and the stations around it, are estimates.",
    )
    return Chest(
        ct,
        ct.with_array(labels),
        ct.with_array(hull & (labels == 0)),
        carina,
        np.maximum(carina + BOX_LOW_MM, scan_low),
        np.minimum(carina + BOX_HIGH_MM, scan_high),
        refine_bronchi(scan, ct.with_array(airways.lumen), carina),
        () if airways.forked else (unforked,),
    )


def _scout(scan: Volume) -> Volume:
    """Every few voxels of the scan, so that a whole body costs little."""
    strides = np.maximum(np.round(SCOUT_SPACING_MM / scan.grid.spacing_mm), 1).astype(int)
    array = np.ascontiguousarray(scan.array[tuple(slice(None, None, step) for step in strides)])
    if array.min() > LUNG_MEAN_HU[1] and np.ptp(array) > 0:
        raise Refusal(
            Code.NOT_HOUNSFIELD,
            f"The lowest value is {array.min():.0f}, where air is -1000 HU. "
            "Send the original CT with its rescale slope and intercept.",
        )
    steps = scan.grid.steps_lps_mm * strides[:, None]
    return Volume(array, Grid(array.shape, scan.grid.origin_lps_mm, steps))


def _rough_lungs(scout: Volume, inner_air: np.ndarray) -> np.ndarray:
    """Large, thick bodies of air with the density of lung."""
    parts, _ = ndimage.label(ndimage.binary_erosion(inner_air, border_value=1))
    sizes_ml = np.bincount(parts.ravel()) * scout.grid.voxel_ml
    sizes_ml[0] = 0
    lungs = np.zeros_like(inner_air)
    for label in np.argsort(-sizes_ml, kind="stable")[:MAX_LUNG_PARTS]:
        if sizes_ml[label] < MIN_LUNG_PART_ML:
            break
        part = parts == label
        level_with_lung = not lungs.any() or lungs[part.any((1, 2))].any()  # not sinus, nor colon
        if level_with_lung and LUNG_MEAN_HU[0] < scout.array[part].mean() < LUNG_MEAN_HU[1]:
            lungs |= part
    lungs = ndimage.binary_dilation(lungs, mask=inner_air)
    widest_mm2 = lungs.sum((1, 2)).max() * scout.grid.spacing_mm[1:].prod()
    if lungs.sum() * scout.grid.voxel_ml < MIN_LUNG_ML or widest_mm2 < MIN_LUNG_AREA_MM2:
        raise Refusal(Code.NOT_CHEST, "The scan shows no lungs, or too little of them.")
    return lungs


def _central_airways(
    ct: Volume, inside: np.ndarray, midline_mm: float, apex_mm: float
) -> Airways | None:
    corners = ct.grid.corners_lps_mm[[0, -1]]
    corners[:, 0] = midline_mm + np.array([-1, 1]) * AIRWAY_SEARCH_HALF_WIDTH_MM
    box = ct.grid.box_around(corners)
    found = find_airways(ct.crop(box), apex_mm)
    if found is None or not found.forked:
        # A stoma, or padding at the scan's end, may open the trachea to the room: seal it.
        within = ndimage.binary_erosion(inside[box], iterations=2)
        sealed = ct.crop(box).with_array(np.where(within, ct.array[box], 0))
        again = find_airways(sealed, apex_mm)
        found = again if found is None or (again and again.forked) else found
    if found is None:
        return None
    lumen = np.zeros(ct.grid.shape, bool)
    lumen[box] = found.lumen
    return Airways(lumen, found.carina_lps_mm, found.forked)


def _no_carina(lungs: np.ndarray) -> Refusal:
    areas = lungs.sum((1, 2))
    if areas[-1] > CUT_LUNG_SHARE * areas.max():
        return Refusal(Code.NOT_CHEST, "The scan shows the lower lungs but not the trachea.")
    if areas[0] > CUT_LUNG_SHARE * areas.max():
        return Refusal(Code.NOT_CHEST, "The scan shows the upper lungs but not the carina.")
    return Refusal(Code.NO_CARINA, "The trachea's division into the main bronchi was not found.")


def _around_airways(lumen: Volume, carina_lps_mm: np.ndarray) -> np.ndarray:
    """An ellipse about the trachea, carried on below the carina."""
    _, height, width = lumen.grid.shape
    level, *carina = lumen.grid.to_index(carina_lps_mm)
    levels = [z for z in np.flatnonzero(lumen.array.any((1, 2))) if z > level]
    centres = np.array([carina, *(np.argwhere(lumen.array[z]).mean(0) for z in levels)])
    slices = np.arange(len(lumen.array))
    y, x = (np.interp(slices, [level, *levels], axis)[:, None, None] for axis in centres.T)
    across = ((np.arange(width) - x) * SPACING_MM / AROUND_AIRWAYS_MM[0]) ** 2
    along = ((np.arange(height)[:, None] - y) * SPACING_MM / AROUND_AIRWAYS_MM[1]) ** 2
    return across <= 1 - along


def _hull(mask: np.ndarray) -> np.ndarray:
    """Each slice's convex hull, as the meeting of 48 half-planes."""
    _, height, width = mask.shape
    filled = mask.any(2)
    first = np.where(filled, mask.argmax(2), np.inf)[..., None]
    last = np.where(filled, width - 1 - mask[..., ::-1].argmax(2), -np.inf)[..., None]
    lean = np.arange(height)[:, None] * np.tan(np.linspace(-1.55, 1.55, 24))
    start = ((first - lean).min(1, keepdims=True) + lean).max(2, keepdims=True)
    stop = ((last - lean).max(1, keepdims=True) + lean).min(2, keepdims=True)
    columns = np.arange(width)
    return (columns >= start - 1e-6) & (columns <= stop + 1e-6)
