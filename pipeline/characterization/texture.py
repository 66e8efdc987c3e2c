"""Co-occurrence and semivariogram features (Pham et al. 2017)."""

import numpy as np

from pipeline.characterization.section import WINDOW_HU, Section
from pipeline.characterization.synthesis import synthesize
from pipeline.detection import glcm

BIN_WIDTH_HU = 20
BOX_LEVELS = 8  # the default of MATLAB, which the paper used
LAGS = 10
NOISE_VARIANCE = 0.02
SYNTHETIC_SIZE_PX = 250
SYNTHETIC_LAGS = 30
SEED = 2017  # the same for every node, so its values depend on its pixels alone


def node_cooccurrence(section: Section) -> dict[str, float]:
    """Inside the contour, as IBSI defines it: fixed bin size, the four directions merged."""
    low, high = WINDOW_HU
    bins = glcm.quantize(section.hu, low, high, (high - low) // BIN_WIDTH_HU) * section.mask
    directions = glcm.directions(2)
    matrices = glcm.cooccurrence(bins, directions, int(bins.max()) + 1, mask=section.mask)
    pairs = [np.count_nonzero(section.mask & np.roll(section.mask, d, (0, 1))) for d in directions]
    return _describe(np.tensordot(pairs, matrices, 1) / max(sum(pairs), 1))


def box_cooccurrence(section: Section) -> dict[str, float]:
    """As in the paper: the whole box, and each pixel's neighbour in its row."""
    bins = glcm.quantize(section.hu, *WINDOW_HU, BOX_LEVELS)
    return _describe(glcm.cooccurrence(bins, [(0, 1)], BOX_LEVELS)[0])


def semivariogram(image: np.ndarray, lags: int) -> np.ndarray:
    """Half the mean squared difference of pixels 1 to `lags` apart, along rows and columns."""
    values = []
    for lag in range(1, lags + 1):
        down, across = image[lag:] - image[:-lag], image[:, lag:] - image[:, :-lag]
        values.append(((down**2).sum() + (across**2).sum()) / (2 * (down.size + across.size)))
    return np.array(values)


def plain_variogram(section: Section) -> dict[str, float]:
    return _by_lag(section.grey, LAGS)


def noisy_variogram(section: Section) -> dict[str, float]:
    noise = np.random.default_rng(SEED).normal(0, np.sqrt(NOISE_VARIANCE), section.hu.shape)
    return _by_lag((section.grey + noise).clip(0, 1), LAGS)


def synthetic_variogram(section: Section) -> dict[str, float]:
    enlarged = synthesize(section.grey, SYNTHETIC_SIZE_PX, np.random.default_rng(SEED))
    return _by_lag(enlarged, SYNTHETIC_LAGS)


def _by_lag(image: np.ndarray, lags: int) -> dict[str, float]:
    return {f"{lag:02}": value for lag, value in enumerate(semivariogram(image, lags), 1)}


def _describe(matrix: np.ndarray) -> dict[str, float]:
    """With information in bits, as IBSI's codes require; the shared code counts in nats."""
    values = {feature.__name__: float(feature(matrix)) for feature in glcm.TEXTURE_FEATURES}
    for name in ("entropy", "sum_entropy", "difference_entropy"):
        values[name] /= np.log(2)
    unexplained = 1 - values["information_correlation_2"] ** 2
    values["information_correlation_2"] = np.sqrt(1 - unexplained ** (1 / np.log(2)))
    return values
