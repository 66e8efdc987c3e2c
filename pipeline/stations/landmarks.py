"""The landmarks that the IASLC borders name. Heights are LPS z, in millimetres.

A structure that the anatomy stage missed is put where it typically lies, and named in `estimated`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipeline.anatomy.bronchi import Hilum, name_bronchi
from pipeline.anatomy.chest import Chest
from pipeline.anatomy.parts import parts_of
from pipeline.anatomy.structures import Structure as S
from pipeline.stations.course import Course
from pipeline.stations.inlet import Inlet, find_inlet
from pipeline.volume import Volume

TRACHEA_ABOVE_CARINA_MM = 16  # lower down the lumen is already widening into the bronchi
AORTA = (S.ASCENDING_AORTA, S.AORTIC_ARCH, S.DESCENDING_AORTA)
# Heights above the carina: least, typical, most. The typical ones are medians of 24 patients.
AZYGOS_BOTTOM_MM = (0, 8, 24)
PULMONARY_ARTERY_TOP_MM = (-15, 7, 30)
INFERIOR_VEIN_MM = (-85, -55, -25)
DIAPHRAGM_MM = (-160, -133, -80)
VEIN_CROSSING_BELOW_ARCH_TOP_MM = (-15, 5, 22)
MIN_VEIN_CROSSING_MM = 22
HIATUS_BELOW_HEART_MM = 15
AORTIC_WIDTH_MM = 32
RIM_FALL_MM = 8  # further down, the pulmonary trunk is within the pericardium


@dataclass(frozen=True, eq=False, kw_only=True)
class Landmarks:
    carina_lps_mm: np.ndarray
    inlet: Inlet
    trachea: Course
    spine: Course
    esophagus: Course
    right_veins: Course  # the superior vena cava and the right brachiocephalic vein
    front_arteries: Course  # the ascending aorta, then the brachiocephalic artery
    ascending_aorta: Course
    descending_aorta: Course
    left_carotid: Course
    arch_axis_mm: np.ndarray  # (x, y) from front to back, seen from above
    arch_top_mm: float
    arch_underside_mm: float
    ligamentum_lps_mm: np.ndarray
    vein_crossing_mm: float  # lower edge of the left brachiocephalic vein, at the trachea
    azygos_bottom_mm: float
    pulmonary_artery_top_mm: float  # the left one
    pulmonary_rim_mm: np.ndarray  # (y, z): the top of the trunk and left artery, front to back
    right_inferior_vein_mm: float
    left_inferior_vein_mm: float
    diaphragm_mm: float
    right_hilum: Hilum
    left_hilum: Hilum
    estimated: tuple[str, ...]


def find_landmarks(chest: Chest, ct: Volume, anatomy: Volume) -> Landmarks:
    """`ct` and the merged `anatomy` are on one crop of the chest's grid."""
    carina, parts, estimated = chest.carina_lps_mm, parts_of(anatomy), []

    def joined(*structures: S) -> np.ndarray:
        return np.vstack([parts[structure] for structure in structures])

    def course(name: str, points: np.ndarray, typical_mm: tuple[float, float]) -> Course:
        if len(points):
            return Course.of(points)
        estimated.append(name)
        z = np.linspace(carina[2], trachea.heights_mm[-1], 20)
        return Course.of(np.c_[trachea.x(z) + typical_mm[0], trachea.y(z) + typical_mm[1], z])

    def height(name: str, z: np.ndarray, percentile: float, limits_mm: np.ndarray) -> float:
        if len(z):
            return float(np.clip(np.percentile(z, percentile), limits_mm.min(), limits_mm.max()))
        estimated.append(name)
        return float(limits_mm[1])

    trachea = _trachea(anatomy, carina)
    ascending = course("ascending aorta", _front_limb(joined(*AORTA[:2])), (0, -38))
    descending = course("descending aorta", _full_slices(parts[S.DESCENDING_AORTA]), (28, 32))
    aorta = joined(*AORTA)
    arch = aorta[aorta[:, 2] > carina[2] - 10]
    arch_top = height("aortic arch", arch[:, 2], 99.8, carina[2] + np.array([5, 41, 90]))
    axis, underside = _arch(arch, ascending, descending, carina[2], arch_top)
    vein, artery = parts[S.LEFT_BRACHIOCEPHALIC_VEIN], parts[S.LEFT_PULMONARY_ARTERY]
    vein = vein[np.abs(vein[:, 0] - trachea.x(vein[:, 2])) < 4]
    lower_veins = parts[S.INFERIOR_PULMONARY_VEINS]
    right_vein, left_vein = (lower_veins[(lower_veins[:, 0] - carina[0]) * s > 0] for s in (-1, 1))
    right_hilum, left_hilum = name_bronchi(chest)
    artery = artery[artery[:, 0] < left_hilum.upper_origin_lps_mm[0]]  # its branches rise higher
    artery_top = height(
        "left pulmonary artery", artery[:, 2], 97, carina[2] + PULMONARY_ARTERY_TOP_MM
    )
    lowest_crossing = carina[2] + MIN_VEIN_CROSSING_MM
    branch = _full_slices(parts[S.BRACHIOCEPHALIC_ARTERY], 0.2)
    return Landmarks(
        carina_lps_mm=carina,
        inlet=find_inlet(ct, anatomy, trachea, carina),
        trachea=trachea,
        spine=course("spine", anatomy.grid.to_lps(np.argwhere(anatomy.array == S.SPINE)), (0, 35)),
        esophagus=course("esophagus", parts[S.ESOPHAGUS], (5, 15)),
        right_veins=course(
            "superior vena cava", joined(S.SVC, S.RIGHT_BRACHIOCEPHALIC_VEIN), (-24, -22)
        ),
        front_arteries=course(
            "ascending aorta", np.vstack([_front_limb(joined(*AORTA[:2])), branch]), (0, -30)
        ),
        ascending_aorta=ascending,
        descending_aorta=descending,
        left_carotid=course("left carotid artery", parts[S.LEFT_CAROTID], (18, -12)),
        arch_axis_mm=axis,
        arch_top_mm=arch_top,
        arch_underside_mm=underside,
        ligamentum_lps_mm=_ligamentum(parts[S.AORTIC_ARCH], parts, axis, underside),
        vein_crossing_mm=height(
            "left brachiocephalic vein",
            vein[:, 2],
            3,
            np.maximum(arch_top - np.array(VEIN_CROSSING_BELOW_ARCH_TOP_MM), lowest_crossing),
        ),
        azygos_bottom_mm=height(
            "azygos arch", parts[S.AZYGOS_ARCH][:, 2], 5, carina[2] + AZYGOS_BOTTOM_MM
        ),
        pulmonary_artery_top_mm=artery_top,
        pulmonary_rim_mm=_rim(np.vstack([parts[S.PULMONARY_TRUNK], artery]), artery_top),
        right_inferior_vein_mm=height(
            "right inferior pulmonary vein", right_vein[:, 2], 50, carina[2] + INFERIOR_VEIN_MM
        ),
        left_inferior_vein_mm=height(
            "left inferior pulmonary vein", left_vein[:, 2], 50, carina[2] + INFERIOR_VEIN_MM
        ),
        diaphragm_mm=height(
            "heart", parts[S.HEART][:, 2] - HIATUS_BELOW_HEART_MM, 0.2, carina[2] + DIAPHRAGM_MM
        ),
        right_hilum=right_hilum,
        left_hilum=left_hilum,
        estimated=tuple(dict.fromkeys(estimated)),
    )


