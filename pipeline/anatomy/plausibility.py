"""Checks on a method's anatomy: the size, order and side of what it found."""

import numpy as np

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.parts import parts_of
from pipeline.anatomy.structures import Structure as S
from pipeline.reasons import Code, Reason, Refusal
from pipeline.volume import Volume

# Wide enough for a small adult and for an aneurysm, cardiomegaly or achalasia.
VOLUME_ML = {
    S.HEART: (200, 2000),
    S.ASCENDING_AORTA: (10, 350),
    S.AORTIC_ARCH: (8, 300),
    S.DESCENDING_AORTA: (15, 600),
    S.SVC: (2, 70),
    S.PULMONARY_TRUNK: (4, 150),
    S.ESOPHAGUS: (4, 300),
}
AXES = {"right of": (0, -1), "ahead of": (1, -1), "above": (2, 1)}
ORDER = (
    (S.AORTIC_ARCH, "above", S.PULMONARY_TRUNK),
    (S.PULMONARY_TRUNK, "above", S.HEART),
    (S.ASCENDING_AORTA, "ahead of", S.DESCENDING_AORTA),
    (S.HEART, "ahead of", S.ESOPHAGUS),
    (S.SVC, "right of", S.ASCENDING_AORTA),
    (S.SVC, "right of", S.AORTIC_ARCH),
    (S.RIGHT_PULMONARY_ARTERY, "right of", S.LEFT_PULMONARY_ARTERY),
)
MAX_FAULTS = 2  # one or two can be disease or a variant; more, and the borders would be guesses
MAX_SHARE_IN_LUNG = 0.3
SCAN_END_MM = 4
ENHANCED_HU = 80  # unenhanced blood is 30-60 HU; late venous contrast is 100 HU and more
BLOOD_POOLS = (S.ASCENDING_AORTA, S.DESCENDING_AORTA, S.PULMONARY_TRUNK)


def check_anatomy(chest: Chest, anatomy: Volume) -> tuple[Reason, ...]:
    """Warnings about the anatomy, the chest's own included; a refusal if it cannot be right."""
    anatomy = anatomy.nearest(chest.boxed_ct.grid)
    parts = parts_of(anatomy)
    faults = [*_size_faults(chest, parts), *_order_faults(parts), *_side_faults(chest, parts)]
    if len(faults) > MAX_FAULTS:
        message = f"The mediastinum could not be mapped: {'; '.join(faults)}."
        raise Refusal(Code.IMPLAUSIBLE_ANATOMY, message)
    if not faults:
        return chest.warnings
    message = f"Check the stations, as the anatomy is unusual or misread: {'; '.join(faults)}."
    return (*chest.warnings, Reason(Code.UNCERTAIN_ANATOMY, message))


def has_contrast(chest: Chest, anatomy: Volume) -> bool:
    """Whether the aorta or the pulmonary trunk is enhanced."""
    ct = chest.boxed_ct
    labels = anatomy.nearest(ct.grid).array
    pools = (ct.array[labels == pool] for pool in BLOOD_POOLS)
    return any(hu.size > 0 and np.median(hu) > ENHANCED_HU for hu in pools)


def _name(structure: S) -> str:
    return "superior vena cava" if structure is S.SVC else structure.name.lower().replace("_", " ")


def _size_faults(chest: Chest, parts: dict[S, np.ndarray]) -> list[str]:
    bottom, top = chest.ct.grid.corners_lps_mm[[0, -1], 2] + np.array([1, -1]) * SCAN_END_MM
    faults = []
    for structure, (least_ml, most_ml) in VOLUME_ML.items():
        points = parts[structure]
        volume_ml = len(points) * chest.ct.grid.voxel_ml
        if not len(points):
            faults.append(f"the {_name(structure)} was not found")
            continue
        whole = points[:, 2].min() > bottom and points[:, 2].max() < top
        index = chest.ct.grid.to_index(points).round().astype(int)
        in_lung = np.isin(chest.labels.array[tuple(index.T)], (S.RIGHT_LUNG, S.LEFT_LUNG))
        if volume_ml > most_ml or (whole and volume_ml < least_ml):
            faults.append(f"the {_name(structure)} measures {volume_ml:.0f} ml")
        elif structure is not S.ESOPHAGUS and in_lung.mean() > MAX_SHARE_IN_LUNG:  # it holds air
            faults.append(f"the {_name(structure)} lies in the lung")
    return faults


def _order_faults(parts: dict[S, np.ndarray]) -> list[str]:
    faults = []
    for first, relation, second in ORDER:
        axis, sign = AXES[relation]
        if len(parts[first]) and len(parts[second]):
            gap_mm = parts[first][:, axis].mean() - parts[second][:, axis].mean()
            if gap_mm * sign <= 0:
                faults.append(f"the {_name(first)} is not {relation} the {_name(second)}")
    return faults


def _side_faults(chest: Chest, parts: dict[S, np.ndarray]) -> list[str]:
    """A right-sided arch, dextrocardia, or a scan whose left and right are swapped."""
    sides = ((S.AORTIC_ARCH, "left", 1), (S.SVC, "right", -1))
    return [
        f"the {_name(structure)} is not {side} of the carina"
        for structure, side, sign in sides
        if len(parts[structure])
        and (parts[structure][:, 0].mean() - chest.carina_lps_mm[0]) * sign < -5
    ]
