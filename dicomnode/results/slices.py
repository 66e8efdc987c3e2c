"""Axial slices as layers: CT, stations, outlines and calipers. The patient's right is on the left.

Pictures show the scan's own slices, magnified but never reformatted, so that an image number
means the same here as in a viewer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import ceil, floor, pi, sqrt
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageFilter

from dicomnode.results.marks import Region, draw_caliper, main_part, name_stations, tag_lesions
from dicomnode.results.palette import BLACK, size_colour
from pipeline.findings import Maps, Mass, Node, Point
from pipeline.stations.table import BY_VALUE, Station
from pipeline.volume import Box, Grid, Volume

Window = tuple[float, float]  # level and width in HU
MEDIASTINAL: Window = (40, 400)
LUNG: Window = (-600, 1500)

SHORT_AXIS_COLOUR = (90, 255, 140)
LONG_AXIS_COLOUR = (110, 200, 255)

_MARGIN_MM = 10.0
_RIM = 2  # of the scan's pixels beyond the picture, which interpolation reads
_LEAST_FIELD_MM = 170.0  # a scan with few stations still shows both hila
_STATION_OPACITY = 0.32  # the colour is plain, and the tissue under it still readable
_LEAST_NAMED_MM2 = 25.0  # a sliver of a station has no room for its name
_OUTLINE_SMOOTHING = 0.7  # in the scan's pixels: takes off their corners, and no more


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
        """Each station in its colour, with its name. Lesions are left in their own grey."""
        layer = Image.new("RGBA", self.size)
        labels = self._labels(self.maps.stations, z)
        free = self._labels(self.maps.nodes, z) == 0
        pixel_mm = self.scan.grid.spacing_mm[1:]
        smoothing = max(0.55 * float(self.maps.stations.grid.spacing_mm[2] / pixel_mm[1]), 0.8)
        names = []
        for station in self.stations_on(z):
            mask = (labels == station.value) & free
            self._region(mask, smoothing).draw(
                layer, station.rgb, edge_pixels=1.0, edge_opacity=0.8, fill_opacity=_STATION_OPACITY
            )
            area_mm2 = np.count_nonzero(mask) * pixel_mm.prod()
            if area_mm2 >= _LEAST_NAMED_MM2:
                names.append((area_mm2, station, self._deepest(mask)))
        names.sort(key=lambda name: -name[0])
        name_stations(layer, [(station, xy) for _, station, xy in names])
        return layer

    def outlines(self, z: int, lesions: Sequence[Node | Mass]) -> Image.Image:
        """Each lesion's edge, coloured by its size, with its number."""
        layer = Image.new("RGBA", self.size)
        ids = self._labels(self.maps.nodes, z)
        visible = ids[_RIM + 1 : -_RIM - 1, _RIM + 1 : -_RIM - 1]
        present = set(visible[visible > 0].tolist())
        shown = [lesion for lesion in lesions if lesion.id in present]
        bounds = []
        for lesion in shown:
            region = self._region(ids == lesion.id, _OUTLINE_SMOOTHING)
            region.draw(layer, BLACK, edge_pixels=3.5, edge_opacity=0.45)  # parts it from any fill
            region.draw(layer, size_colour(lesion), edge_pixels=1.6, edge_opacity=1.0)
            bounds.append(main_part(region.field, region.corner))
        tag_lesions(layer, shown, bounds)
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
                    draw_caliper(layer, places[:, 1:], colour)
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
            slice(max(floor(low) - _RIM, 0), min(ceil(high) + 1 + _RIM, count))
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
        return _sampled(labels, self.scan.grid, z, *((part.start, part.stop) for part in self._box))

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

    def _region(self, mask: np.ndarray, smoothing: float) -> Region:
        part, (top, left) = self._cut(mask, ceil(2 * smoothing))
        x, y = map(floor, self._pixel(top - 0.5, left - 0.5))
        end = map(ceil, self._pixel(top + part.height - 0.5, left + part.width - 0.5))
        blurred = part.filter(ImageFilter.GaussianBlur(smoothing))
        field = self._magnified(blurred, (top, left), (x, y, *end))
        return Region(field, (x, y), sqrt(2 * pi) * smoothing * self._zoom[1])


@lru_cache(maxsize=2)  # the stations and the lesions of the slice that is being drawn
def _sampled(
    labels: Volume, grid: Grid, z: int, rows: tuple[int, int], columns: tuple[int, int]
) -> np.ndarray:
    return labels.nearest(grid.crop((slice(z, z + 1), slice(*rows), slice(*columns)))).array[0]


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