def _trachea(anatomy: Volume, carina: np.ndarray) -> Course:
    """The lumen's section in each slice upwards from the carina, leaving out apical bronchi."""
    start = anatomy.grid.to_index(carina + np.array([0, 0, TRACHEA_ABOVE_CARINA_MM]))
    level, centre = start[0], start[1:]
    voxels = []
    for z in range(round(level), len(anatomy.array)):
        lumen = anatomy.array[z] == S.AIRWAYS
        if lumen.any():
            inside = np.argwhere(lumen)
            nearest = inside[np.linalg.norm(inside - centre, axis=1).argmin()]
            sections, _ = ndimage.label(lumen)
            section = np.argwhere(sections == sections[tuple(nearest)])
            centre = section.mean(0)
            voxels.append(np.insert(section, 0, z, axis=1))
    if not voxels:
        return Course.of(carina + np.array([[-8, -8, 0], [8, 8, 0]]))
    return Course.of(anatomy.grid.to_lps(np.vstack(voxels)))


def _full_slices(points: np.ndarray, share: float = 0.5) -> np.ndarray:
    """Without the slivers at a vessel's ends, whose centres are off its axis."""
    if not len(points):
        return points
    _, slice_of, counts = np.unique(points[:, 2], return_inverse=True, return_counts=True)
    return points[counts[slice_of] >= share * np.median(counts)]


