"""Step 1, shared by both methods: lungs, airways, spine and the region of interest."""

from dataclasses import dataclass

import numpy as np

from pipeline.volume import Volume


@dataclass(frozen=True, eq=False)
class Chest:
    """The volumes share one coarse grid along the patient's axes, cut to the chest."""

    ct: Volume
    labels: Volume  # the threshold members of Structure
    region: Volume  # the hull of lungs and spine, less lungs, airways and spine
    carina_lps_mm: np.ndarray
    low_lps_mm: np.ndarray  # corners of the box that holds every station that the scan covers
    high_lps_mm: np.ndarray
