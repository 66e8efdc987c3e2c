"""Choosing the atlases, and learning to correct what their fusion gets wrong."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from pipeline.anatomy.correction import Corrector, correction_features
from pipeline.anatomy.fusion import CLASSES, Fusion
from pipeline.anatomy.structures import Structure
from pipeline.learning.paper_scans import TrainingScan

ATLASES = 5

# A scan's faults as an atlas, each in millimetres of distance from the usual anatomy.
_MISSING_STRUCTURE_MM = 3.0
_LESION_MM_PER_ML = 0.5
_NO_CONTRAST_MM = 3.0  # its borders are partly estimates
_THIN_ENOUGH_MM = 3.0  # each further millimetre of slice spacing counts as one

CORRECTION_SAMPLES = 300_000  # over all scans
_MOST_FROM_ONE_SCAN = 20_000
_RARITY_POWER = 0.35  # small structures are sampled more densely, as Dice counts each the same
_HIDDEN_UNITS = (96, 64)
_LEARNING_RATES = (3e-3, 2e-3, 1e-3, 4e-4, 1e-4)  # one for each pass over the samples
_WEIGHT_DECAY = 0.02
_BATCH = 256
# Tracing of these stops at some slice, though the structure goes on.
_OPEN_ENDED = (
    Structure.DESCENDING_AORTA,
    Structure.ESOPHAGUS,
    Structure.AZYGOS_VEIN,
    Structure.LEFT_CAROTID,
)


def choose_atlases(scans: Sequence[TrainingScan]) -> list[TrainingScan]:
    """The scans with the most usual anatomy, and with little disease, contrast and thin slices."""
    centres, faults = zip(*map(_survey, scans), strict=True)
    places = np.ma.masked_invalid(centres)
    unusual = np.sqrt(((places - np.ma.median(places, axis=0)) ** 2).sum(2)).mean(1)
    order = np.argsort(unusual.filled(np.inf) + faults, kind="stable")
    return [scans[index] for index in order[:ATLASES]]


def _survey(scan: TrainingScan) -> tuple[np.ndarray, float]:
    """Each structure's centre from the carina, and the sum of the scan's faults."""
    target, truth = scan.target(), scan.truth()
    centres = np.full((Structure.THYROID, 3), np.nan)
    for index, box in enumerate(ndimage.find_objects(truth, len(centres))):
        if box:
            centre = np.argwhere(truth[box] == index + 1).mean(0)
            centres[index] = target.grid.crop(box).to_lps(centre) - target.carina_lps_mm
    faults = (
        _MISSING_STRUCTURE_MM * np.isnan(centres[:, 0]).sum()
        + _LESION_MM_PER_ML * (truth >= Structure.MASS).sum() * target.grid.voxel_ml
        + _NO_CONTRAST_MM * (scan.case.contrast is False)
        + max(scan.slice_mm - _THIN_ENOUGH_MM, 0)
    )
    return centres, float(faults)


def correction_samples(
    scan: TrainingScan, fusion: Fusion, quota: int
) -> tuple[np.ndarray, np.ndarray]:
    """Features and true structures at some voxels of the fusion's band."""
    truth = scan.truth()
    truth[truth >= CLASSES] = 0
    known = np.ones(truth.shape, bool)
    for structure in _OPEN_ENDED:
        untraced = ~(truth == structure).any((1, 2))
        known[untraced] &= fusion.labels[untraced] != structure
    answers = truth[fusion.band]
    chance = known[fusion.band] / np.bincount(answers)[answers] ** _RARITY_POWER
    count = min(quota, _MOST_FROM_ONE_SCAN)
    rows = np.sort(np.random.default_rng(0).choice(len(answers), count, p=chance / chance.sum()))
    return correction_features(scan.target(), fusion, rows), answers[rows]


def fit_corrector(features: np.ndarray, answers: np.ndarray) -> Corrector:
    perceptron = MLPClassifier(
        _HIDDEN_UNITS,
        alpha=_WEIGHT_DECAY,
        batch_size=_BATCH,
        max_iter=1,
        warm_start=True,
        random_state=np.random.RandomState(0),
    )
    # A blank row of each class gives an output even to a structure that no scan has labelled.
    features = np.vstack([features, np.zeros((CLASSES, features.shape[1]), features.dtype)])
    answers = np.concatenate([answers, np.arange(CLASSES)])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rate in _LEARNING_RATES:
            perceptron.set_params(learning_rate_init=rate).fit(features, answers)
    layers = zip(perceptron.coefs_, perceptron.intercepts_, strict=True)
    return Corrector(tuple(np.vstack(layer).astype(np.float32) for layer in layers))
