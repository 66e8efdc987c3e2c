"""Results in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dicomnode import results
from dicomnode.cli.terminal import printable
from dicomnode.results.record import Record
from dicomnode.results.tables import TEXT_COLUMNS, heading_lines

__all__ = ["line", "print_findings"]

_ONLY_WHEN_WIDE = {"Volume ml", "Mean HU", "Notes"}
_WIDE_CHARACTERS = 120


def line(console: Console, text: str, style: str = "") -> None:
    """Unbroken, for scripts; and text from a file is neither markup nor a terminal command."""
    console.print(Text(printable(text), style), soft_wrap=True)


def print_findings(console: Console, record: Record) -> None:
    """The table of nodes, the impression, the warnings and the notice."""
    lesions = results.lesion_table(record)
    shown = {
        index: name
        for index, name in enumerate(lesions.columns)
        if console.width >= _WIDE_CHARACTERS or name not in _ONLY_WHEN_WIDE
    }
    if lesions.rows:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for name in shown.values():
            heading = "\n".join(heading_lines(name))
            table.add_column(heading, justify="left" if name in TEXT_COLUMNS else "right")
        for row in lesions.rows:
            table.add_row(*(Text(row.cells[index]) for index in shown))
        console.print(table)
    for sentence in results.impression(record.findings):
        line(console, sentence)
    for warning in record.findings.warnings:
        line(console, f"{warning.code}: {warning.message}", "yellow")
    line(console, results.NOTICE, "dim")
