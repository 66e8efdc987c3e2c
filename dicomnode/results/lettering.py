"""Text on pictures, in Pillow's own font: the one font that every machine has."""

import re
import unicodedata
from functools import cache, lru_cache

from PIL import Image, ImageDraw, ImageFilter, ImageFont

from dicomnode.results.palette import BLACK, TEXT, Colour

# Glyphs are drawn this much larger and reduced: at their own size, whole-pixel advances give
# uneven spacing. Each is drawn once, as FreeType is slow.
_OVERSAMPLING = 3
_LINE_HEIGHT = 1.35  # of the font size
_BOLD_STROKE = 0.022  # of the font size; the font has no bold face
_SPACE = 1.3  # times the font's own, which runs small words together
_MARGIN = 2  # pixels on both sides, for strokes and halos
_UNBROKEN = re.compile(r"\S+(?: \(\d\S*)?(?: mm\b\S*)?")  # as "4R (12.0 mm)," is


def line_height(size: int) -> int:
    return round(size * _LINE_HEIGHT)


def drawable(text: str) -> str:
    """The font has little beyond ASCII: accents are dropped, and other letters become "?"."""
    letters = unicodedata.normalize("NFKD", " ".join(text.split()))
    return "".join(
        letter if letter.isascii() or letter in "°·" else "?"
        for letter in letters
        if not unicodedata.combining(letter)
    )


def text_width(text: str, size: int, *, bold: bool = False) -> int:
    return round(sum(_glyph(letter, size, bold)[1] for letter in drawable(text)) / _OVERSAMPLING)


def wrap(text: str, size: int, width: int, *, bold: bool = False) -> list[str]:
    lines: list[str] = []
    for word in _UNBROKEN.findall(text):
        if lines and text_width(f"{lines[-1]} {word}", size, bold=bold) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def write(
    image: Image.Image,
    xy: tuple[float, float],
    text: str,
    size: int,
    colour: Colour = TEXT,
    *,
    align: float = 0,
    bold: bool = False,
    halo: bool = False,
) -> int:
    """Draw one line, centred on y, and return where it ends. `align` is 0 left to 1 right."""
    mask = _line(text, size, bold)
    width = mask.width - 2 * _MARGIN
    left, top = round(xy[0] - align * width) - _MARGIN, round(xy[1] - mask.height / 2)
    if halo:
        paint(image, _halo(text, size, bold), (left, top), BLACK)
    paint(image, mask, (left, top), colour)
    return left + _MARGIN + width


def paint(image: Image.Image, mask: Image.Image, xy: tuple[int, int], colour: Colour) -> None:
    """Lay a colour through a mask. Pasting onto a clear layer would darken its soft edges."""
    if image.mode == "RGBA":
        patch = Image.new("RGBA", mask.size, colour)
        patch.putalpha(mask)
        image.alpha_composite(patch, xy)
    else:
        image.paste(colour, xy, mask)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size * _OVERSAMPLING)


@cache
def _glyph(letter: str, size: int, bold: bool) -> tuple[Image.Image, float]:
    """The letter's mask and advance, oversampled."""
    font, margin = _font(size), _MARGIN * _OVERSAMPLING
    stroke = bold * _BOLD_STROKE * size * _OVERSAMPLING
    advance = font.getlength(letter) * (_SPACE if letter == " " else 1) + stroke
    height = line_height(size) * _OVERSAMPLING
    mask = Image.new("L", (round(advance) + 2 * margin, height))
    baseline = round(0.76 * line_height(size)) * _OVERSAMPLING
    ImageDraw.Draw(mask).text((margin, baseline), letter, 255, font, "ls", stroke_width=stroke)
    return mask, advance


@lru_cache(maxsize=1024)
def _line(text: str, size: int, bold: bool) -> Image.Image:
    width = text_width(text, size, bold=bold) + 2 * _MARGIN
    line = Image.new("L", (width * _OVERSAMPLING, line_height(size) * _OVERSAMPLING))
    x = 0.0
    for letter in drawable(text):
        mask, advance = _glyph(letter, size, bold)
        line.paste(255, (round(x), 0), mask)
        x += advance
    return line.reduce(_OVERSAMPLING)


@lru_cache(maxsize=256)
def _halo(text: str, size: int, bold: bool) -> Image.Image:
    blurred = _line(text, size, bold).filter(ImageFilter.GaussianBlur(1.1))
    return blurred.point([min(235, 4 * value) for value in range(256)])
