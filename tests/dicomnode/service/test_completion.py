"""When the node takes a series for whole, and which of a study's series it analyses."""

from dataclasses import replace

import pytest

from dicomnode.job import Outcome, Status
from dicomnode.service.actions import retry
from dicomnode.service.intake import Fate, Sender
from dicomnode.service.ledger import Origin
from dicomnode.service.states import State
from dicomnode.service.worklist import Cause, case, worklist
from pipeline.reasons import Code, Reason
from tests.nodes import SCANNER, cheap_fail, cheap_run, ct, encoded

QUIET_S, POOR_S, DOUBT_S = 8, 60, 120


def sharp(**attributes):
    return ct("sharp", ConvolutionKernel="LUNG", **attributes)


def short_of_an_end(job):
    outcome = cheap_run(job)
    if len(job.source.slices) >= 20:
        return outcome
    return replace(outcome, warnings=(Reason(Code.PARTIAL_COVERAGE, "The scan ends early."),))


def test_a_whole_series_starts_within_ten_seconds_of_its_last_image(bench):
    series = bench.receive(ct())
    bench.pass_time(7)
    assert bench[series].state is State.RECEIVING
    bench.pass_time(2)
    assert (bench[series].state, bench[series].node_count) == (State.DONE, 2)


def test_quiet_time_restarts_at_each_instance_and_at_start_up(bench):
    for image in ct()[::-1]:
        series = bench.receive([image])
        bench.pass_time(QUIET_S - 1)
    bench.now += 1000
    bench.restart()
    bench.pass_time(QUIET_S - 1)
    assert not bench.jobs
    bench.pass_time(1)
    assert bench[series].revision == 1


def test_resent_images_change_nothing(routed, pacs):
    series = routed.analyse(ct())
    assert routed.node.intake.receive(encoded(ct()[0]), SCANNER).outcome is Fate.DUPLICATE
    routed.analyse(ct(WindowCenter=50))
    assert (len(routed.jobs), len(pacs.received), routed[series].instance_count) == (1, 3, 12)
    assert len(list(routed.node.folder.spool.rglob("*.dcm"))) == 12


def test_a_gap_waits_for_its_slices(bench):
    images = ct(slices=20)
    series = bench.analyse(images[:8] + images[11:])
    assert (bench[series].state, bench[series].reason.code) == (State.WAITING, Code.SLICE_GAP)
    bench.pass_time(DOUBT_S - 2 * QUIET_S)
    bench.analyse(images[8:11])
    assert [len(job.source.slices) for job in bench.jobs] == [20]


def test_a_gap_that_stays_ends_with_its_reason_and_a_picture(routed, pacs):
    gap = Reason(Code.SLICE_GAP, "Slices are missing.")
    routed.run = lambda job: replace(cheap_fail(job, gap), status=Status.REFUSED)
    images = ct(slices=20)
    series = routed.analyse(images[:8] + images[11:])
    routed.pass_time(DOUBT_S)
    assert (routed[series].state, routed[series].reason) == (State.FAILED, gap)
    assert (len(pacs.received), routed[series].node_count) == (1, None)


def test_a_scan_with_a_missing_end_is_not_sent_while_the_rest_may_come(routed, pacs):
    routed.run, images = short_of_an_end, ct(slices=20)
    series = routed.analyse(images[:12])
    routed.pass_time(DOUBT_S - 2 * QUIET_S)
    assert (routed[series].reason.code, pacs.received) == (Code.PARTIAL_COVERAGE, [])
    routed.analyse(images[12:])
    assert {(o.InstanceNumber, o.ImagesInAcquisition) for o in pacs.objects} == {(1, 20)}
    assert not list(routed.node.folder.work.iterdir())


def test_a_scan_that_ends_at_the_lung_apex_is_sent_at_once(routed, pacs):
    routed.run = lambda job: replace(short_of_an_end(job), stations_not_assessed=("1R", "1L"))
    routed.analyse(ct())
    assert len(pacs.received) == 3


def test_a_scan_that_really_is_short_is_sent_without_a_second_analysis(routed, pacs):
    routed.run = short_of_an_end
    routed.analyse(ct())
    routed.pass_time(DOUBT_S)
    assert (len(routed.jobs), len(pacs.received)) == (1, 3)


def test_a_scan_of_another_body_part_is_skipped_and_gets_no_report(routed, pacs):
    routed.run = lambda _: Outcome(status=Status.REFUSED, reason=Reason(Code.NOT_CHEST, "No lung."))
    series = routed.analyse(ct())
    assert routed[series].state is State.WAITING
    routed.pass_time(DOUBT_S)
    assert (routed[series].state, routed[series].reason.code) == (State.SKIPPED, Code.NOT_CHEST)
    assert not pacs.received


def test_a_few_slices_are_skipped_without_a_job(bench):
    series = bench.analyse(ct(slices=3))
    bench.pass_time(DOUBT_S)
    assert (bench[series].reason.code, bench.jobs) == (Code.TOO_FEW_SLICES, [])


@pytest.mark.parametrize("closes", [True, False])
def test_an_open_association_delays_the_results_but_not_the_analysis(bench, closes):
    series = bench.receive(ct())
    bench.node.scheduler.open_series = lambda: {series}
    bench.pass_time(QUIET_S)
    assert (len(bench.jobs), bench[series].revision) == (1, 0)
    if closes:
        bench.node.scheduler.open_series = set
    bench.pass_time(1 if closes else DOUBT_S)
    assert (len(bench.jobs), bench[series].revision) == (1, 1)


