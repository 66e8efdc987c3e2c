"""Axial slices as layers: CT, stations, outlines and calipers. The patient's right is on the left.

Pictures show the scan's own slices, magnified but never reformatted, so that an image number
means the same here as in a viewer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, floor, hypot, pi, sqrt
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter

from dicomnode.results.lettering import paint, text_width, write
from dicomnode.results.palette import BLACK, Colour, size_colour
from pipeline.findings import Maps, Mass, Node, Point
from pipeline.stations.table import BY_VALUE, Station
from pipeline.volume import Box, Volume

Window = tuple[float, float]  # level and width in HU
MEDIASTINAL: Window = (40, 400)
LUNG: Window = (-600, 1500)

SHORT_AXIS_COLOUR = (90, 255, 140)
LONG_AXIS_COLOUR = (110, 200, 255)

_MARGIN_MM = 10.0
_LEAST_FIELD_MM = 170.0  # a scan with few stations still shows both hila
_STATION_OPACITY = 0.24  # the colour is plain, and the tissue under it still readable
_LEAST_NAMED_MM2 = 25.0  # a sliver of a station has no room for its name
_OUTLINE_SMOOTHING = 0.7  # in the scan's pixels: takes off their corners, and no more
_TAG_SIZE = 12
_CALIPER_OVERSAMPLING = 3


@dataclass(frozen=True, eq=False)
class SliceView:
    scan: Volume
    maps: Maps
    centre: tuple[float, float]  # row and column of the scan
    mm_per_pixel: float
    size: tuple[int, int]  # width, height

    @classmethod
    def around(cls, scan: Volume, maps: Maps, size: tuple[int, int] = (640, 640)) -> Self:
        """The view that holds the mediastinum, the hila and every lesion."""
        index = scan.grid.to_index(central_corners(maps))[:, 1:]
        extent_mm = np.ptp(index, axis=0) * scan.grid.spacing_mm[1:] + 2 * _MARGIN_MM
        mm_per_pixel = max(*(extent_mm[::-1] / size), _LEAST_FIELD_MM / size[0])
        row, column = (index.min(0) + index.max(0)) / 2
        return cls(scan, maps, (row, column), mm_per_pixel, size)

    @cached_property
    def slices(self) -> range:
        """The scan's slices that the stations or the lesions reach, from feet to head."""
        span = self.scan.grid.box_around(central_corners(self.maps))[0]
        return range(span.start, span.stop)

    def to_pixel(self, lps_mm: ArrayLike) -> tuple[int, float, float]:
        """Slice, x and y; (0, 0) is the picture's top left corner."""
        z, row, column = self.scan.grid.to_index(lps_mm).tolist()
        return round(z), *self._pixel(row, column)

    def to_lps(self, z: int, xy: tuple[float, float]) -> Point:
        x, y, height = self.scan.grid.to_lps([z, *self._index(*xy)]).tolist()
        return x, y, height

    def ct(self, z: int, window: Window = MEDIASTINAL) -> Image.Image:
        level, width = window
        rows, columns = self._box
        hu = self.scan.array[z, rows, columns].astype(np.float32)
        grey = np.clip((hu - level) * (255 / width) + 128, 0, 255).astype(np.uint8)
        whole = (0, 0, *self.size)
        return self._magnified(Image.fromarray(grey), (rows.start, columns.start), whole)

    def stations_on(self, z: int) -> list[Station]:
        counts = np.bincount(self._labels(self.maps.stations, z).ravel())
        return [BY_VALUE[value] for value in np.flatnonzero(counts).tolist() if value]

    def stations(self, z: int) -> Image.Image:
        layer = Image.new("RGBA", self.size)
        labels = self._labels(self.maps.stations, z)
        free = self._labels(self.maps.nodes, z) == 0
        pixel_mm = self.scan.grid.spacing_mm[1:]
        smoothing = max(0.55 * float(self.maps.stations.grid.spacing_mm[2] / pixel_mm[1]), 0.8)
        names = []
        for station in self.stations_on(z):
            mask = labels == station.value
            self._draw_region(layer, mask, station.rgb, smoothing, 1.0, _STATION_OPACITY, 0.7)
            if np.count_nonzero(mask := mask & free) * pixel_mm.prod() >= _LEAST_NAMED_MM2:
                names.append((station, self._deepest(mask)))
        for station, xy in names:
            pale = tuple((value + 255) // 2 for value in station.rgb)
            write(layer, xy, station.name, 13, pale, align=0.5, bold=True, halo=True)  # type: ignore[arg-type]
        return layer

    def outlines(self, z: int, lesions: Sequence[Node | Mass]) -> Image.Image:
        """Each lesion's edge, coloured by its size, with its number."""
        layer = Image.new("RGBA", self.size)
        ids = self._labels(self.maps.nodes, z)
        present = set(ids[ids > 0].tolist())
        shown = [lesion for lesion in lesions if lesion.id in present]
        taken = [
            self._draw_region(layer, ids == each.id, size_colour(each), _OUTLINE_SMOOTHING, 1.5)
            for each in shown
        ]
        for lesion, bounds in zip(shown, list(taken), strict=True):
            taken.append(tag(layer, lesion, bounds, taken))
        return layer

    def calipers(self, z: int, lesions: Sequence[Node | Mass]) -> Image.Image:
        """The axes of the lesions that were measured on this slice."""
        layer = Image.new("RGBA", self.size)
        for lesion in lesions:
            for ends, colour in (
                (lesion.long_axis_lps_mm, LONG_AXIS_COLOUR),
                (lesion.short_axis_lps_mm, SHORT_AXIS_COLOUR),
            ):
                places = np.array([self.to_pixel(end) for end in ends])
                if places[0, 0] == z:
                    _draw_caliper(layer, places[:, 1:], colour)
        return layer

    @cached_property
    def _zoom(self) -> list[float]:
        """Picture pixels for each row and each column of the scan."""
        return (self.scan.grid.spacing_mm[1:] / self.mm_per_pixel).tolist()

    @cached_property
    def _box(self) -> Box:
        """The rows and columns of the scan that the picture shows."""
        first, last = self._index(0, 0), self._index(*self.size)
        return tuple(
            slice(max(floor(low) - 2, 0), min(ceil(high) + 3, count))
            for low, high, count in zip(first, last, self.scan.grid.shape[1:], strict=True)
        )

    def _pixel(self, row: float, column: float) -> tuple[float, float]:
        return (
            (column - self.centre[1]) * self._zoom[1] + self.size[0] / 2,
            (row - self.centre[0]) * self._zoom[0] + self.size[1] / 2,
        )

    def _index(self, x: float, y: float) -> tuple[float, float]:
        return (
            (y - self.size[1] / 2) / self._zoom[0] + self.centre[0],
            (x - self.size[0] / 2) / self._zoom[1] + self.centre[1],
        )

    def _labels(self, labels: Volume, z: int) -> np.ndarray:
        return labels.nearest(self.scan.grid.crop((slice(z, z + 1), *self._box))).array[0]

    def _magnified(
        self, part: Image.Image, corner: tuple[int, int], bounds: tuple[int, ...]
    ) -> Image.Image:
        """The picture's `bounds`, from a part of the slice that starts at `corner`."""
        top, left = np.subtract(self._index(*bounds[:2]), corner) + 0.5
        bottom, right = np.subtract(self._index(*bounds[2:]), corner) + 0.5
        x, y = floor(left) - 2, floor(top) - 2
        padded = part.crop((x, y, ceil(right) + 2, ceil(bottom) + 2))  # black beyond the scan
        size = (bounds[2] - bounds[0], bounds[3] - bounds[1])
        box = (left - x, top - y, right - x, bottom - y)
        return padded.resize(size, Image.Resampling.BICUBIC, box)

    def _cut(self, mask: np.ndarray, margin: int) -> tuple[Image.Image, tuple[int, int]]:
        """A mask's bounding box with a margin, and the row and column where that starts."""
        whole = Image.fromarray(mask.view(np.uint8) * np.uint8(255))
        left, top, right, bottom = whole.getbbox() or (0, 0, 1, 1)
        part = whole.crop((left - margin, top - margin, right + margin, bottom + margin))
        return part, (self._box[0].start + top - margin, self._box[1].start + left - margin)

    def _deepest(self, mask: np.ndarray) -> tuple[float, float]:
        part, (top, left) = self._cut(mask, 6)
        depth = np.asarray(part.filter(ImageFilter.GaussianBlur(6))) & np.asarray(part)
        rows, columns = np.nonzero(depth == depth.max())
        return self._pixel(top + rows[rows.size // 2], left + columns[rows.size // 2])

    def _draw_region(
        self,
        layer: Image.Image,
        mask: np.ndarray,
        colour: Colour,
        smoothing: float,
        edge_pixels: float,
        fill_opacity: float = 0.0,
        edge_opacity: float = 1.0,
    ) -> tuple[int, ...]:
        """Draw a mask with a smooth edge, and return its bounds in the picture.

        Near its edge, the value of a blurred mask tells the distance from that edge, so one
        look-up table draws both line and fill, antialiased.
        """
        margin = ceil(2 * smoothing)
        part, (top, left) = self._cut(mask, margin)
        first = self._pixel(top - 0.5, left - 0.5)
        last = self._pixel(top + part.height - 0.5, left + part.width - 0.5)
        bounds = (*map(floor, first), *map(ceil, last))
        field = self._magnified(
            part.filter(ImageFilter.GaussianBlur(smoothing)), (top, left), bounds
        )
        ramp_pixels = sqrt(2 * pi) * hypot(smoothing, 0.3) * self._zoom[1]
        inside = (np.arange(256) / 255 - 0.5) * max(ramp_pixels, edge_pixels + 1.5)
        edge = np.clip(edge_pixels / 2 + 0.5 - np.abs(inside), 0, 1) * edge_opacity
        opacity = np.maximum(edge, np.clip(inside + 0.5, 0, 1) * fill_opacity)
        paint(layer, field.point((255 * opacity).astype(int).tolist()), bounds[:2], colour)
        return bounds


def tag(
    image: Image.Image, lesion: Node | Mass, bounds: tuple[int, ...], taken: list[tuple[int, ...]]
) -> tuple[int, ...]:
    """Put a lesion's number beside its bounds, where it hides the least of what is `taken`."""
    label = f"#{lesion.id}"
    width, height = text_width(label, _TAG_SIZE, bold=True) + 8, _TAG_SIZE + 4
    left, top, right, bottom = bounds
    middle_x, middle_y = (left + right - width) // 2, (top + bottom - height) // 2
    sides = [(left - width, middle_y), (right, middle_y)]
    if middle_x > image.width / 2:  # outwards, over the lung
        sides.reverse()
    corners = np.array([*sides, (middle_x, top - height), (middle_x, bottom)])
    corners = corners.clip(0, (image.width - width, image.height - height))
    places, others = np.hstack([corners, corners + np.array([width, height])]), np.array(taken)
    overlap = np.minimum(places[:, None, 2:], others[:, 2:]) - np.maximum(
        places[:, None, :2], others[:, :2]
    )
    x, y, *_ = place = places[overlap.clip(0).prod(2).sum(1).argmin()].tolist()
    ImageDraw.Draw(image).rounded_rectangle(
        (x, y, x + width - 1, y + height - 1), 4, size_colour(lesion)
    )
    write(image, (x + width / 2, y + height / 2), label, _TAG_SIZE, BLACK, align=0.5, bold=True)
    return tuple(place)


def _draw_caliper(layer: Image.Image, ends: np.ndarray, colour: Colour) -> None:
    along = (ends[1] - ends[0]) / max(float(np.linalg.norm(ends[1] - ends[0])), 1e-6)
    tick = 4 * np.array([-along[1], along[0]])
    left, top = corner = np.floor(ends.min(0)).astype(int) - 6
    width, height = (np.ceil(ends.max(0)).astype(int) + 6 - corner) * _CALIPER_OVERSAMPLING
    mask = Image.new("L", (width, height))
    for line in (ends, *([end - tick, end + tick] for end in ends)):
        points = (np.array(line) - corner) * _CALIPER_OVERSAMPLING
        ImageDraw.Draw(mask).line(points.ravel().tolist(), 255, 4)
    paint(layer, mask.reduce(_CALIPER_OVERSAMPLING), (int(left), int(top)), colour)


def central_corners(maps: Maps) -> np.ndarray:
    """Corners around the lesions and all stations but those deep in the lungs."""
    central = np.zeros(256, bool)
    central[[value for value, each in BY_VALUE.items() if each.zone != "peripheral"]] = True
    corners = []
    for grid, mask in (
        (maps.stations.grid, central[maps.stations.array]),
        (maps.nodes.grid, maps.nodes.array),
    ):
        spans = [np.flatnonzero(mask.any(axis=axes)) for axes in ((1, 2), (0, 2), (0, 1))]
        if spans[0].size:
            box = tuple(slice(span[0], span[-1] + 1) for span in spans)
            corners.append(grid.crop(box).corners_lps_mm)
    return np.vstack(corners or [maps.stations.grid.corners_lps_mm])
