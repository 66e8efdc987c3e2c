"""The borders of the IASLC map (Rusch 2009), one rule each. docs/stations.md sets them out.

A rule says, for each of many points, on which side of its border the point lies. x grows to the
patient's left, y to the back and z to the head.
"""

import numpy as np

from pipeline.anatomy.bronchi import Hilum
from pipeline.options import Side
from pipeline.stations.course import Course
from pipeline.stations.landmarks import Landmarks

# The IASLC text gives no distances. These are our conventions, set on 24 model-labelled scans.
INLET_HALF_WIDTH_MM = 36  # further from the trachea and above the manubrium is supraclavicular
TRACHEAL_WALL_MM = 2
PARATRACHEAL_MM = 10  # what lies this near the trachea is never 3A, nor lateral to the arch
PRECARINAL_HALF_WIDTH_MM = 8
PRECARINAL_BELOW_CARINA_MM = 4
LIGAMENTUM_HALF_WIDTH_MM = 2
WINDOW_BEHIND_ASCENDING_AXIS_MM = 13  # about the back wall
AORTIC_WALL_MM = 2
ARTERIAL_SHOULDER_MM = 4
BRONCHIAL_RADIUS_MM = 6
LOBAR_RADIUS_MM = 4
SUBCARINAL_AHEAD_MM = 20
PARAESOPHAGEAL_MM = 7
INTERLOBAR_REACH_MM = 25
RIGHT_SPUR_MM = 9  # lateral to the fork of the centre lines
LEFT_FORK_MM = (4, 8)  # the spur lies lateral to the centre lines' fork; 11L reaches above it
HILAR_BEYOND_UPPER_ORIGIN_MM = 16
HILAR_REACH_MM = 32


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
        """4L over 10L."""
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
        # Lower down, the lumen leans into the left main bronchus.
        return self.x > self.at.trachea.left(self.z) - TRACHEAL_WALL_MM * self.below_arch()

    def behind_trachea(self) -> np.ndarray:
        """3P from 2 and 4."""
        return self.y > self.at.trachea.back(self.z) + TRACHEAL_WALL_MM

    def retrotracheal(self) -> np.ndarray:
        """Straight behind the trachea, 3P reaches up to the apex of the chest."""
        trachea = self.at.trachea
        within = _aside_mm(self.x, self.z, trachea) < TRACHEAL_WALL_MM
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
        trachea = self.at.trachea
        from_lumen_mm = np.hypot(self.x - trachea.x(z), self.y - trachea.y(z))
        pretracheal = from_lumen_mm < trachea.y(z) - trachea.front(z) + PARATRACHEAL_MM
        return (self.y < middle_y + rightward + leftward * self.above_arch()) & ~pretracheal

    # Around the aorta.

    def lateral_to_arch(self) -> np.ndarray:
        """6 from 4L and 3P: the arch's own axis, seen from above."""
        return self.x > np.interp(self.y, self.at.arch_axis_mm[:, 1], self.at.arch_axis_mm[:, 0])

    def beside_ascending_aorta(self) -> np.ndarray:
        """6 from 3A: left of the aorta's axis, behind a line forwards and left from its front."""
        aorta = self.at.ascending_aorta
        left_mm = self.x - aorta.x(self.z)
        return (left_mm > 0) & (aorta.front(self.z) - self.y < AORTIC_WALL_MM + left_mm / 3)

    def behind_ascending_aorta(self) -> np.ndarray:
        """5 from 6, below the arch."""
        level = min(self.at.arch_underside_mm, self.at.pulmonary_artery_top_mm)
        return self.y > self.at.ascending_aorta.y(level) + WINDOW_BEHIND_ASCENDING_AXIS_MM

    def lateral_to_ligamentum(self) -> np.ndarray:
        """5 from 4L. It hangs from the arch, so what is lateral to the arch is lateral to it."""
        lateral = self.x > self.at.ligamentum_lps_mm[0] - LIGAMENTUM_HALF_WIDTH_MM
        clear = self.x > self.at.trachea.left(self.z) + PARATRACHEAL_MM
        return lateral | (self.lateral_to_arch() & clear & ~self.behind_trachea())

    def on_pulmonary_artery(self) -> np.ndarray:
        """5 over 10L: the artery's upper rim, which slopes; a node on its shoulder rests on it."""
        shoulder = np.interp(self.y, *self.at.pulmonary_rim_mm.T) - ARTERIAL_SHOULDER_MM
        ahead_of_bronchus = self.y < self.at.carina_lps_mm[1] + BRONCHIAL_RADIUS_MM
        return self.z >= np.where(ahead_of_bronchus, shoulder, self.at.pulmonary_artery_top_mm)

    # Below the carina.

    def between_bronchi(self) -> np.ndarray:
        """7 from 10 and 11: under the main bronchi and the intermedius, seen from the front."""
        x, y, z = self._bronchial_arch()
        ahead_mm = np.interp(self.x, x, y) - self.y
        # What lies on a bronchus's front wall is hilar, so there the roof is its lower wall.
        lowered_mm = BRONCHIAL_RADIUS_MM * (ahead_mm > BRONCHIAL_RADIUS_MM / 2)
        under = self.z < np.interp(self.x, x, z, -np.inf, -np.inf) - lowered_mm
        return under & (ahead_mm < SUBCARINAL_AHEAD_MM)

    def left_of_esophageal_midline(self) -> np.ndarray:
        """8L and 9L from 8R and 9R."""
        return self.x > self.at.esophagus.x(self.z)

    def beside_esophagus(self) -> np.ndarray:
        """8 from 9, and 3P and 8 from 10: near its wall, or between it and the spine."""
        esophagus, z = self.at.esophagus, self.z
        aside_mm = _aside_mm(self.x, z, esophagus)
        behind_mm = np.maximum(self.y - esophagus.back(z), 0)
        return aside_mm <= PARAESOPHAGEAL_MM + 2 * behind_mm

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
        under_upper_lobe = self.z < np.interp(self.x, x, z) - LOBAR_RADIUS_MM
        wall = np.interp(self.z, [lower[2], upper[2]], [lower[0], upper[0] - RIGHT_SPUR_MM])
        return near & under_upper_lobe & (self.x < wall)

    def hilar(self, hilum: Hilum) -> np.ndarray:
        """10 from 12: beside the main bronchus and the hilar vessels, short of the lobes."""
        outward = 1 if hilum.side is Side.LEFT else -1
        return (self.x - hilum.upper_origin_lps_mm[0]) * outward < HILAR_BEYOND_UPPER_ORIGIN_MM

    def over_main_bronchus(self, hilum: Hilum) -> np.ndarray:
        """Lung wraps round the hilar arteries here, so 10 may seem to lie within it."""
        origin = hilum.upper_origin_lps_mm
        away_mm = _from_segment_mm(self.points_lps_mm, self.at.carina_lps_mm, origin)
        return (self.z > origin[2]) & (away_mm < HILAR_REACH_MM)

    def _bronchial_arch(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and z from the right lower lobe's origin, over the carina, to the left one's."""
        right, left, carina = self.at.right_hilum, self.at.left_hilum, self.at.carina_lps_mm
        corners = right.lower_origin_lps_mm, right.upper_origin_lps_mm, carina
        x, y, z = np.array([*corners, left.lower_origin_lps_mm]).T
        return np.maximum.accumulate(x), y, z


def _aside_mm(x: np.ndarray, z: np.ndarray, course: Course) -> np.ndarray:
    """How far to the right or left of a structure's walls; negative in line with it."""
    return np.maximum(x - course.left(z), course.right(z) - x)


def _ramp(x: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    return np.clip((x - start) / np.maximum(stop - start, 1), 0, 1)


def _from_segment_mm(points: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    along = stop - start
    share = np.clip((points - start) @ along / max(along @ along, 1), 0, 1)
    return np.linalg.norm(points - start - share[:, None] * along, axis=1)
