"""What is drawn over anatomy: calipers, and labels that keep out of each other's way."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from dicomnode.results.lettering import paint, text_width, write
from dicomnode.results.palette import BLACK, Colour, size_colour
from pipeline.findings import Mass, Node
from pipeline.stations.table import Station

Bounds = tuple[int, ...]  # left, top, right, bottom

_TAG_SIZE, _NAME_SIZE = 12, 13
_TICK = 4  # pixels to each side of a caliper's end
_OVERSAMPLING = 3  # Pillow's lines are not antialiased


@dataclass(frozen=True)
class Region:
    """A blurred mask. Near the edge its value tells the distance from that edge, so one look-up
    table draws both line and fill, smooth and antialiased."""

    field: Image.Image
    corner: tuple[int, int]
    ramp_pixels: float  # over which the field would rise from nothing to full at its steepest

    def draw(
        self,
        image: Image.Image,
        colour: Colour,
        *,
        edge_pixels: float,
        edge_opacity: float,
        fill_opacity: float = 0.0,
    ) -> None:
        inside = (np.arange(256) / 255 - 0.5) * max(self.ramp_pixels, edge_pixels + 1.5)
        edge = np.clip(edge_pixels / 2 + 0.5 - np.abs(inside), 0, 1) * edge_opacity
        opacity = np.maximum(edge, np.clip(inside + 0.5, 0, 1) * fill_opacity)
        paint(image, self.field.point((255 * opacity).astype(int).tolist()), self.corner, colour)


def main_part(mask: Image.Image, corner: tuple[int, int] = (0, 0)) -> Bounds:
    """The bounds of a mask's largest piece: a tag between two pieces would point at nothing."""
    values = np.asarray(mask)
    pieces, _ = ndimage.label(values >= values.max() / 2)
    rows, columns = ndimage.find_objects(pieces)[np.bincount(pieces.ravel())[1:].argmax()]
    x, y = corner
    return x + columns.start - 3, y + rows.start - 3, x + columns.stop + 3, y + rows.stop + 3


def tag_lesions(
    image: Image.Image,
    lesions: Sequence[Node | Mass],
    bounds: Sequence[Bounds],
    *,
    with_station: bool = False,
) -> None:
    """Put each lesion's number beside its bounds, where it hides the least."""
    taken = list(bounds)
    for lesion, (left, top, right, bottom) in zip(lesions, bounds, strict=True):
        label = f"#{lesion.id}"
        if with_station and isinstance(lesion, Node) and lesion.station:
            label += f" · {lesion.station}"
        width, height = size = text_width(label, _TAG_SIZE, bold=True) + 10, _TAG_SIZE + 6
        x, y = (left + right - width) // 2, (top + bottom - height) // 2
        sides = [(left - width, y), (right, y)]
        if left + right > image.width:  # outwards first, over the lung
            sides.reverse()
        corners = np.array([*sides, (x, top - height), (x, bottom)])
        corners = corners.clip(0, np.subtract(image.size, size))
        places = np.hstack([corners, np.add(corners, size)])
        x, y, right, bottom = places[_overlap(places, taken).argmin()].tolist()
        taken.append((x, y, right, bottom))
        draw = ImageDraw.Draw(image)
        draw.rounded_rectangle((x, y, right - 1, bottom - 1), 4, size_colour(lesion), BLACK)
        write(image, (x + 5, y + height / 2), label, _TAG_SIZE, BLACK, bold=True)


def name_stations(image: Image.Image, names: Sequence[tuple[Station, tuple[float, float]]]) -> None:
    """A name that would collide with an earlier one is left to the legend."""
    taken: list[Bounds] = []
    for station, (x, y) in names:
        reach = text_width(station.name, _NAME_SIZE, bold=True) / 2
        place = tuple(map(round, (x - reach, y - _NAME_SIZE / 2, x + reach, y + _NAME_SIZE / 2)))
        if not _overlap(np.array([place]), taken).any():
            taken.append(place)
            red, green, blue = ((value + 255) // 2 for value in station.rgb)
            pale = (red, green, blue)
            write(image, (x, y), station.name, _NAME_SIZE, pale, align=0.5, bold=True, halo=True)


def draw_caliper(image: Image.Image, ends: np.ndarray, colour: Colour) -> None:
    along = (ends[1] - ends[0]) / max(float(np.linalg.norm(ends[1] - ends[0])), 1e-6)
    tick = _TICK * np.array([-along[1], along[0]])
    corner = np.floor(ends.min(0)).astype(int) - _TICK - 2
    size = (np.ceil(ends.max(0)).astype(int) + _TICK + 2 - corner) * _OVERSAMPLING
    mask = Image.new("L", size.tolist())
    for line in (ends, *([end - tick, end + tick] for end in ends)):
        points = (np.array(line) - corner) * _OVERSAMPLING
        ImageDraw.Draw(mask).line(points.ravel().tolist(), 255, 5)
    paint(image, mask.reduce(_OVERSAMPLING), tuple(corner.tolist()), colour)


def _overlap(places: np.ndarray, taken: Sequence[Bounds]) -> np.ndarray:
    """The area that each place would cover of what is taken."""
    others = np.reshape(taken, (-1, 4))
    first = np.maximum(places[:, None, :2], others[:, :2])
    last = np.minimum(places[:, None, 2:], others[:, 2:])
    return (last - first).clip(0).prod(2).sum(1)
