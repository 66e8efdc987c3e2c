"""The lesions as rows: for the eye, and for spreadsheets."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import TextIO

from dicomnode.results.record import Record
from dicomnode.results.wording import STATUS, remarks, size_class
from pipeline.findings import Mass, Node, Origin, stations_of

ABSENT = "-"
TEXT_COLUMNS = {"Station", "Size", "Notes"}  # the others hold numbers, and align right

_SOURCE_COLUMNS = (
    "patient_id",
    "accession_number",
    "study_date",
    "study_instance_uid",
    "series_instance_uid",
    "series_number",
)
_LESION_COLUMNS = (
    "id",
    "station",
    "runner_up",
    "side",
    "zone",
    "stations",
    "short_axis_mm",
    "long_axis_mm",
    "volume_ml",
    "mean_hu",
    "recist",
    "largest_in_station",
    "flags",
    "confidence",
    "origin",
    "is_target",
    "prior_short_axis_mm",
    "change_mm",
    "new",
    "malignancy_probability",
    "tracking_uid",
)
_FINDINGS_COLUMNS = (
    "n_category",
    "stations_not_assessed",
    "method",
    "model_id",
    "malignancy_model",
)
_CENTROID_COLUMNS = ("centroid_l_mm", "centroid_p_mm", "centroid_s_mm")
CSV_COLUMNS = (
    "case",
    *_SOURCE_COLUMNS,
    "kind",
    *_LESION_COLUMNS,
    "image_number",
    *_CENTROID_COLUMNS,
    *_FINDINGS_COLUMNS,
    "warnings",
    "revision",
    "reviewer",
    "status",
)
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # OWASP's list, full-width forms included


@dataclass(frozen=True)
class Row:
    lesion: Node | Mass
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: tuple[Row, ...]


def lesion_table(record: Record) -> Table:
    """Display text. Columns for change and malignancy appear only where the result has them."""
    rows = [(lesion, display_cells(lesion, record)) for lesion in record.findings.lesions]
    columns = tuple(rows[0][1]) if rows else ()
    return Table(columns, tuple(Row(lesion, tuple(cells.values())) for lesion, cells in rows))


def heading_lines(column: str) -> list[str]:
    return column.rsplit(" ", 1)


def display_cells(lesion: Node | Mass, record: Record) -> dict[str, str]:
    findings, series = record.findings, record.source.series_number
    image = str(record.image_numbers[lesion.id])
    drawn_by_others = lesion.origin in {Origin.CONTOUR, Origin.REVIEWER}
    cells = {
        "#": str(lesion.id),
        "Station": ", ".join(stations_of(lesion)) or "outside map",
        "Short mm": f"{lesion.short_axis_mm:.1f}",
        "Long mm": f"{lesion.long_axis_mm:.1f}",
        "Size": size_class(lesion),
    }
    if findings.follow_up:
        cells["Prior mm"] = _optional(lesion.prior_short_axis_mm, ".1f")
        cells["Change mm"] = _optional(lesion.change_mm, "+.1f")
    cells |= {
        "Volume ml": f"{lesion.volume_ml:.1f}",
        "Mean HU": str(round(lesion.mean_hu)),
        "Confidence": _optional(None if drawn_by_others else lesion.confidence, ".0%"),
    }
    if findings.malignancy_model:
        cells["Malignancy"] = _optional(getattr(lesion, "malignancy_probability", None), ".0%")
    cells |= {"Image": image} if series is None else {"Series / image": f"{series} / {image}"}
    return cells | {"Notes": "; ".join(remarks(lesion, findings))}


def write_csv(stream: TextIO, cases: Iterable[tuple[str, Record]]) -> None:
    """A row for each node and mass, with a column for every feature that any node has."""
    columns = dict.fromkeys(CSV_COLUMNS)
    with TemporaryFile("w+") as waiting:  # the header is known last, and a batch can be large
        for case, record in cases:
            for row in _csv_rows(case, record):
                columns |= dict.fromkeys(row)
                print(
                    json.dumps({name: _inert(value) for name, value in row.items()}), file=waiting
                )
        waiting.seek(0)
        writer = csv.DictWriter(stream, list(columns))
        writer.writeheader()
        writer.writerows(map(json.loads, waiting))


def _csv_rows(case: str, record: Record) -> Iterator[dict[str, object]]:
    findings = record.findings
    shared = {
        "case": case,
        **{name: getattr(record.source, name) for name in _SOURCE_COLUMNS},
        **{name: getattr(findings, name) for name in _FINDINGS_COLUMNS},
        "warnings": tuple(warning.code for warning in findings.warnings),
        "revision": record.revision.number,
        "reviewer": record.revision.reviewer,
        "status": STATUS,
    }
    for lesion in findings.lesions:
        yield {
            **shared,
            "kind": "mass" if isinstance(lesion, Mass) else "node",
            **{name: getattr(lesion, name, None) for name in _LESION_COLUMNS},
            "image_number": record.image_numbers[lesion.id],
            **dict(zip(_CENTROID_COLUMNS, lesion.centroid_lps_mm, strict=True)),
            **(getattr(lesion, "features", None) or {}),
        }


def _optional(value: float | None, pattern: str) -> str:
    return ABSENT if value is None else format(value, pattern)


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe; numbers stay numbers."""
    if isinstance(value, tuple):
        value = " ".join(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
