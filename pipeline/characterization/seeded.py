"""Segment a node from one point inside it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.special import expit

from pipeline.characterization.rays import REACH_MM, directions, fit_surface, sample_rays
from pipeline.measurement.contour import LEVEL
from pipeline.measurement.masks import filled, trimmed
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume

AIR_BELOW_HU = -200
FAT_BELOW_HU = -30  # the usual upper limit of adipose tissue
DENSE_ABOVE_HU = 220  # no soft tissue enhances this much
DENSE_TISSUE = "bone or a vessel full of contrast"
WINDOW_HU = (-150, 350)  # so that air and bone do not bleed into their neighbours
WORK_SPACING_MM = (2.0, 0.8, 0.8)  # finer scans are averaged: cost must not follow resolution
CLICK_RADIUS_MM = 2.0
BORDER_WIDTH_MM = 0.5
CALCIFIED_MAX_MM = 33.0  # anything dense and longer is bone or a vessel
SMOOTHING_MM = 0.7  # a Gaussian: on the labelled nodes the paper's diffusion did no better
GROW_MM = 0.3  # the rays stop at the first sign of a border, a little inside it
BORDER_RISE_HU = 100  # from fat to node
# The share of level rays that meet dense tissue before fat. From a vertebra it is 0.7 or more,
# from a labelled node 0.57 at most.
MARROW_ENCLOSURE = 0.65


def segment_at(
    scan: Volume,
    seed_lps_mm: ArrayLike,
    *,
    keep_out: Volume | None = None,
    expected_short_axis_mm: float | None = None,
) -> Volume:
    """The node's membership on a crop of the scan's grid: one piece, its contour at 0.5.

    `keep_out` is a mask, on any grid, of what is known to be something else. A point inside it
    overrules it.
    """
    seed = np.asarray(seed_lps_mm, float)
    if not scan.grid.holds(seed):
        raise Refusal(Code.BAD_REVIEW, "The point lies outside the scan.")
    near = scan.around(seed, REACH_MM)
    seed_hu = _median_around(near, seed)
    if seed_hu < FAT_BELOW_HU:
        tissue = "air or lung" if seed_hu < AIR_BELOW_HU else "fat"
        raise _not_a_node(tissue, seed_hu)
    if seed_hu > DENSE_ABOVE_HU:
        return _calcified_node(near, seed, seed_hu)
    if _enclosure(near, seed) > MARROW_ENCLOSURE:
        raise _not_a_node(DENSE_TISSUE, seed_hu)

    ct = _smoothed(near)
    radius_mm = expected_short_axis_mm and expected_short_axis_mm / 2
    surface = fit_surface(ct, seed, seed_hu, _blocked(keep_out, ct.grid, seed), radius_mm)
    part = near.around([*surface.points_lps_mm, seed], margin_mm=2.0)
    inside = expit((surface.depth_mm(part.grid) + GROW_MM) / BORDER_WIDTH_MM)
    solid = LEVEL + (ct.linear(part.grid).array - FAT_BELOW_HU) / BORDER_RISE_HU
    return _piece_nearest(part.with_array(np.minimum(inside, _with_hilum(solid))), seed, seed_hu)


def _not_a_node(tissue: str, hu: float) -> Refusal:
    message = f"The point lies in {tissue} ({hu:.0f} HU). Choose the middle of the node."
    return Refusal(Code.BAD_REVIEW, message)


def _median_around(volume: Volume, lps_mm: np.ndarray) -> float:
    last = np.array(volume.grid.shape) - 1
    z, y, x = np.rint(volume.grid.to_index(lps_mm)).astype(int).clip(0, last)
    rows, columns = np.ogrid[: volume.grid.shape[1], : volume.grid.shape[2]]
    _, row_mm, column_mm = volume.grid.spacing_mm
    disc = np.hypot((rows - y) * row_mm, (columns - x) * column_mm) <= CLICK_RADIUS_MM
    return float(np.median(volume.array[z][disc]))


def _smoothed(near: Volume) -> Volume:
    windowed = near.with_array(near.array.clip(*WINDOW_HU).astype(np.float32))
    bins = np.rint(WORK_SPACING_MM / near.grid.spacing_mm).clip(1, near.grid.shape).astype(int)
    if bins.max() > 1:
        grid = near.grid
        shape = tuple((grid.shape // bins).tolist())
        coarse = Grid(shape, grid.to_lps((bins - 1) / 2), grid.steps_lps_mm * bins[:, None])
        windowed = windowed.linear(coarse)
    sigma = SMOOTHING_MM / windowed.grid.spacing_mm[1:]
    return windowed.with_array(ndimage.gaussian_filter(windowed.array, sigma, axes=(1, 2)))


def _enclosure(near: Volume, seed: np.ndarray) -> float:
    """Marrow can be as soft as a node, but its cortex surrounds it."""
    level_rays = sample_rays(near, seed, outside=AIR_BELOW_HU)[np.abs(directions()[:, 2]) < 0.5]
    before_fat = np.minimum.accumulate(level_rays, axis=1) > FAT_BELOW_HU
    return float((before_fat & (level_rays > DENSE_ABOVE_HU)).any(1).mean())


def _blocked(keep_out: Volume | None, grid: Grid, seed: np.ndarray) -> Volume | None:
    if keep_out is None:
        return None
    blocked = keep_out.nearest(grid)
    blocked = blocked.with_array((blocked.array != 0).astype(np.float32))
    return None if _median_around(blocked, seed) > 0.5 else blocked


def _with_hilum(solid: np.ndarray) -> np.ndarray:
    """A fatty hilum that the node encloses belongs to it."""
    return np.where(filled(solid > LEVEL) & (solid <= LEVEL), 1, solid)


def _calcified_node(near: Volume, seed: np.ndarray, seed_hu: float) -> Volume:
    border_hu = min(seed_hu / 2, DENSE_ABOVE_HU)  # low enough to join a trabecula to its bone
    dense = near.with_array(LEVEL * near.array / border_hu)
    piece = trimmed(_piece_nearest(dense.with_array(_with_hilum(dense.array)), seed, seed_hu))
    if np.ptp(piece.grid.to_lps(np.argwhere(piece.array > LEVEL)), axis=0).max() > CALCIFIED_MAX_MM:
        raise _not_a_node(DENSE_TISSUE, seed_hu)
    return piece


def _piece_nearest(membership: Volume, seed: np.ndarray, seed_hu: float) -> Volume:
    pieces, count = ndimage.label(membership.array > LEVEL)
    if not count:
        raise _not_a_node("tissue too thin to outline", seed_hu)
    voxels = np.argwhere(pieces)
    nearest = voxels[np.linalg.norm(membership.grid.to_lps(voxels) - seed, axis=1).argmin()]
    others = (pieces > 0) & (pieces != pieces[tuple(nearest)])
    return membership.with_array(
        np.where(others, 0, membership.array.clip(0, 1)).astype(np.float32)
    )
