"""Patch-based texture synthesis (image quilting), with the texture paper's settings."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

PATCH_PX = 10
OVERLAP_PX = 6
TOLERANCE = 0.1  # any patch within this share of the best match may be drawn
STEP_PX = PATCH_PX - OVERLAP_PX
MAX_PATCHES = 512  # a larger sample gives a random subset, so that a mass costs what a node does
GREY_LEVELS = 255
# Not in the paper: a patch rests while it has been drawn this many times as often as the average.
# Flat patches match each other best, and without the rule they take over the picture.
OVERUSE = 1.5


def synthesize(sample: np.ndarray, size_px: int, rng: np.random.Generator) -> np.ndarray:
    """A square of the sample's texture. Grey runs from 0 to 1.

    Grey levels and weights are whole numbers inside, so every distance is exact and the draw
    cannot depend on the order in which a processor adds.
    """
    # Mostly a patch's middle survives the cuts. Mirroring lets the sample's rim be a middle too.
    mirrored = np.pad(np.rint(sample * GREY_LEVELS), OVERLAP_PX // 2, mode="symmetric")
    patches = sliding_window_view(mirrored, (PATCH_PX, PATCH_PX))
    patches = patches.reshape(-1, PATCH_PX, PATCH_PX)
    patches = patches[rng.permutation(len(patches))[:MAX_PATCHES]]
    flat = patches.reshape(len(patches), -1)
    overlaps = _overlap_weights()
    energies = overlaps @ (flat * flat).T

    count = -(-(size_px - OVERLAP_PX) // STEP_PX)
    canvas = np.zeros((count * STEP_PX + OVERLAP_PX,) * 2)
    places = sliding_window_view(canvas, (PATCH_PX, PATCH_PX), writeable=True)[::STEP_PX, ::STEP_PX]
    uses = np.zeros(len(patches))
    for row, column in _waves(count):
        old = places[row, column]
        kind = 2 * (row > 0) + (column > 0)
        known = old.reshape(len(old), -1)
        weighted = overlaps[kind] * known
        distances = energies[kind] - 2 * weighted @ flat.T + (weighted * known).sum(1)[:, None]
        distances[:, uses > OVERUSE * uses.mean()] = np.inf
        near = distances <= (1 + TOLERANCE) * distances.min(1, keepdims=True)
        draws = rng.random((len(old), 1)) * near.sum(1, keepdims=True)
        chosen = (near.cumsum(1) > draws).argmax(1)
        np.add.at(uses, chosen, 1)
        new = patches[chosen]
        places[row, column] = np.where(_behind_seams(old, new, row > 0, column > 0), old, new)
    return canvas[:size_px, :size_px] / GREY_LEVELS


def _waves(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows and columns of places that do not touch, so that a wave is filled at once.

    Each place still follows every place that it overlaps in reading order.
    """
    lag = -(-PATCH_PX // STEP_PX)
    row, column = np.indices((count, count))
    wave = column + lag * row
    return [(row[wave == number], column[wave == number]) for number in np.unique(wave)]


def _overlap_weights() -> np.ndarray:
    """A Gaussian over what is already laid: nothing, the left, the top, or both."""
    y, x = np.indices((PATCH_PX, PATCH_PX))
    middle, sigma = (PATCH_PX - 1) / 2, PATCH_PX / 3
    bell = np.rint(64 * np.exp(-((y - middle) ** 2 + (x - middle) ** 2) / (2 * sigma**2)))
    left, top = x < OVERLAP_PX, y < OVERLAP_PX
    return (bell * np.stack([left & ~left, left, top, left | top])).reshape(4, -1)


def _behind_seams(
    old: np.ndarray, new: np.ndarray, has_top: np.ndarray, has_left: np.ndarray
) -> np.ndarray:
    """The pixels that keep their old value: those left of and above the cheapest cuts."""
    errors = (old - new) ** 2
    cuts = _cheapest_cuts(np.concatenate([errors, errors.swapaxes(1, 2)])[..., :OVERLAP_PX])
    left, top = np.split(np.arange(PATCH_PX) < cuts[..., None], 2)
    return (left & has_left[:, None, None]) | (top.swapaxes(1, 2) & has_top[:, None, None])


def _cheapest_cuts(errors: np.ndarray) -> np.ndarray:
    """For each (row, column) table, the column in every row of the cheapest connected path."""
    tables, rows, columns = errors.shape
    costs = np.full((rows, tables, columns + 2), np.inf)
    costs[..., 1:-1] = errors.swapaxes(0, 1)
    for above, here in pairwise(costs):
        here[:, 1:-1] += np.minimum(np.minimum(above[:, :-2], above[:, 2:]), above[:, 1:-1])
    turns = sliding_window_view(costs, 3, axis=2).argmin(3) - 1
    path = np.empty((rows, tables), int)
    path[-1] = costs[-1].argmin(1) - 1
    table = np.arange(tables)
    for row in range(rows - 2, -1, -1):
        path[row] = path[row + 1] + turns[row, table, path[row + 1]]
    return path.T
