"""Step 2 of the paper, first half: one atlas carried onto the scan.

An affine start from carina, lungs and spine; label-guided diffeomorphic demons; a local search.
Until the atlas is sampled, places are voxel indices (z, y, x) of the target's grid.
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipeline.anatomy.atlas import Atlas
from pipeline.anatomy.local_search import KNOT_VOXELS, refine, to_voxels
from pipeline.anatomy.structures import Structure
from pipeline.anatomy.target import Target
from pipeline.anatomy.tissues import LUNGS, UNENHANCED_BLOOD_HU, Tissue, render
from pipeline.volume import Volume

# Shades of air, fat, soft tissue and blood. The curve flattens, so that a contrast phase or a
# streak counts for less than the border between fat and a vessel.
_SHADE_HU = (-600, -150, -100, 35, 130, 300)
_SHADES = (-2.0, -1.1, -1.0, 0.0, 0.7, 1.0)
# The guiding labels get shades of their own, the same in atlas and target.
_GUIDE_SHADES = {Structure.AIRWAYS: -3.5, Structure.SPINE: -0.5}
_SCANNER_BLUR_VOXELS = 0.55
_DEMONS_STEPS = {10: 15, 5: 20}  # by the width of a block in voxels: they make the large moves
_FIELD_SMOOTHING_BLOCKS = 0.8
_LANDMARK_LEVELS_MM = (-80, -40, 0, 30, 60)  # above the carina
_CARINA_WEIGHT = 3.0
_STIFFNESS_MM = 60.0  # holds the affine start near a plain shift, as landmarks this far out would
_MIN_VESSEL_VOXELS = 30
_SEARCH_BAND_VOXELS = 4


@dataclass(frozen=True, eq=False)
class WarpedAtlas:
    """On the target's grid."""

    structures: np.ndarray  # the traced ones only
    error: np.ndarray  # the atlas's shade less the target's


