"""The texture paper's four classifiers, each fitted by scikit-learn and kept as plain numbers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

from pipeline.characterization.malignancy import MalignancyModel
from pipeline.learning.malignancy.cohort import Cohort

VARIANCE_FLOOR = 1e-3  # of the whole variance: the Euler number is constant within many a class
MIN_SLOPE = 1e-3  # a score that runs backwards by chance is flattened, never turned round

Fit = Callable[[MalignancyModel, np.ndarray, np.ndarray], MalignancyModel]


def fit_classifier(classifier: str, cohort: Cohort) -> MalignancyModel:
    """Not yet calibrated: an SVM's log odds are its signed distance from the border."""
    mean, deviation = cohort.values.mean(0), cohort.values.std(0)
    scale = np.where(np.ptp(cohort.values, axis=0) > 0, deviation, 1)
    zeros = [0.0] * len(mean)
    blank = MalignancyModel(
        classifier=classifier,
        features=list(cohort.features),
        mean=mean.tolist(),
        scale=scale.tolist(),
        linear=zeros,
        quadratic=zeros,
    )
    return CLASSIFIERS[classifier](blank, (cohort.values - mean) / scale, cohort.malignant)


def platt_scaling(scores: np.ndarray, malignant: np.ndarray) -> tuple[float, float]:
    """Slope and offset from held-out scores to log odds. Platt's soft targets keep them finite."""
    positives, negatives = malignant.sum(), (~malignant).sum()
    target = np.where(malignant, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    spread = scores.std() or 1.0
    fitted = LogisticRegression(alpha=1e-4).fit(
        np.tile(scores / spread, 2)[:, None],
        np.repeat([True, False], len(scores)),
        sample_weight=np.r_[target, 1 - target],
    )
    if fitted.coef_.item() < MIN_SLOPE:
        return MIN_SLOPE / spread, float(np.log(positives / negatives))
    return fitted.coef_.item() / spread, fitted.intercept_.item()


def rescale(model: MalignancyModel, slope: float, offset: float) -> MalignancyModel:
    return replace(
        model,
        intercept=float(slope * model.intercept + offset),
        linear=np.multiply(slope, model.linear).tolist(),
        quadratic=np.multiply(slope, model.quadratic).tolist(),
        support_weights=np.multiply(slope, model.support_weights).tolist(),
    )


def _logistic(blank: MalignancyModel, z: np.ndarray, malignant: np.ndarray) -> MalignancyModel:
    fitted = LogisticRegression(max_iter=1000).fit(z, malignant)
    return replace(blank, intercept=fitted.intercept_.item(), linear=fitted.coef_[0].tolist())


def _lda(blank: MalignancyModel, z: np.ndarray, malignant: np.ndarray) -> MalignancyModel:
    fitted = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(z, malignant)
    return replace(blank, intercept=fitted.intercept_.item(), linear=fitted.coef_[0].tolist())


def _naive_bayes(blank: MalignancyModel, z: np.ndarray, malignant: np.ndarray) -> MalignancyModel:
    fitted = GaussianNB(var_smoothing=0).fit(z, malignant)
    mean, variance = fitted.theta_, fitted.var_ + VARIANCE_FLOOR
    constant = np.log(fitted.class_prior_) - (mean**2 / variance + np.log(variance)).sum(1) / 2
    return replace(
        blank,
        intercept=np.diff(constant).item(),
        linear=np.diff(mean / variance, axis=0)[0].tolist(),
        quadratic=np.diff(-0.5 / variance, axis=0)[0].tolist(),
    )


def _svm(blank: MalignancyModel, z: np.ndarray, malignant: np.ndarray) -> MalignancyModel:
    gamma = 1 / z.shape[1]
    balance = 0.5 / np.where(malignant, malignant.mean(), 1 - malignant.mean())
    with config_context(assume_finite=True, skip_parameter_validation=True):  # fitted by the 1000
        fitted = SVC(gamma=gamma).fit(z, malignant, sample_weight=balance)
    return replace(
        blank,
        intercept=fitted.intercept_.item(),
        support=fitted.support_vectors_.tolist(),
        support_weights=fitted.dual_coef_[0].tolist(),
        gamma=gamma,
    )


CLASSIFIERS: dict[str, Fit] = {
    "logistic": _logistic,
    "lda": _lda,
    "naive_bayes": _naive_bayes,
    "svm": _svm,
}
