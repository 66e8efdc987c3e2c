import pytest
from pydicom import Dataset, uid
from pynetdicom import build_role, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from dicomnode.service.actions import resend, retry
from dicomnode.service.dialing import new_entity
from dicomnode.service.links import Answer, judge_status
from dicomnode.service.settings import DAY_S
from dicomnode.service.states import DeliveryState, NotAllowed, State
from dicomnode.service.worklist import audit_trail, case, progress
from tests.nodes import ct
from tests.peers import free_port


def states(bench, series, destination="pacs"):
    deliveries = case(bench.ledger, series).deliveries
    return [each.state for each in deliveries if each.destination == destination]


def refuse_seg(status):
    return lambda event: status * (event.request.AffectedSOPClassUID == uid.SegmentationStorage)


@pytest.mark.parametrize(
    ("statuses", "answer"),
    [
        ([0, 0xB000, 0xB007, 0x0111], Answer.STORED),
        ([0xA700, 0xA7FF, 0x0110, 0x0124], Answer.LATER),
        ([0xA900, 0xC000, 0x0122], Answer.REFUSED),
    ],
)
def test_statuses_are_told_apart(statuses, answer):
    assert {judge_status(status).answer for status in statuses} == {answer}


def test_a_destination_that_is_down_for_days_is_served_when_it_is_back(make_bench, make_pacs):
    port = free_port()
    bench = make_bench(destinations={"pacs": {"address": f"PACS@127.0.0.1:{port}"}})
    series = bench.analyse(ct())
    for _ in range(6):
        bench.pass_time(DAY_S)
    (waiting,) = progress(bench.ledger, bench[series])
    assert (waiting.state, waiting.sent, waiting.total) == (DeliveryState.PENDING, 0, 3)
    assert "cannot connect" in waiting.error
    pacs = make_pacs(port=port)
    bench.pass_time(300)
    assert (bench[series].state, len(pacs.received)) == (State.DONE, 3)


def test_retries_back_off_and_end_visibly(make_bench):
    bench = make_bench(
        destinations={"pacs": {"address": f"PACS@127.0.0.1:{free_port()}"}},
        delivery={"retry_days": 0.01},
    )
    series, waits = bench.analyse(ct()), []
    while bench[series].state is State.DELIVERING:
        waits.append(case(bench.ledger, series).deliveries[0].due_at - bench.now)
        bench.pass_time(waits[-1])
    assert waits == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    assert bench[series].state is State.UNDELIVERED
    assert states(bench, series) == [DeliveryState.EXPIRED] * 3


def test_days_in_which_the_node_was_off_do_not_use_up_the_retries(routed, pacs):
    pacs.answer = lambda _: 0xA700
    series = routed.analyse(ct())
    routed.pass_time(30 * DAY_S)
    assert routed[series].state is State.DELIVERING


def test_only_the_object_that_was_put_off_is_sent_again(routed, pacs):
    pacs.answer = refuse_seg(0xA700)
    series = routed.analyse(ct())
    assert (routed[series].state, len(pacs.received)) == (State.DELIVERING, 2)
    pacs.answer = refuse_seg(0)
    routed.pass_time(2)
    assert (routed[series].state, len(pacs.received)) == (State.DONE, 3)


def test_a_final_refusal_is_an_end_state_until_somebody_retries(routed, pacs):
    pacs.answer = refuse_seg(0xC000)
    series = routed.analyse(ct())
    pacs.answer = refuse_seg(0)
    routed.pass_time(DAY_S)
    assert (routed[series].state, len(pacs.received)) == (State.UNDELIVERED, 2)
    retry(routed.ledger, series, "alice")
    routed.pass_time()
    assert (routed[series].state, len(pacs.received)) == (State.DONE, 3)
    actions = [(entry.actor, entry.action) for entry in audit_trail(routed.ledger)]
    assert {("SCANNER", "receive"), ("node", "refused"), ("alice", "retry")} <= set(actions)


def test_a_destination_that_knows_no_seg_still_gets_the_rest(make_bench, make_pacs):
    pacs = make_pacs(prepare=lambda p: p.entity.remove_supported_context(uid.SegmentationStorage))
    bench = make_bench(destinations={"pacs": pacs.table})
    series = bench.analyse(ct())
    (outcome,) = progress(bench.ledger, bench[series])
    assert (outcome.state, outcome.sent) == (DeliveryState.REFUSED, 2)
    assert "Segmentation Storage" in outcome.error