def _front_limb(aorta: np.ndarray) -> np.ndarray:
    """The ascending aorta, carried on up through the front of the arch."""
    aorta = _full_slices(aorta)
    if not len(aorta):
        return aorta
    return aorta[aorta[:, 1] <= Course.of(aorta).front(aorta[:, 2]) + AORTIC_WIDTH_MM]


def _arch(
    aorta: np.ndarray, ascending: Course, descending: Course, carina_mm: float, top_mm: float
) -> tuple[np.ndarray, float]:
    """The arch's axis seen from above, and the summit of its inner curve."""
    ends = np.array([[limb.x(carina_mm), limb.y(carina_mm)] for limb in (ascending, descending)])
    between = aorta[(aorta[:, 1] > ends[0, 1]) & (aorta[:, 1] < ends[1, 1])]
    if not len(between):
        return ends, top_mm - 25
    rows, row_of = np.unique(between[:, 1], return_inverse=True)
    x = ndimage.mean(between[:, 0], row_of, np.arange(len(rows)))
    floor = [np.percentile(between[row_of == row, 2], 3) for row in range(len(rows))]
    axis = np.c_[ndimage.gaussian_filter1d(x, 2, mode="nearest"), rows]
    return axis, float(np.clip(max(floor), top_mm - 40, top_mm - 12))


def _rim(artery: np.ndarray, top_mm: float) -> np.ndarray:
    if not len(artery):
        return np.array([[0, top_mm]])
    rows, row_of = np.unique(artery[:, 1], return_inverse=True)
    rim = ndimage.maximum(artery[:, 2], row_of, np.arange(len(rows)))
    rim = np.clip(rim, top_mm - RIM_FALL_MM, top_mm)
    return np.c_[rows, ndimage.gaussian_filter1d(rim, 2, mode="nearest")]


def _ligamentum(
    arch: np.ndarray, parts: dict[S, np.ndarray], axis: np.ndarray, underside_mm: float
) -> np.ndarray:
    """The middle of the shortest line from the arch's underside to the left artery's origin."""
    artery, trunk = parts[S.LEFT_PULMONARY_ARTERY], parts[S.PULMONARY_TRUNK]
    if not (len(arch) and len(artery) and len(trunk)):
        return np.array([*axis[len(axis) // 2], underside_mm])
    to_trunk_mm, _ = KDTree(trunk).query(artery)
    origin = artery[to_trunk_mm <= to_trunk_mm.min() + 10]
    gaps_mm, nearest = KDTree(arch).query(origin)
    shortest = gaps_mm <= gaps_mm.min() + 2  # averaged, as many lines are nearly as short
    return (origin[shortest].mean(0) + arch[nearest[shortest]].mean(0)) / 2
