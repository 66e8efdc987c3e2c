"""SEG, RTSTRUCT, NIfTI and NRRD contours as labels on the scan's grid."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from scipy import ndimage

from dicomnode.reading.contour_objects import DAMAGED, LABEL_MAP_CLASS, References, node_regions
from dicomnode.reading.decoding import decoded
from dicomnode.reading.files import read_dataset, refusing
from dicomnode.reading.header import Header, Instance, planes_of
from dicomnode.reading.inputs import volume_stem
from dicomnode.reading.loading import plane_steps
from dicomnode.reading.series import Series
from dicomnode.reading.volume_files import read_volume
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume

Drawing = tuple[int, int, np.ndarray]  # a source slice, a label, and its mask on that slice

_ON_SLICE = 0.25  # of a step
_ON_VOXEL = 0.1
_SAME_EXTENT_VOXELS = 1.5
_OFF_SLICES = "The contours do not lie on the slices of this scan."


def read_contours(path: Path, series: Series) -> Volume:
    """A uint16 label for each region, on a crop of the scan's grid; all 0 if nothing is drawn."""
    labels = read_label_file(path, series) if volume_stem(path) else _read_object(path, series)
    boxes = ndimage.find_objects(labels.array.astype(bool).view(np.uint8))
    labels = labels.crop(boxes[0] if boxes else (slice(0, 1),) * 3)
    return labels.with_array(labels.array.copy())


def read_label_file(path: Path, series: Series) -> Volume:
    """A NIfTI or NRRD file's own values, as uint16 on the scan's grid.

    Such a file names no series, so its grid is the only evidence that it belongs to this one.
    """
    mask = read_volume(path, Code.BAD_CONTOURS).in_patient_order()
    mask = mask.with_array(_as_labels(mask.array))
    grid = series.scan.grid
    if _slice_for_slice(mask.grid, series):
        return Volume(mask.array[_nearest_sources(series)], grid)
    if not (_on_voxels_of(grid, mask.grid) or _same_extent(grid, mask.grid)):
        raise Refusal(
            Code.BAD_CONTOURS,
            "The mask belongs to another scan: it neither lies on this scan's voxels nor covers "
            "the same space.",
        )
    labels = mask.nearest(grid)
    if mask.array.any() and not labels.array.any():
        raise Refusal(Code.BAD_CONTOURS, "The mask lies outside the scan.")
    return labels


def _as_labels(array: np.ndarray) -> np.ndarray:
    low, high = array.min(), array.max()
    if array.dtype.kind == "f" and low >= 0 and high <= 1:
        return (array >= 0.5).astype(np.uint16)  # a detector's probabilities
    if not 0 <= low <= high <= np.iinfo(np.uint16).max:
        raise Refusal(Code.BAD_CONTOURS, f"A mask cannot hold values from {low:g} to {high:g}.")
    labels = array.astype(np.uint16)
    if array.dtype.kind == "f" and not np.array_equal(labels, array):
        raise Refusal(Code.BAD_CONTOURS, "A mask's labels must be whole numbers.")
    return labels


def _slice_for_slice(mask: Grid, series: Series) -> bool:
    """Converters keep a tilted or uneven series' voxels, but get only one end's position right."""
    grid = series.scan.grid
    places = _source_slices(series)
    if mask.shape != (len(places), *grid.shape[1:]):
        return False
    faces = grid.to_index(mask.corners_lps_mm).reshape(2, 4, 3)
    expected = grid.to_index(grid.corners_lps_mm).reshape(2, 4, 3)
    expected[..., 0] = places[[0, -1], None]
    fits = np.abs(faces - expected).max(axis=(1, 2)) < _ON_VOXEL
    return bool(fits.any() if series.warnings else fits.all())


def _on_voxels_of(grid: Grid, mask: Grid) -> bool:
    index = grid.to_index(mask.corners_lps_mm)
    return np.allclose(
        index,
        np.rint(index[0]) + np.rint(mask.to_index(mask.corners_lps_mm)),
        rtol=0,
        atol=_ON_VOXEL,
    )


def _same_extent(grid: Grid, mask: Grid) -> bool:
    slack_mm = _SAME_EXTENT_VOXELS * np.maximum(grid.spacing_mm, mask.spacing_mm)[::-1]
    return bool((np.abs(grid.corners_lps_mm - mask.corners_lps_mm) <= slack_mm).all())


def _source_slices(series: Series) -> np.ndarray:
    return (
        series.frame_slices if series.frames else np.arange(series.scan.grid.shape[0], dtype=float)
    )


def _nearest_sources(series: Series) -> np.ndarray:
    """For each of the scan's slices, the nearest source slice: itself, unless unevenly spaced."""
    places = _source_slices(series)
    return np.searchsorted((places[1:] + places[:-1]) / 2, np.arange(series.scan.grid.shape[0]))


