"""The chest from the front, drawn from the anatomy map, with every lesion in its place."""

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from dicomnode.results.lettering import paint, write
from dicomnode.results.palette import BLACK, MUTED, PANEL, lesion_colour
from dicomnode.results.slices import central_corners, tag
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
_LEAST_HEIGHT_MM = 170.0  # from the inlet to the lower-lobe bronchi
_MARGIN_MM = 6.0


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
        large = small.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
        return large.filter(ImageFilter.BoxBlur(1))

    for structures, colour, opaque_mm in _SHADES:
        voxels = sum((anatomy.array == value.value).sum(1, dtype=np.uint16) for value in structures)
        depth_mm = voxels * anatomy.grid.spacing_mm[1]
        paint(picture, projected(1 - np.exp(-depth_mm / opaque_mm), anatomy.grid), (0, 0), colour)
    boxes = ndimage.find_objects(nodes.array)
    taken: list[tuple[int, ...]] = []
    lesions = sorted(findings.lesions, key=lambda lesion: -lesion.volume_ml)  # small ones on top
    for lesion in lesions:
        shape = nodes.crop(boxes[lesion.id - 1])
        depth = (shape.array == lesion.id).sum(1)
        outline = projected(depth > 0, shape.grid)
        paint(picture, outline, (0, 0), BLACK)
        glow = projected(np.sqrt(depth / max(depth.max(), 1)), shape.grid)
        paint(picture, glow, (0, 0), lesion_colour(lesion))
        taken.append(outline.getbbox() or (0, 0, 1, 1))
    for lesion, bounds in zip(lesions, list(taken), strict=True):
        taken.append(tag(picture, lesion, bounds, taken))
    write(picture, (14, 16), "R", 16, MUTED, align=0.5, bold=True)
    write(picture, (size[0] - 14, 16), "L", 16, MUTED, align=0.5, bold=True)
    return picture


def _frame(findings: Findings, size: tuple[int, int]) -> tuple[np.ndarray, float]:
    """The point at the picture's centre, and its scale."""
    corners = central_corners(findings.maps)
    extent_mm = np.ptp(corners, axis=0)[::2] + 2 * _MARGIN_MM
    mm_per_pixel = max(*(extent_mm / size), _LEAST_HEIGHT_MM / size[1])
    return (corners.min(0) + corners.max(0)) / 2, mm_per_pixel
