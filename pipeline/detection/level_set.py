"""Step 4 of the paper: a surface grows from a seed until it meets the border of the node.

The surface moves outwards where the tissue is like that at the seed, inwards where it is not, and
against its own curvature. Attenuation alone lets it run into a vessel or muscle that the node
touches, so it also needs the detector's prior.
"""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipeline.volume import AIR_HU, Grid, Volume

SPACING_MM = 1.0

_MARGIN_MM = 3.0  # around the prior, so that the surface never meets the edge of the patch
_DENOISING_MM = 0.9
_FAT_HU = -110.0  # the lower border is halfway from the node to this
_BRIGHTER_HU = 55.0  # this much above the node is enhanced blood or bone
_FULL_SPEED_HU = 20.0  # this far from either border, the surface moves at full speed
_CURVATURE_WEIGHT = 0.3  # more, and small noisy nodes shrink to nothing
_MAX_ITERATIONS = 150
_SETTLED_RMS = 0.01


def segment_within(scan: Volume, prior: Volume) -> tuple[Volume, Volume]:
    """A CT patch and the membership of its node, on one grid of `SPACING_MM`.

    The prior runs from -1 (not this node) to 1 (surely it); its core is the seed.
    """
    inside = prior.grid.to_lps(np.argwhere(prior.array > 0))
    grid = Grid.covering(inside.min(0) - _MARGIN_MM, inside.max(0) + _MARGIN_MM, SPACING_MM)
    patch, belief = scan.linear(grid, fill=AIR_HU), prior.linear(grid, fill=-1).array
    depth_mm = ndimage.distance_transform_edt(belief > 0, sampling=SPACING_MM)
    core = depth_mm >= depth_mm.max() / 2
    speed = np.minimum(_tissue_speed(patch.array, core), belief)
    start = np.where(core & (speed > 0), -0.5, 0.5)
    return patch, patch.with_array(_evolve(start, speed))


def onto_scan(membership: Volume, scan: Grid) -> Volume:
    """The membership on the smallest crop of the scan's grid that holds it."""
    inside = np.argwhere(membership.array > 0)
    points = membership.grid.to_lps(inside) if len(inside) else membership.grid.corners_lps_mm
    return membership.linear(scan.crop(scan.box_around(points, scan.spacing_mm)))


def _tissue_speed(hu: np.ndarray, seed: np.ndarray) -> np.ndarray:
    # Air is clipped first: blurred in, it would eat into a node that lies against a lung.
    smooth = ndimage.gaussian_filter(hu.clip(2 * _FAT_HU), _DENOISING_MM / SPACING_MM)
    node_hu = np.median(smooth[seed])
    room_hu = np.minimum(smooth - (node_hu + _FAT_HU) / 2, node_hu + _BRIGHTER_HU - smooth)
    return (room_hu / _FULL_SPEED_HU).clip(-1, 1)


def _evolve(start: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Membership after the surface, at first where `start` is zero, has settled."""
    if start.min() >= 0:
        return np.zeros(start.shape, np.float32)
    # ITK's speed is the feature's distance from the nearer threshold: here, the feature itself.
    surface = sitk.ThresholdSegmentationLevelSet(
        sitk.GetImageFromArray(start.astype(np.float32)),
        sitk.GetImageFromArray(speed.astype(np.float32)),
        lowerThreshold=0,
        upperThreshold=4,
        maximumRMSError=_SETTLED_RMS,
        curvatureScaling=_CURVATURE_WEIGHT,
        numberOfIterations=_MAX_ITERATIONS,
    )
    return (0.5 - sitk.GetArrayFromImage(surface) / 3).clip(0, 1).astype(np.float32)
