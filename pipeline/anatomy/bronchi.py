"""The bronchial tree, named by its branching."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np

from pipeline.anatomy.centreline import Branch, trace
from pipeline.anatomy.chest import Chest
from pipeline.options import Side

ROOT_ABOVE_CARINA_MM = 12
MAX_UNFORKED_MM = 20
SAME_FORK_MM = 5  # two forks this close are one that divides in three


class Order(IntEnum):
    MAIN = 0
    INTERMEDIATE = 1
    LOBAR = 2
    SEGMENTAL = 3
    SUBSEGMENTAL = 4


@dataclass(frozen=True, eq=False)
class Bronchus:
    name: str  # a segmental or smaller bronchus bears its lobe's name
    order: Order
    points_lps_mm: np.ndarray
    seen: bool = True  # False: blocked or blurred, and drawn where it usually lies


@dataclass(frozen=True, eq=False)
class Hilum:
    """One side's bronchi. On the left, both origins are the end of the main bronchus."""

    side: Side
    upper_origin_lps_mm: np.ndarray  # where the upper-lobe bronchus leaves
    lower_origin_lps_mm: np.ndarray  # where the lower-lobe bronchus begins
    bronchi: tuple[Bronchus, ...]

    @property
    def upper_lobe_lps_mm(self) -> np.ndarray:
        """The upper-lobe bronchus, up to its first fork."""
        return next(b for b in self.bronchi if b.order is Order.LOBAR).points_lps_mm

    def points_lps_mm(self, order: Order) -> np.ndarray:
        chosen = [bronchus.points_lps_mm for bronchus in self.bronchi if bronchus.order is order]
        return np.vstack([np.empty((0, 3)), *chosen])


@dataclass(frozen=True)
class _Lobe:
    """How a lobar bronchus is told from the other branches of its side's trunk."""

    name: str
    origin_mm: tuple[float, float, float]  # typical, from the carina: a median of 24 patients
    heading: tuple[float, float, float]  # typical direction, from the origin


TOLERANCE_MM = 22  # around the typical origin
MIN_HEADING_COSINE = 0.45
TYPICAL_LOBAR_MM = 14
RIGHT_UPPER = _Lobe("right upper lobe", (-16, 1, -9), (-0.95, 0, 0.3))
MIDDLE = _Lobe("middle lobe", (-29, 5, -39), (-0.35, -0.85, -0.4))
RIGHT_LOWER = _Lobe("right lower lobe", MIDDLE.origin_mm, (-0.4, 0.3, -0.87))
LEFT_UPPER = _Lobe("left upper lobe", (39, 5, -23), (0.8, -0.45, 0.4))
LEFT_LOWER = _Lobe("left lower lobe", LEFT_UPPER.origin_mm, (0.5, 0.4, -0.77))


def name_bronchi(chest: Chest) -> tuple[Hilum, Hilum]:
    """The right and the left hilum."""
    carina = chest.carina_lps_mm
    tree = trace(chest.bronchi, carina + np.array([0, 0, ROOT_ABOVE_CARINA_MM]))
    right, left = (_trunk(tree, carina, outward) for outward in (-1, 1))
    return _right_hilum(right, carina), _left_hilum(left, carina)


def _trunk(tree: Branch, carina: np.ndarray, outward: int) -> list[Branch]:
    """The branches from the trachea to the lowest tip on one side; none if it has no bronchus."""

    def depth_mm(branch: Branch) -> float:
        offsets = branch.all_points_lps_mm - carina
        offsets = offsets[offsets[:, 0] * outward > 0]
        return float((offsets @ [0, 0.4, -1]).max(initial=-np.inf))  # the lower lobes lie behind

    trunk = [tree]
    while trunk[-1].children:
        trunk.append(max(trunk[-1].children, key=depth_mm))
    return trunk if depth_mm(trunk[-1]) > 0 else []


