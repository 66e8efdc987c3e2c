"""Sub-pixel outlines of one slice. A ring is a polygon of (row, column) points, each once."""

import numpy as np
from skimage.measure import find_contours

LEVEL = 0.5  # the contour of a membership
# A binary outline is smoothed over about this many pixels of its length. The steps of a flat
# border can be that far apart, and it is their spacing that tells where the border runs.
STEP_SMOOTHING_PIXELS = 5.0
SMOOTHING_ROUNDS = 3
SMALLEST_SMOOTHED_RING = 12  # points; a speck of a few pixels has no shape to recover


def outlines(plane: np.ndarray) -> list[np.ndarray]:
    """The outer rings at `LEVEL`. Holes are left out: calipers span a fatty or necrotic centre."""
    padded = np.pad(plane.astype(np.float64), 1)
    rings = find_contours(padded, LEVEL, fully_connected="high", positive_orientation="high")
    outer = [ring[:-1] - 1 for ring in rings if _signed_area(ring) > 0]
    if np.any((padded > 0) & (padded < 1)):
        return outer
    return [_without_steps(ring) for ring in outer]


def _signed_area(ring: np.ndarray) -> float:
    return float(ring[:-1, 0] @ ring[1:, 1] - ring[:-1, 1] @ ring[1:, 0]) / 2


def _without_steps(ring: np.ndarray) -> np.ndarray:
    """A smooth ring that still parts the mask's pixel centres from the others.

    The outline of a binary mask has each point midway between a pixel inside and one outside,
    which can put a diameter off by a whole pixel. Blurring the mask shrinks small nodes instead.
    Here each point slides between its two pixels to meet a smooth curve through its neighbours.
    """
    if len(ring) < SMALLEST_SMOOTHED_RING:
        return ring
    slide = (ring % 1 != 0).astype(float)  # along the coordinate that lies between two pixels
    points = ring
    for _ in range(SMOOTHING_ROUNDS):
        guide, tangent = _smooth(points)
        normal = tangent[:, ::-1] * [1, -1]
        gap, rate = ((guide - ring) * normal).sum(1), (slide * normal).sum(1)
        shift = np.divide(gap, rate, out=np.zeros(len(ring)), where=rate != 0)
        points = ring + slide * shift.clip(-0.5, 0.5)[:, None]
    return points


def _smooth(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and tangents of a low-pass curve that leaves any ellipse as it is.

    An ellipse is a single harmonic of the arc length that it has once stretched into a circle.
    """
    steps = np.roll(points, -1, 0) - points
    lengths = np.linalg.norm(steps, axis=1)
    stretched = np.linalg.norm(steps @ _rounding_stretch(points), axis=1)
    phase = (np.cumsum(stretched) - stretched) / stretched.sum()
    share = (stretched + np.roll(stretched, 1)) / 2 / stretched.sum()

    width = lengths.sum() / (2 * np.pi * STEP_SMOOTHING_PIXELS)  # of the filter, in harmonics
    harmonics = np.arange(1, 2 + np.ceil(3 * width))
    gain = np.exp(-0.5 * ((harmonics - 1) / width) ** 2)
    waves = np.exp(2j * np.pi * np.outer(phase, harmonics))
    centre = share @ points
    amplitudes = 2 * gain[:, None] * (waves.conj().T @ (share[:, None] * (points - centre)))
    return centre + (waves @ amplitudes).real, (waves * 1j * harmonics @ amplitudes).real


def _rounding_stretch(ring: np.ndarray) -> np.ndarray:
    """The linear map that gives the enclosed area equal moments in all directions."""
    here, following = ring, np.roll(ring, -1, 0)
    areas = here[:, 0] * following[:, 1] - here[:, 1] * following[:, 0]
    weights, both = areas / areas.sum(), here + following
    centre = weights @ both / 3
    moments = sum((corner.T * weights) @ corner for corner in (here, following, both)) / 12
    variances, axes = np.linalg.eigh(moments - np.outer(centre, centre))
    return axes / np.sqrt(np.maximum(variances, 1 / 12))  # no thinner than one pixel
