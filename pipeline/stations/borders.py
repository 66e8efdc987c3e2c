"""The borders of the IASLC map (Rusch 2009), one rule each. docs/stations.md sets them out.

A rule says, for each of many points, on which side of its border the point lies. x grows to the
patient's left, y to the back and z to the head.
"""

import numpy as np

from pipeline.anatomy.bronchi import Hilum
from pipeline.options import Side
from pipeline.stations.landmarks import Landmarks

# The IASLC text gives no distances. These are our conventions, set on 24 model-labelled scans.
INLET_HALF_WIDTH_MM = 36  # further from the trachea and above the manubrium is supraclavicular
TRACHEAL_FRONT_MM = 2
MEMBRANOUS_WALL_MM = 2
PRECARINAL_HALF_WIDTH_MM = 8
PRECARINAL_BELOW_CARINA_MM = 4
LIGAMENTUM_HALF_WIDTH_MM = 2
WINDOW_BEHIND_ASCENDING_AXIS_MM = 6
AORTIC_WALL_MM = 2
BESIDE_TRUNK_MM = 8  # ahead of the ligamentum, and below the top of the left pulmonary artery
BRONCHIAL_RADIUS_MM = 6
SUBCARINAL_AHEAD_MM = 20
PARAESOPHAGEAL_MM = 8
INTERLOBAR_REACH_MM = 25
LEFT_FORK_MM = (4, 8)  # the spur lies lateral to the centre lines' fork; 11L reaches above it
HILAR_BEYOND_UPPER_ORIGIN_MM = 16