def test_an_object_that_makes_the_destination_abort_holds_up_no_other(routed, pacs):
    pacs.answer = lambda event: refuse_seg(1)(event) and (event.assoc.abort() or 0xA700)
    series = routed.analyse(ct())
    assert states(routed, series) == ["pending", "delivered", "delivered"]


def test_a_result_that_was_damaged_on_disk_holds_up_no_other_series(routed, pacs):
    pacs.answer = lambda _: 0xA700
    damaged, good = routed.analyse(ct()), routed.analyse(ct("b", PatientID="B"))
    path = case(routed.ledger, damaged).deliveries[0].path
    path.write_bytes(path.read_bytes()[:140])
    pacs.answer = lambda _: 0
    routed.pass_time(300)
    assert (routed[damaged].state, routed[good].state) == (State.DELIVERING, State.DONE)


def test_a_revision_replaces_results_not_yet_sent(routed, pacs):
    pacs.answer = lambda _: 0xA700
    images = ct(slices=15)
    series = routed.analyse(images[:12])
    routed.analyse(images[12:])
    pacs.answer = lambda _: 0
    routed.pass_time(300)
    assert [each.InstanceNumber for each in pacs.objects] == [2, 2, 2]
    assert states(routed, series) == ["replaced"] * 3 + ["delivered"] * 3


def test_resend_keeps_the_uids_and_can_pick_a_destination(make_bench, make_pacs):
    one, other = make_pacs("one"), make_pacs("other")
    bench = make_bench(destinations={"one": one.table, "other": other.table})
    series = bench.analyse(ct())
    bench.restart()
    resend(bench.ledger, series, "alice", "one")
    bench.pass_time()
    uids = [each.SOPInstanceUID for each in one.objects]
    assert (uids[3:], len(other.received)) == (uids[:3], 3)
    with pytest.raises(NotAllowed, match="one, other"):
        resend(bench.ledger, series, "alice", "third")
    assert bench[series].state is State.DONE


class Commitment:
    """A PACS's side of storage commitment. `report` answers on an association of its own."""

    def __init__(self, make_bench, make_pacs):
        self.requests = []
        self.pacs = make_pacs(prepare=self._prepare)
        self.bench = make_bench(destinations={"pacs": self.pacs.table | {"commitment": True}})
        self.port = self.bench.node.listen()

    def _prepare(self, pacs):
        pacs.entity.add_supported_context(StorageCommitmentPushModel)
        pacs.on(evt.EVT_N_ACTION, lambda e: (self.requests.append(e.action_information) or 0, None))

    def report(self, failed=0, transaction_uid=None):
        request, report = self.requests[-1], Dataset()
        report.TransactionUID = transaction_uid or request.TransactionUID
        report.FailedSOPSequence = request.ReferencedSOPSequence[:failed]
        report.ReferencedSOPSequence = request.ReferencedSOPSequence[failed:]
        entity = new_entity("PACS", 60)
        entity.add_requested_context(StorageCommitmentPushModel)
        role = build_role(StorageCommitmentPushModel, scp_role=True)
        association = entity.associate("127.0.0.1", self.port, ext_neg=[role])
        association.send_n_event_report(
            report, 1 + bool(failed), StorageCommitmentPushModel, StorageCommitmentPushModelInstance
        )
        association.release()


@pytest.fixture
def commitment(make_bench, make_pacs, monkeypatch):
    monkeypatch.setattr("dicomnode.service.courier._LINGER_S", 0)
    return Commitment(make_bench, make_pacs)


def test_what_the_destination_does_not_commit_to_is_sent_again(commitment):
    bench = commitment.bench
    series = bench.analyse(ct())
    commitment.report(transaction_uid="1.2.3")
    assert states(bench, series) == ["committing"] * 3
    commitment.report(failed=1)
    bench.pass_time(2)
    commitment.report()
    assert (bench[series].state, len(commitment.pacs.received)) == (State.DONE, 4)
    assert states(bench, series) == ["committed"] * 3


def test_results_are_sent_again_when_no_commitment_comes(commitment):
    series = commitment.bench.analyse(ct())
    commitment.bench.pass_time(3600)
    commitment.bench.pass_time(2)
    assert (commitment.bench[series].state, len(commitment.pacs.received)) == (State.DELIVERING, 6)


def test_a_destination_without_commitment_still_gets_its_results(make_bench, pacs):
    bench = make_bench(destinations={"pacs": pacs.table | {"commitment": True}})
    (outcome,) = progress(bench.ledger, bench[bench.analyse(ct())])
    assert (outcome.sent, outcome.error) == (3, "it does not offer storage commitment")
