import errno
import os
import random
import socket
import stat
import threading
from contextlib import ExitStack

import pytest
from pydicom import uid
from pynetdicom import build_context
from pynetdicom.sop_class import Verification

from dicomnode.service.dialing import Unreachable, dial, new_entity
from dicomnode.service.settings import Destination
from dicomnode.service.worklist import audit_trail, worklist
from pipeline.reasons import Code, Refusal
from tests.nodes import SCANNER, ct, encoded
from tests.peers import wait_until


def call(port, ae_title="SCANNER", classes=(uid.CTImageStorage, Verification)):
    return dial(ae_title, Destination(address=f"ANY@127.0.0.1:{port}"), classes)


def store(port, image):
    with call(port, classes=[image.SOPClassUID]) as association:
        return association.send_c_store(image)


def spooled(bench):
    return list(bench.node.folder.spool.rglob("*.dcm"))


def test_an_instance_is_synced_and_private_before_it_is_acknowledged(bench, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    assert store(bench.node.listen(), ct()[0]).Status == 0
    (path,) = spooled(bench)
    assert {path.stat().st_ino, path.parent.stat().st_ino} <= set(synced)
    bench.pass_time()
    root = bench.node.folder.root
    assert {stat.S_IMODE(each.stat().st_mode) for each in (root, *root.rglob("*"))} == {
        0o700,
        0o600,
    }


@pytest.mark.parametrize("sop_class", [uid.MRImageStorage, "1.3.12.2.1107.5.9.1"])
def test_other_classes_are_acknowledged_and_dropped_with_a_reason(bench, sop_class):
    assert store(bench.node.listen(), ct(SOPClassUID=sop_class)[0]).Status == 0
    (entry,) = worklist(bench.ledger).entries
    assert (entry.series.reason.code, spooled(bench)) == (Code.NOT_CT, [])


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        ([uid.JPEGLSLossless, uid.ExplicitVRLittleEndian], [uid.JPEGLSLossless]),
        ([uid.JPEG2000, uid.ImplicitVRLittleEndian], [uid.ImplicitVRLittleEndian]),
        ([uid.MPEG2MPML], []),
    ],
)
def test_the_senders_first_lossless_syntax_that_can_be_decoded_is_chosen(bench, offered, chosen):
    contexts = [build_context(uid.CTImageStorage, offered)]
    association = new_entity("SCANNER", 60).associate("127.0.0.1", bench.node.listen(), contexts)
    association.release()
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == chosen


def test_a_low_disk_gives_out_of_resources(make_bench):
    bench = make_bench(storage={"min_free_mb": 1e12})
    assert store(bench.node.listen(), ct()[0]).Status == 0xA700
    assert (spooled(bench), bench.node.problems()) == ([], ("the disk is nearly full",))


