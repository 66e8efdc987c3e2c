"""One network for each fold. Together they are the model; apart they cross-validate it."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from pipeline.anatomy.chest import Chest, find_chest
from pipeline.anatomy.network import open_network
from pipeline.anatomy.structures import Structure
from pipeline.detection.network import NetworkMethod
from pipeline.detection.network_folder import Calibration, Description, Member
from pipeline.learning.dataset import Case, LabelledScan
from pipeline.learning.held_out import (
    Progress,
    ScanScore,
    already_seen,
    folds_of,
    readable,
    score_folds,
)
from pipeline.learning.network.batches import Folds
from pipeline.learning.network.calibration import calibrate, recalibrated
from pipeline.learning.network.export import export, read_weights
from pipeline.learning.network.loop import fit
from pipeline.learning.network.prepared import PreparedScan, prepare
from pipeline.reasons import Code, Refusal
from templates import MODELS

# Raw scores. Until the operating point is known, the rule for bulk needs one near it.
UNCALIBRATED = Calibration(min_confidence=0.7)
PREPARED = "prepared-3"  # raise the number whenever `prepare` would give another result


@dataclass(frozen=True, kw_only=True)
class Plan:
    work: Path  # prepared scans and checkpoints; the same folder resumes a run
    steps: int  # for each fold
    base: Path | None  # the network folder to fine-tune; None starts from random weights


@dataclass(frozen=True)
class Example:
    case: Case
    folder: Path  # of its PreparedScan
    ct_digest: str


def train_network(cases: Sequence[Case], out: Path, plan: Plan, progress: Progress) -> None:
    """Write a network folder, with its confidence calibrated out of fold."""
    examples = prepare_all(cases, plan, progress)
    members = _train_folds(examples, plan, progress)
    unseen = [e.case for e in examples if e.ct_digest not in members[e.case.fold].trained_on]
    scores = score_folds(unseen, _uncalibrated(members), progress, simulate=False)
    calibration = calibrate([score.detections for score in scores], _base_calibration(plan))
    out.mkdir(parents=True, exist_ok=True)
    named = [replace(member, file=f"fold{fold}.onnx") for fold, member in members.items()]
    for member, copy in zip(members.values(), named, strict=True):
        shutil.copyfile(member.file, out / copy.file)
    Description(calibration, named).write(out)


def cross_validate_network(
    cases: Sequence[Case], plan: Plan, progress: Progress, *, simulate: bool
) -> list[ScanScore]:
    examples = prepare_all(cases, plan, progress)
    for fold, start in _starts(examples, plan).items():
        seen = {*(start.trained_on if start else ())}
        seen |= {example.ct_digest for example in examples if example.case.fold != fold}
        for example in examples:
            if example.case.fold == fold and example.ct_digest in seen:
                raise already_seen(example.case)
    members = _train_folds(examples, plan, progress)
    scores = score_folds(cases, _uncalibrated(members), progress, simulate=simulate)
    return calibrated_by_other_folds(scores, _base_calibration(plan))


def calibrated_by_other_folds(scores: list[ScanScore], fallback: Calibration) -> list[ScanScore]:
    """No scan has a say in its own calibration or operating point."""
    by_fold = {
        fold: calibrate([score.detections for score in scores if score.fold != fold], fallback)
        for fold in {score.fold for score in scores}
    }
    return [
        replace(
            score,
            min_confidence=by_fold[score.fold].min_confidence,
            detections=recalibrated(score.detections, by_fold[score.fold]),
            simulated=score.simulated and recalibrated(score.simulated, by_fold[score.fold]),
        )
        for score in scores
    ]


def _starts(examples: Sequence[Example], plan: Plan) -> dict[int, Member | None]:
    """Each fold goes on from another of the base's networks, which keeps the ensemble varied."""
    folds = folds_of([example.case for example in examples])
    if not plan.base:
        return dict.fromkeys(folds)
    base = [replace(m, file=str(plan.base / m.file)) for m in Description.read(plan.base).members]
    return dict(zip(folds, cycle(base), strict=False))


def _train_folds(examples: Sequence[Example], plan: Plan, progress: Progress) -> dict[int, Member]:
    starts = _starts(examples, plan)
    folds = [[each.folder for each in examples if each.case.fold == fold] for fold in starts]
    files = [Path(start.file) if start else None for start in starts.values()]
    folder = run_folder(plan.work, folds, files)
    networks = fit(
        folds,
        [read_weights(file) if file else None for file in files],
        folder / "checkpoint.pt",
        steps=plan.steps,
        seed=int(folder.name, 16),  # so that a further stage draws new patches
        progress=lambda step, loss: progress(f"Step {step} of {plan.steps}, loss {loss:.2f}"),
    )
    members = {}
    for (fold, start), network in zip(starts.items(), networks, strict=True):
        export(network, file := folder / f"fold{fold}.onnx")
        seen = {each.ct_digest for each in examples if each.case.fold != fold}
        members[fold] = Member(str(file), sorted(seen.union(start.trained_on if start else ())))
    return members


def run_folder(work: Path, folds: Folds, starts: Sequence[Path | None]) -> Path:
    """Named by what is trained on, so that a run never resumes from one that saw other scans."""
    digest = hashlib.sha256(repr([sorted(scan.name for scan in fold) for fold in folds]).encode())
    for start in filter(None, starts):
        digest.update(start.read_bytes())
    folder = work / "networks" / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def prepare_all(cases: Sequence[Case], plan: Plan, progress: Progress) -> list[Example]:
    prepared: list[Example] = []
    for case, scan in readable(cases, progress):
        progress(f"Preparing {case.name} ({len(prepared) + 1} of {len(cases)})")
        folder = plan.work / PREPARED / scan.digest
        try:
            if not PreparedScan.is_saved(folder):
                chest = find_chest(scan.ct)
                labelled = scan if scan.has_anatomy else _with_model_anatomy(scan, chest, plan)
                prepare(labelled, chest).save(folder)
            prepared.append(Example(case, folder, scan.ct_digest))
        except Refusal as refusal:
            if refusal.reason.code is Code.BAD_MODEL:
                raise
            progress(f"Left out: {case.name}: {refusal}")
    return prepared


def _with_model_anatomy(scan: LabelledScan, chest: Chest, plan: Plan) -> LabelledScan:
    """Taught nodes alone, a network would forget the anatomy. So the old one labels the rest."""
    teacher = NetworkMethod.load(plan.base or MODELS / "network")
    anatomy = teacher.segment(scan.ct, chest).anatomy.nearest(scan.labels.grid).array
    labels = scan.labels.array.astype(np.uint16)
    unlisted = max(int(labels.max()), 255) + 1  # a value that is no sure node stays out of the loss
    labels[(labels == 0) & (anatomy == Structure.MASS)] = unlisted
    return replace(scan, labels=scan.labels.with_array(np.where(labels > 0, labels, anatomy)))


def _uncalibrated(members: dict[int, Member]) -> dict[int, NetworkMethod]:
    return {
        fold: NetworkMethod((open_network(Path(member.file)),), UNCALIBRATED)
        for fold, member in members.items()
    }


def _base_calibration(plan: Plan) -> Calibration:
    return Description.read(plan.base).calibration if plan.base else Calibration()
