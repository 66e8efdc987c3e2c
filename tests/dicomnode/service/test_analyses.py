"""A job that goes wrong costs its own series and no other."""

from dicomnode.executors import WorkerLost
from dicomnode.job import Outcome, Status
from dicomnode.service.actions import retry
from dicomnode.service.states import State
from pipeline.reasons import Code, Reason
from tests.nodes import cheap_run, ct


def lose_the_worker(*_):
    raise WorkerLost("The worker process crashed.")


def test_a_lost_worker_gets_one_more_try(bench):
    bench.run = lambda job: cheap_run(job) if len(bench.jobs) > 1 else lose_the_worker()
    assert bench[bench.analyse(ct())].state is State.DONE


def test_a_series_that_always_crashes_fails_alone_with_a_picture(routed, pacs):
    routed.run = lambda job: lose_the_worker() if job.source.header.accession else cheap_run(job)
    bad, good = routed.receive(ct(AccessionNumber="BAD")), routed.analyse(ct("b", PatientID="B"))
    routed.pass_time()
    assert (routed[bad].state, routed[good].state) == (State.FAILED, State.DONE)
    assert routed[bad].reason == Reason(Code.ANALYSIS_FAILED, "The worker process crashed.")
    assert len(pacs.received) == 3 + 1


def test_retry_sends_no_second_picture_but_does_send_a_result(routed, pacs):
    routed.run = lose_the_worker
    series = routed.analyse(ct())
    for run in (lose_the_worker, cheap_run):
        routed.run = run
        retry(routed.ledger, series, "alice")
        routed.pass_time()
    assert [each.InstanceNumber for each in pacs.objects] == [1, 2, 2, 2]


def test_a_job_that_hung_is_not_tried_again(bench):
    def hang(_):
        bench.now += bench.settings.analysis.timeout_seconds
        lose_the_worker()

    bench.run = hang
    assert (bench[bench.analyse(ct())].state, len(bench.jobs)) == (State.FAILED, 1)


def test_series_wait_out_a_cluster_that_is_down(bench):
    bench.run = bench.fail = lose_the_worker
    series = bench.analyse(ct())
    bench.pass_time(3600)
    assert bench[series].state is State.QUEUED
    assert "no worker can be reached" in bench.node.problems()
    bench.run = cheap_run
    bench.pass_time(3600)
    assert bench[series].state is State.DONE


def test_a_job_that_fills_the_disk_waits_for_space(make_bench, monkeypatch):
    bench = make_bench(storage={"min_free_mb": 1})

    def fill_the_disk(_):
        monkeypatch.setattr(bench.node.folder, "free_bytes", lambda: 0)
        return Outcome(status=Status.FAILED, reason=Reason(Code.ANALYSIS_FAILED, "No space."))

    bench.run = fill_the_disk
    series = bench.analyse(ct())
    assert (bench[series].state, len(bench.jobs)) == (State.QUEUED, 1)
    monkeypatch.undo()
    bench.run = cheap_run
    bench.pass_time()
    assert bench[series].state is State.DONE


def test_a_job_that_was_running_at_a_crash_runs_again(bench):
    series = bench.receive(ct())
    bench.now += 10
    bench.node.scheduler.tick()
    assert bench[series].state is State.ANALYSING
    bench.restart()
    bench.pass_time(10)
    assert (bench[series].state, bench[series].revision) == (State.DONE, 1)


def test_images_that_vanish_from_the_spool_fail_only_their_series(make_bench):
    bench = make_bench(rules=[{"name": "all"}])
    bad = bench.receive(ct())
    for path in bench.node.folder.spool.rglob("*.dcm"):
        path.unlink()
    good = bench.analyse(ct("b", PatientID="B"))
    assert (bench[bad].reason.code, bench[good].state) == (Code.UNREADABLE, State.DONE)
