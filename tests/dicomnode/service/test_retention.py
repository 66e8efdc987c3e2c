import os

import pytest

from dicomnode.service.actions import resend, retry
from dicomnode.service.ledger import NoSuchSeries
from dicomnode.service.settings import DAY_S
from dicomnode.service.states import NotAllowed, State
from dicomnode.service.worklist import audit_trail
from tests.nodes import ct


def age(bench, days):
    bench.now += days * DAY_S
    bench.node.retention.tick()


def files(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_images_then_objects_then_the_prior_go_each_at_their_time(routed):
    series, folder = routed.analyse(ct()), routed.node.folder
    age(routed, 6.9)
    assert len(files(folder.spool)) == 12
    age(routed, 0.2)
    assert (list(folder.spool.iterdir()), len(files(folder.results))) == ([], 4)
    with pytest.raises(NotAllowed, match="no longer"):
        routed.node.stack(series)
    age(routed, 23)
    assert files(folder.results) == ["findings.json"]
    with pytest.raises(NotAllowed, match="no results"):
        resend(routed.ledger, series, "alice")
    age(routed, 700)
    assert not list(folder.results.iterdir())
    with pytest.raises(NoSuchSeries):
        routed[series]
    assert audit_trail(routed.ledger, series_id=series)
    age(routed, 2200)
    assert not audit_trail(routed.ledger)


def test_nothing_that_awaits_delivery_is_deleted(routed, pacs):
    pacs.answer = lambda _: 0xA700
    routed.analyse(ct())
    age(routed, 1000)
    assert len(files(routed.node.folder.spool)) == 12
    pacs.answer = lambda _: 0
    routed.pass_time()
    assert len(pacs.received) == 3


def test_a_skipped_series_loses_its_images_too(bench):
    series = bench.analyse(ct(slices=3))
    bench.pass_time(120)
    age(bench, 8)
    assert not files(bench.node.folder.spool)
    with pytest.raises(NotAllowed, match="no images"):
        retry(bench.ledger, series, "alice")
    assert bench[series].state is State.SKIPPED


@pytest.mark.parametrize("count", [1, 11, 12])
def test_a_resend_after_retention_makes_no_second_result(routed, pacs, count):
    series = routed.analyse(ct())
    age(routed, 8)
    routed.analyse(ct()[:count])
    routed.pass_time(120)
    assert (routed[series].state, len(routed.jobs), len(pacs.received)) == (State.DONE, 1, 3)
    age(routed, 8)
    assert not files(routed.node.folder.spool)


@pytest.mark.parametrize("resent", [slice(24), slice(12, 24), slice(13, 24)])
def test_phases_keep_their_rows_when_they_are_resent_after_retention(bench, resent):
    late = {"AcquisitionNumber": 2, "AcquisitionTime": "120100"}
    phases = ct() + ct("b", SeriesInstanceUID=ct()[0].SeriesInstanceUID, **late)
    bench.analyse(phases)
    age(bench, 8)
    bench.analyse(phases[resent])
    assert [(row.state, row.revision) for row in bench.ledger.select("1")] == [("done", 1)] * 2


def test_old_files_that_a_crash_left_unrecorded_are_swept(bench):
    bench.receive(ct())
    (folder,) = bench.node.folder.spool.iterdir()
    (folder / "old.dcm").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    (folder / "new.dcm").touch()
    age(bench, 0)
    assert (len(files(folder)), (folder / "old.dcm").exists()) == (12 + 1, False)


def test_what_is_owed_to_a_removed_destination_ends_visibly(routed, pacs):
    pacs.answer = lambda _: 0xA700
    series = routed.analyse(ct())
    routed.settings = routed.settings.model_copy(update={"destinations": {}})
    routed.restart()
    age(routed, 8)
    assert routed[series].state is State.UNDELIVERED
