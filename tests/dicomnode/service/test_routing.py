"""Rules, and the review that a rule can ask for."""

from types import SimpleNamespace

import pytest

from dicomnode.job import Job, Outcome, Status
from dicomnode.service.actions import release, resend, retry
from dicomnode.service.routing import BadRule, find_rule
from dicomnode.service.settings import Rule
from dicomnode.service.states import NotAllowed, State
from dicomnode.service.worklist import Cause, audit_trail, case
from pipeline.reasons import Code
from tests.nodes import cheap_run, ct


@pytest.mark.parametrize(
    ("conditions", "matches"),
    [
        ({"calling_ae": "ct?"}, True),
        ({"calling_ae": "CT"}, False),
        ({"match": {"StudyDescription": "*thorax [iv]*"}}, True),
        ({"match": {"StudyDescription": "thorax"}}, False),
        ({"match": {"BodyPartExamined": ["LUNG", "CHEST"]}}, True),
        ({"match": {"ImageType": "ORIGINAL"}}, True),
        ({"match": {"InstitutionName": ""}}, True),
        ({"match": {"InstitutionName": "?*"}}, False),
        ({"match": {"Modality": "CT", "KVP": "80"}}, False),
    ],
)
def test_a_rule_matches_when_all_its_conditions_do(conditions, matches):
    image = ct(StudyDescription="CT Thorax [IV] venous")[0]
    assert bool(find_rule([Rule(name="rule", **conditions)], "CT1", image)) is matches


def test_a_misspelt_keyword_stops_the_node_from_starting(make_bench):
    with pytest.raises(BadRule, match="did you mean 'StudyDescription'"):
        make_bench(rules=[{"name": "chest", "match": {"StudyDescripton": "*"}}])


def test_a_series_that_no_rule_takes_is_skipped_until_an_operator_insists(make_bench):
    rules = [
        {"name": "children", "match": {"PatientAge": "00?Y"}, "analyse": False},
        {"name": "chest", "match": {"BodyPartExamined": "CHEST"}},
    ]
    bench = make_bench(rules=rules)
    child = bench.analyse(ct(PatientAge="004Y"))
    knee = bench.analyse(ct("b", PatientID="B", BodyPartExamined="KNEE"))
    assert "'children'" in bench[child].reason.message
    assert (bench[knee].reason.code, bench.jobs) == (Code.NOT_ROUTED, [])
    retry(bench.ledger, knee, "alice")
    bench.pass_time()
    assert bench[knee].state is State.DONE


def test_each_kind_of_result_goes_where_its_rule_says(make_bench, make_pacs):
    archive, research = make_pacs("archive"), make_pacs("research")
    bench = make_bench(
        destinations={"archive": archive.table, "research": research.table},
        rules=[{"name": "all", "send": {"seg": ["research"], "sr": []}}],
    )
    resend(bench.ledger, bench.analyse(ct()), "alice")
    bench.pass_time()
    assert (len(archive.received), len(research.received)) == (2 * 1, 2 * 2)


@pytest.fixture
def holding(make_bench, pacs):
    rules = [{"name": "all", "hold_for_review": True}]
    return make_bench(destinations={"pacs": pacs.table}, rules=rules)


@pytest.fixture
def review(holding, monkeypatch):
    monkeypatch.setattr(Outcome, "of", lambda record, _: record.outcome)

    def submit(series, based_on):
        def write(folder):
            job = Job(source=holding.node.stack(series), out=folder, revision=based_on + 1)
            return SimpleNamespace(outcome=cheap_run(job))

        return holding.node.submit_review(series, based_on=based_on, reviewer="alice", write=write)

    return submit


def test_held_results_stay_until_they_are_released(holding, pacs):
    series = holding.analyse(ct())
    holding.restart()
    holding.pass_time(1e8)
    holding.node.retention.tick()
    with pytest.raises(NotAllowed):
        resend(holding.ledger, series, "alice")
    assert (holding[series].state, holding[series].has_images, pacs.received) == ("held", True, [])
    release(holding.ledger, series, "alice")
    holding.pass_time()
    assert (holding[series].state, len(pacs.received)) == (State.DONE, 3)


def test_a_review_is_sent_in_place_of_the_held_results(holding, review, pacs):
    series = holding.analyse(ct())
    assert review(series, based_on=1) == 2
    holding.pass_time()
    assert [each.InstanceNumber for each in pacs.objects] == [2, 2, 2]
    assert case(holding.ledger, series).revisions[-1].cause is Cause.REVIEW
    assert (holding[series].state, holding[series].reviewer) == (State.DONE, "alice")
    assert ("alice", "review") in [
        (each.actor, each.action) for each in audit_trail(holding.ledger)
    ]


def test_reviewed_images_are_kept_longer(holding, review):
    review(series := holding.analyse(ct()), based_on=1)
    holding.pass_time()
    for days, has_images in ((89, True), (2, False)):
        holding.now += days * 86400
        holding.node.retention.tick()
        assert holding[series].has_images is has_images


def test_a_review_of_results_that_were_replaced_meanwhile_is_refused(holding, review):
    series = holding.analyse(ct())
    review(series, based_on=1)
    with pytest.raises(NotAllowed, match="revision 2"):
        review(series, based_on=1)


def test_late_images_after_a_review_are_held_again(holding, review, pacs):
    images = ct(slices=15)
    series = holding.analyse(images[:12])
    review(series, based_on=1)
    holding.pass_time()
    holding.analyse(images[12:])
    assert (holding[series].state, holding[series].reviewer, len(pacs.received)) == (
        "held",
        None,
        3,
    )


def test_resend_does_not_get_round_the_hold(holding, pacs):
    images = ct(slices=15)
    series = holding.analyse(images[:12])
    holding.run = lambda job: 1 / 0
    holding.fail = lambda job, reason: Outcome(status=Status.FAILED, reason=reason)
    holding.analyse(images[12:])
    assert holding[series].state is State.FAILED
    with pytest.raises(NotAllowed):
        resend(holding.ledger, series, "alice")
