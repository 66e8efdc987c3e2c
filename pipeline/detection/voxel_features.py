"""Step 3 of the paper: which voxels may be part of a node, and what the forest is told of each."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipeline.anatomy.structures import Structure as S
from pipeline.anatomy.target import SPACING_MM, Target
from pipeline.anatomy.tissues import LUNGS
from pipeline.detection.shape_features import blobness, circular_transform, object_scale_mm
from pipeline.volume import widened

_GATE_HU = (-10, 200)  # the paper stops at 130, below an enhancing metastasis
_SHAPE_WINDOW_HU = (-100, 200)  # so that the edge of a lung or a vein does not drown a node's
_DEEPEST_MM = 5.0  # fusion is not wrong by more than this about the inside of a large structure
_FARTHEST_MM = 30.0  # from the airways and vessels: beyond, there is no station
_POOLING_MM = (2.0, 4.0, 8.0)

# The spatial prior: the paper's eleven structures, then the others of the training labels.
_PRIORS = (
    (S.HEART,),
    LUNGS,
    (S.SPINE,),
    (S.AIRWAYS,),
    (S.ESOPHAGUS,),
    (S.PULMONARY_TRUNK,),
    (S.AORTIC_ARCH,),
    (S.ASCENDING_AORTA,),
    (S.DESCENDING_AORTA,),
    (S.AZYGOS_ARCH, S.AZYGOS_VEIN),
    (S.SVC,),
    (S.BRACHIOCEPHALIC_ARTERY, S.LEFT_CAROTID, S.LEFT_SUBCLAVIAN),
    (S.RIGHT_BRACHIOCEPHALIC_VEIN, S.LEFT_BRACHIOCEPHALIC_VEIN),
    (S.RIGHT_PULMONARY_ARTERY, S.LEFT_PULMONARY_ARTERY),
    (S.SUPERIOR_PULMONARY_VEINS, S.INFERIOR_PULMONARY_VEINS),
    (S.THYROID,),
    (S.PERICARDIAL_RECESS,),
)
_CENTRAL = slice(3, None)  # the heart, lungs and spine also border the liver and the chest wall


@dataclass(frozen=True, eq=False)
class VoxelFeatures:
    voxels: np.ndarray  # indices on the target's grid
    values: np.ndarray  # a row for each voxel


def voxel_features(target: Target, structures: np.ndarray) -> VoxelFeatures:
    labels = np.where(structures > 0, structures, target.labels)
    soft = (target.ct.array >= _GATE_HU[0]) & (target.ct.array <= _GATE_HU[1])
    voxels = np.argwhere(soft & target.region)
    distances = np.stack([_signed_distance_mm(labels, members, voxels) for members in _PRIORS])
    likely = (distances.min(0) > -_DEEPEST_MM) & (distances[_CENTRAL].min(0) < _FARTHEST_MM)
    voxels, distances = voxels[likely], distances[:, likely]

    at = tuple(voxels.T)
    hu = target.ct.array.clip(*_SHAPE_WINDOW_HU)
    smooth = ndimage.gaussian_filter(hu, 0.7, truncate=2)
    scale_mm = object_scale_mm(smooth, voxels, SPACING_MM)
    unclaimed = (soft & (labels == 0)).astype(np.float32)
    columns = [
        hu[at],
        blobness(hu, voxels, SPACING_MM, scale_mm),
        circular_transform(hu, voxels, SPACING_MM),
        *distances,
        # Beyond the paper's list.
        distances.min(0),
        scale_mm,
        smooth[at],
        smooth[at] - target.median_hu(structures == S.DESCENDING_AORTA),
        smooth[at] - target.median_hu(structures == S.PULMONARY_TRUNK),
        *(
            ndimage.gaussian_filter(unclaimed, mm / SPACING_MM, truncate=2)[at]
            for mm in _POOLING_MM
        ),
        *(target.grid.to_lps(voxels) - target.carina_lps_mm).T,
    ]
    return VoxelFeatures(voxels, np.stack(columns, axis=1, dtype=np.float32))


def _signed_distance_mm(
    labels: np.ndarray, members: tuple[S, ...], voxels: np.ndarray
) -> np.ndarray:
    """Negative inside, and never above `_FARTHEST_MM`."""
    mask = np.isin(np.arange(256), members).astype(np.uint8)[labels]
    distances = np.full(labels.shape, _FARTHEST_MM, np.float32)
    reach = round(_FARTHEST_MM / SPACING_MM)
    for extent in ndimage.find_objects(mask):
        box = widened(extent, reach)
        image = sitk.SignedMaurerDistanceMap(
            sitk.GetImageFromArray(mask[box]), squaredDistance=False
        )
        distances[box] = SPACING_MM * sitk.GetArrayViewFromImage(image)
    return np.minimum(distances[tuple(voxels.T)], _FARTHEST_MM)
