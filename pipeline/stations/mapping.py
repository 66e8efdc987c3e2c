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
    ct = chest.ct.crop(chest.ct.grid.box_around([chest.low_lps_mm, chest.high_lps_mm]))
    anatomy = merge_anatomy(chest, anatomy.nearest(ct.grid))
    landmarks = find_landmarks(chest, ct, anatomy)
    territory = find_territory(ct, anatomy, landmarks)
    labels = np.zeros(ct.grid.shape, np.uint8)
    labels[territory] = stations_at(ct.grid.to_lps(np.argwhere(territory)), landmarks)

    missed = not_covered(chest, landmarks)
    warnings = []
    if missed:
        message = f"The scan does not cover these stations in full: {', '.join(missed)}."
        warnings.append(Reason(Code.PARTIAL_COVERAGE, message))
    if landmarks.estimated:
        message = f"Station borders are estimates at what was not found: {', '.join(landmarks.estimated)}."
        warnings.append(Reason(Code.UNCERTAIN_ANATOMY, message))
    return StationMap(ct.with_array(labels), missed, tuple(warnings))


def stations_at(points_lps_mm: np.ndarray, landmarks: Landmarks) -> np.ndarray:
    """The station value of each point: the first rule that holds."""
    b = Borders(landmarks, points_lps_mm)
    neck, above_arch, left = b.above_inlet(), b.above_arch(), b.left_of_trachea()
    window = b.below_arch() & b.behind_ascending_aorta()
    prevascular, over_artery = b.ahead_of_great_vessels(), b.above_left_pulmonary_artery()
    aortic = ~above_arch & (
        b.beside_ascending_aorta() & prevascular | b.lateral_to_arch() & ~window & ~prevascular
    )
    beside_trachea = b.above_carina() & ~b.lateral_to_ligamentum()
    low, on_left = b.below_subcarinal_floor(), b.left_of_esophageal_midline()
    left_lung = b.x > landmarks.carina_lps_mm[0]
    rules = [
        ("1L", neck & b.left_of_tracheal_midline()),
        ("1R", neck),
        ("6", aortic & (over_artery | ~b.behind_ascending_aorta())),
        (
            "3A",
            prevascular
            & ~(window & b.lateral_to_arch())
            & (b.above_carina() | ~b.behind_ascending_aorta()),
        ),
        ("5", window & b.lateral_to_ligamentum() & (over_artery | b.beside_pulmonary_trunk())),
        (
            "3P",
            b.behind_trachea()
            & b.above_carina()
            & (b.above_azygos_bottom() | b.beside_esophagus() | left),
        ),
        ("2L", left & above_arch),
        ("2R", ~left & b.above_vein_crossing()),
        ("4L", left & (over_artery | beside_trachea | b.precarinal())),
        ("4R", ~left & (b.above_azygos_bottom() | b.precarinal())),
        ("7", b.between_bronchi() & ~low),
        ("8L", low & b.beside_esophagus() & on_left & ~b.near_hilum()),
        ("8R", low & b.beside_esophagus() & ~b.near_hilum()),
        ("9L", b.below_inferior_vein() & on_left & ~b.near_hilum()),
        ("9R", b.below_inferior_vein() & ~b.near_hilum()),
        ("11L", b.interlobar(landmarks.left_hilum)),
        ("11R", b.interlobar(landmarks.right_hilum)),
        ("10L", left_lung & b.hilar(landmarks.left_hilum)),
        ("10R", ~left_lung & b.hilar(landmarks.right_hilum)),
    ]
    values = np.select([holds for _, holds in rules], [STATIONS[name].value for name, _ in rules])
    for hilum, side in ((landmarks.left_hilum, left_lung), (landmarks.right_hilum, ~left_lung)):
        rest = side & (values == 0)
        values[rest] = _peripheral(points_lps_mm[rest], hilum)
    return values


def _peripheral(points_lps_mm: np.ndarray, hilum: Hilum) -> np.ndarray:
    """12, 13 or 14 by the nearest bronchus that the slices show."""
    letter = hilum.side.name[0]
    seen = [b for b in hilum.bronchi if b.seen and b.order in PERIPHERAL]
    values = [STATIONS[PERIPHERAL[b.order] + letter].value for b in seen for _ in b.points_lps_mm]
    bronchi = KDTree(np.vstack([np.empty((0, 3)), *(b.points_lps_mm for b in seen)]))
    _, nearest = bronchi.query(points_lps_mm, distance_upper_bound=BESIDE_BRONCHUS_MM)
    return np.array([*values, STATIONS["12-14" + letter].value])[nearest]  # none: one past the end
