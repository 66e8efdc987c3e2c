"""A folder of labelled scans as cases for `train` and `evaluate`."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial as bind
from pathlib import Path

from dicomnode.reading.archive import find_pairs, load_pair
from dicomnode.reading.case_folder import (
    LABELS_FILE,
    describe_case,
    load_case,
    patient_key,
    write_case,
)
from dicomnode.reading.inputs import walk
from dicomnode.spreadsheet import read_rows
from pipeline.learning.dataset import Case, LabelledScan
from pipeline.reasons import Code, Refusal

__all__ = ["find_cases", "write_case"]

FOLDS = 3
_TABLE_FILES = ("scans.tsv", "scans.csv")
_HEADINGS = {"name": ("name", "case", "seriesuid"), "fold": ("fold",), "contrast": ("contrast",)}
_CONTRAST = {
    **dict.fromkeys(("yes", "y", "true", "1"), True),
    **dict.fromkeys(("no", "n", "false", "0"), False),
    "": None,
}


@dataclass(frozen=True)
class _Found:
    name: str
    patient_key: str
    contrast: bool | None
    load: Callable[[], LabelledScan]


@dataclass(frozen=True)
class _Row:
    fold: int | None = None
    contrast: bool | None = None


def find_cases(folder: Path, *, partial: bool = False, table: Path | None = None) -> list[Case]:
    """Our own case folders, and CT with SEG, RTSTRUCT or NIfTI labels anywhere in the tree.

    `partial` says that scans may hold unlabelled nodes, unless their labels state otherwise.
    `table`, or a scans.tsv in the folder, gives folds and contrast. No pixels are read here.
    """
    if not folder.is_dir():
        raise Refusal(Code.BAD_TRAINING_SET, f"{folder} is not a folder.")
    files = list(walk(folder))
    own = dict.fromkeys(path.parent for path in files if path.name == LABELS_FILE)
    found = [
        _Found(_name(case, folder), *describe_case(case), bind(load_case, case, partial=partial))
        for case in own
    ]
    found += [
        _Found(
            pair.scan.series_uid or _name(pair.scan.place, folder),
            patient_key(pair.scan.patient_id or _name(pair.scan.place, folder)),
            pair.scan.contrast,
            bind(load_pair, pair, partial=partial),
        )
        for pair in find_pairs(folder, [path for path in files if not own.keys() & path.parents])
    ]
    if not found:
        raise Refusal(
            Code.BAD_TRAINING_SET,
            f"{folder} holds no labelled scan: neither case folders with {LABELS_FILE}, nor CT "
            "with SEG, RTSTRUCT or NIfTI labels of lymph nodes.",
        )
    if twice := [name for name, count in Counter(f.name for f in found).items() if count > 1]:
        raise Refusal(Code.BAD_TRAINING_SET, f"Two cases would both be called {twice[0]}.")
    table = table or next((folder / n for n in _TABLE_FILES if (folder / n).exists()), None)
    return _cases(sorted(found, key=lambda each: each.name), _read_table(table) if table else {})


def _name(path: Path, folder: Path) -> str:
    """Safe as a file name."""
    return re.sub(r"[^\w.-]", "_", "-".join(path.relative_to(folder).parts) or path.resolve().name)


def _cases(found: list[_Found], table: dict[str, _Row]) -> list[Case]:
    """A patient's scans share a fold, which does not change as the set grows."""
    rows = [table.get(each.name.casefold(), _Row()) for each in found]
    if table and not any(each.name.casefold() in table for each in found):
        raise Refusal(
            Code.BAD_TABLE, f"The table names none of the cases, such as {found[0].name}."
        )
    folds: dict[str, int] = {}
    for each, row in zip(found, rows, strict=True):
        if row.fold is not None and folds.setdefault(each.patient_key, row.fold) != row.fold:
            message = f"{each.name} and another scan of its patient are in different folds."
            raise Refusal(Code.BAD_TABLE, message)
    return [
        Case(
            name=each.name,
            fold=folds.get(each.patient_key, int(each.patient_key, 16) % FOLDS),
            contrast=each.contrast if row.contrast is None else row.contrast,
            load=bind(_load, each.name, each.load),
        )
        for each, row in zip(found, rows, strict=True)
    ]


def _load(name: str, load: Callable[[], LabelledScan]) -> LabelledScan:
    try:
        return load()
    except Refusal as refusal:
        raise Refusal(Code.BAD_TRAINING_SET, f"Case {name} cannot be used: {refusal}") from None


def _read_table(path: Path) -> dict[str, _Row]:
    table: dict[str, _Row] = {}
    for line, cells in read_rows(
        path,
        _HEADINGS,
        enough=lambda roles: "name" in roles and len(roles) > 1,
        needed="name, and fold or contrast",
    ):
        if not (cells["fold"] or cells["contrast"]):
            continue
        where = f"{path.name}, line {line}"
        fold = re.fullmatch(r"(\d{1,3})([.,]0+)?|", cells["fold"])
        if not fold:
            raise Refusal(Code.BAD_TABLE, f"{where}: fold {cells['fold']!r} is not a whole number.")
        if cells["contrast"].casefold() not in _CONTRAST:
            raise Refusal(
                Code.BAD_TABLE, f"{where}: contrast {cells['contrast']!r} is not yes or no."
            )
        row = _Row(int(fold[1]) if fold[1] else None, _CONTRAST[cells["contrast"].casefold()])
        if table.setdefault(cells["name"].casefold(), row) != row:
            raise Refusal(Code.BAD_TABLE, f"{where}: an earlier row for this case disagrees.")
    return table
