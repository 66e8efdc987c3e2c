"""The chest from the front, drawn from the anatomy map, with every lesion in its place."""

from dataclasses import replace

import numpy as np
from PIL import Image
from scipy import ndimage

from dicomnode.results.lettering import paint, write
from dicomnode.results.marks import main_part, tag_lesions
from dicomnode.results.palette import MUTED, PANEL, lesion_colour
from dicomnode.results.slices import central_corners
from pipeline.anatomy.structures import Structure
from pipeline.findings import Findings
from pipeline.volume import Grid

# Back to front: structures, colour, and the thickness in mm at which they are 63% opaque.
_SHADES = (
    ((Structure.RIGHT_LUNG, Structure.LEFT_LUNG), (52, 68, 92), 90.0),
    ((Structure.HEART,), (66, 58, 72), 90.0),
    (
        (Structure.ASCENDING_AORTA, Structure.AORTIC_ARCH, Structure.DESCENDING_AORTA),
        (128, 84, 94),
        45.0,
    ),
    ((Structure.AIRWAYS,), (196, 208, 222), 11.0),
)
_HEIGHT_MM = 200.0  # from the neck to below the hila
_MOST_WITH_STATION = 6  # more tags than these would hide the picture if each named its station
_MARGIN_MM = 6.0
_FADE_MM = 30.0  # at both sides, where the anatomy map cuts through the lungs
_PADDING = 3  # voxels around a lesion, for its soft edge


def front_view(findings: Findings, size: tuple[int, int]) -> Image.Image:
    anatomy, nodes = findings.maps.anatomy, findings.maps.nodes
    centre, mm_per_pixel = _frame(findings, size)
    picture = Image.new("RGB", size, PANEL)

    def projected(shadow: np.ndarray, grid: Grid) -> Image.Image:
        """A (z, x) array of fractions, as a mask of the picture's size with the head up."""
        x, z = (centre - grid.origin_lps_mm)[::2] / grid.spacing_mm[::-2] + 0.5
        step_x, step_z = mm_per_pixel / grid.spacing_mm[::-2]
        matrix = (step_x, 0, x - step_x * size[0] / 2, 0, -step_z, z + step_z * size[1] / 2)
        small = Image.fromarray((255 * shadow).astype(np.uint8))
        return small.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)

    columns = np.arange(anatomy.grid.shape[2]) * anatomy.grid.spacing_mm[2]
    fade = np.clip(np.minimum(columns, columns[::-1]) / _FADE_MM, 0, 1)
    for structures, colour, opaque_mm in _SHADES:
        voxels = sum((anatomy.array == value.value).sum(1, dtype=np.uint16) for value in structures)
        depth_mm = ndimage.gaussian_filter(voxels * anatomy.grid.spacing_mm[1], 0.5)
        shadow = (1 - np.exp(-depth_mm / opaque_mm)) * fade
        paint(picture, projected(shadow, anatomy.grid), (0, 0), colour)
    boxes = ndimage.find_objects(nodes.array)
    bounds: list[tuple[int, ...]] = []
    lesions = sorted(findings.lesions, key=lambda lesion: -lesion.volume_ml)  # small ones on top
    for lesion in lesions:
        shape = nodes.crop(boxes[lesion.id - 1])
        depth = np.pad((shape.array == lesion.id).sum(1).astype(float), _PADDING)
        depth = ndimage.gaussian_filter(depth, 0.8 / shape.grid.spacing_mm[::2])
        grid = replace(shape.grid, origin_lps_mm=shape.grid.to_lps([-_PADDING, 0, -_PADDING]))
        solid = projected(np.clip(4 * depth / depth.max() - 0.3, 0, 1), grid)
        paint(picture, solid, (0, 0), lesion_colour(lesion))
        bounds.append(main_part(solid))
    tag_lesions(picture, lesions, bounds, with_station=len(lesions) <= _MOST_WITH_STATION)
    write(picture, (14, 16), "R", 16, MUTED, align=0.5, bold=True)
    write(picture, (size[0] - 14, 16), "L", 16, MUTED, align=0.5, bold=True)
    return picture


def _frame(findings: Findings, size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """The point at the picture's centre, and its scale. Only a lesion shows the lowest part."""
    corners = central_corners(findings.maps)
    low, high = corners.min(0), corners.max(0)
    lowest = [findings.maps.nodes.grid.corners_lps_mm[:, 2].min()] * bool(findings.lesions)
    low[2] = min([high[2] - _HEIGHT_MM, *lowest])
    return (low + high) / 2, max(((high - low)[::2] + 2 * _MARGIN_MM) / size)