def test_a_write_that_fails_gives_out_of_resources_and_leaves_nothing(bench, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    port, images = bench.node.listen(), ct()
    store(port, images[0])
    monkeypatch.setattr(os, "fsync", no_space)
    assert (store(port, images[1]).Status, len(spooled(bench))) == (0xA700, 1)


def test_a_full_ledger_gives_out_of_resources_and_recovers(bench):
    port, images = bench.node.listen(), ct(slices=30)
    bench.ledger.execute("PRAGMA max_page_count = 1")  # that is, no more than it has
    with call(port) as association:
        statuses = [association.send_c_store(image).Status for image in images]
        assert (set(statuses), len(spooled(bench))) == ({0, 0xA700}, statuses.count(0))
        bench.ledger.execute("PRAGMA max_page_count = 1000000")
        assert {association.send_c_store(image).Status for image in images} == {0}
    assert bench[1].instance_count == len(spooled(bench)) == 30


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_a_uid_that_is_a_path_is_refused(bench):
    answer = store(bench.node.listen(), ct(SeriesInstanceUID="../../escape")[0])
    assert (answer.Status, spooled(bench)) == (0xC000, [])
    assert "SeriesInstanceUID" in answer.ErrorComment


def test_an_instance_over_the_limit_is_refused_and_the_next_is_taken(bench, monkeypatch):
    monkeypatch.setattr("dicomnode.service.listener.MAX_INSTANCE_BYTES", 1_000_000)
    with call(bench.node.listen()) as association:
        answers = [association.send_c_store(ct(slices=1, side=side)[0]) for side in (1100, 8)]
    assert [answer.Status for answer in answers] == [0xC000, 0]
    assert "too_large" in answers[0].ErrorComment


def test_a_series_has_a_limit_on_its_instances(bench, monkeypatch):
    monkeypatch.setattr("dicomnode.service.intake.MAX_INSTANCES", 5)
    with pytest.raises(Refusal, match="too_large"):
        bench.receive(ct())
    assert len(spooled(bench)) == 5


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damaged_instances_are_taken_or_clearly_refused(bench):
    dice, refused = random.Random(0), 0
    for number in range(15):
        for image in ct(str(number), PatientID=str(number)):
            data = bytearray(encoded(image))
            for _ in range(dice.choice([0, 1, 3, 20])):
                data[dice.randrange(128, len(data))] = dice.randrange(256)
            try:
                bench.node.intake.receive(bytes(data[: dice.choice([9999, 9999, 700])]), SCANNER)
            except Refusal as refusal:
                refused += refusal.reason.code in {Code.UNREADABLE, Code.TOO_LARGE}
    for _ in range(3):
        bench.pass_time(120)
    ends = {(each.state, each.reason and each.reason.code) for each in bench.ledger.select("1")}
    assert refused > 30
    assert {state for state, _ in ends} <= {"done", "skipped"}, ends


@pytest.mark.parametrize(
    ("host", "ae_title", "admitted"),
    [
        (None, "PACS", True),
        ("127.0.0.0/8", "PACS", True),
        ("localhost", "PACS", True),
        ("127.0.0.2", "PACS", False),
        ("127.0.0.1", "OTHER", False),
    ],
)
def test_only_allowed_callers_are_admitted(make_bench, host, ae_title, admitted):
    bench = make_bench(dicom={"callers": [{"ae_title": "PACS", "host": host}]})
    if admitted:
        with call(bench.node.listen(), ae_title) as association:
            assert association.send_c_echo().Status == 0
        return
    with pytest.raises(Unreachable, match="not recognised"), call(bench.node.listen(), ae_title):
        pass
    wait_until(lambda: audit_trail(bench.ledger)[0].actor == f"{ae_title}@127.0.0.1")


def test_associations_are_limited(make_bench):
    port = make_bench(dicom={"max_associations": 2}).node.listen()
    with call(port), call(port), pytest.raises(Unreachable, match="limit"), call(port):
        pass


def test_the_scheduler_learns_which_series_is_still_being_sent(bench):
    with call(bench.node.listen()) as association:
        for image in ct(slices=2):
            association.send_c_store(image)
        assert bench.node.scheduler.open_series() == {1}
    wait_until(lambda: not bench.node.scheduler.open_series())
    wait_until(lambda: audit_trail(bench.ledger)[0].detail == "2 stored")


def test_port_probes_and_silent_connections_leave_nothing_and_block_nobody(bench):
    port, before = bench.node.listen(), threading.active_count()
    with ExitStack() as silent:
        for number in range(150):
            with socket.create_connection(("127.0.0.1", port)) as probe:
                probe.sendall([b"", b"GET / HTTP/1.0\r\n\r\n", b"\x01"][number % 3])
            silent.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert store(port, ct()[0]).Status == 0
    wait_until(lambda: threading.active_count() <= before)


@pytest.mark.parametrize("start", [b"\x01", b"\x01\x00\xff\xff\xff\xff"])
def test_a_request_that_stalls_or_is_endless_is_cut_off(make_bench, start):
    port = make_bench(dicom={"idle_seconds": 0.2}).node.listen()
    with socket.create_connection(("127.0.0.1", port), timeout=60) as peer:
        peer.sendall(start)
        assert peer.recv(1) == b""
