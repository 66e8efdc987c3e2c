"""Where the map is drawn at all: the soft tissue in which the IASLC's nodes lie."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipeline.anatomy.bronchi import Order
from pipeline.anatomy.lungs import AERATED_HU
from pipeline.anatomy.spine import BONE_HU
from pipeline.anatomy.structures import Structure as S
from pipeline.stations.landmarks import Landmarks
from pipeline.volume import CORNERS, Volume

CRICOID_ABOVE_APEX_MM = 30  # the cartilage itself is seldom calcified, or within a chest scan
NECK_HALF_WIDTH_MM = 62  # takes in the supraclavicular fossae, and stops short of the axillae
NECK_AHEAD_OF_TRACHEA_MM = 14
MEDIASTINAL_REACH_MM = 26  # from the nearest great vessel, central airway or the esophagus
# Further out than these lie the lung, or the chest wall.
RIGHT_OF_TRACHEA_MM = 42
LEFT_OF_TRACHEA_MM = 45
LEFT_OF_ARCH_MM = 36  # of its axis
RETROSTERNAL_HALF_WIDTH_MM = 18  # the internal mammary chains lie further out,
MAMMARY_DEPTH_MM = 10  # and no further behind the sternum than this
BESIDE_SPINE_MM = 8  # behind the vertebra's front; further back is paravertebral
ANTERIOR_FLOOR_MM = 8  # below both carina and left pulmonary artery; then the pericardium begins
LOWER_HALF_WIDTH_MM = (22, 36)  # from the esophagus's centre: at the hiatus, and higher up
LOWER_AHEAD_MM = 20
BRONCHIAL_REACH_MM = {Order.MAIN: 25, Order.INTERMEDIATE: 28, Order.LOBAR: 20, Order.SEGMENTAL: 14}
LUNG_VESSEL_VOXELS = (3, 5, 5)  # tissue thinner than this, with lung around it, is in the lung
MIN_ISLAND_ML = 0.3
FAT_HU = -30  # an organ's outermost voxels are mapped if they are fat
# A recess or a mass can hold or hide nodes, so both are mapped.
OPEN_TO_NODES = (0, S.PERICARDIAL_RECESS, S.MASS)


@dataclass(frozen=True, eq=False)
class Territory:
    """Two masks that do not overlap."""

    mediastinum: np.ndarray  # with the neck and the roots of the lungs
    lung: np.ndarray  # tissue along the bronchi, within the pleura


def find_territory(ct: Volume, anatomy: Volume, at: Landmarks) -> Territory:
    bone = ndimage.binary_dilation(anatomy.array >= S.SPINE, iterations=6, mask=ct.array > BONE_HU)
    organs = (anatomy.array > 0) & (anatomy.array <= S.THYROID)
    overdrawn = organs & (ct.array < FAT_HU) & ~ndimage.binary_erosion(organs)
    tissue = (np.isin(anatomy.array, OPEN_TO_NODES) | overdrawn) & (ct.array > AERATED_HU) & ~bone
    points = ct.grid.to_lps(np.argwhere(tissue))
    in_lung = _within_pleura(anatomy.array)
    central = (
        _neck(points, at)
        | _upper_mediastinum(points, at, _near_mediastinal_organs(anatomy)[tissue])
        | _lower_mediastinum(points, at)
    )
    root = _along_bronchi(points, at, Order.MAIN, Order.INTERMEDIATE)
    lobes = _along_bronchi(points, at, Order.LOBAR, Order.SEGMENTAL, Order.SUBSEGMENTAL)
    in_lung[tissue] |= ~(central | root)
    tissue[tissue] = ~in_lung[tissue] | root | lobes
    islands, _ = ndimage.label(tissue, CORNERS)
    tissue &= (np.bincount(islands.ravel()) * ct.grid.voxel_ml >= MIN_ISLAND_ML)[islands]
    return Territory(tissue & ~in_lung, tissue & in_lung)


def _within_pleura(anatomy: np.ndarray) -> np.ndarray:
    """Each lung with its vessels and nodules; closed apart, to leave the junction lines out."""
    lungs = np.zeros(anatomy.shape, bool)
    for lung in (S.RIGHT_LUNG, S.LEFT_LUNG):
        lungs |= ndimage.grey_closing(anatomy == lung, LUNG_VESSEL_VOXELS)
    for section in lungs:
        pieces, _ = ndimage.label(~section)
        sizes = np.bincount(pieces.ravel())
        section |= (sizes < sizes[1:].max(initial=0) / 10)[pieces]
    return lungs


def _near_mediastinal_organs(anatomy: Volume) -> np.ndarray:
    coarse = anatomy.array[::2, ::2, ::2]
    organs = ((coarse > S.HEART) & (coarse <= S.ESOPHAGUS)) | (coarse == S.AIRWAYS)
    away_mm = ndimage.distance_transform_edt(~organs, 2 * anatomy.grid.spacing_mm)
    near = (away_mm <= MEDIASTINAL_REACH_MM).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    return near[tuple(map(slice, anatomy.grid.shape))]


def _neck(points: np.ndarray, at: Landmarks) -> np.ndarray:
    x, y, z = points.T
    front = at.trachea.front(z) - NECK_AHEAD_OF_TRACHEA_MM
    back = np.maximum(at.spine.front(z), at.trachea.back(z)) + BESIDE_SPINE_MM
    across = (x - at.trachea.x(z)) / NECK_HALF_WIDTH_MM
    along = (2 * y - front - back) / (back - front)
    cricoid = max(at.inlet.right_apex_mm, at.inlet.left_apex_mm) + CRICOID_ABOVE_APEX_MM
    return (z > at.inlet.manubrium_top_mm) & (z <= cricoid) & _rounded_box(across, along)


def _upper_mediastinum(points: np.ndarray, at: Landmarks, near_organs: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    sternum = at.inlet.sternum
    floor = min(at.carina_lps_mm[2], at.pulmonary_artery_top_mm) - ANTERIOR_FLOOR_MM
    depth_mm = y - sternum.back(z)
    retrosternal = (np.abs(x - sternum.x(z)) <= RETROSTERNAL_HALF_WIDTH_MM) & (y < at.trachea.y(z))
    arch_x = np.interp(y, at.arch_axis_mm[:, 1], at.arch_axis_mm[:, 0])
    left = np.maximum(at.trachea.x(z) + LEFT_OF_TRACHEA_MM, arch_x + LEFT_OF_ARCH_MM)
    left = np.where(z <= at.arch_top_mm, left, at.trachea.x(z) + LEFT_OF_TRACHEA_MM)
    right = np.minimum(at.trachea.x(z) - RIGHT_OF_TRACHEA_MM, at.right_veins.x(z))
    central = (x >= right) & (x <= left)
    inside = (retrosternal & (depth_mm > 0)) | (
        near_organs & central & (depth_mm > MAMMARY_DEPTH_MM)
    )
    return inside & _ahead_of_spine(points, at) & (z >= floor) & (z <= at.inlet.manubrium_top_mm)


def _lower_mediastinum(points: np.ndarray, at: Landmarks) -> np.ndarray:
    x, y, z = points.T
    half_width_mm = np.interp(z - at.diaphragm_mm, [15, 45], LOWER_HALF_WIDTH_MM)
    aside = (x - at.esophagus.x(z)) / half_width_mm
    ahead = np.maximum(at.esophagus.y(z) - y, 0) / LOWER_AHEAD_MM
    level = (z >= at.diaphragm_mm) & (z <= at.carina_lps_mm[2])
    return level & _rounded_box(aside, ahead) & _ahead_of_spine(points, at)


def _ahead_of_spine(points: np.ndarray, at: Landmarks) -> np.ndarray:
    x, y, z = points.T
    aorta = at.descending_aorta
    beyond_aorta = (x > aorta.x(z)) & (y > aorta.y(z)) & (z < at.arch_underside_mm)
    return (y < np.maximum(at.spine.front(z), at.esophagus.y(z)) + BESIDE_SPINE_MM) & ~beyond_aorta


def _along_bronchi(points: np.ndarray, at: Landmarks, *orders: Order) -> np.ndarray:
    inside = np.zeros(len(points), bool)
    for order in orders:
        reach_mm = BRONCHIAL_REACH_MM[min(order, Order.SEGMENTAL)]
        lines = np.vstack([hilum.points_lps_mm(order) for hilum in (at.right_hilum, at.left_hilum)])
        if len(lines):
            low, high = lines.min(0) - reach_mm, lines.max(0) + reach_mm
            open_ = ~inside & ((points >= low) & (points <= high)).all(1)
            gaps_mm, _ = KDTree(lines).query(points[open_], distance_upper_bound=reach_mm)
            inside[open_] = np.isfinite(gaps_mm)
    return inside


def _rounded_box(across: np.ndarray, along: np.ndarray) -> np.ndarray:
    return np.square(across**2) + np.square(along**2) <= 1
