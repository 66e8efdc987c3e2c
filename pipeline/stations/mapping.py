"""The patient's own IASLC map: the borders, applied in order to the nodal territory."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from pipeline.anatomy.bronchi import Hilum, Order
from pipeline.anatomy.chest import Chest
from pipeline.anatomy.merge import merge_anatomy
from pipeline.reasons import Code, Reason
from pipeline.stations.borders import Borders
from pipeline.stations.coverage import not_covered
from pipeline.stations.landmarks import Landmarks, find_landmarks
from pipeline.stations.table import STATIONS
from pipeline.stations.territory import find_territory
from pipeline.volume import Volume

BESIDE_BRONCHUS_MM = 12  # further from any bronchus that was seen, the order is unknown: "12-14"
PERIPHERAL = {Order.LOBAR: "12", Order.SEGMENTAL: "13", Order.SUBSEGMENTAL: "14"}


@dataclass(frozen=True, eq=False)
class StationMap:
    labels: Volume  # Station.value, or 0 outside the map
    not_assessed: tuple[str, ...]
    warnings: tuple[Reason, ...]


def map_stations(chest: Chest, anatomy: Volume) -> StationMap:
    """Draw the map from a method's anatomy, on the chest's grid."""
    ct = chest.boxed_ct
    anatomy = merge_anatomy(chest, anatomy.nearest(ct.grid))
    landmarks = find_landmarks(chest, ct, anatomy)
    territory = find_territory(ct, anatomy, landmarks)
    labels = np.zeros(ct.grid.shape, np.uint8)
    central = ct.grid.to_lps(np.argwhere(territory.mediastinum))
    labels[territory.mediastinum] = _mediastinal(Borders(landmarks, central))
    for rest, in_lung in ((territory.mediastinum & (labels == 0), False), (territory.lung, True)):
        labels[rest] = _pulmonary(ct.grid.to_lps(np.argwhere(rest)), landmarks, in_lung=in_lung)

    missed = not_covered(chest, landmarks)
    warnings = []
    if missed:
        message = f"The scan does not cover these stations in full: {', '.join(missed)}."
        warnings.append(Reason(Code.PARTIAL_COVERAGE, message))
    if landmarks.estimated:
        missing = ", ".join(landmarks.estimated)
        message = f"Some borders are estimates, as these landmarks were not found: {missing}."
        warnings.append(Reason(Code.UNCERTAIN_ANATOMY, message))
    return StationMap(ct.with_array(labels), missed, tuple(warnings))


def _mediastinal(b: Borders) -> np.ndarray:
    """Stations 1 to 9, by the first rule that holds; 0 where none does."""
    neck, above_arch, above_carina = b.above_inlet(), b.above_arch(), b.above_carina()
    left, prevascular = b.left_of_trachea(), b.ahead_of_great_vessels()
    window = b.below_arch() & b.behind_ascending_aorta()
    over_artery, subaortic = b.above_left_pulmonary_artery(), b.lateral_to_ligamentum()
    paraaortic = np.where(prevascular, b.beside_ascending_aorta(), b.lateral_to_arch())
    esophageal, on_left = b.beside_esophagus(), b.left_of_esophageal_midline()
    low, ligament = b.below_subcarinal_floor(), b.below_inferior_vein()
    beside_carina = above_carina | b.precarinal()
    over_hilum = np.where(left, over_artery, b.above_azygos_bottom())
    return _first(
        ("1L", neck & b.left_of_tracheal_midline()),
        ("1R", neck),
        ("6", paraaortic & ~above_arch & ~window & ~low),
        ("5", window & subaortic & b.on_pulmonary_artery()),
        ("3A", prevascular & ~window & ~low),
        ("3P", b.behind_trachea() & above_carina & (over_hilum | esophageal & b.behind_bronchi())),
        ("2L", left & above_arch),
        ("2R", ~left & b.above_vein_crossing()),
        ("4L", left & (over_hilum | beside_carina & ~subaortic)),
        ("4R", ~left & (over_hilum | b.precarinal())),
        ("7", ~low & ~above_carina & (b.between_bronchi() | esophageal & b.behind_bronchi())),
        ("8L", low & esophageal & on_left),
        ("8R", low & esophageal),
        ("9L", ligament & on_left),
        ("9R", ligament),
    )


def _pulmonary(points_lps_mm: np.ndarray, at: Landmarks, *, in_lung: bool) -> np.ndarray:
    """Stations 10 to 14, which share out the rest."""
    values = np.zeros(len(points_lps_mm), np.uint8)
    left = points_lps_mm[:, 0] > at.carina_lps_mm[0]
    for hilum, letter, side in ((at.right_hilum, "R", ~left), (at.left_hilum, "L", left)):
        b = Borders(at, points_lps_mm[side])
        root = b.hilar(hilum) & (b.over_main_bronchus(hilum) | (not in_lung))
        hilar = _first(("11" + letter, b.interlobar(hilum)), ("10" + letter, root))
        values[side] = np.where(hilar, hilar, _peripheral(b.points_lps_mm, hilum, letter))
    return values


def _first(*rules: tuple[str, np.ndarray]) -> np.ndarray:
    return np.select([holds for _, holds in rules], [STATIONS[name].value for name, _ in rules])


def _peripheral(points_lps_mm: np.ndarray, hilum: Hilum, letter: str) -> np.ndarray:
    """12, 13 or 14 by the nearest bronchus that the slices show."""
    seen = [b for b in hilum.bronchi if b.seen and b.order in PERIPHERAL]
    values = [STATIONS[PERIPHERAL[b.order] + letter].value for b in seen for _ in b.points_lps_mm]
    bronchi = KDTree(np.vstack([np.empty((0, 3)), *(b.points_lps_mm for b in seen)]))
    _, nearest = bronchi.query(points_lps_mm, distance_upper_bound=BESIDE_BRONCHUS_MM)
    return np.array([*values, STATIONS["12-14" + letter].value])[nearest]  # none: one past the end
