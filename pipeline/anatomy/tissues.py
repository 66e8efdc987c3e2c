"""Coarse tissue classes: all that an atlas or the phantom keeps of a CT, and the way back to HU."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np
from scipy import ndimage

from pipeline.anatomy.structures import FIRST_NODE, Structure


class Tissue(IntEnum):
    AIR = 0
    LUNG = 1
    FAT = 2
    SOFT = 3
    BLOOD = 4
    THYROID = 5
    FLUID = 6
    MARROW = 7
    CORTEX = 8


VESSELS = tuple(part for part in Structure if Structure.HEART < part < Structure.ESOPHAGUS)
LUNGS = (Structure.RIGHT_LUNG, Structure.LEFT_LUNG)
UNENHANCED_BLOOD_HU = 42.0

# Each tissue's HU without contrast, and the share of the blood's enhancement that it takes up.
_APPEARANCE = {
    Tissue.AIR: (-1000, 0.0),
    Tissue.LUNG: (-850, 0.0),
    Tissue.FAT: (-100, 0.0),
    Tissue.SOFT: (35, 0.1),
    Tissue.BLOOD: (UNENHANCED_BLOOD_HU, 1.0),
    Tissue.THYROID: (85, 0.3),
    Tissue.FLUID: (10, 0.0),
    Tissue.MARROW: (170, 0.0),
    Tissue.CORTEX: (520, 0.0),
}
# Borders lie halfway between neighbouring tissues.
_AIR_BELOW_HU = -500
_FAT_BELOW_HU = -30
_DENSE_ABOVE_HU = 115
_CORTEX_ABOVE_HU = 330
_MYOCARDIUM_SHARE = 0.6  # of the way from soft tissue to blood, where the chambers begin
_CLEAR_ENHANCEMENT_HU = 110  # blood below this cannot be told from myocardium


def classify_tissues(
    hu: np.ndarray, structures: np.ndarray, within_chest: np.ndarray
) -> np.ndarray:
    """Tissue values on a grid of about 1.5 mm. Dense tissue `within_chest` is blood, not bone."""
    air = hu < _AIR_BELOW_HU
    # Partial volume would line every lung with fat; there, the densest neighbour speaks instead.
    rim = ndimage.maximum_filter(air, 3) & ~air
    smooth = ndimage.gaussian_filter(hu.clip(2 * _APPEARANCE[Tissue.FAT][0]), 0.5)
    smooth[rim] = np.minimum(ndimage.maximum_filter(hu, 3), _CORTEX_ABOVE_HU)[rim]
    borders = [_FAT_BELOW_HU, _DENSE_ABOVE_HU, _CORTEX_ABOVE_HU]
    solid = np.array([Tissue.FAT, Tissue.SOFT, Tissue.MARROW, Tissue.CORTEX], np.uint8)
    tissues = solid[np.digitize(smooth, borders)]
    tissues[rim & (smooth < 1.5 * _APPEARANCE[Tissue.FAT][0])] = Tissue.SOFT  # a thin wall
    tissues[(tissues >= Tissue.MARROW) & within_chest] = Tissue.BLOOD

    heart = (structures == Structure.HEART) & (tissues != Tissue.FAT)
    blood_hu = np.quantile(smooth[heart], 0.75) if heart.any() else UNENHANCED_BLOOD_HU
    soft_hu = _APPEARANCE[Tissue.SOFT][0]
    chambers = smooth > min(soft_hu + _MYOCARDIUM_SHARE * (blood_hu - soft_hu), 130)
    tissues[heart] = np.where(
        chambers[heart] | (blood_hu < _CLEAR_ENHANCEMENT_HU), Tissue.BLOOD, Tissue.SOFT
    )
    tissues[np.isin(structures, VESSELS)] = Tissue.BLOOD
    tissues[np.isin(structures, (Structure.ESOPHAGUS, Structure.MASS))] = Tissue.SOFT
    tissues[structures >= FIRST_NODE] = Tissue.SOFT
    tissues[structures == Structure.THYROID] = Tissue.THYROID
    tissues[structures == Structure.PERICARDIAL_RECESS] = Tissue.FLUID
    tissues[air] = Tissue.AIR
    tissues[air & ndimage.maximum_filter(np.isin(structures, LUNGS), 3)] = Tissue.LUNG
    tissues[air & (structures == Structure.AIRWAYS)] = Tissue.AIR
    return tissues


def render(
    tissues: np.ndarray,
    structures: np.ndarray,
    blood_hu: float,
    vessel_hu: Mapping[Structure, float] | None = None,
) -> np.ndarray:
    """Sharp-edged HU. `vessel_hu` gives the blood of single structures a value of its own."""
    enhancement = max(blood_hu - UNENHANCED_BLOOD_HU, 0)
    column = [hu + share * enhancement for hu, share in map(_APPEARANCE.__getitem__, Tissue)]
    table = np.repeat(np.array(column, np.float32)[:, None], 256, axis=1)
    for structure, hu in (vessel_hu or {}).items():
        table[Tissue.BLOOD, structure] = hu
    return table[tissues, structures]
