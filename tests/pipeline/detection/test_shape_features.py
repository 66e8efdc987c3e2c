import numpy as np
import pytest

from pipeline.detection.shape_features import blobness, circular_transform, object_scale_mm

SPACING_MM = 2.0
Z, Y, X = (np.indices((25, 25, 25)) - 12) * SPACING_MM
CENTRE, OFF_CENTRE = [12, 12, 12], [12, 12, 14]


def image(distance_mm, radius_mm=7.0):
    return np.interp(distance_mm, [radius_mm - 1, radius_mm + 1], [50, -90]).astype(np.float32)


BALL = np.sqrt(X**2 + Y**2 + Z**2)


@pytest.mark.parametrize("radius_mm", [5, 9, 13])
def test_object_scale_is_the_radius_of_a_ball(radius_mm):
    scale_mm = object_scale_mm(image(BALL, radius_mm), np.array([CENTRE]), SPACING_MM)
    assert scale_mm == pytest.approx([radius_mm], abs=SPACING_MM)


def test_blobness_prefers_a_ball_to_a_tube_a_sheet_and_a_hollow():
    shapes = image(BALL), image(np.hypot(X, Y)), image(np.abs(X)), -image(BALL)
    ball, *others = (
        blobness(hu, np.array([CENTRE]), SPACING_MM, np.array([7.0]))[0] for hu in shapes
    )
    assert ball > 0.3
    assert max(others) < ball / 10


def test_the_circular_transform_peaks_at_the_centre_of_a_ball():
    centre, off = circular_transform(image(BALL), np.array([CENTRE, OFF_CENTRE]), SPACING_MM)
    assert centre > 1.5 * off