def test_images_after_delivery_make_a_marked_revision(routed, pacs):
    images = ct(slices=15)
    series = routed.analyse(images[:12])
    routed.analyse(images[12:])
    first, second = case(routed.ledger, series).revisions
    assert (second.cause, routed.jobs[1].predecessor) == (Cause.LATE_IMAGES, first.folder)
    assert [each.InstanceNumber for each in pacs.objects] == [1, 1, 1, 2, 2, 2]


def test_an_image_during_the_analysis_voids_it(routed, pacs):
    images = ct(slices=13)
    routed.run = lambda job: (routed.receive(images[12:]), cheap_run(job))[1]
    routed.analyse(images[:12])
    routed.pass_time(QUIET_S)
    assert {(o.InstanceNumber, o.ImagesInAcquisition) for o in pacs.objects} == {(1, 13)}


def test_a_poor_series_gives_way_to_a_better_one(bench):
    poor = bench.analyse(sharp())
    bench.pass_time(POOR_S - 2 * QUIET_S)
    better = bench.analyse(ct())
    assert (bench[poor].state, bench[poor].reason.code) == (State.SKIPPED, Code.BETTER_SERIES)
    assert (bench[better].revision, len(bench.jobs)) == (1, 1)


def test_a_better_series_that_comes_later_makes_a_revision(bench):
    poor = bench.analyse(sharp())
    bench.pass_time(POOR_S)
    (first,) = case(bench.ledger, poor).revisions
    better = bench.analyse(ct())
    (second,) = case(bench.ledger, better).revisions
    assert (second.number, second.cause) == (2, Cause.BETTER_SERIES)
    assert (bench.jobs[1].predecessor, bench[poor].state) == (first.folder, State.SKIPPED)


def test_a_poor_series_stands_in_when_the_better_one_fails(bench):
    broken = Outcome(status=Status.FAILED, reason=Reason(Code.ANALYSIS_FAILED, "Broken."))
    bench.run = lambda job: cheap_run(job) if job.source.plane.kernel == "LUNG" else broken
    poor, better = bench.receive(sharp()), bench.analyse(ct())
    bench.pass_time(POOR_S)
    assert (bench[poor].state, bench[better].state) == (State.DONE, State.FAILED)


def test_each_phase_within_one_series_is_analysed(bench):
    uid = ct()[0].SeriesInstanceUID
    bench.analyse(ct())
    bench.analyse(ct("b", SeriesInstanceUID=uid, AcquisitionNumber=2, AcquisitionTime="120100"))
    rows = [entry.series for entry in worklist(bench.ledger).entries]
    assert [(row.state, row.revision) for row in rows] == [(State.DONE, 1)] * 2
    assert [job.source.plane.acquisition for job in bench.jobs] == [1, 2]
    assert len({row.part for row in rows}) == 2


def test_a_localizer_inside_a_series_is_dropped_and_the_rest_analysed(bench):
    localizer = ct(SOPInstanceUID="1.2.3", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    series = bench.receive(localizer)
    assert bench[series].state is State.SKIPPED
    bench.analyse(ct())
    assert (bench[series].state, len(bench.jobs[0].source.slices)) == (State.DONE, 12)


def test_two_patients_under_one_series_uid_are_never_mixed(bench):
    images = ct(slices=24)
    for image in images[12:]:
        image.PatientID = "SOMEBODY ELSE"
    bench.analyse(images)
    assert [len(job.source.slices) for job in bench.jobs] == [12, 12]


def test_our_own_results_routed_back_are_dropped(routed, pacs):
    routed.analyse(ct())
    routed.analyse(pacs.objects)
    routed.pass_time(DOUBT_S)
    assert (len(routed.jobs), len(pacs.received), worklist(routed.ledger).total) == (1, 3, 1)


def test_a_good_copy_mends_an_unreadable_series(bench):
    damaged = Reason(Code.UNREADABLE, "The pixels are cut short.")
    bench.run = lambda _: Outcome(status=Status.REFUSED, reason=damaged)
    images = ct()
    for image in images[3:5]:
        image.PixelData = image.PixelData[:10]
    series = bench.analyse(images)
    bench.pass_time(DOUBT_S)
    bench.run = cheap_run
    bench.analyse(ct())
    assert bench[series].state is State.DONE
    assert all(
        path.read_bytes().endswith(ct()[0].PixelData) for path in bench.jobs[-1].source.files
    )


def test_a_good_copy_takes_the_place_of_an_image_that_was_dropped(bench):
    images = ct()
    del images[5].ImagePositionPatient
    series = bench.analyse(images)
    assert bench[series].reason.code is Code.SLICE_GAP
    bench.analyse(ct())
    assert (bench[series].state, bench[series].instance_count) == (State.DONE, 12)


def test_an_upload_starts_at_once_and_is_sent_nowhere_until_a_pacs_sends_it(routed, pacs):
    series = routed.receive(sharp(), Sender("alice", Origin.UPLOAD))
    routed.node.intake.seal([series])
    routed.pass_time()
    assert (routed[series].state, pacs.received) == (State.DONE, [])
    routed.analyse(sharp())
    assert (len(routed.jobs), len(pacs.received)) == (1, 3)


def test_an_operator_can_end_the_wait(bench):
    series = bench.analyse(sharp())
    retry(bench.ledger, series, "alice")
    bench.pass_time()
    assert bench[series].state is State.DONE