class Borders:
    def __init__(self, at: Landmarks, points_lps_mm: np.ndarray) -> None:
        self.at, self.points_lps_mm = at, points_lps_mm
        self.x, self.y, self.z = np.ascontiguousarray(points_lps_mm.T)

    # Levels, from the top down.

    def above_inlet(self) -> np.ndarray:
        """1 over 2 and 3: the plane from the top of the manubrium back to the lung's apex."""
        inlet = self.at.inlet
        notch = inlet.manubrium_top_mm
        apex = np.where(self.left_of_tracheal_midline(), inlet.left_apex_mm, inlet.right_apex_mm)
        span = [inlet.sternum.back(notch), self.at.spine.y(inlet.right_apex_mm)]
        central = np.abs(self.x - self.at.trachea.x(self.z)) <= INLET_HALF_WIDTH_MM
        rise = np.interp(self.y, span, [0, 1]) * np.maximum(apex - notch, 0)
        return self.z > np.where(self.retrotracheal(), apex, notch + rise * central)

    def above_vein_crossing(self) -> np.ndarray:
        """2R over 4R: where the left brachiocephalic vein's lower edge crosses the trachea."""
        return self.z >= self.at.vein_crossing_mm

    def above_arch(self) -> np.ndarray:
        """2L over 4L, and the top of 6."""
        return self.z > self.at.arch_top_mm

    def below_arch(self) -> np.ndarray:
        """6 over 5: the arch's underside."""
        return self.z < self.at.arch_underside_mm

    def above_azygos_bottom(self) -> np.ndarray:
        """4R over 10R."""
        return self.z >= self.at.azygos_bottom_mm

    def above_left_pulmonary_artery(self) -> np.ndarray:
        """4L and 5 over 10L."""
        return self.z >= self.at.pulmonary_artery_top_mm

    def above_carina(self) -> np.ndarray:
        """The bottom of 3P, and the top of 7."""
        return self.z > self.at.carina_lps_mm[2]

    def below_subcarinal_floor(self) -> np.ndarray:
        """7 over 8: from the intermedius's end to the top of the left lower-lobe bronchus."""
        right, left = (h.lower_origin_lps_mm for h in (self.at.right_hilum, self.at.left_hilum))
        return self.z < np.interp(self.x, [self.at.carina_lps_mm[0], left[0]], [right[2], left[2]])

    def below_inferior_vein(self) -> np.ndarray:
        """The top of 9."""
        left, right = self.at.left_inferior_vein_mm, self.at.right_inferior_vein_mm
        return self.z < np.where(self.left_of_esophageal_midline(), left, right)

    # Around the trachea.

    def left_of_tracheal_midline(self) -> np.ndarray:
        """1L from 1R."""
        return self.x > self.at.trachea.x(self.z)

    def left_of_trachea(self) -> np.ndarray:
        """2L and 4L from 2R and 4R: the left wall, not the midline."""
        return self.x > self.at.trachea.left(self.z) - TRACHEAL_FRONT_MM

    def behind_trachea(self) -> np.ndarray:
        """3P from 2 and 4."""
        return self.y > self.at.trachea.back(self.z) + MEMBRANOUS_WALL_MM

    def retrotracheal(self) -> np.ndarray:
        """Straight behind the trachea, 3P reaches up to the apex of the chest."""
        trachea = self.at.trachea
        within = (self.x > trachea.right(self.z) - 2) & (self.x < trachea.left(self.z) + 2)
        return within & self.behind_trachea()

    def precarinal(self) -> np.ndarray:
        """Straight ahead of the carina is station 4, even below the azygos arch."""
        x, y, z = self.at.carina_lps_mm
        central = np.abs(self.x - x) <= PRECARINAL_HALF_WIDTH_MM
        return central & (self.y < y) & (self.z >= z - PRECARINAL_BELOW_CARINA_MM)

    def ahead_of_great_vessels(self) -> np.ndarray:
        """3A from 2 and 4: the vena cava's front, through the arteries, to the left carotid's."""
        z, veins, arteries = self.z, self.at.right_veins, self.at.front_arteries
        carotid, middle_x, middle_y = self.at.left_carotid, arteries.x(z), arteries.y(z)
        rightward = _ramp(-self.x, -middle_x, -veins.x(z)) * (veins.front(z) - middle_y)
        leftward = _ramp(self.x, middle_x, carotid.x(z)) * (carotid.front(z) - middle_y)
        return self.y < middle_y + rightward + leftward * self.above_arch()

    # Around the aorta.

    def lateral_to_arch(self) -> np.ndarray:
        """6 from 4L and 3P: the arch's own axis, seen from above."""
        return self.x > np.interp(self.y, self.at.arch_axis_mm[:, 1], self.at.arch_axis_mm[:, 0])

    def beside_ascending_aorta(self) -> np.ndarray:
        """6 from 3A: left of the aorta's axis, and no further forward than its front wall."""
        aorta = self.at.ascending_aorta
        return (self.x > aorta.x(self.z)) & (self.y > aorta.front(self.z) - AORTIC_WALL_MM)

    def behind_ascending_aorta(self) -> np.ndarray:
        """5 from 6, below the arch."""
        level = min(self.at.arch_underside_mm, self.at.pulmonary_artery_top_mm)
        return self.y > self.at.ascending_aorta.y(level) + WINDOW_BEHIND_ASCENDING_AXIS_MM

    def lateral_to_ligamentum(self) -> np.ndarray:
        """5 from 4L. It hangs from the arch, so what is lateral to the arch is lateral to it."""
        lateral = self.x > self.at.ligamentum_lps_mm[0] - LIGAMENTUM_HALF_WIDTH_MM
        return lateral | (self.lateral_to_arch() & ~self.behind_trachea())

    def beside_pulmonary_trunk(self) -> np.ndarray:
        """Ahead of the left pulmonary artery's origin, 5 runs on a little below the artery's top."""
        ahead = self.y < self.at.ligamentum_lps_mm[1] - BESIDE_TRUNK_MM
        return ahead & (self.z >= self.at.pulmonary_artery_top_mm - BESIDE_TRUNK_MM)

    # Below the carina.

    def between_bronchi(self) -> np.ndarray:
        """7 from 10 and 11: under the main bronchi and the intermedius, seen from the front."""
        x, y, z = self._bronchial_arch()
        ahead_mm = np.interp(self.x, x, y) - self.y
        # What lies on a bronchus's front wall is hilar, so there the roof is its lower wall.
        lowered_mm = BRONCHIAL_RADIUS_MM * (ahead_mm > BRONCHIAL_RADIUS_MM / 2)
        lowered_mm = np.minimum(lowered_mm, np.abs(self.x - self.at.carina_lps_mm[0]) + 4)
        under = self.z < np.interp(self.x, x, z, -np.inf, -np.inf) - lowered_mm
        return under & (ahead_mm < SUBCARINAL_AHEAD_MM)

    def left_of_esophageal_midline(self) -> np.ndarray:
        """8L and 9L from 8R and 9R."""
        return self.x > self.at.esophagus.x(self.z)

    def beside_esophagus(self) -> np.ndarray:
        """8 from 9, and 3P and 8 from 10: near its wall, or between it and the spine."""
        esophagus, z = self.at.esophagus, self.z
        aside_mm = np.maximum(self.x - esophagus.left(z), esophagus.right(z) - self.x)
        behind_mm = np.maximum(self.y - esophagus.y(z), 0)
        return aside_mm <= PARAESOPHAGEAL_MM + behind_mm

    def behind_bronchi(self) -> np.ndarray:
        """Here the tissue beside the esophagus is 3P or 7, and not hilar."""
        x, y, _ = self._bronchial_arch()
        return self.y > np.interp(self.x, x, y) + 2 * BRONCHIAL_RADIUS_MM

    def interlobar(self, hilum: Hilum) -> np.ndarray:
        """11 from 10 and 12: in the angles between the lobar bronchi."""
        upper, lower = hilum.upper_origin_lps_mm, hilum.lower_origin_lps_mm
        near = _from_segment_mm(self.points_lps_mm, upper, lower) <= INTERLOBAR_REACH_MM
        if hilum.side is Side.LEFT:
            x, z = upper[[0, 2]] + LEFT_FORK_MM
            return near & (self.x > x) & (self.z < z)
        x, _, z = hilum.upper_lobe_lps_mm[np.argsort(hilum.upper_lobe_lps_mm[:, 0])].T
        under_upper_lobe = self.z < np.minimum(np.interp(self.x, x, z), upper[2] + 10) - 2
        wall = np.interp(self.z, [lower[2], upper[2]], [lower[0], upper[0] - BRONCHIAL_RADIUS_MM])
        return near & under_upper_lobe & (self.x < wall)

    def hilar(self, hilum: Hilum) -> np.ndarray:
        """10 from 12: beside the main bronchus and the hilar vessels, short of the lobes."""
        outward = 1 if hilum.side is Side.LEFT else -1
        return (self.x - hilum.upper_origin_lps_mm[0]) * outward < HILAR_BEYOND_UPPER_ORIGIN_MM

    def _bronchial_arch(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and z from the right lower lobe's origin, over the carina, to the left one's."""
        right, left, carina = self.at.right_hilum, self.at.left_hilum, self.at.carina_lps_mm
        corners = right.lower_origin_lps_mm, right.upper_origin_lps_mm, carina
        x, y, z = np.array([*corners, left.lower_origin_lps_mm]).T
        return np.maximum.accumulate(x), y, z


def _ramp(x: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    return np.clip((x - start) / np.maximum(stop - start, 1), 0, 1)


def _from_segment_mm(points: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    along = stop - start
    share = np.clip((points - start) @ along / max(along @ along, 1), 0, 1)
    return np.linalg.norm(points - start - share[:, None] * along, axis=1)
