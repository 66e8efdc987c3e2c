"""The summary page: the whole answer in one picture.

It is laid out as full-width strips, so that a long table flows over as many pages as it needs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw

from dicomnode.results.lettering import line_height, text_width, wrap, write
from dicomnode.results.overview import front_view
from dicomnode.results.pages import close_up, swatch
from dicomnode.results.palette import (
    BLACK,
    CAUTION,
    MUTED,
    PAGE,
    PANEL,
    RULE,
    TEXT,
    Colour,
    lesion_colour,
    size_colour,
)
from dicomnode.results.record import Record
from dicomnode.results.slices import SliceView
from dicomnode.results.tables import TEXT_COLUMNS, Row, Table, heading_lines, lesion_table
from dicomnode.results.wording import NOTICE, STATUS, coverage, impression, provenance
from pipeline.findings import Mass, Node

WIDTH = 1120
PAGE_HEIGHT = 1080  # at most: a taller page would be shrunk below reading size in a viewer
_MARGIN = 28
_GAP = 20
_OVERVIEW_SIZE = (340, 390)
_THUMBNAIL, _THUMBNAIL_FIELD_MM = 168, 64.0
_IMPRESSION_SIZE, _TABLE_SIZE, _SMALL_SIZE = 18, 15, 13
_WIDEST_STATION = 130  # pixels; a mass's many stations wrap
_SWATCH_WIDTH = 17


@dataclass(frozen=True)
class Summary:
    whole: Image.Image
    pages: list[Image.Image]


def draw_summary(record: Record, view: SliceView) -> Summary:
    table = lesion_table(record)
    widths = _column_widths(table)
    heading = [_table_heading(table.columns, widths)] if table.rows else []
    rows = [_table_row(table.columns, row, widths) for row in table.rows]
    top, findings, foot = _title(record), _findings(record, view), _foot(record)
    continued = _strip(30)
    write(continued, (_MARGIN, 18), "Continued on the next image", _TABLE_SIZE, CAUTION, bold=True)
    pages = [[top, findings, *heading]]
    for row in rows:
        if sum(strip.height for strip in (*pages[-1], row, continued, foot)) > PAGE_HEIGHT:
            pages[-1].append(continued)
            pages.append([top, *heading])
        pages[-1].append(row)
    stacked = [_stack([*strips, foot]) for strips in pages]
    if len(stacked) > 1:
        for number, page in enumerate(stacked, 1):
            counter = f"Page {number} of {len(stacked)}"
            write(page, (WIDTH - _MARGIN, 62), counter, _SMALL_SIZE, MUTED, align=1)
    return Summary(_stack([top, findings, *heading, *rows, foot]), stacked)


def _strip(height: int, colour: Colour = PAGE) -> Image.Image:
    return Image.new("RGB", (WIDTH, height), colour)


def _stack(strips: Sequence[Image.Image]) -> Image.Image:
    page, y = _strip(sum(strip.height for strip in strips)), 0
    for strip in strips:
        page.paste(strip, (0, y))
        y += strip.height
    return page


def _title(record: Record) -> Image.Image:
    strip, source = _strip(82, PANEL), record.source
    write(strip, (_MARGIN, 30), "Mediastinal and hilar lymph nodes", 25, bold=True)
    facts = [f"Series {source.series_number}"] if source.series_number is not None else []
    facts.append(f"Revision {record.revision.number}")
    if record.revision.reviewer:
        facts.append(f"Reviewed by {record.revision.reviewer}")
    write(strip, (_MARGIN, 61), " · ".join(facts), 14, MUTED)
    stamp, right = STATUS.upper(), WIDTH - _MARGIN
    left = right - text_width(stamp, 14, bold=True) - 24
    ImageDraw.Draw(strip).rounded_rectangle((left, 17, right, 44), 5, CAUTION)
    write(strip, (left + 12, 31), stamp, 14, BLACK, bold=True)
    return strip


def _findings(record: Record, view: SliceView) -> Image.Image:
    """The impression, beside the view from the front; in any room left, the largest lesions."""
    left = WIDTH - _MARGIN - _OVERVIEW_SIZE[0]
    sentences = impression(record.findings)[:-1]  # the stamp says what the last one does
    paragraphs = [wrap(text, _IMPRESSION_SIZE, left - 2 * _MARGIN - 16) for text in sentences]
    step, y = line_height(_IMPRESSION_SIZE), 62
    height = y + sum(len(lines) * step + 9 for lines in paragraphs)
    strip = _strip(max(height, _OVERVIEW_SIZE[1] + 34))
    write(strip, (_MARGIN, 30), "IMPRESSION", _SMALL_SIZE, MUTED, bold=True)
    for lines in paragraphs:
        ImageDraw.Draw(strip).rectangle((_MARGIN, y - 1, _MARGIN + 4, y + 3), MUTED)
        for line in lines:
            write(strip, (_MARGIN + 16, y), line, _IMPRESSION_SIZE)
            y += step
        y += 9
    strip.paste(front_view(record.findings, _OVERVIEW_SIZE), (left, 18))
    top = 18 + _OVERVIEW_SIZE[1] - _THUMBNAIL
    if y - step / 2 < top:
        largest = sorted(record.findings.lesions, key=lambda lesion: -lesion.short_axis_mm)
        for x, lesion in zip(
            range(_MARGIN, left - _THUMBNAIL, _THUMBNAIL + 12), largest, strict=False
        ):
            strip.paste(_thumbnail(view, lesion), (x, top))
    return strip


def _thumbnail(view: SliceView, lesion: Node | Mass) -> Image.Image:
    square = replace(view, size=(_THUMBNAIL, _THUMBNAIL))
    _, picture = close_up(square, lesion, [lesion], _THUMBNAIL_FIELD_MM)
    picture.paste(PANEL, (0, _THUMBNAIL - 24, _THUMBNAIL, _THUMBNAIL))
    name = "mass" if isinstance(lesion, Mass) else lesion.station or "outside map"
    y, size = _THUMBNAIL - 12, f"{lesion.short_axis_mm:.1f} mm"
    write(picture, (7, y), name, _SMALL_SIZE, bold=True)
    write(picture, (_THUMBNAIL - 7, y), size, _SMALL_SIZE, size_colour(lesion), align=1, bold=True)
    return picture


def _column_widths(table: Table) -> list[int]:
    """Each as wide as its content; the notes, which come last, take the rest."""
    widths = []
    for index, column in enumerate(table.columns[:-1]):
        width = max(text_width(row.cells[index], _TABLE_SIZE, bold=True) for row in table.rows)
        if column == "Station":
            width = min(width, _WIDEST_STATION) + _SWATCH_WIDTH
        heading = (text_width(line, _SMALL_SIZE) for line in heading_lines(column))
        widths.append(max(width, *heading))
    return [*widths, WIDTH - 2 * _MARGIN - sum(widths) - _GAP * len(widths)]


def _anchors(columns: Sequence[str], widths: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Where each column's text is anchored, and its alignment."""
    x = _MARGIN
    for column, width in zip(columns, widths, strict=True):
        yield (x, 0) if column in TEXT_COLUMNS else (x + width, 1)
        x += width + _GAP


