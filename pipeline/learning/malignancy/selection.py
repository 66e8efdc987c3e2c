"""Backward and forward feature selection with an SVM (Cai et al. 2012)."""

import numpy as np
from scipy.special import expit

from pipeline.learning.malignancy.classifiers import fit_classifier
from pipeline.learning.malignancy.cohort import SEED, Cohort

INNER_FOLDS = 3
SENSITIVITY_WEIGHT = 0.25  # much more, and calling every node malignant would score well
SHARPNESS = 4.0  # a node on the SVM's margin counts as 98% right, one on its border as half
MIN_GAIN = 0.005  # of the loss, for a feature to be worth its place
ONE_AT_A_TIME_BELOW = 12  # larger sets lose a quarter of their features each round
FORWARD_CANDIDATES = 20  # the features that the backward pass gave up last


def select_features(cohort: Cohort) -> list[str]:
    rounds = _backward(cohort)
    best = min(value for _, value in rounds)
    chosen, current = next(item for item in reversed(rounds) if item[1] <= best + MIN_GAIN)
    last_out_first = dict.fromkeys(name for names, _ in reversed(rounds) for name in names)
    candidates = [name for name in last_out_first if name not in chosen][:FORWARD_CANDIDATES]
    while candidates:
        losses = [
            loss(held_out_scores("svm", cohort.columns([*chosen, name])), cohort.malignant)
            for name in candidates
        ]
        if min(losses) > current - MIN_GAIN:
            break
        chosen, current = [*chosen, candidates.pop(int(np.argmin(losses)))], min(losses)
    return chosen


def loss(scores: np.ndarray, malignant: np.ndarray) -> float:
    """One less a weighted mean of accuracy and sensitivity.

    A node near the border counts as partly right. Whole counts would tie most features.
    """
    right = expit(SHARPNESS * np.where(malignant, scores, -scores))
    accuracy, sensitivity = right.mean(), right[malignant].mean()
    return float(1 - (1 - SENSITIVITY_WEIGHT) * accuracy - SENSITIVITY_WEIGHT * sensitivity)


def held_out_scores(classifier: str, cohort: Cohort) -> np.ndarray:
    scores = np.empty(len(cohort.values))
    for training, held_out in cohort.folds(INNER_FOLDS):
        scores[held_out] = fit_classifier(classifier, training).log_odds(cohort.values[held_out])
    return scores


def _backward(cohort: Cohort) -> list[tuple[list[str], float]]:
    """Ever smaller sets, the most important feature first, each with its loss."""
    rng = np.random.default_rng(SEED)
    rounds = []
    names = list(cohort.features)
    while names:
        intact, *permuted = _permutation_losses(cohort.columns(names), rng)
        names = [names[index] for index in np.argsort(np.negative(permuted), kind="stable")]
        rounds.append((names, intact))
        names = names[: -1 if len(names) < ONE_AT_A_TIME_BELOW else -(len(names) // 4)]
    return rounds


def _permutation_losses(cohort: Cohort, rng: np.random.Generator) -> list[float]:
    """The held-out loss as it is, then with each feature in turn shuffled among the nodes."""
    nodes, features = cohort.values.shape
    shuffled = rng.permuted(cohort.values, axis=0)
    swapped = np.eye(features + 1, features, -1, dtype=bool)[:, None]
    scores = np.empty((features + 1, nodes))
    for training, held_out in cohort.folds(INNER_FOLDS):
        model = fit_classifier("svm", training)
        versions = np.where(swapped, shuffled[held_out], cohort.values[held_out])
        scores[:, held_out] = model.log_odds(versions.reshape(-1, features)).reshape(
            features + 1, -1
        )
    return [loss(row, cohort.malignant) for row in scores]
