"""The pathology table: CSV as spreadsheets save it, one sampled node a row."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from dicomnode.spreadsheet import read_rows
from pipeline.reasons import Code, Refusal
from pipeline.stations.table import STATIONS

MAX_PROBLEMS_SHOWN = 20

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
    patient: str  # folded; empty if not given

    @property
    def target(self) -> str:
        parts = {"node": self.node_id, "station": self.station}
        return " in ".join(f"{kind} {value}" for kind, value in parts.items() if value is not None)


def read_pathology(path: Path) -> list[PathologyRow]:
    """Rows without a result are left out: those nodes were not sampled."""
    table = read_rows(
        path,
        HEADINGS,
        enough=lambda roles: {"case", "result"} <= roles and bool(roles & {"node", "station"}),
        needed="case, node or station, and pathology",
    )
    records = [(line, cells) for line, cells in table if cells["result"]]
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


def folded(text: str) -> str:
    """Without the differences that people do not mean: case, width, the lean of a slash."""
    return unicodedata.normalize("NFKC", text).strip().casefold().replace("\\", "/")


def refuse_rows(path: Path, problems: list[str]) -> Refusal:
    shown = problems[:MAX_PROBLEMS_SHOWN]
    if len(problems) > len(shown):
        shown.append(f"and {len(problems) - len(shown)} more")
    return Refusal(Code.BAD_TABLE, "\n  ".join([f"Correct or remove in {path.name}:", *shown]))


def _parse(line: int, cells: dict[str, str], *, mixed_column: bool) -> PathologyRow:
    node, station = cells["node"], cells["station"]
    if (malignant := MALIGNANT.get(folded(cells["result"]).rstrip("."))) is None:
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
        patient=folded(cells["patient"]),
    )


def _match_id(text: str) -> re.Match[str] | None:
    return re.fullmatch(r"(?:node)?\s*#?(\d{1,6})(?:[.,]0+)?", text, re.IGNORECASE)


def _station_name(text: str) -> str | None:
    name = re.sub(r"^STATION|[\s#]|[.,]0+$", "", folded(text).upper())
    return name if name in STATIONS else None