def _table_heading(columns: Sequence[str], widths: Sequence[int]) -> Image.Image:
    strip = _strip(44, PANEL)
    for column, (x, align) in zip(columns, _anchors(columns, widths), strict=True):
        words = heading_lines(column)
        for index, word in enumerate(words):
            y = 22 + 16 * (index - (len(words) - 1) / 2)
            write(strip, (x, y), word, _SMALL_SIZE, MUTED, align=align)
    return strip


def _table_row(columns: Sequence[str], row: Row, widths: Sequence[int]) -> Image.Image:
    cells = []
    for column, text, width in zip(columns, row.cells, widths, strict=True):
        size, bold = (
            _SMALL_SIZE if column == "Notes" else _TABLE_SIZE,
            column in {"Station", "Short mm"},
        )
        indent = _SWATCH_WIDTH * (column == "Station")
        cells.append((column, wrap(text, size, width - indent, bold=bold), size, bold, indent))
    step = line_height(_SMALL_SIZE)
    strip = _strip(12 + step * max(len(lines) for _, lines, *_ in cells))
    colours = dict.fromkeys(("Short mm", "Size"), size_colour(row.lesion)) | {"Notes": MUTED}
    for (column, lines, size, bold, indent), (x, align) in zip(
        cells, _anchors(columns, widths), strict=True
    ):
        if indent:
            swatch(strip, (x, 15), lesion_colour(row.lesion))
        for index, line in enumerate(lines):
            xy = (x + indent, 15 + index * step)
            write(strip, xy, line, size, colours.get(column, TEXT), align=align, bold=bold)
    ImageDraw.Draw(strip).line((_MARGIN, strip.height - 1, WIDTH - _MARGIN, strip.height - 1), RULE)
    return strip


def _foot(record: Record) -> Image.Image:
    findings = record.findings
    scope = [] if coverage(findings) in impression(findings) else [coverage(findings)]
    if not findings.from_contours:
        scope.append(f"Nodes are reported from a short axis of {findings.min_short_axis_mm:g} mm.")
    scope.append("Axes follow RECIST 1.1. Size alone does not tell benign from malignant.")
    paragraphs = [
        *((warning.message, CAUTION) for warning in findings.warnings),
        (" ".join(scope), MUTED),
        (provenance(findings, record.revision), MUTED),
        (NOTICE, MUTED),
    ]
    lines = [
        (line, colour)
        for text, colour in paragraphs
        for line in wrap(text, _SMALL_SIZE, WIDTH - 2 * _MARGIN)
    ]
    step = line_height(_SMALL_SIZE)
    strip = _strip(30 + step * len(lines))
    for index, (line, colour) in enumerate(lines):
        write(strip, (_MARGIN, 24 + index * step), line, _SMALL_SIZE, colour)
    return strip
