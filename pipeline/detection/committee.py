"""Step 5 of the paper: texture features of a segmented candidate, and the SVMs that judge them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from pipeline.detection import glcm
from pipeline.detection.stored_arrays import StoredArrays

MEMBERS = 7
FEATURES_PER_MEMBER = 3
KERNEL_GAMMA = 0.15  # on standardised features; wide, since real nodes to learn from are few

_LEVELS = 16
_WINDOW_HU = (-60.0, 196.0)  # 16 HU a level, about the noise of a chest CT
_OFFSETS = [
    tuple(distance * step for step in direction)
    for distance in (1, 2, 3, 4)
    for direction in glcm.directions(3)
]
TEXTURE_NAMES = tuple(
    f"{feature.__name__}{offset}" for offset in _OFFSETS for feature in glcm.DETECTION_FEATURES
)


def texture(hu: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The 624 values of `TEXTURE_NAMES`, from a patch with equal spacing on all axes."""
    matrices = glcm.cooccurrence(
        glcm.quantize(hu, *_WINDOW_HU, _LEVELS), _OFFSETS, _LEVELS, mask=mask
    )
    return glcm.describe(matrices, glcm.DETECTION_FEATURES).ravel()


@dataclass(frozen=True, eq=False)
class Committee(StoredArrays):
    """SVMs with Gaussian kernels, each on a few columns of the features."""

    mean: np.ndarray  # of every column, to standardise it
    scale: np.ndarray
    columns: np.ndarray  # (members, features of a member)
    owner: np.ndarray  # the member that each support vector belongs to
    support: np.ndarray  # (support vectors, features of a member)
    weight: np.ndarray
    bias: np.ndarray  # one for each member
    calibration: np.ndarray  # slope and intercept from the mean margin to the log odds

    def confidence(self, features: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each row of features."""
        standard = (features - self.mean) / self.scale
        margins = []
        for member, (columns, bias) in enumerate(zip(self.columns, self.bias, strict=True)):
            own = self.owner == member
            distances = cdist(standard[:, columns], self.support[own], "sqeuclidean")
            margins.append((np.exp(-KERNEL_GAMMA * distances) * self.weight[own]).sum(1) + bias)
        slope, intercept = self.calibration
        return expit(slope * np.mean(margins, axis=0) + intercept)
