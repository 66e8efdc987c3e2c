"""Nested cross-validation: every choice is made without the patients that it is scored on."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pipeline.characterization.malignancy import MalignancyModel
from pipeline.learning.malignancy.classifiers import (
    CLASSIFIERS,
    fit_classifier,
    platt_scaling,
    rescale,
)
from pipeline.learning.malignancy.cohort import Cohort
from pipeline.learning.malignancy.roc import Roc, bootstrap_roc, interval, operating_threshold
from pipeline.learning.malignancy.selection import held_out_scores, select_features
from pipeline.reasons import Code, Refusal

OUTER_FOLDS = 5
MIN_NODES_PER_CLASS = 10
MIN_PATIENTS_PER_CLASS = OUTER_FOLDS
FEW_NODES_PER_CLASS = 100  # below this an AUC of 0.8 is uncertain by more than 0.06 either way
MAX_NODES = 5000  # the SVM's cost grows with the square
BASELINE = "short_axis_mm"


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingResult:
    """`model` is fitted to all nodes. Everything else comes from held-out patients."""

    model: MalignancyModel
    cohort: Cohort
    miss_cost: float
    probability: np.ndarray
    called_malignant: np.ndarray  # by the threshold of the fold that held the node out
    roc: Roc
    classifiers: dict[str, Roc]
    baseline: Roc
    folds_selecting: Counter[str]

    @property
    def gain_interval(self) -> tuple[float, float]:
        """Of the AUC over the short axis alone, from paired replicas."""
        return interval(self.roc.replica_aucs - self.baseline.replica_aucs)

    @property
    def cautions(self) -> list[str]:
        malignant = self.cohort.malignant
        cautions = []
        if self.gain_interval[0] <= 0:
            cautions.append("The model is not shown to be better than the short axis alone.")
        if min(malignant.sum(), (~malignant).sum()) < FEW_NODES_PER_CLASS:
            cautions.append(
                f"With fewer than {FEW_NODES_PER_CLASS} nodes in a class, the figures are "
                "uncertain and the probabilities tend to be too extreme."
            )
        return cautions

    def summary(self) -> str:
        malignant, called = self.cohort.malignant, self.called_malignant
        lines = [
            f"Model {self.model.identity}, from {malignant.sum()} malignant and "
            f"{(~malignant).sum()} benign nodes of {len(set(self.cohort.patients))} patients.",
            f"Cross-validated AUC: {describe_auc(self.roc)}.",
            f"Short axis alone: {describe_auc(self.baseline)}.",
            f"At the operating point: sensitivity {describe_share(called[malignant])}, "
            f"specificity {describe_share(~called[~malignant])}.",
        ]
        return "\n".join(lines + self.cautions)


def describe_auc(roc: Roc) -> str:
    low, high = interval(roc.replica_aucs)
    return f"{roc.auc:.3f} (95% CI {low:.3f} to {high:.3f})"


def describe_share(right: np.ndarray) -> str:
    return f"{right.mean():.0%} ({right.sum()} of {len(right)})"


def train_malignancy(cohort: Cohort, *, miss_cost: float = 1.0) -> TrainingResult:
    """`miss_cost` is the cost of a missed malignant node, in false alarms."""
    _check(cohort, miss_cost)
    nodes = len(cohort.values)
    probability, called = np.empty(nodes), np.empty(nodes, bool)
    by_classifier = {name: np.empty(nodes) for name in CLASSIFIERS}
    selected: Counter[str] = Counter()
    for training, held_out in cohort.folds(OUTER_FOLDS):
        models = _fit_all(training, miss_cost)
        best = models[0]
        values = cohort.columns(best.features).values[held_out]
        for model in models:
            by_classifier[model.classifier][held_out] = model.log_odds(values)
        probability[held_out] = expit(best.log_odds(values))
        called[held_out] = probability[held_out] >= best.threshold
        selected.update(best.features)
    return TrainingResult(
        model=_fit_all(cohort, miss_cost)[0],
        cohort=cohort,
        miss_cost=miss_cost,
        probability=probability,
        called_malignant=called,
        roc=bootstrap_roc(probability, cohort),
        classifiers={name: bootstrap_roc(odds, cohort) for name, odds in by_classifier.items()},
        baseline=bootstrap_roc(cohort.columns([BASELINE]).values[:, 0], cohort),
        folds_selecting=selected,
    )


def _fit_all(cohort: Cohort, miss_cost: float) -> list[MalignancyModel]:
    """Each classifier on the selected features, calibrated; the lowest Brier score first."""
    cohort = cohort.columns(select_features(cohort))
    ranked = []
    for name in CLASSIFIERS:
        scores = held_out_scores(name, cohort)
        slope, offset = platt_scaling(scores, cohort.malignant)
        probability = expit(slope * scores + offset)
        model = replace(
            rescale(fit_classifier(name, cohort), slope, offset),
            threshold=operating_threshold(probability, cohort.malignant, miss_cost),
        )
        ranked.append((np.mean((probability - cohort.malignant) ** 2), model))
    return [model for _, model in sorted(ranked, key=lambda item: item[0])]


def _check(cohort: Cohort, miss_cost: float) -> None:
    def refuse(message: str) -> Refusal:
        return Refusal(Code.BAD_TRAINING_SET, message)

    if not 0 < miss_cost < np.inf:
        raise refuse(f"The cost of a miss must be a number above 0, not {miss_cost}.")
    if len(cohort.values) > MAX_NODES:
        raise refuse(f"Training takes at most {MAX_NODES} nodes, not {len(cohort.values)}.")
    for name, members in (("malignant", cohort.malignant), ("benign", ~cohort.malignant)):
        nodes, patients = members.sum(), len(set(cohort.patients[members]))
        if nodes < MIN_NODES_PER_CLASS or patients < MIN_PATIENTS_PER_CLASS:
            raise refuse(
                f"Too few cases: {nodes} {name} nodes from {patients} patients. Training needs "
                f"at least {MIN_NODES_PER_CLASS} nodes of each kind, each kind from at least "
                f"{MIN_PATIENTS_PER_CLASS} patients."
            )
