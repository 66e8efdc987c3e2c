"""What the viewer's process does: load a scan, draw its slices, and apply a review's edits.

The node imports this module only to name its functions, so they import what they need.
"""

import pickle
from collections import OrderedDict
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import lru_cache
from io import BytesIO
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.reasons import Code, Refusal

if TYPE_CHECKING:
    from dicomnode.console.edits import Change
    from dicomnode.reading import Series
    from dicomnode.results import Record
    from dicomnode.results.slices import SliceView
    from pipeline.findings import Findings, Point
    from pipeline.review import Edit

MAX_CACHED_SCANS = 4
MAX_CACHED_BYTES = 2**30  # 2,000 slices of 512 x 512; a larger scan is kept alone
_BEYOND_STATIONS_MM = 20.0  # how far the scroller goes past the map
_JPEG_QUALITY = 92

_scans: OrderedDict[bytes, Series] = OrderedDict()


class Layer(StrEnum):
    STATIONS = auto()
    NODES = auto()
    CALIPERS = auto()


class Window(StrEnum):
    MEDIASTINUM = auto()
    LUNG = auto()
    BONE = auto()


@dataclass(frozen=True)
class Subject:
    """One revision, with the edits that a reviewer has made so far."""

    stack: bytes  # pickled, and unpacked only if its scan has to be loaded
    folder: Path
    edits: str  # JSON


@dataclass(frozen=True)
class Mark:
    """Where a lesion is measured; x and y are fractions of the picture."""

    z: int
    x: float
    y: float


@dataclass(frozen=True)
class Preview:
    record: Record
    changes: tuple[Change, ...]
    slices: range
    image_numbers: tuple[int, ...]  # of those slices
    marks: dict[int, Mark]  # by lesion id
    lost_marks: tuple[Mark, ...]  # where each lesion that is not evaluable should be


def warm_up() -> None:
    import dicomnode.console.edits
    import dicomnode.reading.loading
    import dicomnode.results.slices  # noqa: F401


def preview(subject: Subject) -> Preview:
    import numpy as np

    from dicomnode.console.edits import describe, parse

    series, view = _series(subject.stack), _view(subject)
    edits = parse(subject.edits)
    findings = _drafted(subject.stack, subject.folder, edits)

    def mark(lps_mm: Point | np.ndarray) -> Mark:
        z, x, y = view.to_pixel(lps_mm)
        return Mark(z, x / view.size[0], y / view.size[1])

    def image_number(z: int) -> int:
        return series.frames[series.locate(view.to_lps(z, (0, 0)))[0]].image_number

    marks = {each.id: mark(np.mean(each.short_axis_lps_mm, 0)) for each in findings.lesions}
    grid = series.scan.grid
    margin = ceil(_BEYOND_STATIONS_MM / grid.spacing_mm[0])
    slices = range(grid.shape[0])[max(view.slices.start - margin, 0) : view.slices.stop + margin]
    record = _record(subject.folder)
    return Preview(
        replace(
            record,
            findings=findings,
            image_numbers={id: image_number(place.z) for id, place in marks.items()},
        ),
        describe(edits, record.findings, findings),
        slices,
        tuple(map(image_number, slices)),
        marks,
        tuple(mark(each.expected_lps_mm) for each in findings.not_evaluable),
    )


def draw(subject: Subject, z: int, side: int, window: Window, layers: frozenset[Layer]) -> bytes:
    from dicomnode.console.edits import parse
    from dicomnode.results.slices import LUNG, MEDIASTINAL

    findings = _drafted(subject.stack, subject.folder, parse(subject.edits))
    whole = _view(subject)
    _require_slice(whole, z)
    # The field is that of the stored result, so that an edit never moves the picture.
    mm_per_pixel = whole.mm_per_pixel * whole.size[0] / side
    view = replace(whole, maps=findings.maps, size=(side, side), mm_per_pixel=mm_per_pixel)
    levels = {Window.MEDIASTINUM: MEDIASTINAL, Window.LUNG: LUNG, Window.BONE: (400, 1800)}
    picture = view.ct(z, levels[window]).convert("RGB")
    for layer, paint in (
        (Layer.STATIONS, lambda: view.stations(z)),
        (Layer.NODES, lambda: view.outlines(z, findings.lesions)),
        (Layer.CALIPERS, lambda: view.calipers(z, findings.lesions)),
    ):
        if layer in layers:
            overlay = paint()
            picture.paste(overlay, mask=overlay)
    file = BytesIO()
    picture.save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)  # keeps thin coloured lines
    return file.getvalue()


def point_at(subject: Subject, mark: Mark) -> Point:
    view = _view(subject)
    _require_slice(view, mark.z)
    return view.to_lps(mark.z, (mark.x * view.size[0], mark.y * view.size[1]))


def write_revision(subject: Subject, reviewer: str, folder: Path) -> Record:
    """Writes exactly what the preview showed."""
    from dicomnode.console.edits import parse
    from dicomnode.results import write_results
    from pipeline.review import revise

    findings = revise(_drafted(subject.stack, subject.folder, parse(subject.edits)), ())
    revision = _record(subject.folder).next_revision(reviewer)
    return write_results(folder, findings, _series(subject.stack), revision=revision)


def _require_slice(view: SliceView, z: int) -> None:
    if z not in range(view.scan.grid.shape[0]):
        raise Refusal(Code.BAD_REVIEW, f"The scan has no slice {z}.")


def _series(stack: bytes) -> Series:
    from dicomnode.reading import load_series

    if stack not in _scans:
        _scans[stack] = load_series(pickle.loads(stack))
    _scans.move_to_end(stack)
    while len(_scans) > 1 and (
        len(_scans) > MAX_CACHED_SCANS
        or sum(series.scan.array.nbytes for series in _scans.values()) > MAX_CACHED_BYTES
    ):
        _scans.popitem(last=False)
        _framed.cache_clear()  # views hold their scans
    return _scans[stack]


def _view(subject: Subject) -> SliceView:
    _series(subject.stack)  # counts as a use
    return _framed(subject.stack, subject.folder)


@lru_cache(MAX_CACHED_SCANS)
def _framed(stack: bytes, folder: Path) -> SliceView:
    from dicomnode.results.slices import SliceView

    return SliceView.around(_series(stack).scan, _record(folder).findings.maps)


@lru_cache(MAX_CACHED_SCANS)
def _record(folder: Path) -> Record:
    from dicomnode.results import read_record

    return read_record(folder)


@lru_cache(2 * MAX_CACHED_SCANS)
def _drafted(stack: bytes, folder: Path, edits: tuple[Edit, ...]) -> Findings:
    """Goes on from the last added node, so that no click is segmented twice.

    That node has the highest id so far, which keeps later ids what one pass would make them.
    """
    from pipeline.review import AddNode, draft

    done = max((n for n, edit in enumerate(edits[:-1], 1) if isinstance(edit, AddNode)), default=0)
    start = _drafted(stack, folder, edits[:done]) if done else _record(folder).findings
    return draft(start, edits[done:], _series(stack).scan)
