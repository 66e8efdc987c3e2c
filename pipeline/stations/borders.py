"""The borders of the IASLC map (Rusch 2009), one rule each. docs/stations.md sets them out.

A rule says, for each of many points, which side of the border it lies on. x grows to the
patient's left, y to the back and z to the head.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.anatomy.bronchi import Hilum, Order
from pipeline.options import Side
from pipeline.stations.landmarks import Landmarks

# Where the IASLC text gives no distance, these are our conventions.
PRECARINAL_HALF_WIDTH_MM = 8
PRECARINAL_BELOW_CARINA_MM = 4
LIGAMENTUM_HALF_WIDTH_MM = 2
WINDOW_BEHIND_ASCENDING_AXIS_MM = 6  # where the para-aortic fat gives way to the subaortic
AORTIC_FRONT_MM = 3  # a node this near the aorta's front wall still lies beside the aorta
RETROTRACHEAL_CLEARANCE_MM = 1
SUBCARINAL_AHEAD_MM = 20
PARAESOPHAGEAL_MM = 10
INTERLOBAR_REACH_MM = 25
LEFT_INTERLOBAR_ABOVE_FORK_MM = 8
HILAR_REACH_MM = 32


@dataclass(frozen=True, eq=False)
class Borders:
    at: Landmarks
    points_lps_mm: np.ndarray

    @property
    def x(self) -> np.ndarray:
        return self.points_lps_mm[:, 0]

    @property
    def y(self) -> np.ndarray:
        return self.points_lps_mm[:, 1]

    @property
    def z(self) -> np.ndarray:
        return self.points_lps_mm[:, 2]

    # Levels, from the top down.

    def above_inlet(self) -> np.ndarray:
        """1 over 2 and 3: the plane from the top of the manubrium back to the lung's apex."""
        inlet = self.at.inlet
        notch = inlet.manubrium_top_mm
        apex = np.where(self.left_of_tracheal_midline(), inlet.left_apex_mm, inlet.right_apex_mm)
        span = [inlet.sternum.back(notch), self.at.spine.y(inlet.right_apex_mm)]
        return self.z > notch + np.interp(self.y, span, [0, 1]) * np.maximum(apex - notch, 0)

    def above_vein_crossing(self) -> np.ndarray:
        """2R over 4R: where the left brachiocephalic vein's lower edge crosses the trachea."""
        return self.z > self.at.vein_crossing_mm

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
        """The bottom of 3A and 3P."""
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
        trachea = self.at.trachea
        # Nodes sit on the round front wall, which turns left before its widest point.
        turn = np.where(self.y < trachea.front(self.z) + 4, 0.5, 0)
        return self.x > trachea.left(self.z) * (1 - turn) + trachea.x(self.z) * turn

    def behind_trachea(self) -> np.ndarray:
        """3P from 2 and 4: the membranous wall."""
        return self.y > self.at.trachea.back(self.z) + RETROTRACHEAL_CLEARANCE_MM

    def precarinal(self) -> np.ndarray:
        """Straight ahead of the carina is station 4, even below the azygos arch."""
        x, y, z = self.at.carina_lps_mm
        central = np.abs(self.x - x) <= PRECARINAL_HALF_WIDTH_MM
        return central & (self.y < y) & (self.z >= z - PRECARINAL_BELOW_CARINA_MM)

    def ahead_of_great_vessels(self) -> np.ndarray:
        """3A from 2 and 4: the vena cava's front wall, through the arteries, to the left carotid."""
        z, veins, arteries = self.z, self.at.right_veins, self.at.front_arteries
        left_x = np.where(self.above_arch(), self.at.left_carotid.x(z), arteries.x(z))
        left_y = np.where(self.above_arch(), self.at.left_carotid.y(z), arteries.y(z))
        rightward = _ramp(self.x, veins.x(z), arteries.x(z))
        leftward = _ramp(self.x, arteries.x(z), left_x)
        right_y = veins.front(z) + (veins.y(z) - veins.front(z)) / 2
        line = right_y + rightward * (arteries.y(z) - right_y) + leftward * (left_y - arteries.y(z))
        return self.y < line

    # Around the aorta.

    def lateral_to_arch(self) -> np.ndarray:
        """6 from 4L and 3P: the arch's own axis, seen from above."""
        return self.x > np.interp(self.y, self.at.arch_axis_mm[:, 1], self.at.arch_axis_mm[:, 0])

    def lateral_to_ligamentum(self) -> np.ndarray:
        """5 from 4L."""
        return self.x > self.at.ligamentum_lps_mm[0] - LIGAMENTUM_HALF_WIDTH_MM

    def beside_ascending_aorta(self) -> np.ndarray:
        """6 from 3A: left of the aorta's axis, and no further forward than its front wall."""
        aorta = self.at.ascending_aorta
        return (self.x > aorta.x(self.z)) & (self.y > aorta.front(self.z) - AORTIC_FRONT_MM)

    def behind_ascending_aorta(self) -> np.ndarray:
        """5 from 6, below the arch."""
        return self.y > self.at.ascending_aorta.y(self.z) + WINDOW_BEHIND_ASCENDING_AXIS_MM

    def beside_pulmonary_trunk(self) -> np.ndarray:
        """Ahead of the left pulmonary artery's origin, 5 runs on below the artery's top."""
        return self.y < self.at.ligamentum_lps_mm[1] - 8

    # Below the carina.

    def between_bronchi(self) -> np.ndarray:
        """7 from 10 and 11: under the main bronchi and the intermedius, seen from the front."""
        right, left, carina = self.at.right_hilum, self.at.left_hilum, self.at.carina_lps_mm
        roof = np.array(
            [right.lower_origin_lps_mm, right.upper_origin_lps_mm, carina, left.lower_origin_lps_mm]
        )
        x = np.maximum.accumulate(roof[:, 0])
        under = self.z < np.interp(self.x, x, roof[:, 2], -np.inf, -np.inf)
        return under & (self.y > np.interp(self.x, x, roof[:, 1]) - SUBCARINAL_AHEAD_MM)

    def left_of_esophageal_midline(self) -> np.ndarray:
        """8L and 9L from 8R and 9R."""
        return self.x > self.at.esophagus.x(self.z)

    def beside_esophagus(self) -> np.ndarray:
        """8 from 9 and 10."""
        esophagus = self.at.esophagus
        aside = np.maximum(self.x - esophagus.left(self.z), esophagus.right(self.z) - self.x)
        return (aside <= PARAESOPHAGEAL_MM) | (self.y > esophagus.back(self.z))

    def near_hilum(self) -> np.ndarray:
        """10 to 14 from 8 and 9: out beyond the origin of the lower-lobe bronchus."""
        right, left = (h.lower_origin_lps_mm for h in (self.at.right_hilum, self.at.left_hilum))
        esophagus, z = self.at.esophagus, self.z
        return (
            self.x
            < np.minimum(
                right[0], esophagus.right(z) - PARAESOPHAGEAL_MM - 12 * self.below_inferior_vein()
            )
        ) | (
            self.x
            > np.maximum(
                left[0], esophagus.left(z) + PARAESOPHAGEAL_MM + 12 * self.below_inferior_vein()
            )
        )

    def interlobar(self, hilum: Hilum) -> np.ndarray:
        """11 from 10 and 12: in the angles between the lobar bronchi."""
        upper, lower = hilum.upper_origin_lps_mm, hilum.lower_origin_lps_mm
        near = _from_segment_mm(self.points_lps_mm, upper, lower) <= INTERLOBAR_REACH_MM
        if hilum.side is Side.LEFT:
            return near & (self.x > upper[0]) & (self.z < upper[2] + LEFT_INTERLOBAR_ABOVE_FORK_MM)
        lobar = hilum.bronchi[2].points_lps_mm
        under_upper_lobe = self.z < lobar[:, 2].mean() - 2
        lateral = self.x < np.interp(self.z, [lower[2], upper[2]], [lower[0], upper[0]]) - 6
        return near & lateral & under_upper_lobe

    def hilar(self, hilum: Hilum) -> np.ndarray:
        """10 from 12: beside the main bronchus and the hilar vessels, short of the lobes."""
        outward = 1 if hilum.side is Side.LEFT else -1
        beyond_mm = (self.x - hilum.upper_origin_lps_mm[0]) * outward
        return beyond_mm < 16


def _ramp(x: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    return np.clip((x - start) / np.maximum(stop - start, 1), 0, 1)


def _from_segment_mm(points: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    along = stop - start
    share = np.clip((points - start) @ along / max(along @ along, 1), 0, 1)
    return np.linalg.norm(points - start - share[:, None] * along, axis=1)
