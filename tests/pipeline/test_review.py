from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from pydantic import TypeAdapter

from pipeline.findings import FollowUp, Novelty, Origin, Response
from pipeline.measurement.summary import with_lesions
from pipeline.options import Side
from pipeline.reasons import Refusal
from pipeline.review import (
    AddNode,
    ChooseTargets,
    ConfirmNew,
    Edit,
    Reject,
    SetStation,
    SetTumorSide,
    draft,
    revise,
)
from tests.pipeline.visits import phantom_findings, phantom_visit

PRIOR_DATE = date(2024, 1, 10)


@pytest.fixture
def findings():
    """Nodes of 17, 12 and 14 mm in stations 4R, 5 and 7."""
    return phantom_findings()


@pytest.fixture
def followed(findings):
    """The same at a follow-up: the first was 26 mm, and the second may be new."""
    first, second, third = findings.nodes
    nodes = [
        replace(first, prior_short_axis_mm=26.0),
        replace(second, new=Novelty.POSSIBLE),
        replace(third, prior_short_axis_mm=14.0),
    ]
    findings = with_lesions(replace(findings, follow_up=FollowUp(prior_date=PRIOR_DATE)), nodes)
    return revise(findings, [ChooseTargets((1,), prior_is_baseline=True)])


def id_at(findings, lps_mm):
    ids = findings.maps.nodes
    return ids.array[tuple(ids.grid.to_index(lps_mm).round().astype(int))]


def test_no_edit_approves_the_findings_as_they_are(findings):
    assert revise(findings, []) == replace(findings, reviewed=True)


def test_rejecting_renumbers_the_rest_and_keeps_their_tracking_uids(findings):
    revised = revise(findings, [Reject(1)])
    assert [node.id for node in draft(findings, [Reject(1)]).nodes] == [2, 3]
    assert [(node.id, node.tracking_uid) for node in revised.nodes] == [(1, "103"), (2, "102")]
    assert [id_at(revised, node.centroid_lps_mm) for node in findings.nodes] == [0, 1, 2]
    assert id_at(findings, findings.nodes[0].centroid_lps_mm) == 1


def test_stations_and_the_tumours_side_change_what_follows_from_them(findings):
    assert revise(findings, [SetTumorSide(Side.RIGHT)]).n_category == "N3"
    revised = revise(findings, [SetTumorSide(Side.RIGHT), SetStation(2, "4R")])
    moved = revised.nodes[1]
    assert (moved.station, moved.side, moved.zone) == ("4R", Side.RIGHT, "upper")
    assert [node.largest_in_station for node in revised.nodes] == [True, False, True]
    assert revised.n_category == "N2b"
    assert revise(revised, [SetTumorSide(None)]).n_category is None


def test_a_click_segments_measures_and_stations_a_missed_node(findings):
    missed = findings.nodes[0]
    without = revise(findings, [Reject(1), Reject(2), Reject(3)])
    revised = revise(
        without, [AddNode(missed.centroid_lps_mm), ChooseTargets((1,))], phantom_visit().ct
    )
    (added,) = revised.nodes
    assert (added.station, added.origin, added.is_target) == ("4R", Origin.REVIEWER, True)
    assert added.short_axis_mm == pytest.approx(missed.short_axis_mm, abs=2)
    assert id_at(revised, missed.centroid_lps_mm) == 1


def test_a_baseline_has_a_sum_and_no_response_and_ends_with_its_last_target(findings):
    baseline = revise(findings, [ChooseTargets((1,))])
    assert baseline.assessment.baseline_sum_mm == findings.nodes[0].short_axis_mm
    assert baseline.assessment.response is None
    assert revise(baseline, [Reject(1)]).assessment is None
    assert revise(baseline, [ChooseTargets(())]) == replace(findings, reviewed=True)


def test_the_prior_may_be_the_baseline(followed):
    course = followed.assessment
    assert (course.baseline_sum_mm, course.baseline_date) == (26, PRIOR_DATE)
    assert course.response is Response.PARTIAL


def test_a_new_node_is_progression_only_while_it_is_confirmed(followed):
    confirmed = revise(followed, [ConfirmNew(2)])
    assert confirmed.assessment.response is Response.PROGRESSION
    assert revise(confirmed, [ConfirmNew(2, False)]).assessment.response is Response.PARTIAL


def test_a_rejected_target_is_not_evaluable_until_it_is_outlined_again(followed):
    target = followed.nodes[0]
    rejected = revise(followed, [Reject(1)])
    assert rejected.assessment.response is Response.NOT_EVALUABLE
    again = revise(rejected, [AddNode(target.centroid_lps_mm)], phantom_visit().ct)
    node = again.nodes[0]
    assert (node.tracking_uid, node.is_target) == (target.tracking_uid, True)
    assert (node.prior_short_axis_mm, again.not_evaluable) == (26, ())
    assert again.assessment.sum_mm == node.short_axis_mm


def test_a_node_that_is_outlined_anew_keeps_its_history(followed):
    node = followed.nodes[2]
    anew = revise(followed, [Reject(3), AddNode(node.centroid_lps_mm)], phantom_visit().ct).nodes[2]
    assert (anew.origin, anew.tracking_uid) == (Origin.REVIEWER, node.tracking_uid)
    assert (anew.prior_short_axis_mm, anew.new) == (14, None)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ([Reject(9)], "no node or mass number 9"),
        ([Reject(1), SetStation(1, "7")], "no node or mass number 1"),
        ([SetStation(1, "4X")], "no station '4X'"),
        ([ChooseTargets((2,))], "a target needs 15 mm"),
        ([ChooseTargets((1, 2, 3))], "at most 2 targets"),
        ([ChooseTargets((1,), prior_is_baseline=True)], "not measured in a prior"),
        ([ConfirmNew(1)], "without a prior"),
        ([AddNode((-7, -20, 18))], "lies in number 1"),
        ([AddNode((-80, 0, 0))], "air or lung"),
        ([AddNode((0, 0, 9000))], "outside the scan"),
        ([AddNode((0, np.nan, 0))], "outside the scan"),
    ],
)
def test_a_bad_edit_is_refused_with_its_cause(findings, edits, cause):
    with pytest.raises(Refusal, match=f"bad_review.*{cause}"):
        revise(findings, edits, phantom_visit().ct)


def test_edits_survive_json():
    edits = [Reject(1), ConfirmNew(1), SetStation(1, None), AddNode((1, 2, 3)), ChooseTargets((1,))]
    adapter = TypeAdapter(list[Edit])
    assert adapter.validate_json(adapter.dump_json(edits)) == edits
