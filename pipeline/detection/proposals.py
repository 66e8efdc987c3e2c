"""From the forest's voxels to segmented candidates, described for the committee."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from pipeline.detection.committee import TEXTURE_NAMES, texture
from pipeline.detection.level_set import onto_scan, segment_within
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import place_in
from pipeline.volume import CORNERS, Grid, Volume, widened

# What earlier steps know of a candidate. These follow the texture in its features.
EVIDENCE_NAMES = ("mean_probability", "peak_probability", "log_short_axis", "elongation")
FEATURE_NAMES = (*TEXTURE_NAMES, *EVIDENCE_NAMES)

_SMOOTHING_VOXELS = 0.6
_SEED_PROBABILITY = 0.06  # low: the committee can drop a candidate, but never add one
_LEAST_PROBABILITY = 0.03
_BORDER_SHARE = 0.3  # of a hill's height: below it, the level set is pushed back
_DIP = 0.06  # two peaks are two nodes when the probability between them falls by this much,
_DIP_SHARE = 0.25  # and by this share of the lower one
_MIN_VOXELS = 10  # a ball of 5 mm
_MAX_CANDIDATES = 100  # twice the paper's usual number; the likeliest are kept


@dataclass(frozen=True, eq=False)
class Proposal:
    membership: Volume  # on a crop of the scan's grid
    short_axis_mm: float
    features: np.ndarray  # in the order of FEATURE_NAMES


def propose(scan: Volume, grid: Grid, voxels: np.ndarray, chances: np.ndarray) -> list[Proposal]:
    """`chances` holds the forest's probability for each of the voxels of `grid`."""
    array = np.zeros(grid.shape, np.float32)
    array[tuple(voxels.T)] = chances
    probability = Volume(ndimage.gaussian_filter(array, _SMOOTHING_VOXELS, truncate=2), grid)
    priors = sorted(_priors(probability), key=lambda found: -found[0])[:_MAX_CANDIDATES]
    proposals: list[Proposal] = []
    for _, prior in priors:
        patch, inside = segment_within(scan, prior)
        membership = onto_scan(inside, scan.grid)
        for earlier in proposals:
            _give_way(membership, earlier.membership, scan.grid)
        mask, axes = inside.array >= 0.5, measure_axes(membership)
        if axes is None or axes.short_mm <= 0:
            continue
        belief = probability.linear(patch.grid).array[mask]
        evidence = belief.mean(), belief.max(), np.log(axes.short_mm), axes.long_mm / axes.short_mm
        features = np.concatenate([texture(patch.array, mask), evidence])
        proposals.append(Proposal(membership, axes.short_mm, features))
    return proposals


def _priors(probability: Volume) -> Iterator[tuple[float, Volume]]:
    """For each hill of the probability, its height and the level set's prior."""
    islands, _ = ndimage.label(probability.array > _LEAST_PROBABILITY)
    for island, extent in enumerate(ndimage.find_objects(islands), 1):
        box = widened(extent, 2)
        part, own = probability.crop(box), islands[box] == island
        height = part.array * own
        if height.max() < _SEED_PROBABILITY or own.sum() < _MIN_VOXELS:
            continue
        dip = np.maximum(_DIP, _DIP_SHARE * height)
        summits = local_maxima(reconstruction(height - dip, height)) & own
        hills = watershed(-height, ndimage.label(summits, CORNERS)[0], mask=own)
        for value in range(1, hills.max() + 1):
            hill = hills == value
            peak = height[hill].max()
            border = max(_BORDER_SHARE * peak, _LEAST_PROBABILITY)
            if peak >= _SEED_PROBABILITY and (height[hill] > border).sum() >= _MIN_VOXELS:
                belief = (2 * (part.array / border - 1)).clip(-1, 1)
                yield peak, part.with_array(np.where(hill, belief, -np.abs(belief)))


def _give_way(membership: Volume, earlier: Volume, scan: Grid) -> None:
    """Clear, in place, what an earlier candidate has taken."""
    here, there = place_in(scan, membership.grid), place_in(scan, earlier.grid)
    if all(a.start < b.stop and b.start < a.stop for a, b in zip(here, there, strict=True)):
        membership.array[earlier.nearest(membership.grid).array >= 0.5] = 0
