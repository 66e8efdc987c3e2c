"""A stack's pixels as one volume in HU. Geometry comes from positions and orientation alone."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydicom import Dataset

from dicomnode.reading.choice import choose
from dicomnode.reading.decoding import decoded
from dicomnode.reading.eligibility import tilt_of
from dicomnode.reading.files import refusing
from dicomnode.reading.header import MULTI_FRAME_CLASSES, Instance, Plane
from dicomnode.reading.inputs import find_instances
from dicomnode.reading.series import Frame, Series
from dicomnode.reading.stack import Slice, Stack, why_unusable, why_wrong_size
from dicomnode.reading.volume_files import read_ct, to_hounsfield_range
from pipeline.reasons import Code, Reason, Refusal
from pipeline.volume import AIR_HU, Grid, Volume

_EVEN_WITHIN_MM = 0.15  # positions are often rounded to 0.1 mm
_MIN_RESAMPLED_STEP_MM = 0.5
_TILT_DEG = 0.5
_TISSUE_HU = (-1000, 1000)  # a padding value in here is a header's mistake, and would erase tissue


def load_series(source: Stack | Path) -> Series:
    """`source` is a stack of DICOM slices, or a NIfTI or NRRD file."""
    if isinstance(source, Path):
        stored = read_ct(source)
        return Series(name=source.name, scan=stored.in_patient_order(), source_grid=stored.grid)
    if reason := why_unusable(source):
        raise Refusal.of(reason)
    hu, datasets = _read_pixels(source)
    grid = _even_grid(source, hu.shape)
    warnings = []
    if (tilt_deg := tilt_of(source.plane)) > _TILT_DEG:
        message = f"The slices are tilted by {tilt_deg:.1f} degrees; axes lie in the tilted plane."
        warnings.append(Reason(Code.GANTRY_TILT, message))
    places = grid.to_index(source.positions_lps_mm)[:, 0]
    scan = Volume(hu, grid)
    if np.abs(places - np.arange(len(places))).max() * grid.spacing_mm[0] > _EVEN_WITHIN_MM:
        scan = _evenly_spaced(scan, places)
        steps_mm = np.diff(source.heights_mm)
        message = (
            f"The slices lie {steps_mm.min():.1f} to {steps_mm.max():.1f} mm apart, and were "
            f"interpolated to {scan.grid.spacing_mm[0]:.1f} mm for the analysis."
        )
        warnings.append(Reason(Code.UNEVEN_SPACING, message))
    frames = tuple(
        _frame(image, datasets[image.path], index, scan.grid)
        for index, image in enumerate(source.slices)
    )
    return Series(
        name=source.name,
        scan=scan.in_patient_order(),
        source_grid=_right_handed(scan.grid),
        frames=frames,
        stack=source,
        warnings=tuple(warnings),
    )


def read_series(files: Path | Iterable[Path]) -> Series:
    """The longest usable stack among the files, or in a folder."""
    inputs = find_instances([files] if isinstance(files, Path) else files)
    choice = choose(inputs.instances)
    if choice.stacks:
        return load_series(max(choice.stacks, key=lambda stack: stack.length_mm))
    if skipped := (*choice.skipped, *inputs.skipped):
        raise Refusal.of(skipped[0].reason)
    raise Refusal(Code.NO_IMAGES, "There are no DICOM images.")


def _read_pixels(stack: Stack) -> tuple[np.ndarray, dict[Path, Dataset]]:
    wanted: dict[Path, dict[int, int]] = defaultdict(dict)  # file, frame, slice
    headers = {}
    for index, image in (*enumerate(stack.slices), *stack.repeats):
        wanted[image.path][image.frame] = index
        headers[image.path] = image.header
    instances = [Instance(*pair) for pair in headers.items()]
    hu = np.empty((len(stack.slices), stack.header.rows, stack.header.columns), np.int16)
    filled = set()
    datasets = {}
    with decoded(instances) as images:
        for (path, header), (dataset, frames) in zip(instances, images, strict=True):
            datasets[path] = dataset
            for number, stored in enumerate(frames):
                if (place := wanted[path].get(number)) is None:
                    continue
                values = _to_hu(stored, header.planes[number], dataset)
                if place in filled and not np.array_equal(values, hu[place]):
                    raise Refusal(
                        Code.INCONSISTENT_GEOMETRY,
                        f"Different images lie at z = {stack.positions_lps_mm[place, 2]:.1f} mm, "
                        "and nothing in their headers says which belongs to the volume.",
                    )
                hu[place] = values
                filled.add(place)
    return hu, datasets


def _to_hu(stored: np.ndarray, plane: Plane, dataset: Dataset) -> np.ndarray:
    with refusing(Code.UNREADABLE, "An image's rescale or padding value is damaged"):
        hu = stored.astype(np.float32)
        with np.errstate(over="raise", invalid="raise"):
            hu *= plane.slope
            hu += plane.intercept
        if padding := _padding(dataset):
            low, high = sorted(value * plane.slope + plane.intercept for value in padding)
            if high > AIR_HU and (high <= _TISSUE_HU[0] or low >= _TISSUE_HU[1]):
                hu[(stored >= min(padding)) & (stored <= max(padding))] = AIR_HU
    return to_hounsfield_range(hu)


def _padding(dataset: Dataset) -> tuple[int, int] | None:
    """The range of stored values. Scanners write -2000 as 63536, with the wrong VR."""
    if (value := dataset.get("PixelPaddingValue")) is None:
        return None
    limit = dataset.get("PixelPaddingRangeLimit")
    ends = np.array([value, value if limit is None else limit])
    first, last = ends.astype(np.int16 if dataset.PixelRepresentation else np.uint16).tolist()
    return first, last


def _even_grid(stack: Stack, shape: tuple[int, ...]) -> Grid:
    """From the first slice to the last in equal steps; gantry tilt makes it a sheared grid."""
    first, last = stack.positions_lps_mm[[0, -1]]
    in_plane = plane_steps(stack.plane)
    return Grid(shape, first, np.vstack([(last - first) / (shape[0] - 1), in_plane]))


def plane_steps(plane: Plane) -> np.ndarray:
    """From one row to the next, and from one column to the next."""
    directions = np.reshape(plane.orientation, (2, 3))[::-1]
    scales = np.array(plane.pixel_spacing_mm) / np.linalg.norm(directions, axis=1)
    return directions * scales[:, None]


def _evenly_spaced(scan: Volume, places: np.ndarray) -> Volume:
    """Interpolate at the finest spacing, in step with the finest slices so that those stay sharp.

    `places` says where the array's slices really lie, as indices of its grid.
    """
    finest = int(np.diff(places).argmin())
    step = max(
        places[finest + 1] - places[finest], _MIN_RESAMPLED_STEP_MM / scan.grid.spacing_mm[0]
    )
    first, last = np.rint((places[[0, -1]] - places[finest]) / step)
    wanted = places[finest] + step * np.arange(first, last + 1)
    shape = (len(wanted), *scan.grid.shape[1:])
    if (reason := why_wrong_size(shape)) and reason.code is Code.TOO_LARGE:
        raise Refusal.of(reason)
    hu = np.empty(shape, np.int16)
    for index, source in enumerate(np.interp(wanted, places, np.arange(len(places)))):
        below = min(int(source), len(places) - 2)
        weight = np.float32(source - below)
        hu[index] = np.rint(scan.array[below] * (1 - weight) + scan.array[below + 1] * weight)
    steps = scan.grid.steps_lps_mm * [[step], [1], [1]]
    return Volume(hu, Grid(shape, scan.grid.to_lps([wanted[0], 0, 0]), steps))


def _right_handed(grid: Grid) -> Grid:
    """Slices in the order of row x column, as ITK reads a series."""
    if np.linalg.det(grid.steps_lps_mm[::-1]) > 0:
        return grid
    last = grid.to_lps([grid.shape[0] - 1, 0, 0])
    return Grid(grid.shape, last, grid.steps_lps_mm * [[-1], [1], [1]])


def _frame(image: Slice, dataset: Dataset, index: int, stored: Grid) -> Frame:
    number = image.frame + 1 if image.header.sop_class_uid in MULTI_FRAME_CLASSES else None
    shown = number or image.header.instance_number
    grid = Grid((1, *stored.shape[1:]), np.array(image.plane.position_lps_mm), stored.steps_lps_mm)
    return Frame(dataset, number, index + 1 if shown is None else shown, image.plane, grid)
