"""From the network's probabilities to separate candidates on the scan's own grid."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from pipeline.anatomy.network import Prediction
from pipeline.anatomy.network_io import FINE_SPACING_MM, NODE_CLASS, coarse_box, whole_blocks
from pipeline.anatomy.structures import Structure
from pipeline.detection.candidate import Candidate
from pipeline.volume import Box, Volume

FAINTEST = 0.1  # below this probability nothing is a candidate, or part of one
CORE_FROM = 0.5
SEAM_FROM = 0.5
SMALLEST_VOXELS = 20  # 0.05 mL: a 5 mm ball, the lowest limit that a site can set
SMALLEST_CORE_VOXELS = 30
SMALLEST_MASS_ML = 4.0  # a 2 cm ball; anything smaller is reported as a node
VOXEL_ML = FINE_SPACING_MM.prod() / 1000


def find_candidates(prediction: Prediction, scan: Volume) -> list[Candidate]:
    """Each candidate's confidence is the network's raw score, not yet a probability."""
    blobs, _ = ndimage.label(prediction.lesion.array > FAINTEST)
    candidates = []
    for number, tight in enumerate(ndimage.find_objects(blobs), 1):
        box = whole_blocks(tuple(slice(max(s.start - 1, 0), s.stop + 1) for s in tight), (1, 2, 2))
        if (blob := blobs[box] == number).sum() < SMALLEST_VOXELS:
            continue
        lesion = prediction.lesion.crop(box)
        classes = prediction.classes[..., Structure.MASS : NODE_CLASS + 1]
        as_mass, as_node = np.moveaxis(_fine(classes, box), -1, 0)
        parts = _parts(blob, lesion.array, _fine(prediction.seam, box))
        for part in range(1, parts.max() + 1):
            probability = lesion.array * (parts == part)
            # The contour runs at half the part's own height, so a doubtful node keeps its size.
            height = np.percentile(probability[parts == part], 90)
            inside = probability > height / 2
            if inside.sum() < SMALLEST_VOXELS:
                continue
            is_mass = as_mass[inside].sum() > as_node[inside].sum()
            is_mass &= inside.sum() * VOXEL_ML >= SMALLEST_MASS_ML
            membership = _on_scan(lesion.with_array((probability / height).clip(0, 1)), scan)
            candidates.append(
                Candidate(membership, float(probability[inside].mean()), bool(is_mass))
            )
    return candidates


def _fine(coarse: np.ndarray, box: Box) -> np.ndarray:
    return coarse[coarse_box(box)].repeat(2, 1).repeat(2, 2)


def _parts(blob: np.ndarray, lesion: np.ndarray, seam: np.ndarray) -> np.ndarray:
    """The blob shared out among its cores: the sure regions that no seam crosses."""
    cores, _ = ndimage.label(blob & (lesion > CORE_FROM) & (seam < SEAM_FROM))
    large = np.bincount(cores.ravel()) >= SMALLEST_CORE_VOXELS
    large[0] = False
    if large.sum() < 2:
        return blob.astype(int)
    return watershed(seam - lesion, (large.cumsum() * large)[cores], mask=blob)


def _on_scan(membership: Volume, scan: Volume) -> Volume:
    return membership.linear(scan.grid.crop(scan.grid.box_around(membership.grid.corners_lps_mm)))
