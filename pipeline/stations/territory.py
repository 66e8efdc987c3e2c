"""Where the map is drawn at all: the soft tissue in which the IASLC's nodes lie."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pipeline.anatomy.bronchi import Order
from pipeline.anatomy.lungs import AERATED_HU
from pipeline.anatomy.structures import Structure as S
from pipeline.stations.landmarks import Landmarks
from pipeline.volume import Volume

CRICOID_ABOVE_APEX_MM = 30
NECK_HALF_WIDTH_MM = 62  # takes in the supraclavicular fossae, and stops short of the axillae
NECK_AHEAD_OF_TRACHEA_MM = 14
MEDIASTINAL_REACH_MM = 26  # from the nearest great vessel, airway or the esophagus
RETROSTERNAL_HALF_WIDTH_MM = 18  # the internal mammary chains lie further out,
MAMMARY_DEPTH_MM = 10  # and no further behind the sternum than this
BESIDE_SPINE_MM = 12  # behind the vertebra's front; further back is paravertebral
ANTERIOR_FLOOR_MM = 8  # below both carina and left pulmonary artery; then the pericardium begins
HILUM_REACH_MM = 28
PERIBRONCHIAL_MM = 14
LOWER_HALF_WIDTH_MM = 32  # from the esophagus's centre
LOWER_AHEAD_MM = 20
MIN_ISLAND_ML = 0.3  # smaller specks are vessels in the lung
# A recess or a mass can hold or hide nodes, so both are mapped.
OPEN_TO_NODES = (0, S.PERICARDIAL_RECESS, S.MASS)


def find_territory(ct: Volume, anatomy: Volume, at: Landmarks) -> np.ndarray:
    tissue = np.isin(anatomy.array, OPEN_TO_NODES) & (ct.array > AERATED_HU)
    points = ct.grid.to_lps(np.argwhere(tissue))
    near = _near_mediastinal_organs(anatomy)[tissue]
    tissue[tissue] = (
        _neck(points, at)
        | _upper_mediastinum(points, at, near)
        | _hila(points, at)
        | _lower_mediastinum(points, at)
    )
    islands, _ = ndimage.label(tissue, np.ones((3, 3, 3)))
    return tissue & (np.bincount(islands.ravel()) * ct.grid.voxel_ml >= MIN_ISLAND_ML)[islands]


def cricoid_mm(at: Landmarks) -> float:
    """The top of station 1. The cartilage itself is seldom calcified or within a chest scan."""
    return max(at.inlet.right_apex_mm, at.inlet.left_apex_mm) + CRICOID_ABOVE_APEX_MM


def _near_mediastinal_organs(anatomy: Volume) -> np.ndarray:
    coarse = anatomy.array[::2, ::2, ::2]
    organs = ((coarse > S.HEART) & (coarse <= S.ESOPHAGUS)) | (coarse == S.AIRWAYS)
    away_mm = ndimage.distance_transform_edt(~organs, 2 * anatomy.grid.spacing_mm)
    near = (away_mm <= MEDIASTINAL_REACH_MM).repeat(2, 0).repeat(2, 1).repeat(2, 2)
    return near[tuple(map(slice, anatomy.grid.shape))]


def _neck(points: np.ndarray, at: Landmarks) -> np.ndarray:
    x, y, z = points.T
    front, back = (
        at.trachea.front(z) - NECK_AHEAD_OF_TRACHEA_MM,
        at.spine.front(z) + BESIDE_SPINE_MM,
    )
    across, along = (
        (x - at.trachea.x(z)) / NECK_HALF_WIDTH_MM,
        (2 * y - front - back) / (back - front),
    )
    return (z > at.inlet.manubrium_top_mm) & (z <= cricoid_mm(at)) & (across**4 + along**4 <= 1)


def _upper_mediastinum(points: np.ndarray, at: Landmarks, near_organs: np.ndarray) -> np.ndarray:
    x, y, z = points.T
    sternum = at.inlet.sternum
    floor = min(at.carina_lps_mm[2], at.pulmonary_artery_top_mm) - ANTERIOR_FLOOR_MM
    depth_mm = y - sternum.back(z)
    retrosternal = (np.abs(x - sternum.x(z)) <= RETROSTERNAL_HALF_WIDTH_MM) & (y < at.trachea.y(z))
    inside = (retrosternal & (depth_mm > 0)) | (near_organs & (depth_mm > MAMMARY_DEPTH_MM))
    back = at.spine.front(z) + BESIDE_SPINE_MM
    return inside & (y < back) & (z >= floor) & (z <= at.inlet.manubrium_top_mm)


def _hila(points: np.ndarray, at: Landmarks) -> np.ndarray:
    hila = at.right_hilum, at.left_hilum
    inside = np.zeros(len(points), bool)
    for orders, reach_mm in (
        ((Order.MAIN, Order.INTERMEDIATE), HILUM_REACH_MM),
        ((Order.LOBAR, Order.SEGMENTAL, Order.SUBSEGMENTAL), PERIBRONCHIAL_MM),
    ):
        bronchi = KDTree(np.vstack([hilum.points_lps_mm(*orders) for hilum in hila]))
        inside |= np.isfinite(bronchi.query(points, distance_upper_bound=reach_mm)[0])
    return inside


def _lower_mediastinum(points: np.ndarray, at: Landmarks) -> np.ndarray:
    x, y, z = points.T
    esophagus = at.esophagus
    aside = (x - esophagus.x(z)) / LOWER_HALF_WIDTH_MM
    ahead = np.maximum(esophagus.y(z) - y, 0) / LOWER_AHEAD_MM
    back = np.where(
        x > at.descending_aorta.x(z),
        at.descending_aorta.y(z),
        at.spine.front(z) + BESIDE_SPINE_MM / 2,
    )
    level = (z >= at.diaphragm_mm) & (z <= at.carina_lps_mm[2])
    return level & (aside**4 + ahead**4 <= 1) & (y < back)
