"""From the network's probabilities to separate candidates on the scan's own grid."""

import numpy as np
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from pipeline.anatomy.network import Prediction
from pipeline.anatomy.network_io import FINE_SPACING_MM, NODE_CLASS, coarse_box, whole_blocks
from pipeline.anatomy.structures import Structure
from pipeline.detection.candidate import Candidate
from pipeline.measurement.contour import LEVEL
from pipeline.measurement.masks import filled
from pipeline.volume import CORNERS, Box, Volume, widened

VOXEL_ML = FINE_SPACING_MM.prod() / 1000
FAINTEST = 0.05  # below this probability nothing is a candidate, or part of one
SMALLEST_VOXELS = 20  # 0.05 mL: a 5 mm ball, the lowest limit that a site can set
FAT_HU = -10.0  # about midway between fat and an enhanced node
FAT_EDGE_HU = 60.0

# Chosen on the out-of-fold maps of the labelled scans.
CONTOUR_SHARE = 0.2  # of a part's own height, so that a doubtful node keeps its size
SEAM_FLOOR = 0.03  # fainter seams are noise
FAT_PLANE_HU = 50.0  # a plane this much darker than the lesion weighs as one unit of depth
VALLEY_DEPTH = 0.8  # in log odds: a shallower valley parts nothing
CORE_FROM = 0.4
SMALLEST_CORE_VOXELS = 30
SMALLEST_MASS_ML = 4.0  # anything smaller is reported as a node


def find_candidates(prediction: Prediction, scan: Volume) -> list[Candidate]:
    """Each candidate's confidence is the network's raw score, not yet a probability."""
    blobs, _ = ndimage.label(prediction.lesion.array > FAINTEST)
    kinds = prediction.classes[..., Structure.MASS : NODE_CLASS + 1]
    candidates = []
    for number, tight in enumerate(ndimage.find_objects(blobs), 1):
        box = whole_blocks(widened(tight, 1), (1, 2, 2))
        if (blob := blobs[box] == number).sum() < SMALLEST_VOXELS:
            continue
        lesion = prediction.lesion.crop(box)
        parts = _parts(blob, lesion.array, _fine(prediction.seam, box), scan.linear(lesion.grid))
        for part in range(1, parts.max() + 1):
            probability = lesion.array * (parts == part)
            height = np.percentile(probability[parts == part], 90)
            contour = max(CONTOUR_SHARE * height, FAINTEST)
            if (inside := probability > contour).sum() < SMALLEST_VOXELS:
                continue
            as_mass, as_node = _fine(kinds, box)[inside].sum(0)
            is_bulky = inside.sum() * VOXEL_ML >= SMALLEST_MASS_ML
            is_mass = is_bulky and as_mass > as_node
            membership = lesion.with_array((probability * LEVEL / contour).clip(0, 1))
            score = float(probability[probability > height / 2].mean())
            candidates.append(Candidate(on_scan(membership, scan), score, bool(is_mass)))
    return candidates


def _fine(coarse: np.ndarray, box: Box) -> np.ndarray:
    return coarse[coarse_box(box)].repeat(2, 1).repeat(2, 2)


def _parts(blob: np.ndarray, lesion: np.ndarray, seam: np.ndarray, ct: Volume) -> np.ndarray:
    """The blob shared out among its cores, which a seam, a doubt or a plane of fat divides."""
    hu = ndimage.gaussian_filter(ct.array, (0, 0.7, 0.7))
    typical_hu = np.median(hu[blob & (lesion > lesion[blob].max() / 2)])
    fattiness = ((typical_hu - hu) / FAT_PLANE_HU).clip(0, 2)
    solidity = np.log(lesion.clip(FAINTEST) / (seam + SEAM_FLOOR)) - fattiness
    solidity = ndimage.gaussian_filter(solidity, (0, 1, 1))
    solidity[~blob] = solidity.min() - VALLEY_DEPTH
    plateaus = reconstruction(solidity - VALLEY_DEPTH, solidity)
    cores, count = ndimage.label(local_maxima(plateaus) & blob, CORNERS)
    large = np.bincount(cores[lesion > CORE_FROM], minlength=count + 1) >= SMALLEST_CORE_VOXELS
    large[0] = False
    if large.sum() < 2:
        return blob.astype(int)
    return watershed(-solidity, (large.cumsum() * large)[cores], mask=blob)


def on_scan(membership: Volume, scan: Volume) -> Volume:
    """On the scan's own pixels, less the fat and air around it. A fatty hilum stays inside."""
    ct = scan.around(membership.grid.corners_lps_mm)
    share = membership.linear(ct.grid).array
    blur = np.array([0, 0.6, 0.6]) / ct.grid.spacing_mm
    hu = ndimage.gaussian_filter(ct.array.clip(-150, 250).astype(np.float32), blur)
    solid = np.minimum(share, (LEVEL + (hu - FAT_HU) / FAT_EDGE_HU).clip(0))
    holes = filled(solid > LEVEL) & (solid <= LEVEL)
    return ct.with_array(np.where(holes, share, solid))
