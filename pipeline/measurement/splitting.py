"""Parting nodes that touch: merged into one, they would inflate the short axis.

A voxel's depth is its distance from the surface. Each node has a deepest core, and the way from
one core to the next leads through a shallower waist.
"""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from pipeline.measurement.contour import LEVEL
from pipeline.measurement.masks import filled, trimmed
from pipeline.volume import CORNERS, Volume

# The widest waist that is cut, as a share of the smaller core's depth, and the least that it must
# dip: single labelled nodes narrow as much only where a pixel or two make the difference.
WAIST_RATIO = 0.8
SMALLEST_DIP_MM = 1.0
LOBE_RATIO = 0.92  # a shallower dent still marks a lobe of a conglomerate
SMALLEST_CORE_MM = 2.0  # depth; anything thinner is a tail or a crumb of its neighbour
SMALLEST_LOBE_MM = 4.0
CRUMB_GAP_MM = 3.0  # a crumb this near belongs to its neighbour
# Thick slices turn a slanted rod into a staircase with false waists, but leave it convex. A true
# waist leaves a hollow in the convex hull of at least this share of the smaller part.
SMALLEST_HOLLOW = 0.05

# Lobed tissue of this short axis is a conglomerate: on chest CT a mass starts at 3 cm.
CONGLOMERATE_MM = 30.0
LARGEST_NODE_MM = 55.0  # whatever the shape; clear of the 50 mm nodes that the detector learns


def split_nodes(membership: Volume) -> list[Volume]:
    """One membership for each node in it. Every voxel of the whole goes to exactly one."""
    clusters = separate(membership, gap_mm=CRUMB_GAP_MM)
    return [node for cluster in clusters for node in _cut_at_waists(cluster)]


def separate(membership: Volume, *, gap_mm: float) -> list[Volume]:
    """The parts that lie farther apart than the gap."""
    inside = membership.array > LEVEL
    if not inside.any():
        return []
    reach = np.floor(gap_mm / membership.grid.spacing_mm).astype(int) + 1
    # The soft rim of a part stays with it: its neighbours place the sub-voxel contour.
    parts, _ = ndimage.label(ndimage.maximum_filter(inside, np.maximum(reach, [1, 3, 3])), CORNERS)
    return [
        trimmed(Volume(membership.array[box] * (parts[box] == part), membership.grid.crop(box)))
        for part, box in enumerate(ndimage.find_objects(parts), 1)
    ]


def is_conglomerate(membership: Volume, short_axis_mm: float) -> bool:
    """Too large for one node, or large and made of lobes that no waist parts."""
    if short_axis_mm < CONGLOMERATE_MM:
        return False
    if short_axis_mm > LARGEST_NODE_MM:
        return True
    return _lobes(membership, LOBE_RATIO, SMALLEST_LOBE_MM) is not None


def _cut_at_waists(membership: Volume) -> list[Volume]:
    lobes = _lobes(membership, WAIST_RATIO, SMALLEST_CORE_MM)
    if lobes is None:
        return [membership]
    nearest = ndimage.distance_transform_edt(
        lobes == 0, membership.grid.spacing_mm, return_distances=False, return_indices=True
    )
    owner = lobes[tuple(nearest)]  # crumbs and the soft rim included
    return [
        trimmed(membership.with_array(membership.array * (owner == lobe)))
        for lobe in range(1, lobes.max() + 1)
    ]


def _lobes(membership: Volume, waist_ratio: float, smallest_core_mm: float) -> np.ndarray | None:
    """A label for each lobe, or None where there is only one."""
    solid = np.pad(filled(membership.array > LEVEL), 1)
    spacing_mm = membership.grid.spacing_mm
    # The surface lies half a pixel short of the nearest voxel outside.
    depth_mm = (ndimage.distance_transform_edt(solid, spacing_mm) - spacing_mm.min() / 2).clip(0)
    # Cores that a way wider than the ratio joins become one plateau.
    lowered = np.minimum(waist_ratio * depth_mm, depth_mm - SMALLEST_DIP_MM)
    plateaus = reconstruction(np.where(depth_mm >= smallest_core_mm, lowered, 0), depth_mm)
    cores, count = ndimage.label(local_maxima(plateaus), CORNERS)
    if count < 2:
        return None
    lobes = watershed(-depth_mm, cores, mask=solid, connectivity=3)
    if _hollow_voxels(solid) <= SMALLEST_HOLLOW * np.bincount(lobes.ravel())[1:].min():
        return None
    return lobes[1:-1, 1:-1, 1:-1]


def _hollow_voxels(solid: np.ndarray) -> int:
    """How many voxels outside the solid lie within its convex hull."""
    surface = np.argwhere(solid & ~ndimage.binary_erosion(solid))
    hull = ConvexHull(surface, qhull_options="QJ")  # joggled: it may lie in a single slice
    outside = np.argwhere(~solid)
    for face in hull.equations:
        outside = outside[outside @ face[:3] + face[3] < 1e-4]
    return len(outside)
