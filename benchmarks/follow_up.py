"""How well nodes are followed on simulated pairs, and whether other patients' priors are refused.

    python -m benchmarks.follow_up SCANS [NAME ...] [--network]

SCANS holds NAME/ct, NAME/labels.nii.gz and NAME/labels.json. Without --network the labels stand in
for the models, and nodes that have shrunk below the reporting limit are hidden from them.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from pipeline import analyze
from pipeline.findings import Findings, Novelty, Origin, Prior, Recist, Response
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.recist import ENLARGED_MM
from pipeline.measurement.registration import MIN_FIT, register
from pipeline.options import Options
from pipeline.reasons import Refusal
from pipeline.review import ChooseTargets, Reject, revise
from tests.pipeline.visits import NEW_LABEL, Visit, analyze_labelled, course_of_disease, with_uids

TARGET_SCALES = (1.0, 1.4, 0.6)
SLICES_MM = (2, 3, 5, 3)
OTHER_PATIENTS = 3  # tried as the prior of each scan


def main(scans: Path, names: list[str], *, network: bool) -> None:
    tally: Counter[tuple[str, bool]] = Counter()
    errors_mm: list[float] = []
    baselines: list[Findings] = []
    own_fits: list[float] = []
    other_fits: list[float] = []
    for name in names or sorted(path.parent.name for path in scans.glob("*/labels.json")):
        visit = Visit.read(scans / name / "ct", scans / name)
        baseline = _reviewed(analyze(visit.ct) if network else analyze_labelled(visit), visit)
        other_fits += [register(old.maps, baseline.maps).fit for old in baselines[-OTHER_PATIENTS:]]
        baselines.append(baseline)
        if not any(node.short_axis_mm >= ENLARGED_MM for node in baseline.nodes):
            continue
        for scale in TARGET_SCALES if baseline.assessment else [1.0]:
            seed = len(own_fits)
            later = course_of_disease(
                visit, baseline, scale, slice_mm=SLICES_MM[seed % 4], seed=seed
            )
            sizes_mm = _sizes_mm(later)
            small = {label: 0 for label, mm in sizes_mm.items() if mm < Options().min_short_axis_mm}
            try:
                if network:
                    findings = analyze(later.ct, prior=Prior(baseline))
                else:
                    findings = analyze_labelled(later, confidences=small, prior=Prior(baseline))
            except Refusal as refusal:
                print(name, scale, refusal, flush=True)
                tally["later scan analysed", False] += 1
                continue
            tally["later scan analysed", True] += 1
            own_fits.append(register(baseline.maps, findings.maps).fit)
            outcomes = _outcomes(baseline, findings, later, set(small))
            if baseline.assessment:
                expected = _true_response(baseline, _sizes_mm(visit), sizes_mm)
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


def _reviewed(findings: Findings, visit: Visit) -> Findings:
    """One node for each label is kept, and the first two that are eligible become targets."""
    findings = with_uids(findings, visit)
    smallest_first = sorted(findings.nodes, key=lambda node: node.volume_ml)
    kept = {node.tracking_uid: node for node in smallest_first if node.tracking_uid != "0"}.values()
    rejections = [Reject(lesion.id) for lesion in findings.lesions if lesion not in kept]
    eligible = sorted(node.id for node in kept if node.recist is Recist.TARGET)
    return revise(findings, [*rejections, ChooseTargets(tuple(eligible[:2]))])


def _sizes_mm(visit: Visit) -> dict[int, float]:
    nodes = visit.nodes().items()
    return {label: axes.short_mm for label, mask in nodes if (axes := measure_axes(mask))}


def _true_response(baseline: Findings, before: dict[int, float], now: dict[int, float]) -> Response:
    """From the labels. It is never complete, as each visit has a new enlarged node."""
    targets = [int(str(node.tracking_uid)) for node in baseline.nodes if node.is_target]
    before_mm, now_mm = (sum(sizes_mm[label] for label in targets) for sizes_mm in (before, now))
    if now_mm >= max(1.2 * before_mm, before_mm + 5):
        return Response.PROGRESSION
    return Response.PARTIAL if now_mm <= 0.7 * before_mm else Response.STABLE


def _outcomes(
    baseline: Findings, findings: Findings, later: Visit, small: set[int]
) -> list[tuple[str, bool]]:
    found = {now.tracking_uid: later.label_of(findings, now) for now in findings.lesions}
    new = [later.label_of(findings, now) for now in findings.lesions if now.new is Novelty.POSSIBLE]
    outcomes = [("added, called new", NEW_LABEL in new)]
    remaining = later.nodes()
    for uid in (str(old.tracking_uid) for old in baseline.lesions):
        if int(uid) not in remaining:
            outcomes.append(("removed, not evaluable", uid not in found))
        else:
            what = "matched, now below the limit" if int(uid) in small else "matched"
            outcomes.append((what, found.get(uid) == int(uid)))
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--network", action="store_true")
    arguments = parser.parse_args()
    main(arguments.scans, arguments.names, network=arguments.network)
