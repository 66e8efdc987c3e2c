"""Findings in, a folder of results out."""

import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from PIL import Image
from pydicom import Dataset

from dicomnode import __version__
from dicomnode.reading import Frame, Series
from dicomnode.results import pages
from dicomnode.results.colour_map import PAGE_BYTES, build_capture, choose_slices
from dicomnode.results.header import Envelope, describe_source, uid
from dicomnode.results.map_store import save_maps
from dicomnode.results.nifti import MAP_FILES, write_maps
from dicomnode.results.objects import (
    FINDINGS_FILE,
    FIRST_REVISION,
    KEY_IMAGES,
    STORE_FILE,
    SUMMARY_FILE,
    Kind,
    ResultObject,
    Revision,
)
from dicomnode.results.record import Record, Source, plain_findings, write_record
from dicomnode.results.report import build_report
from dicomnode.results.segmentation import build_segmentation
from dicomnode.results.slices import SliceView
from dicomnode.results.summary import draw_summary
from dicomnode.results.wording import impression, provenance, title
from pipeline.findings import Findings, Lesion, Point
from pipeline.reasons import Reason

SEG_FILE, SR_FILE, COLOUR_MAP = "seg.dcm", "sr.dcm", "colour-map"


def write_results(
    folder: Path,
    findings: Findings,
    series: Series,
    *,
    revision: Revision = FIRST_REVISION,
    maps: bool = False,
) -> Record:
    """Replace the results in `folder`. NIfTI and NRRD input gets all but the DICOM objects."""
    started = time.perf_counter()
    findings = _with_tracking_uids(findings, series)
    record = Record(
        findings=findings,
        source=describe_source(series.frames[0].dataset) if series.frames else Source(),
        revision=revision,
        created=datetime.now().astimezone().replace(microsecond=0),
        image_numbers={
            lesion.id: _image_number(series, lesion.short_axis_lps_mm[0])
            for lesion in findings.lesions
        },
    )
    _clear(folder)
    view = SliceView.around(series.scan, findings.maps, pages.PICTURE_SIZE)
    summary = draw_summary(record, view)
    _save_png(summary.whole, folder / SUMMARY_FILE)
    key_images = [pages.key_image(view, record, lesion) for lesion in findings.lesions]
    for lesion, picture in zip(findings.lesions, key_images, strict=True):
        _save_png(picture, folder / KEY_IMAGES / f"{lesion.id}.png")
    if series.frames:
        objects = _write_dicom(folder, record, series, view, summary.pages, key_images)
        record = replace(record, objects=tuple(objects))
    save_maps(folder, findings.maps)
    if maps:
        write_maps(folder, findings, series)
    timings_s = {**findings.timings_s, "results": round(time.perf_counter() - started, 3)}
    record = replace(record, findings=replace(findings, timings_s=timings_s))
    write_record(folder, record)
    return record


def write_not_analysed(
    folder: Path, header: Dataset, reason: Reason, *, revision: Revision = FIRST_REVISION
) -> ResultObject:
    """A picture for the PACS, so that silence is never taken for a negative result."""
    comment = f"Not analysed ({reason.code}): {reason.message}"
    seed = f"{header.SeriesInstanceUID} {header.SOPInstanceUID} {comment}"
    envelope = Envelope.of(
        header, revision, datetime.now(), model="none", seed=seed, texts=[comment]
    )
    picture = pages.not_analysed(envelope.source, reason, revision.number)
    _clear(folder)
    _save_png(picture, folder / SUMMARY_FILE)
    return _save_capture(
        folder, build_capture(picture, envelope, 1, comment, name="NOT ANALYSED: nodes")
    )


