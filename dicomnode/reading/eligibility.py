"""Whether one instance can be part of an axial CT volume, and if not, why."""

import math
import re

from pydicom import uid

from dicomnode.reading.header import CT_CLASSES, Header, Plane
from dicomnode.reading.limits import MAX_SIDE
from pipeline.reasons import Code, Reason

# Lossless ones first: a sender takes the first that it can.
TRANSFER_SYNTAXES: tuple[str, ...] = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLSLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
)

MAX_TILT_DEG = 35.0  # gantries tilt up to 30 degrees
_PIXEL_RANGE_MM = (0.01, 20.0)  # outside it the value is damaged, or not in millimetres
_MAX_POSITION_MM = 100_000.0
_COSINE_TOLERANCE = 0.01
_HOUNSFIELD_TYPES = {"", "HU", "US"}  # "unspecified" is common on plain CT after export
_NOT_A_SLICE = re.compile(
    r"(?<![A-Z])(MIP|MIN_?IP|MAXIMUM|MINIMUM|VRT|SSD"
    r"|PROT|SCREEN SAVE|DOSE_INFO|SUBTRACTION)(?![A-Z])"
)
_PROJECTION_IN_DESCRIPTION = re.compile(r"(?<![A-Z])(MIP|MINIP)(?![A-Z])")


def why_ineligible(header: Header) -> Reason | None:
    """A multi-frame image is eligible when any of its frames is."""
    if header.own_result:
        return Reason(Code.OWN_RESULT, "This is one of our own results.")
    if header.sop_class_uid not in CT_CLASSES:
        kind = uid.UID(header.sop_class_uid).name
        return Reason(Code.NOT_CT, f"This is not a CT image but {kind}.")
    if header.modality.upper() not in ("CT", ""):
        return Reason(Code.NOT_CT, "The modality is not CT.")
    if max(header.rows, header.columns) > MAX_SIDE:
        size = f"{header.columns} x {header.rows}"
        return Reason(
            Code.TOO_LARGE, f"An image has {size} pixels; the limit is {MAX_SIDE} a side."
        )
    if min(header.rows, header.columns, len(header.planes)) < 1:
        return Reason(Code.UNREADABLE, "The image is damaged: it has no rows or columns.")
    first = None
    for plane in header.planes:
        if not (reason := why_not_a_slice(header, plane)):
            return None
        first = first or reason
    return first


def why_not_a_slice(header: Header, plane: Plane) -> Reason | None:
    if "LOCALIZER" in plane.image_type:
        return Reason(Code.LOCALIZER, "This is a localizer (scout).")
    if (
        header.colour
        or _NOT_A_SLICE.search("\\".join(plane.image_type))
        or (
            is_derived(plane)
            and _PROJECTION_IN_DESCRIPTION.search(header.series_description.upper())
        )
    ):
        return Reason(Code.DERIVED_IMAGE, "This is a projection, a rendering or a dose screen.")
    if not _has_geometry(plane):
        return Reason(
            Code.INCONSISTENT_GEOMETRY,
            "An image's position, orientation or pixel spacing is missing or impossible.",
        )
    if (tilt_deg := tilt_of(plane)) > MAX_TILT_DEG:
        return Reason(Code.NOT_AXIAL, f"The images lie {tilt_deg:.0f} degrees from axial.")
    if plane.rescale_type not in _HOUNSFIELD_TYPES and "HOUNSFIELD" not in plane.rescale_type:
        return Reason(Code.NOT_HOUNSFIELD, "RescaleType says that the values are not in HU.")
    return None


def is_derived(plane: Plane) -> bool:
    return "DERIVED" in plane.image_type


def tilt_of(plane: Plane) -> float:
    """Degrees between the plane and a true axial one."""
    row_x, row_y, _, column_x, column_y, _ = plane.orientation
    scale = math.hypot(*plane.orientation[:3]) * math.hypot(*plane.orientation[3:])
    return math.degrees(math.acos(min(1.0, abs(row_x * column_y - row_y * column_x) / scale)))


def _has_geometry(plane: Plane) -> bool:
    if not (plane.position_lps_mm and plane.orientation and plane.pixel_spacing_mm):
        return False
    row, column = plane.orientation[:3], plane.orientation[3:]
    dot = sum(a * b for a, b in zip(row, column, strict=True))
    errors = math.hypot(*row) - 1, math.hypot(*column) - 1, dot
    low_mm, high_mm = _PIXEL_RANGE_MM
    return (
        all(abs(error) < _COSINE_TOLERANCE for error in errors)
        and all(low_mm <= spacing <= high_mm for spacing in plane.pixel_spacing_mm)
        and math.hypot(*plane.position_lps_mm) < _MAX_POSITION_MM
    )
