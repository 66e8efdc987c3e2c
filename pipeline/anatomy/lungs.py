"""Lungs by threshold."""

import numpy as np
from scipy import ndimage

from pipeline.volume import IN_SLICE, Volume

AERATED_HU = -400  # midway between lung and soft tissue
MIN_LUNG_PART_ML = 30  # smaller pockets of air are bowel, esophagus or folds of clothing
MAX_LUNG_TOP_BELOW_CARINA_MM = 50  # gas that starts lower down is in the stomach or colon


def air_in_body(ct: Volume) -> np.ndarray:
    """Air that the body encloses, on a grid of about 4 mm.

    Filling holes would lose a lung that a small field of view cuts open, so air counts as well
    when it has the body both ahead and behind and holds vessels, as room air does not.
    """
    air = ct.array < AERATED_HU
    thick = ndimage.binary_erosion(~air, IN_SLICE)  # the table's shell and blankets are thinner
    parts, count = ndimage.label(thick)
    if not count:
        return np.zeros_like(air)
    sizes = np.bincount(parts.ravel())
    sizes[0] = 0
    body = (sizes > sizes.max() / 10)[parts]
    ahead = np.logical_or.accumulate(body, axis=1)
    behind = np.logical_or.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    return air & ahead & behind


def find_lungs(
    ct: Volume, inner_air: np.ndarray, airways: np.ndarray, carina_lps_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The right and the left lung; either is empty if it has collapsed or been removed."""
    air = inner_air & (ct.array < AERATED_HU) & ~ndimage.binary_dilation(airways)
    parts, _ = ndimage.label(air)
    keep = np.bincount(parts.ravel()) * ct.grid.voxel_ml >= MIN_LUNG_PART_ML
    carina = np.round(ct.grid.to_index(carina_lps_mm)).astype(int)
    lowest = max(carina[0] - round(MAX_LUNG_TOP_BELOW_CARINA_MM / ct.grid.spacing_mm[0]), 0)
    keep &= np.bincount(parts[lowest:].ravel(), minlength=keep.size) > 0
    keep[0] = False
    lungs = keep[parts]
    on_the_left = np.arange(lungs.shape[2]) > _seam(lungs, carina[2])[..., None]
    return lungs & ~on_the_left, lungs & on_the_left


def _seam(lungs: np.ndarray, midline: int) -> np.ndarray:
    """For each slice and row, the column of the front-to-back path that cuts the least lung."""
    depth, height, width = lungs.shape
    # Without a pull towards the midline, the path would skirt both lungs.
    pull = 0.02 * np.abs(np.arange(width, dtype=np.float32) - midline)
    cost = lungs.transpose(1, 0, 2) + pull
    for row in range(1, height):
        cost[row] += ndimage.minimum_filter1d(cost[row - 1], 3, axis=1)
    seam = np.empty((depth, height), int)
    seam[:, -1] = cost[-1].argmin(1)
    slices = np.arange(depth)
    for row in range(height - 2, -1, -1):
        options = (seam[:, row + 1, None] + [0, -1, 1]).clip(0, width - 1)
        seam[:, row] = options[slices, cost[row][slices[:, None], options].argmin(1)]
    return seam