def register(atlas: Atlas, target: Target) -> WarpedAtlas:
    fixed = shade(target.ct.array, target.labels)
    knots = np.indices(tuple(-(-count // KNOT_VOXELS) for count in fixed.shape), np.float32)
    knots = knots * KNOT_VOXELS + (KNOT_VOXELS - 1) / 2
    affine = _affine_start(atlas, target)

    def sample(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        index = np.einsum("ij,i...->j...", affine[:3], places) + affine[3, :, None, None, None]
        nearest = (to_voxels(index.astype(np.float32), fixed.shape) + 0.5).astype(np.int32)
        flat = np.ravel_multi_index(tuple(nearest), atlas.structures.grid.shape, mode="clip")
        return atlas.structures.array.ravel()[flat], flat

    structures, flat = sample(knots)
    places = knots + _demons(fixed, _image(atlas, flat, structures, target.blood_hu, {}), knots)

    structures, flat = sample(places)
    vessel_hu = _vessel_hu(target, structures, atlas.tissues.array.ravel()[flat])
    moving = _image(atlas, flat, structures, target.blood_hu, vessel_hu)
    band = ndimage.maximum_filter(_traced(structures) > 0, 2 * _SEARCH_BAND_VOXELS + 1)
    shift = refine(fixed, moving, band)
    moved = np.indices(shift.shape[1:]) + shift / KNOT_VOXELS
    places = knots + shift + _interpolated(places - knots, moved)

    structures, flat = sample(places)
    error = _image(atlas, flat, structures, target.blood_hu, vessel_hu) - fixed
    return WarpedAtlas(_traced(structures), error.astype(np.float16))


def _traced(structures: np.ndarray) -> np.ndarray:
    return structures * (structures < Structure.MASS)


def shade(hu: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What is registered: HU on a flattening curve, with the guiding labels painted in."""
    whole_hu = np.arange(_SHADE_HU[0], _SHADE_HU[-1] + 1)
    table = np.interp(whole_hu, _SHADE_HU, _SHADES).astype(np.float32)
    image = table.take((hu - _SHADE_HU[0]).astype(np.int32), mode="clip")
    for structure, value in _GUIDE_SHADES.items():
        image[labels == structure] = value
    return image


def _image(
    atlas: Atlas,
    flat: np.ndarray,
    structures: np.ndarray,
    blood_hu: float,
    vessel_hu: dict[Structure, float],
) -> np.ndarray:
    if atlas.ct is not None:
        return shade(atlas.ct.array.ravel()[flat], structures)
    hu = render(atlas.tissues.array.ravel()[flat], structures, blood_hu, vessel_hu)
    return shade(ndimage.gaussian_filter(hu, _SCANNER_BLUR_VOXELS, radius=1), structures)


def _vessel_hu(
    target: Target, structures: np.ndarray, tissues: np.ndarray
) -> dict[Structure, float]:
    """Each vessel's blood as the target shows it: contrast reaches them at different times."""
    blood = (tissues == Tissue.BLOOD) & (structures > 0) & (target.ct.array > 0)
    hu, owner = target.ct.array[blood], structures[blood]
    return {
        Structure(value): max(float(np.quantile(hu[owner == value], 0.65)), UNENHANCED_BLOOD_HU)
        for value in np.flatnonzero(np.bincount(owner) >= _MIN_VESSEL_VOXELS).tolist()
    }


def _landmarks(labels: Volume, carina_lps_mm: np.ndarray) -> np.ndarray:
    """Offsets from the carina, NaN where the scan does not show one."""
    points = np.full((len(_LANDMARK_LEVELS_MM), 3, 3), np.nan)
    for found, height in zip(points, _LANDMARK_LEVELS_MM, strict=True):
        z = round(labels.grid.to_index(np.add(carina_lps_mm, (0, 0, height)))[0])
        if not 0 <= z < labels.grid.shape[0]:
            continue
        spine, trachea, lungs = (
            np.argwhere(np.isin(labels.array[z], members))
            for members in (Structure.SPINE, Structure.AIRWAYS, LUNGS)
        )
        if len(spine):  # its front, which the mediastinum lies against
            found[0] = z, np.quantile(spine[:, 0], 0.03), spine[:, 1].mean()
        if len(trachea) and height > 0:
            found[1] = z, *trachea.mean(0)
        if len(lungs) and len(spine) and height >= 0:  # their front, in the midline
            found[2] = z, np.quantile(lungs[:, 0], 0.02), found[0, 2]
    return labels.grid.to_lps(points.reshape(-1, 3)) - carina_lps_mm


def _affine_start(atlas: Atlas, target: Target) -> np.ndarray:
    """From the target's indices to the atlas's: `index @ rows[:3] + rows[3]`."""
    here = _landmarks(target.ct.with_array(target.labels), target.carina_lps_mm)
    there = _landmarks(atlas.structures, np.zeros(3))
    both = np.isfinite(here + there).all(1)
    design = np.vstack(
        [np.c_[here, np.ones(len(here))][both], np.diag([*[_STIFFNESS_MM] * 3, _CARINA_WEIGHT])]
    )
    change = np.linalg.lstsq(design, np.vstack([(there - here)[both], np.zeros((4, 3))]))[0]
    corners = target.grid.to_lps(np.eye(4, 3)) - target.carina_lps_mm
    index = atlas.structures.grid.to_index(corners + corners @ change[:3] + change[3])
    return np.vstack([index[:3] - index[3], index[3]])


def _demons(fixed: np.ndarray, moving: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The displacement at each knot, in the target's voxels."""
    padding = [(0, -count % max(_DEMONS_STEPS)) for count in fixed.shape]
    images = [sitk.GetImageFromArray(np.pad(image, padding, "edge")) for image in (fixed, moving)]
    demons = sitk.DiffeomorphicDemonsRegistrationFilter()
    demons.SetStandardDeviations(_FIELD_SMOOTHING_BLOCKS)
    demons.SmoothUpdateFieldOn()
    demons.SetMaximumRMSError(0)  # that sum, and so an early stop, would depend on the threads
    field = sitk.Image([1, 1, 1], sitk.sitkVectorFloat64)
    for width, steps in _DEMONS_STEPS.items():
        here, there = (sitk.BinShrink(image, [width] * 3) for image in images)
        demons.SetNumberOfIterations(steps)
        start = sitk.Resample(field, here, useNearestNeighborExtrapolator=True)
        field = demons.Execute(here, there, start)
    shifts = np.moveaxis(sitk.GetArrayFromImage(field), -1, 0)[::-1]
    return _interpolated(shifts, (knots - (width - 1) / 2) / width)


def _interpolated(field: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.stack(
        [ndimage.map_coordinates(axis, places, order=1, mode="nearest") for axis in field]
    )
