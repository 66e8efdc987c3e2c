"""Training the paper's method: atlases, corrector, forest and committee, in that order."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pipeline.anatomy.atlas import Atlas
from pipeline.anatomy.correction import Corrector
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.detection.committee import Committee
from pipeline.detection.forest import Forest
from pipeline.detection.paper import PaperMethod
from pipeline.detection.proposals import FEATURE_NAMES, propose
from pipeline.detection.voxel_features import VoxelFeatures, voxel_features
from pipeline.learning.dataset import Case, digest
from pipeline.learning.held_out import Progress
from pipeline.learning.operating_point import operating_point
from pipeline.learning.paper_anatomy import (
    CORRECTION_SAMPLES,
    choose_atlases,
    correction_samples,
    fit_corrector,
)
from pipeline.learning.paper_committee import (
    COMMITTEE_SAMPLES,
    Examples,
    train_committee,
)
from pipeline.learning.paper_forest import FOREST_SAMPLES, grow_forest, voxel_samples
from pipeline.learning.paper_scans import Arrays, TrainingScan
from pipeline.learning.scoring import is_true_report
from pipeline.measurement.masks import mask_of
from pipeline.options import Options
from pipeline.reasons import Code, Refusal
from templates import MODELS

FALSE_PER_SCAN = 3.0  # at the operating point
_LEAST_CONFIDENCE = 0.05  # where even all false candidates would stay within that
_MIN_ATLASES = 2  # an atlas's own scan is fused from the others


def train_paper(cases: Sequence[Case], out: Path, work: Path, progress: Progress) -> None:
    """Write a model folder to `out`. A run that is cut short resumes from what is in `work`."""
    scans = list(_usable(cases, work, progress))
    if not any((scan.truth() >= FIRST_NODE).any() for scan in scans):
        raise Refusal(Code.BAD_TRAINING_SET, "no usable scan has a labelled node in the chest")
    atlases, corrector = _train_anatomy(scans, progress)

    def features_of(scan: TrainingScan) -> VoxelFeatures:
        def compute() -> Arrays:
            target = scan.target()
            return vars(voxel_features(target, corrector.correct(target, scan.fused(atlases))))

        return VoxelFeatures(**scan.cached(f"voxels-{digest(*corrector.layers)}", compute))

    quota = FOREST_SAMPLES // len(scans)
    forest, unseen = grow_forest(
        [
            voxel_samples(features_of(scan), scan.truth(), scan.all_nodes_labelled, quota)
            for scan in _counted(scans, "Voxel features", progress)
        ]
    )
    quota = max(COMMITTEE_SAMPLES // len(scans), 1)
    candidates = [
        _candidates(scan, features_of(scan), forest.only(trees), quota)
        for scan, trees in zip(_counted(scans, "Candidates", progress), unseen, strict=True)
    ]
    progress("SVM committee")
    committee, min_confidence = _train_committee(scans, candidates)
    out.mkdir(parents=True, exist_ok=True)
    PaperMethod(atlases, corrector, forest, committee, min_confidence).save(out)


def _counted(
    scans: Sequence[TrainingScan], step: str, progress: Progress
) -> Iterator[TrainingScan]:
    for number, scan in enumerate(scans, 1):
        progress(f"{step}: scan {number} of {len(scans)}")
        yield scan


def _usable(cases: Sequence[Case], work: Path, progress: Progress) -> Iterator[TrainingScan]:
    for number, case in enumerate(cases, 1):
        progress(f"Finding the chest: scan {number} of {len(cases)}")
        try:
            yield TrainingScan.prepare(case, work)
        except Refusal as refusal:
            progress(f"Left out: {case.name}: {refusal}")


def _train_anatomy(
    scans: Sequence[TrainingScan], progress: Progress
) -> tuple[dict[str, Atlas], Corrector]:
    labelled = [scan for scan in scans if scan.has_anatomy]
    if len(labelled) < _MIN_ATLASES:
        progress("Too few scans have anatomy labels: keeping the shipped atlases")
        shipped = PaperMethod.load(MODELS / "paper")
        return shipped.atlases, shipped.corrector
    progress("Building the atlases")
    atlases = {scan.atlas_name: scan.as_atlas() for scan in choose_atlases(labelled)}
    quota = CORRECTION_SAMPLES // len(labelled)
    samples = [
        correction_samples(scan, scan.fused(atlases), quota)
        for scan in _counted(labelled, "Registering the atlases", progress)
    ]
    progress("Learning to correct the fusion")
    return atlases, fit_corrector(*(np.concatenate(part) for part in zip(*samples, strict=True)))


def _candidates(scan: TrainingScan, features: VoxelFeatures, forest: Forest, quota: int) -> Arrays:
    """Those whose truth is known, with the number that each stands for beyond the quota."""
    labelled = scan.case.load()
    chances = forest.probability(features.values)
    rows, truths, reportable = [], [], []
    for proposal in propose(labelled.ct, scan.target().grid, features.voxels, chances):
        is_true = is_true_report(labelled, mask_of(proposal.membership))
        if is_true or scan.all_nodes_labelled:
            rows.append(proposal.features)
            truths.append(is_true)
            reportable.append(proposal.short_axis_mm >= Options().min_short_axis_mm)
    kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:quota])
    return {
        "features": np.reshape(rows, (-1, len(FEATURE_NAMES)))[kept],
        "is_true": np.array(truths, bool)[kept],
        "reportable": np.array(reportable, bool)[kept],
        "share": np.array(len(kept) / len(rows) if rows else 1.0),
    }


def _train_committee(
    scans: Sequence[TrainingScan], candidates: Sequence[Arrays]
) -> tuple[Committee, float]:
    features, is_true, reportable = (
        np.concatenate([found[key] for found in candidates])
        for key in ("features", "is_true", "reportable")
    )
    if is_true.all() or not is_true.any():
        raise Refusal(
            Code.BAD_TRAINING_SET,
            f"the committee needs true and false candidates, but {is_true.sum()} of {len(is_true)} "
            "are true: add scans in which every node is labelled",
        )
    scan_of = np.repeat(np.arange(len(scans)), [len(found["is_true"]) for found in candidates])
    committee, confidence = train_committee(Examples(features, is_true, scan_of))
    counted = sum(
        float(found["share"])
        for scan, found in zip(scans, candidates, strict=True)
        if scan.all_nodes_labelled
    )
    false = confidence[reportable & ~is_true]
    return committee, operating_point(false, FALSE_PER_SCAN * counted, _LEAST_CONFIDENCE)
