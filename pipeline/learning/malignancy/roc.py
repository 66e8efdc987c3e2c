"""ROC curves with bootstrap bands, the cost-based operating point, and calibration."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import roc_curve

from pipeline.learning.malignancy.cohort import SEED, Cohort

REPLICAS = 1000  # as in the texture paper
FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
PERCENTILES = (2.5, 97.5)
MAX_CALIBRATION_BINS = 10
NODES_PER_BIN = 15


@dataclass(frozen=True, eq=False, kw_only=True)
class Roc:
    auc: float
    sensitivity: np.ndarray  # at FALSE_POSITIVE_RATES
    band: np.ndarray  # the lower and upper pointwise 95% bounds
    replica_aucs: np.ndarray  # any two curves of one cohort share their replicas


@dataclass(frozen=True, kw_only=True)
class CalibrationBin:
    predicted: float
    malignant: int
    nodes: int
    interval: tuple[float, float]  # Wilson's, for the observed share


def bootstrap_roc(scores: np.ndarray, cohort: Cohort) -> Roc:
    """Patients are redrawn, not nodes: the nodes of one patient are alike."""
    _, patient = np.unique(cohort.patients, return_inverse=True)
    count = patient.max() + 1
    draws = np.random.default_rng(SEED).multinomial(count, np.full(count, 1 / count), REPLICAS)
    weights = np.vstack([np.ones(count), draws])[:, patient]

    order = np.argsort(-scores, kind="stable")
    last_of_ties = np.append(np.diff(scores[order]) != 0, True)
    true, false = (
        np.pad((weights * members)[:, order].cumsum(1)[:, last_of_ties], ((0, 0), (1, 0)))
        for members in (cohort.malignant, ~cohort.malignant)
    )
    has_both = (true[:, -1] > 0) & (false[:, -1] > 0)
    true, false = (counts[has_both] / counts[has_both, -1:] for counts in (true, false))
    aucs = np.asarray(np.trapezoid(true, false))
    curves = [np.interp(FALSE_POSITIVE_RATES, x, y) for x, y in zip(false, true, strict=True)]
    return Roc(
        auc=float(aucs[0]),
        sensitivity=curves[0],
        band=np.percentile(curves[1:], PERCENTILES, axis=0),
        replica_aucs=aucs[1:],
    )


def interval(replicas: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(replicas, PERCENTILES).tolist()
    return low, high


def operating_threshold(probability: np.ndarray, malignant: np.ndarray, miss_cost: float) -> float:
    """Where a line of slope N / (P miss_cost), moved in from the corner, first meets the curve."""
    false, true, cuts = roc_curve(malignant, probability, drop_intermediate=False)
    slope = (~malignant).sum() / (malignant.sum() * miss_cost)
    best = np.argmax(true - slope * false)
    cuts = np.r_[1, cuts[1:], 0]
    return float(cuts[best] + cuts[best + 1]) / 2


def calibration(probability: np.ndarray, malignant: np.ndarray) -> list[CalibrationBin]:
    """Bins of equal counts."""
    count = int(np.clip(len(probability) // NODES_PER_BIN, 2, MAX_CALIBRATION_BINS))
    bins = []
    for members in np.array_split(np.argsort(probability, kind="stable"), count):
        positives = int(malignant[members].sum())
        low, high = binomtest(positives, len(members)).proportion_ci(method="wilson")
        bins.append(
            CalibrationBin(
                predicted=float(probability[members].mean()),
                malignant=positives,
                nodes=len(members),
                interval=(float(low), float(high)),
            )
        )
    return bins