def _take_off(
    trunk: list[Branch], lobe: _Lobe, carina: np.ndarray
) -> tuple[Branch | None, np.ndarray, list[Branch]]:
    """The lobe's bronchus if it is seen, its origin, and the trunk beyond.

    It is the largest side branch that starts and heads as the lobe's usually does. Failing that,
    the origin is the trunk's point nearest to the typical one, or else the typical one itself.
    """
    typical, found = carina + lobe.origin_mm, []
    for place, (parent, onward) in enumerate(pairwise(trunk), start=1):
        origin = parent.points_lps_mm[-1]
        for branch in parent.children:
            heading = branch.all_points_lps_mm.mean(0) - origin
            heads = heading @ lobe.heading > MIN_HEADING_COSINE * np.linalg.norm(heading)
            if heads and branch is not onward and np.linalg.norm(origin - typical) < TOLERANCE_MM:
                found.append((branch, origin, trunk[place:]))
    if found:
        return max(found, key=lambda take_off: len(take_off[0].all_points_lps_mm))
    gaps_mm = [np.linalg.norm(branch.points_lps_mm - typical, axis=1) for branch in trunk]
    nearest_mm = min(map(min, gaps_mm), default=np.inf)
    if nearest_mm > TOLERANCE_MM or nearest_mm == gaps_mm[-1][-1]:  # the trunk ends before it
        return None, typical, []
    place = int(np.argmin([gaps.min() for gaps in gaps_mm]))
    rest = Branch(trunk[place].points_lps_mm[gaps_mm[place].argmin() :], trunk[place].children)
    return None, rest.points_lps_mm[0], [rest, *trunk[place + 1 :]]


def _right_hilum(trunk: list[Branch], carina: np.ndarray) -> Hilum:
    upper, upper_origin, onward = _take_off(trunk, RIGHT_UPPER, carina)
    middle, lower_origin, lower = _take_off(onward, MIDDLE, carina)
    bronchi = (
        Bronchus("right main", Order.MAIN, _line(carina, upper_origin), bool(trunk)),
        Bronchus(
            "intermedius", Order.INTERMEDIATE, _line(upper_origin, lower_origin), bool(onward)
        ),
        *_lobe(RIGHT_UPPER, upper, upper_origin),
        *_lobe(MIDDLE, middle, lower_origin),
        *_lobe(RIGHT_LOWER, lower[0] if lower else None, lower_origin, divisions=1),
    )
    return Hilum(Side.RIGHT, upper_origin, lower_origin, bronchi)


def _left_hilum(trunk: list[Branch], carina: np.ndarray) -> Hilum:
    upper, origin, lower = _take_off(trunk, LEFT_UPPER, carina)
    bronchi = (
        Bronchus("left main", Order.MAIN, _line(carina, origin), bool(trunk)),
        *_lobe(LEFT_UPPER, upper, origin, divisions=1),
        *_lobe(LEFT_LOWER, lower[0] if lower else None, origin, divisions=1),
    )
    return Hilum(Side.LEFT, origin, origin, bronchi)


def _lobe(
    lobe: _Lobe, branch: Branch | None, origin: np.ndarray, *, divisions: int = 0
) -> Iterator[Bronchus]:
    """A lobe's bronchi. After a division (lingula, basal trunk) the larger part is still lobar."""
    if branch is None:
        end = origin + TYPICAL_LOBAR_MM * np.array(lobe.heading)
        yield Bronchus(lobe.name, Order.LOBAR, _line(origin, end), seen=False)
        return
    pending = [(branch, Order.LOBAR, divisions)]
    while pending:
        branch, order, divisions = pending.pop()
        points = branch.points_lps_mm
        if not branch.children:  # it may have forked unseen, so only its start has this order
            points = points[np.linalg.norm(points - points[0], axis=1) <= MAX_UNFORKED_MM]
        yield Bronchus(lobe.name, order, points)
        same_fork = order > Order.LOBAR and np.linalg.norm(points[-1] - points[0]) < SAME_FORK_MM
        next_order = order if same_fork else Order(min(order + 1, Order.SUBSEGMENTAL))
        by_size = sorted(branch.children, key=lambda child: -len(child.all_points_lps_mm))
        for rank, child in enumerate(by_size):
            pending.append((child, order if divisions and not rank else next_order, 0))


def _line(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return np.linspace(start, end, 2 + int(np.linalg.norm(end - start) / 2))
