"""Grey-level co-occurrence matrices (GLCM) in any number of dimensions, and their features.

Each feature takes matrices of probabilities, shaped (..., levels, levels), and gives one value a
matrix. Levels count from 1 and logarithms are natural, as in Haralick, Shanmugam and Dinstein
(1973). A matrix without pairs holds zeros, and all its features are finite.
"""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy.special import entr

Feature = Callable[[np.ndarray], np.ndarray]
Offset = tuple[int, ...]

_PAIRS = (-2, -1)
_NO_VARIANCE = 1e-12


def quantize(values: np.ndarray, low: float, high: float, levels: int) -> np.ndarray:
    """Equal bins from `low` to `high`, numbered from 0; values beyond fall in the end bins."""
    if high <= low:
        return np.zeros(values.shape, np.intp)
    scaled = (np.asarray(values, float) - low) * levels / (high - low)
    return scaled.clip(0, levels - 1).astype(np.intp)


def directions(dimensions: int) -> list[Offset]:
    """One of each opposite pair of neighbours: 4 in a plane, 13 in a volume."""
    return [step for step in product((-1, 0, 1), repeat=dimensions) if step > (0,) * dimensions]


def cooccurrence(
    bins: np.ndarray,
    offsets: Sequence[Offset],
    levels: int,
    *,
    mask: np.ndarray | None = None,
) -> np.ndarray:
    """One symmetric matrix an offset, from the pairs whose two ends both lie in the mask."""
    if bins.size and not 0 <= bins.min() <= bins.max() < levels:
        raise ValueError(f"bins run from {bins.min()} to {bins.max()}, outside {levels} levels")
    marked = bins.astype(np.intp) if mask is None else np.where(mask, bins.astype(np.intp), levels)
    counts = np.zeros((len(offsets), levels, levels))
    for matrix, offset in zip(counts, offsets, strict=True):
        first = marked[_overlap(bins.shape, offset)]
        second = marked[_overlap(bins.shape, tuple(-step for step in offset))]
        pairs = np.bincount((first * (levels + 1) + second).ravel(), minlength=(levels + 1) ** 2)
        matrix += pairs.reshape(levels + 1, levels + 1)[:levels, :levels]
    counts = counts + counts.swapaxes(*_PAIRS)
    return counts / np.maximum(counts.sum(_PAIRS, keepdims=True), 1)


