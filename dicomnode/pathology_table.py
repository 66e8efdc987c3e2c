"""The pathology table: CSV as spreadsheets save it, one sampled node a row."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pipeline.reasons import Code, Refusal
from pipeline.stations.table import STATIONS

MAX_BYTES = 50_000_000  # above the batch CSV of 5,000 nodes with all their features
MAX_TITLE_ROWS = 20
MAX_PROBLEMS_SHOWN = 20
DELIMITERS = ",;\t|"

# Headings in lower case and without punctuation; of two in one table, the earlier here is used.
HEADINGS = {
    "case": (
        *("case", "caseid", "casename", "folder", "seriesinstanceuid", "seriesuid", "series"),
        *("accessionnumber", "accession", "patientid", "patient"),
    ),
    "node": ("node", "nodeid", "nodeidorstation", "nodeorstation", "nodenumber", "id"),
    "station": ("station", "iaslcstation"),
    "result": (
        *("pathology", "histology", "benignormalignant", "malignant", "diagnosis", "result"),
        *("label", "status", "malignancy"),
    ),
    "patient": ("patient", "patientid"),
}
MALIGNANT = {
    **dict.fromkeys(("malignant", "metastatic", "positive", "pos", "m", "yes", "true", "1"), True),
    **dict.fromkeys(("benign", "reactive", "negative", "neg", "b", "no", "false", "0"), False),
}


@dataclass(frozen=True, kw_only=True)
class PathologyRow:
    line: int
    case: str
    node_id: int | None
    station: str | None
    malignant: bool
    patient: str  # case-folded; empty if not given

    @property
    def target(self) -> str:
        parts = {"node": self.node_id, "station": self.station}
        return " in ".join(f"{kind} {value}" for kind, value in parts.items() if value is not None)


def read_pathology(path: Path) -> list[PathologyRow]:
    """Rows without a result are left out: those nodes were not sampled."""
    records = [(line, cells) for line, cells in _records(path) if cells["result"]]
    names_stations = any(
        _station_name(cells["node"]) for _, cells in records if not _match_id(cells["node"])
    )
    rows, problems = [], []
    for line, cells in records:
        try:
            rows.append(_parse(line, cells, mixed_column=names_stations))
        except ValueError as error:
            problems.append(f"line {line}: {error}")
    if problems:
        raise refuse_rows(path, problems)
    if not rows:
        raise Refusal(Code.BAD_TABLE, f"{path.name} has no row with a result.")
    return rows


def refuse_rows(path: Path, problems: list[str]) -> Refusal:
    shown = problems[:MAX_PROBLEMS_SHOWN]
    if len(problems) > len(shown):
        shown.append(f"and {len(problems) - len(shown)} more")
    return Refusal(Code.BAD_TABLE, "\n  ".join([f"Correct or remove in {path.name}:", *shown]))


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the cells of each row below the headings."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Refusal(Code.BAD_TABLE, f"{path.name} is larger than {MAX_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for headings in islice(reader, MAX_TITLE_ROWS + 1):
                if columns := _find_columns(headings):
                    for row in reader:
                        if _find_columns(row) != columns:  # tables pasted together repeat them
                            yield reader.line_num, _cells(row, columns)
                    return
    except (OSError, csv.Error) as error:
        raise Refusal(Code.BAD_TABLE, f"{path.name} cannot be read: {error}") from error
    raise Refusal(
        Code.BAD_TABLE,
        f"{path.name} needs the columns case, node or station, and pathology. "
        "Save a workbook as CSV UTF-8.",
    )


def _find_columns(row: list[str]) -> dict[str, int] | None:
    headings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in row]
    columns = {}
    for role, names in HEADINGS.items():
        if name := next((name for name in names if name in headings), None):
            columns[role] = headings.index(name)
    complete = {"case", "result"} <= columns.keys() and columns.keys() & {"node", "station"}
    if not complete:
        return None
    if twice := [row[index] for index in columns.values() if headings.count(headings[index]) > 1]:
        raise Refusal(Code.BAD_TABLE, f"The table has two columns called {twice[0]!r}.")
    return columns


def _cells(row: list[str], columns: dict[str, int]) -> dict[str, str]:
    """A leading apostrophe is how spreadsheets mark text."""
    found = {role: row[index] for role, index in columns.items() if index < len(row)}
    return {role: found.get(role, "").strip().removeprefix("'") for role in HEADINGS}


def _parse(line: int, cells: dict[str, str], *, mixed_column: bool) -> PathologyRow:
    node, station = cells["node"], cells["station"]
    if (malignant := MALIGNANT.get(cells["result"].casefold())) is None:
        raise ValueError(f"{cells['result']!r} is neither benign nor malignant")
    if not cells["case"] or not (node or station):
        raise ValueError("a row needs a case, and a node or a station")
    if node and not _match_id(node):
        if station or not _station_name(node):
            raise ValueError(f"{node!r} is not a node id")
        node, station = "", node
    if mixed_column and not station and node in STATIONS:
        raise ValueError(
            f"{node} may be a node or a station; write 'node {node}' or 'station {node}'"
        )
    if station and not _station_name(station):
        raise ValueError(f"{station!r} is not one of the stations {', '.join(STATIONS)}")
    node_id = _match_id(node)
    return PathologyRow(
        line=line,
        case=cells["case"],
        node_id=int(node_id[1]) if node_id else None,
        station=_station_name(station),
        malignant=malignant,
        patient=cells["patient"].casefold(),
    )


def _match_id(text: str) -> re.Match[str] | None:
    return re.fullmatch(r"(?:node)?\s*#?(\d{1,6})(?:[.,]0+)?", text, re.IGNORECASE)


def _station_name(text: str) -> str | None:
    name = re.sub(r"^STATION|[\s#]|[.,]0+$", "", text.upper())
    return name if name in STATIONS else None
