"""A chest CT with known nodes, rendered from label maps, for the demo, tests and pictures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pipeline.anatomy.atlas import Atlas
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.anatomy.tissues import UNENHANCED_BLOOD_HU, Tissue, render
from pipeline.findings import Point
from pipeline.volume import AIR_HU, Grid, Volume
from templates import FOLDER

__all__ = ["DEFAULT_NODES", "Phantom", "PhantomNode", "make_phantom"]

_BLOOD_HU = 190.0
_NODE_ENHANCEMENT_HU = 25.0
_NOISE_HU = 11.0
_SMOOTHING_MM = 0.9  # hides the label maps' voxels
_EDGE_MM = 1.6  # over which a node fades into its fat
_FAT_MARGIN_MM = 1.5
_PUSH_REACH = 2.5  # in radii of the node and its fat: tissue further off stays where it is
_LONG_TO_SHORT = 1.25
_HEIGHT_TO_SHORT = 1.4


@dataclass(frozen=True, kw_only=True)
class PhantomNode:
    """An ellipsoid. The origin of the phantom's coordinates is its carina."""

    station: str
    short_axis_mm: float
    centre_lps_mm: Point
    long_axis_degrees: float = 0.0  # in the axial plane, from the patient's left towards the back
    unenhanced_hu: float = 38.0

    @property
    def long_axis_mm(self) -> float:
        return _LONG_TO_SHORT * self.short_axis_mm


DEFAULT_NODES = (
    PhantomNode(station="4R", short_axis_mm=17, centre_lps_mm=(-7, -20, 18), long_axis_degrees=-40),
    PhantomNode(station="7", short_axis_mm=14, centre_lps_mm=(-7, 1, -21)),
    PhantomNode(station="5", short_axis_mm=12, centre_lps_mm=(36, -14, 14), long_axis_degrees=70),
)


@dataclass(frozen=True, eq=False)
class Phantom:
    ct: Volume
    labels: Volume  # Structure values, and FIRST_NODE + i for node i
    nodes: tuple[PhantomNode, ...]


def make_phantom(
    nodes: Sequence[PhantomNode] = DEFAULT_NODES,
    *,
    spacing_mm: tuple[float, float, float] = (2.5, 1.0, 1.0),
    contrast: bool = True,
    seed: int = 0,
) -> Phantom:
    """Spacing is (z, y, x). Each node lies in fat and pushes its neighbours aside."""
    body = Atlas.load(FOLDER / "phantom")
    tissues, structures = body.tissues, body.structures
    for node in nodes:
        _make_room(node, tissues, structures)
    sharp = render(tissues.array, structures.array, _BLOOD_HU if contrast else UNENHANCED_BLOOD_HU)
    blur_mm = np.hypot(_SMOOTHING_MM, np.array([spacing_mm[0] / 4, 0, 0]))
    smooth = ndimage.gaussian_filter(sharp, blur_mm / tissues.grid.spacing_mm, truncate=3)
    corners = tissues.grid.corners_lps_mm
    grid = Grid.covering(corners[0], corners[-1], spacing_mm)
    hu = tissues.with_array(smooth).linear(grid, fill=AIR_HU).array
    labels = structures.nearest(grid).array
    for value, node in enumerate(nodes, FIRST_NODE):
        box = grid.box_around(node.centre_lps_mm, _HEIGHT_TO_SHORT * node.short_axis_mm)
        radius = np.linalg.norm(_from_centre(node, grid.crop(box)) @ _to_ball(node), axis=-1)
        share = (0.5 + (1 - radius) * node.short_axis_mm / 2 / _EDGE_MM).clip(0, 1)
        hu[box] += share * (node.unenhanced_hu + contrast * _NODE_ENHANCEMENT_HU - hu[box])
        labels[box][radius < 1] = value
    ct = (hu + _noise(grid.shape, seed)).round().clip(AIR_HU).astype(np.int16)
    return Phantom(Volume(ct, grid), Volume(labels, grid), tuple(nodes))


def _from_centre(node: PhantomNode, grid: Grid) -> np.ndarray:
    return grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) - node.centre_lps_mm


def _to_ball(node: PhantomNode, margin_mm: float = 0.0) -> np.ndarray:
    """The matrix that takes offsets on the node's surface, or a margin beyond it, to length 1."""
    angle = np.radians(node.long_axis_degrees)
    turn = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0]])
    radii = node.short_axis_mm / 2 * np.array([_LONG_TO_SHORT, 1, _HEIGHT_TO_SHORT])
    return np.vstack([turn, [0, 0, 1]]) / (radii + margin_mm)


def _make_room(node: PhantomNode, tissues: Volume, structures: Volume) -> None:
    """Open a pocket of fat, in place. What lay there moves outwards and keeps its volume."""
    reach_mm = _PUSH_REACH * (_HEIGHT_TO_SHORT * node.short_axis_mm / 2 + _FAT_MARGIN_MM)
    box = tissues.grid.box_around(node.centre_lps_mm, reach_mm)
    offsets = _from_centre(node, tissues.grid.crop(box))
    if not offsets.size or node.short_axis_mm <= 0:
        raise ValueError(f"{node} has no size or lies outside the phantom")
    radius = np.linalg.norm(offsets @ _to_ball(node, _FAT_MARGIN_MM), axis=-1).clip(1)
    pocket = np.interp(radius, [_PUSH_REACH / 2, _PUSH_REACH], [1, 0])
    source = node.centre_lps_mm + offsets * np.cbrt(1 - pocket / radius**3)[..., None]
    index = np.moveaxis(tissues.grid.to_index(source), -1, 0)
    for volume, fill in ((tissues, Tissue.FAT), (structures, 0)):
        moved = ndimage.map_coordinates(volume.array, index, order=0, mode="nearest")
        volume.array[box] = np.where(radius > 1, moved, fill)


def _noise(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Correlated between neighbours within a slice, as a soft reconstruction kernel leaves it."""
    white = np.random.default_rng(seed).standard_normal(np.add(shape, (0, 1, 1)), np.float32)
    rows = white[:, 1:] + white[:, :-1]
    return (rows[..., 1:] + rows[..., :-1]) * (_NOISE_HU / 2)
