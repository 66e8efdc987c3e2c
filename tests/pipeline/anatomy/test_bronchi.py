from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.anatomy.bronchi import Order, name_bronchi
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import points_of

RIGHT_UPPER, RIGHT_LOWER, LEFT_FORK = (-18, 0, -8), (-30, 4, -42), (42, 6, -26)
TUBES = {
    "trachea": ((0, 0, 34), (0, 0, 6), 8),
    "right main": ((0, 0, 6), RIGHT_UPPER, 6),
    "right upper": (RIGHT_UPPER, (-38, 0, -2), 4),
    "apical": ((-38, 0, -2), (-42, 0, 30), 2),
    "anterior": ((-38, 0, -2), (-48, -22, -2), 2),
    "subsegment": ((-40, 0, 14), (-56, 8, 18), 1.6),
    "intermedius": (RIGHT_UPPER, RIGHT_LOWER, 5),
    "middle": (RIGHT_LOWER, (-38, -20, -50), 3),
    "right lower": (RIGHT_LOWER, (-40, 14, -70), 4),
    "left main": ((0, 0, 6), LEFT_FORK, 5),
    "left upper": (LEFT_FORK, (60, -4, -16), 4),
    "left lower": (LEFT_FORK, (56, 18, -56), 4),
}


def hila(*without):
    grid = Grid.covering((-65, -30, -75), (70, 30, 35), 1.5)
    points, lumen = points_of(grid), np.zeros(grid.shape, bool)
    for name, (start, stop, radius_mm) in TUBES.items():
        along = np.subtract(stop, start)
        share = ((points - start) @ along / (along @ along)).clip(0, 1)
        if name not in without:
            lumen |= np.linalg.norm(points - start - share[..., None] * along, axis=-1) < radius_mm
    return name_bronchi(SimpleNamespace(bronchi=Volume(lumen, grid), carina_lps_mm=np.zeros(3)))


def seen(hilum, order):
    return {b.name for b in hilum.bronchi if b.seen and b.order is order}


def test_the_lobar_bronchi_are_named_where_they_branch():
    right, left = hila()
    assert seen(right, Order.LOBAR) == {"right upper lobe", "middle lobe", "right lower lobe"}
    assert seen(left, Order.LOBAR) == {"left upper lobe", "left lower lobe"}
    assert right.upper_origin_lps_mm == pytest.approx(RIGHT_UPPER, abs=5)
    assert right.lower_origin_lps_mm == pytest.approx(RIGHT_LOWER, abs=5)
    assert left.upper_origin_lps_mm == pytest.approx(LEFT_FORK, abs=5)
    assert seen(right, Order.SEGMENTAL) == seen(right, Order.SUBSEGMENTAL) == {"right upper lobe"}


def test_a_blocked_upper_lobe_does_not_pass_its_name_to_the_middle_lobe():
    right, _ = hila("right upper", "apical", "anterior", "subsegment")
    assert seen(right, Order.LOBAR) == {"middle lobe", "right lower lobe"}


def test_a_missing_main_bronchus_is_drawn_where_it_usually_lies():
    _, left = hila("left main", "left upper", "left lower")
    assert not seen(left, Order.LOBAR)
    assert left.upper_origin_lps_mm == pytest.approx(LEFT_FORK, abs=8)
