"""Is an image a volume that can be analysed, and what should its reader be warned of?"""

import numpy as np
import SimpleITK as sitk

from pipeline.reasons import Code, Reason, Refusal
from pipeline.volume import Grid, Volume

MIN_VOXELS_A_SIDE = 10
MIN_SPACING_MM = 0.05  # finer than any patient scanner: the unit is not the millimetre
MAX_PIXEL_MM = 2.5  # four pixels across a 10 mm node
MAX_SLICE_MM = 10.5  # a 10 mm node must show on some slice
MIN_AXIAL_COSINE = 0.8  # 37 degrees; gantries tilt up to 30
RECIST_SLICE_MM = 5.0
SPACING_TOLERANCE_MM = 0.05


def checked_scan(image: sitk.Image | Volume) -> Volume:
    """A Volume is not copied, which matters for a series of thousands of slices."""
    scan = image.in_patient_order() if isinstance(image, Volume) else _as_volume(image)
    if min(scan.grid.shape) < MIN_VOXELS_A_SIDE:
        size = " x ".join(map(str, scan.grid.shape[::-1]))
        raise Refusal(Code.TOO_FEW_SLICES, f"An image of {size} voxels can't hold a chest.")
    _check_grid(scan.grid)
    if scan.array.dtype.kind == "f" and not np.isfinite(scan.array).all():
        raise Refusal(Code.NOT_HOUNSFIELD, "Some voxels are infinite or not a number.")
    return scan


def scan_warnings(scan: Volume, *, has_contrast: bool) -> tuple[Reason, ...]:
    warnings = []
    if not has_contrast:
        message = "No contrast was seen: hilar nodes may be missed, or vessels taken for nodes."
        warnings.append(Reason(Code.NO_CONTRAST, message))
    slice_mm = scan.grid.voxel_ml * 1000 / np.linalg.norm(_slice_normal(scan.grid))
    if slice_mm > RECIST_SLICE_MM + SPACING_TOLERANCE_MM:
        message = (
            f"The slices are {slice_mm:.1f} mm apart, where RECIST 1.1 asks for "
            f"{RECIST_SLICE_MM:.0f} mm or less: small nodes may be missed or measured too small."
        )
        warnings.append(Reason(Code.THICK_SLICES, message))
    return tuple(warnings)


def _as_volume(image: sitk.Image) -> Volume:
    if (dimensions := image.GetDimension()) != 3:
        code = Code.NOT_CT if dimensions > 3 else Code.TOO_FEW_SLICES
        raise Refusal(code, f"An image of {dimensions} dimensions is not a CT volume.")
    if any(kind in image.GetPixelIDTypeAsString() for kind in ("vector", "complex", "label")):
        message = f"The voxels are of type '{image.GetPixelIDTypeAsString()}', not CT numbers."
        raise Refusal(Code.NOT_CT, message)
    if not np.isfinite([*image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()]).all():
        raise Refusal(Code.INCONSISTENT_GEOMETRY, "The image's position is not a number.")
    return Volume.from_image(image)


def _check_grid(grid: Grid) -> None:
    slice_mm, *pixel_mm = grid.spacing_mm
    voxels = "Voxels of " + " x ".join(f"{length:.3g}" for length in grid.spacing_mm[::-1]) + " mm"
    if grid.spacing_mm.min() < MIN_SPACING_MM or slice_mm > MAX_SLICE_MM:
        raise Refusal(
            Code.INCONSISTENT_GEOMETRY,
            f"{voxels} are outside the limits of {MIN_SPACING_MM} to {MAX_SLICE_MM} mm. "
            "Is the spacing in millimetres?",
        )
    if max(pixel_mm) > MAX_PIXEL_MM:
        raise Refusal(
            Code.NOT_AXIAL,
            f"{voxels} are too coarse in the axial plane, where nodes are measured: "
            f"the limit is {MAX_PIXEL_MM} mm.",
        )
    normal = _slice_normal(grid)
    if abs(normal[2]) < MIN_AXIAL_COSINE * np.linalg.norm(normal):
        raise Refusal(Code.NOT_AXIAL, "The slices are too oblique for axial measurements.")


def _slice_normal(grid: Grid) -> np.ndarray:
    """As long as a pixel's area."""
    return np.cross(*grid.steps_lps_mm[1:])
