from datetime import date

import numpy as np
import pytest
import SimpleITK as sitk

from pipeline.anatomy.structures import FIRST_NODE
from pipeline.findings import Novelty, Origin, Prior, Response
from pipeline.measurement.registration import register
from pipeline.reasons import Code
from pipeline.review import ChooseTargets, ConfirmNew, Reject, SetStation, revise
from tests.pipeline.visits import (
    NEW_LABEL,
    Visit,
    analyze_labelled,
    course_of_disease,
    later_visit,
    phantom_findings,
    phantom_visit,
    with_uids,
)

PARATRACHEAL, SUBCARINAL, SUBAORTIC = range(FIRST_NODE, FIRST_NODE + 3)  # the phantom's nodes
JANUARY, MARCH = date(2024, 1, 10), date(2024, 3, 10)


def by_label(findings):
    return {int(node.tracking_uid): node for node in findings.nodes if node.tracking_uid}


@pytest.fixture(scope="module")
def second():
    """The target has shrunk below the detector's notice, and one node is gone."""
    baseline = revise(phantom_findings(), [ChooseTargets((1,)), SetStation(2, "6")])
    visit = later_visit(phantom_visit(), scales={PARATRACHEAL: 0.45, SUBCARINAL: 0})
    confidences = {PARATRACHEAL: 0, SUBAORTIC: 0.1}
    return analyze_labelled(visit, confidences=confidences, prior=Prior(baseline, JANUARY))


def test_undetected_nodes_are_measured_again_under_their_tracking_uids(second):
    target, faint = by_label(second)[PARATRACHEAL], by_label(second)[SUBAORTIC]
    assert (target.origin, faint.origin) == (Origin.REMEASURED, Origin.REMEASURED)
    assert target.short_axis_mm == pytest.approx(17 * 0.45, abs=2)
    assert target.change_mm == pytest.approx(target.short_axis_mm - target.prior_short_axis_mm)
    assert (target.is_target, faint.confidence) == (True, 0.1)
    assert (second.assessment.response, second.follow_up.prior_date) == (Response.PARTIAL, JANUARY)


def test_a_reviewers_station_is_kept(second):
    assert by_label(second)[SUBAORTIC].station == "6"


def test_a_node_that_is_not_found_is_not_evaluable(second):
    assert [(old.tracking_uid, old.stations) for old in second.not_evaluable] == [
        (str(SUBCARINAL), ("7",))
    ]


def test_the_third_visit_finds_the_lost_node_and_progresses_from_the_nadir(second):
    third = analyze_labelled(phantom_visit(), prior=Prior(second, MARCH))
    returned = by_label(third)[SUBCARINAL]
    assert (returned.new, returned.change_mm, third.not_evaluable) == (None, None, ())
    assert third.assessment.change_from_baseline_percent == 0
    assert third.assessment.nadir_sum_mm == second.assessment.sum_mm
    assert (third.assessment.response, third.assessment.baseline_date) == (
        Response.PROGRESSION,
        JANUARY,
    )


def test_what_a_reviewer_rejected_is_reported_again_but_not_called_new():
    prior = Prior(revise(phantom_findings(), [Reject(2)]))
    findings = analyze_labelled(phantom_visit(), prior=prior)
    assert [(node.change_mm, node.new) for node in findings.nodes] == [
        (0, None),
        (None, None),
        (0, None),
    ]


def test_registration_is_the_same_for_any_number_of_threads(second):
    threads, fields = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads(), []
    try:
        for count in (1, 3):
            sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(count)
            fields.append(register(phantom_findings().maps, second.maps).displacement_mm)
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    assert np.array_equal(*fields)


@pytest.fixture(scope="module")
def real_visit(real_data):
    return Visit.read(real_data / "scans/lnq-0140/ct", real_data / "labels/lnq-0140")


@pytest.fixture(scope="module")
def real_baseline(real_visit):
    findings = with_uids(analyze_labelled(real_visit), real_visit)
    return revise(
        findings, [ChooseTargets(tuple(n.id for n in findings.nodes if n.short_axis_mm >= 15))]
    )


@pytest.mark.parametrize(
    ("scale", "response"), [(0.6, Response.PARTIAL), (1.4, Response.PROGRESSION)]
)
def test_a_real_scans_deformed_copy_matches_and_gives_the_response(
    real_visit, real_baseline, scale, response
):
    later = course_of_disease(real_visit, real_baseline, scale)
    findings = analyze_labelled(later, prior=Prior(real_baseline))

    remaining = set(by_label(real_baseline)) & set(later.nodes())
    matched = {label: later.label_of(findings, node) for label, node in by_label(findings).items()}
    assert len(remaining) == 5
    assert matched == {label: label for label in remaining}
    assert len(findings.not_evaluable) == 1
    (new,) = (node for node in findings.nodes if node.new is Novelty.POSSIBLE)
    assert later.label_of(findings, new) == NEW_LABEL
    assert findings.assessment.response is response
    assert revise(findings, [ConfirmNew(new.id)]).assessment.response is Response.PROGRESSION


def test_another_patients_prior_is_not_used(real_data, real_baseline):
    other = Visit.read(real_data / "scans/qin-LSC-0003/ct", real_data / "labels/qin-LSC-0003")
    findings = analyze_labelled(other, prior=Prior(real_baseline))
    assert Code.PRIOR_NOT_USED in [warning.code for warning in findings.warnings]
    assert (findings.follow_up, findings.assessment) == (None, None)
    assert not any(node.tracking_uid or node.new for node in findings.nodes)
