"""Cross-validation by patient, for either method."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pipeline.detection.network_folder import Description
from pipeline.learning.dataset import Case
from pipeline.learning.figures import Figures, pool
from pipeline.learning.held_out import Progress, ScanScore, folds_of, score_folds
from pipeline.learning.paper_training import train_paper
from pipeline.learning.plots import save_plots
from pipeline.methods import load_method
from pipeline.options import MethodName


def cross_validate_paper(
    cases: Sequence[Case], work: Path, progress: Progress, *, simulate: bool
) -> list[ScanScore]:
    methods = {}
    for fold in folds_of(cases):
        models = work / f"without-fold-{fold}"
        others = [case for case in cases if case.fold != fold]
        train_paper(others, models / MethodName.PAPER, work, progress)
        methods[fold] = load_method(MethodName.PAPER, models)
    return score_folds(cases, methods, progress, simulate=simulate)


def score_model(
    cases: Sequence[Case], name: MethodName, models: Path, progress: Progress, *, simulate: bool
) -> list[ScanScore]:
    """A finished model as it is, for scans that it never saw."""
    method = load_method(name, models)
    members = Description.read(models / name).members if name is MethodName.NETWORK else []
    seen = {digest for member in members for digest in member.trained_on}
    methods = {case.fold: method for case in cases}
    return score_folds(cases, methods, progress, simulate=simulate, seen=seen)


def write_evaluation(scores: Sequence[ScanScore], out: Path) -> Figures:
    figures = pool(scores)
    out.mkdir(parents=True, exist_ok=True)
    (out / "evaluation.json").write_text(json.dumps(asdict(figures), indent=1) + "\n")
    (out / "scans.json").write_text(json.dumps([asdict(score) for score in scores]) + "\n")
    save_plots(figures, scores, out)
    return figures
