"""The colour map's small pages: key images, station slices and the "not analysed" picture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from dicomnode.results.lettering import line_height, text_width, wrap, write
from dicomnode.results.objects import MANUFACTURER
from dicomnode.results.palette import (
    ALARM,
    CAUTION,
    MUTED,
    PAGE,
    TEXT,
    Colour,
    lesion_colour,
    size_colour,
)
from dicomnode.results.record import Record, Source
from dicomnode.results.slices import LONG_AXIS_COLOUR, SHORT_AXIS_COLOUR, SliceView
from dicomnode.results.tables import ABSENT, display_cells
from dicomnode.results.wording import STATUS, place, remarks, size_class, title
from pipeline.findings import Mass, Node
from pipeline.reasons import Reason
from pipeline.stations.table import STATIONS, Station

PAGE_SIZE = (512, 512)
PICTURE_SIZE = (512, 396)
_PICTURE_TOP = 32
_CAPTION_TOP = _PICTURE_TOP + PICTURE_SIZE[1]
_LEFT, _RIGHT = 10, PAGE_SIZE[0] - 10
_FOOTER_Y = PAGE_SIZE[1] - 12
_KEY_FIELD_MM = 90.0  # top to bottom: a node with the vessels that place it
_KEY_FIELD_AXES = 1.8  # a large mass gets this many long axes instead
_SCALE_BAR_MM = 20


def close_up(
    view: SliceView, lesion: Node | Mass, outlined: Sequence[Node | Mass], least_field_mm: float
) -> tuple[SliceView, Image.Image]:
    """One lesion on the slice where it was measured, magnified, with its calipers."""
    index, row, column = view.scan.grid.to_index(np.mean(lesion.long_axis_lps_mm, 0)).tolist()
    z, field_mm = round(index), max(least_field_mm, _KEY_FIELD_AXES * lesion.long_axis_mm)
    close = replace(view, centre=(row, column), mm_per_pixel=field_mm / view.size[1])
    layers = [close.outlines(z, outlined), close.calipers(z, [lesion])]
    return close, _flattened(close.ct(z), layers)


def key_image(view: SliceView, record: Record, lesion: Node | Mass) -> Image.Image:
    close, picture = close_up(view, lesion, record.findings.lesions, _KEY_FIELD_MM)
    page = _page(record.revision.number, record.source.image_name(record.image_numbers[lesion.id]))
    _add_picture(page, close, picture)
    swatch(page, (_LEFT, 16), lesion_colour(lesion))
    end = write(page, (_LEFT + 17, 16), title(lesion), 16, bold=True)
    if isinstance(lesion, Node) and lesion.station:
        description = STATIONS[lesion.station].description.partition(" (")[0]
        if end + 8 + text_width(description, 12) < _RIGHT - 125:
            write(page, (end + 8, 17), description, 12, MUTED)
    _caption(page, lesion, record)
    return page


def station_slice(view: SliceView, record: Record, z: int, image_number: int) -> Image.Image:
    page = _page(record.revision.number, record.source.image_name(image_number))
    layers = [view.stations(z), view.outlines(z, record.findings.lesions)]
    _add_picture(page, view, _flattened(view.ct(z), layers))
    write(page, (_LEFT, 16), "IASLC stations", 16, bold=True)
    _legend(page, view.stations_on(z))
    x = _LEFT
    for name, colour in (("enlarged", CAUTION), ("not enlarged", TEXT), ("mass", ALARM)):
        ImageDraw.Draw(page).ellipse((x, _FOOTER_Y - 4, x + 9, _FOOTER_Y + 5), outline=colour)
        x = write(page, (x + 14, _FOOTER_Y), name, 11, MUTED) + 10
    return page


def not_analysed(source: Source, reason: Reason, revision_number: int) -> Image.Image:
    series = "" if source.series_number is None else f"Series {source.series_number}"
    page = _page(revision_number, series)
    ImageDraw.Draw(page).rectangle((32, 96, 37, 196), ALARM)
    write(page, (54, 118), "NOT ANALYSED", 36, ALARM, bold=True)
    write(page, (54, 160), "No lymph nodes were searched for.", 18)
    write(page, (54, 184), "This is not a negative result.", 18, bold=True)
    write(page, (32, 240), f"Reason: {reason.code}", 15, MUTED)
    for index, line in enumerate(wrap(reason.message, 16, PAGE_SIZE[0] - 64)[:9]):
        write(page, (32, 268 + index * line_height(16)), line, 16)
    return page


def swatch(image: Image.Image, xy: tuple[float, float], colour: Colour) -> None:
    x, y = xy
    ImageDraw.Draw(image).rounded_rectangle((x, y - 5, x + 10, y + 5), 2, colour)


def _page(revision_number: int, where: str) -> Image.Image:
    page = Image.new("RGB", PAGE_SIZE, PAGE)
    write(page, (_RIGHT, 17), where, 12, MUTED, align=1)
    stamp = f"{MANUFACTURER} rev {revision_number} · {STATUS}"
    write(page, (_RIGHT, _FOOTER_Y), stamp, 12, CAUTION, align=1)
    return page


def _flattened(ct: Image.Image, layers: Sequence[Image.Image]) -> Image.Image:
    picture = ct.convert("RGB")
    for layer in layers:
        if bounds := layer.getbbox():
            part = layer.crop(bounds)
            picture.paste(part, bounds[:2], part)
    return picture


def _add_picture(page: Image.Image, view: SliceView, picture: Image.Image) -> None:
    width, height = view.size
    for side, x in (("R", 14), ("L", width - 14)):
        write(picture, (x, height / 2), side, 18, align=0.5, bold=True, halo=True)
    bar = round(_SCALE_BAR_MM / view.mm_per_pixel)
    draw = ImageDraw.Draw(picture)
    draw.rectangle((_LEFT, height - 12, _LEFT + bar - 1, height - 11), TEXT)
    write(picture, (_LEFT, height - 22), f"{_SCALE_BAR_MM} mm", 11, halo=True)
    page.paste(picture, (0, _PICTURE_TOP))


def _legend(page: Image.Image, stations: Sequence[Station]) -> None:
    """Names with descriptions where they fit in three rows, otherwise names alone."""
    described = len(stations) <= 9
    columns = 3 if described else 7
    for index, station in enumerate(stations[: 3 * columns]):
        x = _LEFT + index % columns * (_RIGHT - _LEFT) // columns
        y = _CAPTION_TOP + 14 + index // columns * 17
        swatch(page, (x, y), station.rgb)
        end = write(page, (x + 15, y), station.name, 12, bold=True)
        if described:
            words = station.description.removeprefix(f"{station.side} ").partition(" (")[0]
            write(page, (end + 5, y), words.rpartition(" and ")[2], 12, MUTED)


def _caption(page: Image.Image, lesion: Node | Mass, record: Record) -> None:
    cells, y = display_cells(lesion, record), _CAPTION_TOP + 16
    short, long = f"Short axis {cells['Short mm']} mm", f"Long axis {cells['Long mm']} mm"
    end = write(page, (_LEFT, y), short, 17, SHORT_AXIS_COLOUR, bold=True)
    write(page, (end + 14, y + 1), long, 14, LONG_AXIS_COLOUR)
    write(page, (_RIGHT, y + 1), size_class(lesion), 14, size_colour(lesion), align=1, bold=True)
    facts = [f"{cells['Volume ml']} ml", f"{cells['Mean HU']} HU"]
    for column, pattern in (
        ("Confidence", "confidence {}"),
        ("Prior mm", "prior {} mm"),
        ("Change mm", "change {} mm"),
        ("Malignancy", "malignancy {} (site model)"),
    ):
        if cells.get(column, ABSENT) != ABSENT:
            facts.append(pattern.format(cells[column]))
    if isinstance(lesion, Mass) and len(lesion.stations) > 1:
        facts.append(place(lesion.stations))
    lines = wrap(" · ".join(facts + remarks(lesion, record.findings)), 12, _RIGHT - _LEFT - 12)
    if len(lines) > 2:  # the summary page has them all
        lines[1] += "..."
    for index, line in enumerate(lines[:2]):
        write(page, (_LEFT, y + 20 + 16 * index), line, 12, MUTED)
