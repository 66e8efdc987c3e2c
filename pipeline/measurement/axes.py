"""RECIST 1.1 axes: in a slice, the longest diameter and the longest chord at right angles to it."""

from dataclasses import dataclass

import numpy as np

from pipeline.findings import Point
from pipeline.measurement.contour import LEVEL, outlines
from pipeline.volume import Grid, Volume


@dataclass(frozen=True, kw_only=True)
class Axes:
    short_mm: float
    long_mm: float
    short_ends_lps_mm: tuple[Point, Point]
    long_ends_lps_mm: tuple[Point, Point]
    slice_index: int


def measure_axes(membership: Volume) -> Axes | None:
    """The axes on the slice with the largest short axis; None if nothing reaches the contour level.

    `membership` is a float membership or a mask, on the scan's own slices.
    """
    inside = membership.array > LEVEL
    areas = inside.sum((1, 2))
    best = None
    for index in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)].tolist():
        rows, columns = (np.flatnonzero(inside[index].any(axis)) for axis in (1, 0))
        low = np.maximum([rows[0] - 1, columns[0] - 1], 0)
        plane = membership.array[index, low[0] : rows[-1] + 2, low[1] : columns[-1] + 2]
        if best and np.hypot(*(plane.shape * membership.grid.spacing_mm[1:])) < best.short_mm:
            continue
        for ring in outlines(plane):
            axes = _ring_axes(ring + low, index, membership.grid)
            if best is None or axes.short_mm > best.short_mm:
                best = axes
    return best


def as_point(lps_mm: np.ndarray) -> Point:
    """Rounded to a hundredth of a millimetre, to keep stored findings readable."""
    x, y, z = lps_mm.round(2).tolist()
    return x, y, z


def _ring_axes(ring: np.ndarray, slice_index: int, grid: Grid) -> Axes:
    in_plane = grid.steps_lps_mm[1:]
    to_mm = np.linalg.cholesky(in_plane @ in_plane.T)  # true lengths, however the plane is tilted
    points = ring @ to_mm @ np.array([1, 1j])
    spans = np.abs(points[:, None] - points)
    start, end = points[list(np.unravel_index(spans.argmax(), spans.shape))]
    direction = (end - start) / abs(end - start)
    chord = start + direction * _longest_upright_chord((points - start) / direction)

    ends = np.array([*chord, start, end])
    pixels = np.column_stack([ends.real, ends.imag]) @ np.linalg.inv(to_mm)
    a, b, c, d = map(as_point, grid.to_lps(np.insert(pixels, 0, slice_index, axis=1)))
    return Axes(
        short_mm=float(abs(chord[1] - chord[0])),
        long_mm=float(abs(end - start)),
        short_ends_lps_mm=(a, b),
        long_ends_lps_mm=(c, d),
        slice_index=slice_index,
    )


def _longest_upright_chord(ring: np.ndarray) -> np.ndarray:
    """Both ends of the longest chord of constant real part that stays inside the complex ring.

    A polygon's longest chord passes through a corner, so only those lines are tried.
    """
    lines = np.unique(ring.real)
    following = np.roll(ring, -1)
    line, edge = np.nonzero((ring.real > lines[:, None]) != (following.real > lines[:, None]))
    step = (following - ring)[edge]
    cuts = ring[edge] + step * (lines[line] - ring[edge].real) / step.real
    chords = cuts[np.lexsort((cuts.imag, line))].reshape(-1, 2)  # in, out, in, out along each line
    return chords[np.diff(chords.imag).argmax()]
