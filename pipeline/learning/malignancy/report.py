"""The training report: one page that needs no network, and its figures as JSON."""

import io
import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Template
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.learning.malignancy.roc import FALSE_POSITIVE_RATES, Roc, calibration, interval
from pipeline.learning.malignancy.training import (
    BASELINE,
    OUTER_FOLDS,
    TrainingResult,
    describe_auc,
    describe_share,
)
from pipeline.measurement.recist import ENLARGED_MM

SCHEMA = 1
MODEL_COLOUR, BASELINE_COLOUR = "#0b6bcb", "#b45309"
TITLES = {
    "logistic": "Logistic regression",
    "lda": "Linear discriminant analysis",
    "naive_bayes": "Naive Bayes",
    "svm": "Support vector machine",
}


def write_report(result: TrainingResult, folder: Path) -> None:
    """Neither file names a patient or a case."""
    (folder / "report.html").write_text(_page(result), encoding="utf-8")
    (folder / "report.json").write_text(json.dumps(_figures(result), indent=1), encoding="utf-8")


def _figures(result: TrainingResult) -> dict[str, object]:
    malignant, called = result.cohort.malignant, result.called_malignant
    return {
        "schema": SCHEMA,
        "model": result.model.identity,
        "patients": len(set(result.cohort.patients)),
        "malignant": int(malignant.sum()),
        "benign": int((~malignant).sum()),
        "features": result.model.features,
        "cautions": result.cautions,
        "operating_point": {
            "miss_cost": result.miss_cost,
            "threshold": result.model.threshold,
            "true_positives": int(called[malignant].sum()),
            "false_positives": int(called[~malignant].sum()),
        },
        "brier_score": _brier_score(result),
        "calibration": [asdict(part) for part in calibration(result.probability, malignant)],
        "auc_gain_interval": result.gain_interval,
        "roc": _curve(result.roc),
        "short_axis_roc": _curve(result.baseline),
        "classifiers": {name: _curve(roc) for name, roc in result.classifiers.items()},
    }


def _curve(roc: Roc) -> dict[str, object]:
    return {
        "auc": roc.auc,
        "auc_interval": interval(roc.replica_aucs),
        "false_positive_rate": FALSE_POSITIVE_RATES.round(2).tolist(),
        "sensitivity": roc.sensitivity.round(4).tolist(),
        "band": roc.band.round(4).tolist(),
    }


def _brier_score(result: TrainingResult) -> float:
    return float(np.mean((result.probability - result.cohort.malignant) ** 2))


def _page(result: TrainingResult) -> str:
    malignant = result.cohort.malignant
    rules = {
        "The model at its operating point": result.called_malignant,
        f"Short axis of {ENLARGED_MM:g} mm or more": _enlarged(result),
    }
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return Template(template, autoescape=True).render(
        result=result,
        patients=len(set(result.cohort.patients)),
        prevalence=malignant.mean(),
        folds=OUTER_FOLDS,
        titles=TITLES,
        describe_auc=describe_auc,
        brier=_brier_score(result),
        decisions={
            rule: [describe_share(called[malignant]), describe_share(~called[~malignant])]
            for rule, called in rules.items()
        },
        roc_svg=_svg(_roc_plot(result)),
        calibration_svg=_svg(_calibration_plot(result)),
    )


def _enlarged(result: TrainingResult) -> np.ndarray:
    return result.cohort.columns([BASELINE]).values[:, 0] >= ENLARGED_MM


def _roc_plot(result: TrainingResult) -> Axes:
    axes = _unit_square("1 - specificity", "Sensitivity")
    malignant = result.cohort.malignant
    for name, roc, called, colour in (
        ("Model", result.roc, result.called_malignant, MODEL_COLOUR),
        ("Short axis alone", result.baseline, _enlarged(result), BASELINE_COLOUR),
    ):
        low, high = roc.band
        axes.fill_between(FALSE_POSITIVE_RATES, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(FALSE_POSITIVE_RATES, roc.sensitivity, color=colour, label=name)
        axes.plot(called[~malignant].mean(), called[malignant].mean(), "o", color=colour)
    axes.legend(loc="lower right", frameon=False)
    return axes


def _calibration_plot(result: TrainingResult) -> Axes:
    axes = _unit_square("Predicted probability", "Share found malignant")
    for part in calibration(result.probability, result.cohort.malignant):
        axes.vlines(part.predicted, *part.interval, color=MODEL_COLOUR, alpha=0.5)
        axes.plot(part.predicted, part.malignant / part.nodes, "o", color=MODEL_COLOUR)
    return axes


def _unit_square(across: str, up: str) -> Axes:
    axes = Figure(figsize=(4.2, 4.2), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    axes.spines[["top", "right"]].set_visible(False)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    return axes


def _svg(axes: Axes) -> str:
    stream = io.StringIO()
    axes.figure.figure.savefig(stream, format="svg", metadata={"Date": None})
    text = stream.getvalue()
    return text[text.index("<svg") :]