def _write_dicom(
    folder: Path,
    record: Record,
    series: Series,
    view: SliceView,
    summary_pages: list[Image.Image],
    key_images: list[Image.Image],
) -> Iterator[ResultObject]:
    findings, revision = record.findings, record.revision
    envelope = Envelope.of(
        series.frames[0].dataset,
        revision,
        record.created,
        model=f"{findings.method} {findings.model_id}",
        seed=_digest(findings, series),
        texts=[provenance(findings, revision), *(each.message for each in findings.warnings)],
    )
    seg = build_segmentation(findings, series, envelope) if findings.lesions else None
    if seg:
        yield _save(folder, Kind.SEG, SEG_FILE, seg)
    yield _save(folder, Kind.SR, SR_FILE, build_report(record, series, seg, envelope))

    def pictures() -> Iterator[tuple[Image.Image, str, Frame | None]]:
        for page in summary_pages:
            yield page, " ".join(impression(findings)), None
        for lesion, page in zip(findings.lesions, key_images, strict=True):
            yield page, title(lesion), _frame(series, lesion.short_axis_lps_mm[0])
        spent = sum(3 * page.width * page.height for page in summary_pages)
        spent += PAGE_BYTES * len(key_images) + (len(seg.PixelData) if seg else 0)
        for z in choose_slices(view, spent):
            frame = _frame(series, view.to_lps(z, (0, 0)))
            yield pages.station_slice(view, record, z, frame.image_number), "IASLC stations", frame

    names_or_dates = bool(revision.reviewer or findings.follow_up)  # on the summary pages only
    for number, (picture, comment, frame) in enumerate(pictures(), 1):
        capture = build_capture(
            picture,
            envelope,
            number,
            comment,
            shows=frame,
            identifying=names_or_dates and not frame,
        )
        yield _save_capture(folder, capture)


def _with_tracking_uids(findings: Findings, series: Series) -> Findings:
    def tracked(lesions: tuple[Lesion, ...]) -> tuple:
        return tuple(
            replace(lesion, tracking_uid=lesion.tracking_uid or uid(series.name, lesion))
            for lesion in lesions
        )

    return replace(findings, nodes=tracked(findings.nodes), masses=tracked(findings.masses))


def _digest(findings: Findings, series: Series) -> str:
    """The same for the same images and findings, so that a repeated job makes no duplicates."""
    content = plain_findings(replace(findings, timings_s={}))
    images = [image.SOPInstanceUID for image in series.datasets]
    return sha256(json.dumps([__version__, images, content], default=str).encode()).hexdigest()


def _frame(series: Series, lps_mm: Point) -> Frame:
    return series.frames[series.locate(lps_mm)[0]]


def _image_number(series: Series, lps_mm: Point) -> int:
    if series.frames:
        return _frame(series, lps_mm).image_number
    grid = series.source_grid  # whose axial slices need not run along its first axis
    axis = abs(grid.steps_lps_mm[:, 2] / grid.spacing_mm).argmax()
    return round(grid.to_index(lps_mm)[axis]) + 1


def _clear(folder: Path) -> None:
    """Remove our own earlier files, so that no stale one passes for part of this result."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (FINDINGS_FILE, STORE_FILE, SEG_FILE, SR_FILE, *MAP_FILES):
        (folder / name).unlink(missing_ok=True)
    for name in (KEY_IMAGES, COLOUR_MAP):
        if (folder / name).exists():
            shutil.rmtree(folder / name)


def _save_png(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    picture.save(path, compress_level=1)  # a third of the default's time, for a fifth more bytes


def _save_capture(folder: Path, capture: Dataset) -> ResultObject:
    path = f"{COLOUR_MAP}/{int(capture.InstanceNumber):03}.dcm"
    return _save(folder, Kind.COLOUR_MAP, path, capture)


def _save(folder: Path, kind: Kind, path: str, dataset: Dataset) -> ResultObject:
    (folder / path).parent.mkdir(exist_ok=True)
    dataset.save_as(folder / path, enforce_file_format=True)
    uids = dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.SeriesInstanceUID
    return ResultObject(kind, path, *map(str, uids))
