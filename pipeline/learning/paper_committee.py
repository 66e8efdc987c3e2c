"""Choosing three features for each of the committee's SVMs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from pipeline.detection.committee import (
    FEATURES_PER_MEMBER,
    KERNEL_GAMMA,
    MEMBERS,
    TEXTURE_NAMES,
    Committee,
)

COMMITTEE_SAMPLES = 4000  # over all scans
_FOLDS = 3
_SHORTLIST = 4  # of the features that a linear fit likes best, how many an SVM is tried on


@dataclass(frozen=True, eq=False)
class Examples:
    """Candidates, a row each."""

    features: np.ndarray
    is_true: np.ndarray
    scan: np.ndarray


def train_committee(examples: Examples) -> tuple[Committee, np.ndarray]:
    """The committee, and each example's confidence from SVMs that never saw its scan."""
    mean, scale = examples.features.mean(0), examples.features.std(0) + 1e-9
    standard = replace(examples, features=(examples.features - mean) / scale)
    columns = _choose_columns(standard)
    margin = np.mean([_held_out_margins(standard, own) for own in columns], axis=0)
    platt = LogisticRegression().fit(margin[:, None], examples.is_true)
    slope, intercept = platt.coef_[0, 0], platt.intercept_[0]
    members = [_svm().fit(standard.features[:, own], examples.is_true) for own in columns]
    committee = Committee(
        mean,
        scale,
        np.array(columns),
        np.repeat(np.arange(MEMBERS), [len(member.support_) for member in members]),
        np.concatenate([member.support_vectors_ for member in members]),
        np.concatenate([member.dual_coef_[0] for member in members]),
        np.concatenate([member.intercept_ for member in members]),
        np.array([slope, intercept]),
    )
    return committee, expit(slope * margin + intercept)


def _svm() -> SVC:
    return SVC(gamma=KERNEL_GAMMA, class_weight="balanced")


def _choose_columns(examples: Examples) -> list[list[int]]:
    """Forward selection for each member. No texture feature serves twice, so that they differ."""
    chosen: list[list[int]] = []
    free = np.ones(examples.features.shape[1], bool)
    for _ in range(MEMBERS):
        own: list[int] = []
        while len(own) < FEATURES_PER_MEMBER:
            eligible = free.copy()
            eligible[own] = False
            for other in chosen:  # nor are two members the same
                if len(own) == FEATURES_PER_MEMBER - 1 and set(own) < set(other):
                    eligible[other] = False
            gain = np.where(eligible, _linear_gain(examples, own), -1)
            trials = [[*own, int(column)] for column in np.argsort(-gain)[:_SHORTLIST]]
            own = max(
                trials,
                key=lambda trial: roc_auc_score(
                    examples.is_true, _held_out_margins(examples, trial)
                ),
            )
        free[[column for column in own if column < len(TEXTURE_NAMES)]] = False
        chosen.append(own)
    return chosen


def _linear_gain(examples: Examples, own: list[int]) -> np.ndarray:
    """How much each feature would add to a least-squares fit on those already chosen."""
    known = np.c_[np.ones(len(examples.features)), examples.features[:, own]]
    rest = examples.features - known @ np.linalg.lstsq(known, examples.features)[0]
    return (examples.is_true @ rest) ** 2 / ((rest**2).sum(0) + 1e-9)


def _held_out_margins(examples: Examples, own: list[int]) -> np.ndarray:
    features, margins = examples.features[:, own], np.zeros(len(examples.scan))
    for fold in np.unique(examples.scan % _FOLDS):
        held = examples.scan % _FOLDS == fold
        # With very few scans, the others may lack a class; then all must serve.
        seen = ~held | (len(np.unique(examples.is_true[~held])) < 2)
        svm = _svm().fit(features[seen], examples.is_true[seen])
        margins[held] = svm.decision_function(features[held])
    return margins
