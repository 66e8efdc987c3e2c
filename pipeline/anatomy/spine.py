"""The spine: watershed basins propose the canal in each slice, and a graph search links them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from pipeline.volume import Volume

BONE_HU = 200
CORTEX_HU = 150  # thin cortex, blurred on the coarse grid
SEARCH_MM = ((-50, -30), (50, 130))  # (x, y) corners around the carina
STEP_MM = 6
CANAL_RADIUS_MM = 8
RAY_MM = np.arange(6, 20, 2)  # where the canal's wall may be
BODY_AHEAD_MM = np.arange(12, 26, 2)  # surely within the vertebral body, from the canal's centre
BODY_FRONT_MM = np.arange(22, 50, 2)  # where its front may be
ARCH_REACH_MM = 40  # transverse and spinous processes
BEND_COST_PER_MM2 = 0.01  # a step of 10 mm costs as much as a whole bony ring gains
MAX_BEND_COST = 4  # a slice may have no basin in the canal


@dataclass(frozen=True)
class _Basins:
    centres: np.ndarray  # (row, column)
    scores: np.ndarray


def find_spine(ct: Volume, carina_lps_mm: np.ndarray) -> np.ndarray:
    """Vertebral bodies with their discs, the canal, and the bone around it."""
    corners = np.c_[np.add(SEARCH_MM, carina_lps_mm[:2]), ct.grid.corners_lps_mm[[0, -1], 2]]
    box = ct.grid.box_around(corners)
    hu, pixel_mm = ct.array[box], float(ct.grid.spacing_mm[2])
    spine = np.zeros(ct.grid.shape, bool)
    if min(hu.shape) < 2:
        return spine
    levels = np.arange(0, len(hu), round(STEP_MM / ct.grid.spacing_mm[0]))
    path = _best_path([_basins(hu[level], pixel_mm) for level in levels], pixel_mm)
    path = ndimage.gaussian_filter1d(ndimage.median_filter(path, (5, 1), mode="nearest"), 1, axis=0)
    canal = np.stack([np.interp(np.arange(len(hu)), levels, axis) for axis in path.T], axis=1)
    front_mm = _body_front_mm(hu, canal, pixel_mm)[:, None, None]

    behind_mm = (np.arange(hu.shape[1])[:, None] - canal[:, 0, None, None]) * pixel_mm
    aside_mm = (np.arange(hu.shape[2]) - canal[:, 1, None, None]) * pixel_mm
    radius_mm = (front_mm - CANAL_RADIUS_MM / 2) / 2
    body = np.hypot(behind_mm + front_mm - radius_mm, aside_mm) <= radius_mm
    from_canal_mm = np.hypot(behind_mm, aside_mm)
    arch = (hu > BONE_HU) & (from_canal_mm < ARCH_REACH_MM) & (behind_mm > -CANAL_RADIUS_MM)
    spine[box] = (body | arch | (from_canal_mm <= CANAL_RADIUS_MM)) & (hu > -200)
    return spine


def _basins(hu: np.ndarray, pixel_mm: float) -> _Basins:
    """Hollows between bone, scored as canals: soft inside, ringed by bone, a vertebra ahead."""
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(hu < CORTEX_HU), 0.7)
    basins = watershed(-depth, connectivity=2)
    labels = np.arange(1, basins.max() + 1)
    if not labels.size:
        return _Basins(np.array([hu.shape]) / 2, np.zeros(1))
    centres = np.array(ndimage.maximum_position(depth, basins, labels), float)

    def around(offsets_mm: np.ndarray) -> np.ndarray:
        points = np.moveaxis(np.add.outer(centres, 0 * offsets_mm[0]), 1, 0)
        return ndimage.map_coordinates(
            hu, points + offsets_mm[:, None] / pixel_mm, order=1, mode="nearest"
        )

    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.array([np.sin(angles), np.cos(angles)])
    ring = (around(directions[..., None] * RAY_MM).max(2) > CORTEX_HU).mean(1)
    soft = np.abs(around(directions * 3).mean(1) - 25).clip(25, 125) / 100 - 0.25
    vertebra = around(np.array([-BODY_AHEAD_MM, 0 * BODY_AHEAD_MM])).clip(0, 150).mean(1) / 150
    return _Basins(centres, ring + vertebra / 2 - soft)


def _best_path(slices: list[_Basins], pixel_mm: float) -> np.ndarray:
    """The best-scoring path through the acyclic graph whose edges join neighbouring slices."""
    total, choices = slices[0].scores, []
    for below, here in pairwise(slices):
        step_mm2 = (((here.centres[:, None] - below.centres) * pixel_mm) ** 2).sum(2)
        gain = total - np.minimum(BEND_COST_PER_MM2 * step_mm2, MAX_BEND_COST)
        choices.append(gain.argmax(1))
        total = gain.max(1) + here.scores
    picks = [int(total.argmax())]
    for choice in reversed(choices):
        picks.append(choice[picks[-1]])
    return np.array([here.centres[pick] for here, pick in zip(slices, picks[::-1], strict=True)])


def _body_front_mm(hu: np.ndarray, canal: np.ndarray, pixel_mm: float) -> np.ndarray:
    """For each slice, how far ahead of the canal's centre the density falls most."""
    rows = (canal[:, :1] - BODY_FRONT_MM / pixel_mm).round().astype(int).clip(0)
    columns = canal[:, 1:].round().astype(int)
    profile = hu[np.arange(len(hu))[:, None], rows, columns].clip(0, BONE_HU).astype(np.float32)
    fall = -np.gradient(ndimage.gaussian_filter1d(profile, 6, axis=0), axis=1)
    return ndimage.gaussian_filter1d(BODY_FRONT_MM[fall.argmax(1)].astype(float), 6)
