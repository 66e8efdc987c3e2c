"""Running a method on scans that it never saw, through the product's own stages."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.anatomy.chest import Chest, find_chest
from pipeline.anatomy.merge import merge_anatomy
from pipeline.anatomy.plausibility import check_anatomy, has_contrast
from pipeline.detection.bulk import with_bulk
from pipeline.learning import scoring
from pipeline.learning.dataset import Case, LabelledScan
from pipeline.measurement.lesions import Outlined, find_lesions
from pipeline.methods import Method
from pipeline.options import Options
from pipeline.reasons import Code, Refusal
from pipeline.stations import map_stations
from pipeline.volume import Grid, Volume

Progress = Callable[[str], None]

NOTHING = Volume(np.zeros((1, 1, 1), np.uint8), Grid.covering([0, 0, 0], [0, 0, 0], 1))


@dataclass(frozen=True, kw_only=True)
class ScanScore:
    name: str
    fold: int
    contrast: bool
    refusal: Code | None  # a refused scan counts as one in which everything was missed
    min_confidence: float
    dice: dict[str, float]
    node_stations: list[scoring.StationCall]
    probe_stations: list[scoring.StationCall]
    detections: scoring.Detections
    simulated: scoring.Detections | None


def folds_of(cases: Sequence[Case]) -> list[int]:
    folds = sorted({case.fold for case in cases})
    if len(folds) < 2:
        message = f"All {len(cases)} scans are in one fold: add patients, or a table of folds."
        raise Refusal(Code.BAD_TRAINING_SET, message)
    return folds


def already_seen(case: Case) -> Refusal:
    return Refusal(
        Code.BAD_TRAINING_SET,
        f"{case.name} would be scored by a network that was trained on it. Leave it out, keep "
        "the folds that the network was trained with, or cross-validate from scratch.",
    )


def readable(cases: Sequence[Case], progress: Progress) -> Iterator[tuple[Case, LabelledScan]]:
    """One bad scan in an archive is named and passed over; it does not end the run."""
    for case in cases:
        try:
            yield case, case.load()
        except Refusal as refusal:
            progress(f"Left out: {refusal.reason.message}")


def score_folds(
    cases: Sequence[Case],
    methods: Mapping[int, Method],
    progress: Progress,
    *,
    simulate: bool,
    seen: Container[str] = (),
) -> list[ScanScore]:
    """`methods` holds, for each fold, the method that was trained without it."""
    scores: list[ScanScore] = []
    for case, scan in readable(cases, progress):
        if scan.ct_digest in seen:
            raise already_seen(case)
        progress(f"Scoring {case.name} ({len(scores) + 1} of {len(cases)})")
        scores.append(score_scan(case, scan, methods[case.fold], simulate=simulate))
    return scores


def score_scan(case: Case, scan: LabelledScan, method: Method, *, simulate: bool) -> ScanScore:
    refusal, simulated, contrast = None, None, case.contrast
    try:
        chest = find_chest(scan.ct)
        anatomy, stations, outlined = _read(method, scan.ct, chest)
        contrast = has_contrast(chest, anatomy) if contrast is None else contrast
        if simulate and scan.has_anatomy:
            simulated = _score_simulated(case, scan, chest, method)
    except Refusal as error:
        refusal, anatomy, stations, outlined = error.reason.code, NOTHING, NOTHING, []
    return ScanScore(
        name=case.name,
        fold=case.fold,
        contrast=bool(contrast),
        refusal=refusal,
        min_confidence=method.min_confidence,
        dice=scoring.score_structures(scan, anatomy) if scan.has_anatomy else {},
        node_stations=scoring.score_node_stations(scan, stations),
        probe_stations=scoring.score_probe_stations(scan, stations),
        detections=scoring.score_detections(scan, outlined, stations),
        simulated=simulated,
    )


def _read(method: Method, ct: Volume, chest: Chest) -> tuple[Volume, Volume, list[Outlined]]:
    """As `analyze` does, but keeping reports of any confidence, for the FROC curve."""
    segmentation = method.segment(ct, chest)
    anatomy = merge_anatomy(chest, segmentation.anatomy)
    check_anatomy(chest, anatomy)
    stations = map_stations(chest, anatomy).labels
    candidates = with_bulk(segmentation.candidates(), ct, chest, anatomy, method.min_confidence)
    outlined = find_lesions(ct, candidates, stations, min_short_axis_mm=Options().min_short_axis_mm)
    return anatomy, stations, outlined


def _score_simulated(
    case: Case, scan: LabelledScan, chest: Chest, method: Method
) -> scoring.Detections:
    from pipeline.learning.network.simulated_scan import with_simulated_nodes  # needs PyTorch

    scan = with_simulated_nodes(np.random.default_rng(list(case.name.encode())), scan, chest)
    try:
        _, stations, outlined = _read(method, scan.ct, chest)
    except Refusal:
        stations, outlined = NOTHING, []
    return scoring.score_detections(scan, outlined, stations)