def _read_object(path: Path, series: Series) -> Volume:
    try:
        dataset = read_dataset(path)
        references = References.of(dataset)
        if series.stack and (mismatch := references.mismatch(series.stack)):
            raise Refusal(Code.BAD_CONTOURS, mismatch)
        with refusing(Code.BAD_CONTOURS, DAMAGED):
            numbers = list(node_regions(dataset))
            if dataset.SOPClassUID == uid.RTStructureSetStorage:
                return _painted(_outlines(dataset, numbers, series), series)
            return _painted(_segments(path, dataset, numbers, series), series)
    except Refusal as refusal:
        raise Refusal(Code.BAD_CONTOURS, refusal.reason.message) from None


def _painted(drawings: Iterator[Drawing], series: Series) -> Volume:
    grid = series.scan.grid
    drawn: dict[int, np.ndarray] = {}
    for source, label, mask in drawings:
        drawn.setdefault(source, np.zeros(grid.shape[1:], np.uint16))[mask] = label
    sources = _nearest_sources(series)
    used = np.flatnonzero(np.isin(sources, list(drawn))).tolist() or [0]
    span = slice(used[0], used[-1] + 1)
    empty = np.zeros(grid.shape[1:], np.uint16)
    array = np.stack([drawn.get(source, empty) for source in sources[span].tolist()])
    return Volume(array, grid.crop((span, slice(None), slice(None))))


def _outlines(dataset: Dataset, numbers: list[int], series: Series) -> Iterator[Drawing]:
    from skimage.draw import polygon2mask

    grid = series.scan.grid
    places = _source_slices(series)
    for region in dataset.ROIContourSequence:
        if (number := int(region.ReferencedROINumber)) not in numbers:
            continue
        masks: dict[int, np.ndarray] = {}
        for contour in region.get("ContourSequence", ()):
            if not contour.ContourGeometricType.startswith("CLOSED"):
                continue
            index = grid.to_index(np.array(contour.ContourData, float).reshape(-1, 3))
            source = int(np.abs(places - index[0, 0]).argmin())
            if not np.abs(index[:, 0] - places[source]).max() <= 0.5:
                raise Refusal(Code.BAD_CONTOURS, _OFF_SLICES)
            inside = polygon2mask(grid.shape[1:], index[:, 1:])
            masks[source] = masks.get(source, False) ^ inside  # an outline within another is a hole
        yield from ((source, numbers.index(number) + 1, mask) for source, mask in masks.items())


def _segments(
    path: Path, dataset: Dataset, numbers: list[int], series: Series
) -> Iterator[Drawing]:
    grid = series.scan.grid
    places = _source_slices(series)
    header = replace(Header.of(dataset), planes=planes_of(dataset))
    heights = grid.to_index([plane.position_lps_mm for plane in header.planes])[:, 0]
    reach = _reach(dataset, np.abs(heights[:, None] - places).min(axis=1).max(), grid)
    threshold = int(dataset.get("MaximumFractionalValue") or 1) / 2
    with decoded([Instance(path, header)]) as images:
        _, frames = next(images)
        for frame, (pixels, plane) in enumerate(zip(frames, header.planes, strict=True)):
            if dataset.SOPClassUID == LABEL_MAP_CLASS:
                masks = {number: pixels == number for number in numbers}
            else:
                segment = _macro(dataset, frame, "SegmentIdentificationSequence")
                number = int(segment.ReferencedSegmentNumber)
                masks = {number: pixels > threshold} if number in numbers else {}
            if not (masks := {number: mask for number, mask in masks.items() if mask.any()}):
                continue
            steps = np.vstack([grid.steps_lps_mm[0], plane_steps(plane)])
            own = Grid((1, *pixels.shape), np.array(plane.position_lps_mm), steps)
            slanted = np.ptp(grid.to_index(own.corners_lps_mm)[:, 0]) > 2 * _ON_SLICE
            if slanted or not places[0] - 1 < heights[frame] < places[-1] + 1:
                raise Refusal(Code.BAD_CONTOURS, _OFF_SLICES)
            on_scan = Grid(
                (1, *grid.shape[1:]), grid.to_lps([heights[frame], 0, 0]), grid.steps_lps_mm
            )
            distances = places - heights[frame]
            for number, mask in masks.items():
                mask = Volume(mask[None], own).nearest(on_scan).array[0]
                for source in np.flatnonzero((-reach < distances) & (distances <= reach)).tolist():
                    yield source, numbers.index(number) + 1, mask


def _reach(dataset: Dataset, farthest: float, grid: Grid) -> float:
    """How many of the scan's slices a SEG frame stands for, to either side."""
    measures = _macro(dataset, 0, "PixelMeasuresSequence")
    spacing_mm = measures.get("SpacingBetweenSlices")
    derived = _macro(dataset, 0, "DerivationImageSequence").get("SourceImageSequence")
    if farthest < _ON_SLICE and (derived or not spacing_mm):
        return _ON_SLICE
    spacing_mm = spacing_mm or measures.get("SliceThickness") or grid.spacing_mm[0]
    return abs(float(spacing_mm)) / grid.spacing_mm[0] / 2 + 1e-3


def _macro(dataset: Dataset, frame: int, keyword: str) -> Dataset:
    groups = [dataset.PerFrameFunctionalGroupsSequence[frame]]
    groups += dataset.get("SharedFunctionalGroupsSequence", ())
    return next((item for group in groups for item in group.get(keyword, ())), Dataset())
