"""The same anatomy under another injection or disease of the lung."""

import numpy as np
from scipy import ndimage

from pipeline.anatomy.network_io import FINE_SPACING_MM
from pipeline.anatomy.structures import Structure as S
from pipeline.learning.network.prepared import HILAR, UNKNOWN, UNTRACED, PreparedScan
from pipeline.learning.network.warp import smooth_field, voxel_centres_mm

PLAIN_BLOOD_HU = 45.0
ENHANCED_FROM_HU = 100.0
ARTERIES = range(S.ASCENDING_AORTA, S.LEFT_SUBCLAVIAN + 1)
PULMONARY_ARTERIES = range(S.PULMONARY_TRUNK, S.LEFT_PULMONARY_ARTERY + 1)
LEFT_HEART = (S.HEART, S.SUPERIOR_PULMONARY_VEINS, S.INFERIOR_PULMONARY_VEINS)
VEINS = (
    (S.SVC,),
    (S.RIGHT_BRACHIOCEPHALIC_VEIN,),
    (S.LEFT_BRACHIOCEPHALIC_VEIN,),
    (S.AZYGOS_ARCH, S.AZYGOS_VEIN),
)


def change_enhancement(
    rng: np.random.Generator, hu: np.ndarray, tissue: np.ndarray, scan: PreparedScan
) -> float:
    """Take each vessel anywhere from unenhanced to dense. Returns the aorta's new HU."""
    aorta_hu = scan.median_hu[S.AORTIC_ARCH]
    gain, added = np.ones(256, np.float32), np.zeros(256, np.float32)
    draw = rng.random()
    if aorta_hu > ENHANCED_FROM_HU and draw < 0.6:
        # Scaling what is above plain blood also reaches the vessels that nobody traced.
        washed_out = draw < 0.08
        gain[:] = rng.uniform(0.03, 0.2) if washed_out else np.exp(rng.uniform(-0.8, 0.5))
        for group in (ARTERIES, PULMONARY_ARTERIES, LEFT_HEART):
            gain[list(group)] *= np.exp(rng.normal(0, 0.2))
        for vein in VEINS:
            if washed_out or rng.random() < 0.25:
                gain[list(vein)] *= min(1, 60 / max(scan.median_hu[vein[0]], 60))
            elif rng.random() < 0.2:
                added[list(vein)] = rng.uniform(30, 600)
        gain[[S.BONE, S.THYROID]] = 1, max(gain[0], 0.5)
    elif aorta_hu <= ENHANCED_FROM_HU and draw < 0.2:
        level_hu = rng.uniform(60, 250)
        for vessels in (ARTERIES, PULMONARY_ARTERIES, *VEINS):
            added[list(vessels)] = level_hu * np.exp(rng.normal(0, 0.3))
        added[[*LEFT_HEART, UNTRACED]] = level_hu * 0.8
        added[S.THYROID] = level_hu * 0.3
        # Vessels that nobody traced stay dark, and would pass for nodes.
        beside_untraced = (tissue == 0) & (hu > 10) & ndimage.maximum_filter(tissue == UNTRACED, 5)
        tissue[beside_untraced | (tissue == HILAR)] = UNKNOWN
    else:
        return aorta_hu
    # A tracing misses the vessel's blurred rim, which must fade with it.
    faded = 1 - ndimage.minimum_filter(gain[tissue], (1, 3, 3))
    excess = (hu - PLAIN_BLOOD_HU).clip(0)
    lost_noise = scan.random_noise(rng, hu.shape) * faded.clip(0) * (excess / 20).clip(0, 1)
    hu += lost_noise - excess * faded
    if added.any():
        hu += ndimage.gaussian_filter(added[tissue], (0.3, 0.8, 0.8)) * ((hu + 90) / 110).clip(0, 1)
    arch = S.AORTIC_ARCH
    return float(PLAIN_BLOOD_HU + (aorta_hu - PLAIN_BLOOD_HU) * gain[arch] + added[arch])


def fill_lung(rng: np.random.Generator, hu: np.ndarray, tissue: np.ndarray) -> None:
    """Now and then an effusion behind the lungs, or collapse on one side of the patch."""
    if (draw := rng.random()) > 0.1:
        return
    z, y, x = np.ix_(*(a - a.mean() for a in voxel_centres_mm(hu.shape, FINE_SPACING_MM)))
    is_effusion = draw < 0.06
    depth_mm = y + rng.normal(0, 0.3) * z if is_effusion else rng.choice([-1, 1]) * x
    depth_mm = depth_mm - rng.uniform(0, 25) + 5 * smooth_field(rng, hu.shape, np.full(3, 3))
    lung = ndimage.maximum_filter(tissue == S.RIGHT_LUNG, (1, 3, 3)) & (tissue != S.AIRWAYS)
    level_hu = rng.uniform(0, 25) if is_effusion else rng.uniform(35, 100)
    airless = level_hu + 12 * rng.standard_normal(hu.shape, np.float32)
    hu += (depth_mm / 2).clip(0, 1) * (lung & (hu < -20)) * (airless - hu)
