"""From out-of-fold reports to a confidence that is a probability, and an operating point."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from pipeline.detection.network_folder import Calibration
from pipeline.learning.operating_point import operating_point
from pipeline.learning.scoring import Detections

# The aim is at most one false node a scan on new patients; this leaves room for them to be harder.
FALSE_NODES_A_SCAN = 0.75
LOWEST_CONFIDENCE = 0.2


def calibrate(scans: Sequence[Detections], fallback: Calibration) -> Calibration:
    """`scans` hold raw scores. Without both true and false reports there is nothing to fit."""
    scans = [scan for scan in scans if scan.counts_false_reports]
    reports = [report for scan in scans for report in scan.reports]
    truth = [report.is_true for report in reports]
    if min(truth.count(True), truth.count(False)) < 3:
        return fallback
    scores = logit(np.clip([report.confidence for report in reports], 1e-4, 0.9999))
    fit = LogisticRegression(alpha=0.1).fit(scores[:, None], truth)
    if fit.coef_.item() <= 0:
        return fallback
    platt = Calibration(round(fit.coef_.item(), 4), round(fit.intercept_.item(), 4))
    false = [platt.confidence(r.confidence) for r in reports if not (r.is_true or r.is_mass)]
    limit = operating_point(false, FALSE_NODES_A_SCAN * len(scans), LOWEST_CONFIDENCE)
    return replace(platt, min_confidence=limit)


def recalibrated(scan: Detections, calibration: Calibration) -> Detections:
    """The same raw reports, with the confidence that the product would give them."""
    new = {
        report: replace(report, confidence=calibration.confidence(report.confidence))
        for report in scan.reports
    }
    targets = (
        replace(target, hits=tuple(replace(hit, report=new[hit.report]) for hit in target.hits))
        for target in scan.targets
    )
    masses = ((calibration.confidence(a), calibration.confidence(b)) for a, b in scan.masses)
    reports = tuple(new[report] for report in scan.reports)
    return replace(scan, reports=reports, targets=tuple(targets), masses=tuple(masses))
