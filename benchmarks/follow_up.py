"""How well nodes are followed on simulated pairs, and whether other patients' priors are refused.

    python -m benchmarks.follow_up SCANS [NAME ...]

SCANS holds NAME/ct, NAME/labels.nii.gz and NAME/labels.json. The labels stand in for the models.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from pipeline.findings import Findings, Novelty, Origin, Prior, Recist, Response
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.recist import ENLARGED_MM
from pipeline.measurement.registration import MIN_FIT, register
from pipeline.review import ChooseTargets, revise
from pipeline.volume import Volume
from tests.pipeline.visits import NEW_LABEL, Visit, analyze_labelled, course_of_disease, with_uids

TARGET_SCALES = (1.0, 1.4, 0.6)
OTHER_PATIENTS = 3  # tried as the prior of each scan


def main(scans: Path, names: list[str]) -> None:
    tally: Counter[tuple[str, bool]] = Counter()
    errors_mm: list[float] = []
    baselines: list[Findings] = []
    own_fits, other_fits = [], []
    for name in names or sorted(path.name for path in scans.iterdir()):
        visit = Visit.read(scans / name / "ct", scans / name)
        baseline = _baseline(visit)
        other_fits += [register(old.maps, baseline.maps).fit for old in baselines[-OTHER_PATIENTS:]]
        baselines.append(baseline)
        if not any(node.short_axis_mm >= ENLARGED_MM for node in baseline.nodes):
            continue
        for scale in TARGET_SCALES if baseline.assessment else [1.0]:
            seed = len(own_fits)
            later = course_of_disease(
                visit, baseline, scale, slice_mm=(2, 3, 5, 3)[seed % 4], seed=seed
            )
            sizes_mm = {label: _short_mm(mask) for label, mask in later.nodes().items()}
            unseen = {label: 0 for label, size_mm in sizes_mm.items() if size_mm < 8}
            findings = analyze_labelled(later, confidences=unseen, prior=Prior(baseline))
            own_fits.append(register(baseline.maps, findings.maps).fit)
            outcomes = _outcomes(baseline, findings, later, unseen)
            if baseline.assessment:
                expected = _true_response(baseline, sizes_mm)
                response = findings.assessment and findings.assessment.response
                outcomes.append((f"response, {expected}", response is expected))
            errors_mm += [
                node.short_axis_mm - sizes_mm[label]
                for node in findings.nodes
                if node.origin is Origin.REMEASURED and (label := later.label_of(findings, node))
            ]
            print(
                name, scale, "wrong:", [what for what, right in outcomes if not right], flush=True
            )
            tally.update(outcomes)

    for what in sorted({what for what, _ in tally}):
        print(f"{what}: {tally[what, True]} of {tally[what, True] + tally[what, False]}")
    print(f"median error of {len(errors_mm)} remeasured: {np.median(np.abs(errors_mm)):.1f} mm")
    for whose, fits in (("own", own_fits), ("other patients'", other_fits)):
        used = sum(fit >= MIN_FIT for fit in fits)
        spread = np.percentile(fits or [np.nan], [0, 50, 100]).round(2)
        print(f"{whose} priors used: {used} of {len(fits)}; least, median and best fit {spread}")


def _baseline(visit: Visit) -> Findings:
    findings = with_uids(analyze_labelled(visit), visit)
    eligible = [node.id for node in findings.nodes if node.recist is Recist.TARGET]
    return revise(findings, [ChooseTargets(tuple(eligible[:2]))])


def _short_mm(mask: Volume) -> float:
    axes = measure_axes(mask)
    return axes.short_mm if axes else 0.0


def _true_response(baseline: Findings, sizes_mm: dict[int, float]) -> Response:
    """From the later labels. It is never complete, as each visit has a new enlarged node."""
    targets = [node for node in baseline.nodes if node.is_target]
    before_mm = sum(node.short_axis_mm for node in targets)
    now_mm = sum(sizes_mm[int(str(node.tracking_uid))] for node in targets)
    if now_mm >= max(1.2 * before_mm, before_mm + 5):
        return Response.PROGRESSION
    return Response.PARTIAL if now_mm <= 0.7 * before_mm else Response.STABLE


def _outcomes(
    baseline: Findings, findings: Findings, later: Visit, unseen: dict[int, int]
) -> list[tuple[str, bool]]:
    found = {now.tracking_uid: later.label_of(findings, now) for now in findings.lesions}
    new = [later.label_of(findings, now) for now in findings.lesions if now.new is Novelty.POSSIBLE]
    outcomes = [("added, called new", NEW_LABEL in new)]
    for uid in (str(old.tracking_uid) for old in baseline.lesions):
        if int(uid) not in later.nodes():
            outcomes.append(("removed, not evaluable", uid not in found))
        else:
            what = "undetected, found again" if int(uid) in unseen else "detected, matched"
            outcomes.append((what, found.get(uid) == int(uid)))
    return outcomes


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
