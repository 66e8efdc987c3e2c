"""The stages of an analysis, in order."""

from collections.abc import Callable
from dataclasses import replace

import SimpleITK as sitk

from pipeline.anatomy.chest import Chest, find_chest
from pipeline.anatomy.merge import merge_anatomy
from pipeline.anatomy.plausibility import check_anatomy, has_contrast
from pipeline.detection.bulk import with_bulk
from pipeline.detection.candidate import Candidate
from pipeline.findings import Findings, Maps, Prior
from pipeline.measurement.features import FeatureStage
from pipeline.measurement.given import measure_contours, split_contours
from pipeline.measurement.lesions import Outlined, find_lesions, paint
from pipeline.measurement.registration import registration_ct
from pipeline.measurement.response import continue_assessment
from pipeline.measurement.summary import with_lesions
from pipeline.model_cache import cached_method
from pipeline.options import Options
from pipeline.reasons import Refusal
from pipeline.scan import checked_scan, scan_warnings
from pipeline.stations import map_stations
from pipeline.stopwatch import Stopwatch
from pipeline.volume import Volume


def analyze(
    image: sitk.Image | Volume,
    options: Options = Options(),  # noqa: B008 (frozen)
    *,
    contours: Volume | None = None,
    prior: Prior | None = None,
    progress: Callable[[str], None] | None = None,
) -> Findings:
    """Find, station and measure the lymph nodes of a chest CT in Hounsfield units.

    `contours`, a mask or a label map on any grid, replace detection. `prior` is this patient's
    earlier result. `progress` hears each stage's name. Raises Refusal if the scan can't be judged.
    """
    stage = Stopwatch(progress)
    with stage("chest"):
        scan = checked_scan(image)
        given = [] if contours is None else split_contours(contours, scan.grid)
        chest = find_chest(scan)
    with stage("models"):
        method, model_id = cached_method(options.method, options.models)
        features = FeatureStage.from_options(options)
    with stage("anatomy"):
        segmentation = method.segment(scan, chest)
        anatomy = merge_anatomy(chest, segmentation.anatomy)
        warnings = check_anatomy(chest, anatomy)
        warnings += scan_warnings(scan, has_contrast=has_contrast(chest, anatomy))
    with stage("stations"):
        stations = map_stations(chest, anatomy)
    with stage("nodes"):
        if given:
            candidates, outlined = [], measure_contours(scan, given, stations.labels)
        else:
            candidates = segmentation.candidates()
            chosen = options.min_confidence
            limit = method.min_confidence if chosen is None else chosen
            likely = _to_report(candidates, scan, chest, anatomy, limit)
            outlined = find_lesions(
                scan, likely, stations.labels, min_short_axis_mm=options.min_short_axis_mm
            )
    findings = Findings(
        method=options.method,
        model_id=model_id,
        from_contours=bool(given),
        min_short_axis_mm=options.min_short_axis_mm,
        nodes=(),
        stations_not_assessed=stations.not_assessed,
        tumor_side=options.tumor_side,
        malignancy_model=features.model_identity,
        warnings=(*warnings, *stations.warnings),
        maps=Maps(paint(outlined, scan.grid), anatomy, stations.labels, registration_ct(chest)),
    )
    if prior:
        with stage("follow_up"):
            findings, outlined = _compare(findings, outlined, prior, scan, candidates)
    with stage("features"):
        lesions = [features.describe(scan, found) for found in outlined]
    return replace(with_lesions(findings, lesions), timings_s=stage.timings_s)


def _to_report(
    candidates: list[Candidate], scan: Volume, chest: Chest, anatomy: Volume, min_confidence: float
) -> list[Candidate]:
    """Bulk comes last, so that no operating point can make it vanish."""
    likely = [candidate for candidate in candidates if candidate.confidence >= min_confidence]
    return with_bulk(likely, scan, chest, anatomy, min_confidence)


def _compare(
    findings: Findings,
    outlined: list[Outlined],
    prior: Prior,
    scan: Volume,
    candidates: list[Candidate],
) -> tuple[Findings, list[Outlined]]:
    """A prior that does not fit costs the comparison, never the result."""
    from pipeline.measurement.follow_up import follow  # most scans have no prior

    try:
        outlined, follow_up = follow(prior, scan, findings.maps, outlined, candidates)
    except Refusal as refusal:
        return replace(findings, warnings=(*findings.warnings, refusal.reason)), outlined
    maps = replace(findings.maps, nodes=paint(outlined, scan.grid))
    assessment = continue_assessment(prior)
    return replace(findings, follow_up=follow_up, assessment=assessment, maps=maps), outlined