def describe(matrices: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    """Shaped (..., features). A feature's name is its function's `__name__`."""
    return np.stack([feature(matrices) for feature in features], axis=-1)


def _overlap(shape: tuple[int, ...], offset: Offset) -> tuple[slice, ...]:
    """The voxels that have a neighbour at this offset."""
    return tuple(
        slice(max(-step, 0), max(count - max(step, 0), 0))
        for count, step in zip(shape, offset, strict=True)
    )


def _levels(p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    levels = np.indices(p.shape[-2:]) + 1
    return levels[0], levels[1]


def _gap(p: np.ndarray) -> np.ndarray:
    return np.abs(np.subtract(*_levels(p)))


def _total(p: np.ndarray) -> np.ndarray:
    return np.add(*_levels(p))


def _mean(p: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (p * values).sum(_PAIRS)


def _centred(p: np.ndarray, values: np.ndarray) -> np.ndarray:
    return values - _mean(p, values)[..., None, None]


def _entropy_of(p: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The entropy of a whole-numbered function of the two levels."""
    members = values[..., None] == np.unique(values)
    return entr(np.tensordot(p, members, 2)).sum(-1)


def _mutual_information(p: np.ndarray) -> np.ndarray:
    return np.maximum(sum(_entropy_of(p, level) for level in _levels(p)) - entropy(p), 0)


def energy(p: np.ndarray) -> np.ndarray:
    """The angular second moment, not its square root."""
    return _mean(p, p)


def entropy(p: np.ndarray) -> np.ndarray:
    return entr(p).sum(_PAIRS)


def maximum_probability(p: np.ndarray) -> np.ndarray:
    return p.max(_PAIRS)


def contrast(p: np.ndarray) -> np.ndarray:
    """Also called inertia."""
    return _mean(p, _gap(p) ** 2)


def dissimilarity(p: np.ndarray) -> np.ndarray:
    return _mean(p, _gap(p))


def homogeneity(p: np.ndarray) -> np.ndarray:
    """The inverse difference moment; MATLAB's "homogeneity" is `inverse_difference`."""
    return _mean(p, 1 / (1 + _gap(p) ** 2))


def inverse_difference(p: np.ndarray) -> np.ndarray:
    return _mean(p, 1 / (1 + _gap(p)))


def inverse_difference_normalized(p: np.ndarray) -> np.ndarray:
    return _mean(p, 1 / (1 + _gap(p) / p.shape[-1]))


def inverse_difference_moment_normalized(p: np.ndarray) -> np.ndarray:
    return _mean(p, 1 / (1 + (_gap(p) / p.shape[-1]) ** 2))


def inverse_variance(p: np.ndarray) -> np.ndarray:
    return _mean(p, (_gap(p) > 0) / np.maximum(_gap(p), 1) ** 2)


def autocorrelation(p: np.ndarray) -> np.ndarray:
    return _mean(p, np.multiply(*_levels(p)))


def variance(p: np.ndarray) -> np.ndarray:
    """Haralick's sum of squares."""
    return _mean(p, _centred(p, _levels(p)[0]) ** 2)


def correlation(p: np.ndarray) -> np.ndarray:
    """1 for a flat region, as in scikit-image."""
    row, column = (_centred(p, level) for level in _levels(p))
    spread = np.sqrt(_mean(p, row**2) * _mean(p, column**2))
    flat = spread < _NO_VARIANCE
    return np.where(flat, 1.0, _mean(p, row * column) / np.where(flat, 1.0, spread))


def sum_average(p: np.ndarray) -> np.ndarray:
    return _mean(p, _total(p))


def sum_variance(p: np.ndarray) -> np.ndarray:
    """Also called cluster tendency. About the sum average; the 1973 paper misprints it."""
    return _mean(p, _centred(p, _total(p)) ** 2)


def cluster_shade(p: np.ndarray) -> np.ndarray:
    deviation = _centred(p, _total(p))
    return _mean(p, deviation**2 * deviation)


def cluster_prominence(p: np.ndarray) -> np.ndarray:
    return _mean(p, (_centred(p, _total(p)) ** 2) ** 2)


def sum_entropy(p: np.ndarray) -> np.ndarray:
    return _entropy_of(p, _total(p))


def difference_variance(p: np.ndarray) -> np.ndarray:
    return _mean(p, _centred(p, _gap(p)) ** 2)


def difference_entropy(p: np.ndarray) -> np.ndarray:
    return _entropy_of(p, _gap(p))


def information_correlation_1(p: np.ndarray) -> np.ndarray:
    largest = np.maximum(*(_entropy_of(p, level) for level in _levels(p)))
    return -_mutual_information(p) / np.maximum(largest, _NO_VARIANCE)


def information_correlation_2(p: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - np.exp(-2 * _mutual_information(p)))


# The detection paper lists both contrast and inertia, which are one formula; dissimilarity takes
# the second place.
DETECTION_FEATURES: tuple[Feature, ...] = (
    energy,
    correlation,
    entropy,
    contrast,
    sum_average,
    variance,
    dissimilarity,
    cluster_shade,
    homogeneity,
    sum_variance,
    inverse_variance,
    maximum_probability,
)

# The texture paper's twenty. It counts the two information measures as one, so they give 21 values.
TEXTURE_FEATURES: tuple[Feature, ...] = (
    entropy,
    energy,
    correlation,
    contrast,
    variance,
    sum_average,
    sum_variance,
    sum_entropy,
    difference_variance,
    difference_entropy,
    information_correlation_1,
    information_correlation_2,
    autocorrelation,
    dissimilarity,
    homogeneity,
    cluster_prominence,
    cluster_shade,
    maximum_probability,
    inverse_difference,
    inverse_difference_normalized,
    inverse_difference_moment_normalized,
)
