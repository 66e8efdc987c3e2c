"""Tables as spreadsheets save them: any separator, a title above, headings in any spelling."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from itertools import islice
from pathlib import Path

from pipeline.reasons import Code, Refusal

__all__ = ["read_rows"]

MAX_BYTES = 50_000_000  # above the batch CSV of 5,000 nodes with all their features
MAX_TITLE_ROWS = 20
DELIMITERS = ",;\t|"

# For each role, its headings in lower case and without punctuation, the preferred one first.
Headings = Mapping[str, Sequence[str]]


def read_rows(
    path: Path, headings: Headings, *, enough: Callable[[Set[str]], bool], needed: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and the cells, by role, of each row below the headings.

    The headings are the first row whose roles are `enough`; `needed` says that in words.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Refusal(Code.BAD_TABLE, f"{path.name} is larger than {MAX_BYTES:,} bytes.")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for first in islice(reader, MAX_TITLE_ROWS + 1):
                if enough((columns := _columns(first, headings)).keys()):
                    _check_distinct(first, columns)
                    for row in reader:
                        if _columns(row, headings) != columns:  # pasted tables repeat them
                            yield reader.line_num, _cells(row, columns, headings)
                    return
    except (OSError, csv.Error) as error:
        raise Refusal(Code.BAD_TABLE, f"{path.name} cannot be read: {error}") from error
    raise Refusal(
        Code.BAD_TABLE, f"{path.name} needs the columns {needed}. Save a workbook as CSV UTF-8."
    )


def _plain(row: list[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.casefold()) for cell in row]


def _columns(row: list[str], headings: Headings) -> dict[str, int]:
    cells = _plain(row)
    return {
        role: cells.index(name)
        for role, names in headings.items()
        if (name := next((name for name in names if name in cells), None))
    }


def _check_distinct(row: list[str], columns: dict[str, int]) -> None:
    cells = _plain(row)
    if twice := [row[index] for index in columns.values() if cells.count(cells[index]) > 1]:
        raise Refusal(Code.BAD_TABLE, f"The table has two columns called {twice[0]!r}.")


def _cells(row: list[str], columns: dict[str, int], headings: Headings) -> dict[str, str]:
    """A leading apostrophe is how spreadsheets mark text."""
    found = {role: row[index] for role, index in columns.items() if index < len(row)}
    return {role: found.get(role, "").strip().removeprefix("'") for role in headings}
