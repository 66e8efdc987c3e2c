"""What sites really send, over the wire: each form must reach the job as the same volume."""

import random
import struct

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import _config, build_context, evt

from dicomnode.reading import TRANSFER_SYNTAXES, load_series
from dicomnode.service.dialing import new_entity
from dicomnode.service.transport import tune
from tests.dicomnode.sent import edit, enhanced, save, save_as, series, small_scan, turned
from tests.peers import wait_until

LOSSY = {uid.JPEGLSNearLossless, uid.JPEG2000}
P_DATA_TF = 4


@pytest.fixture
def associate(bench, monkeypatch):
    monkeypatch.setattr(_config, "STORE_SEND_CHUNKED_DATASET", True)  # the file's bytes as they are
    port = bench.node.listen()

    def associate_for(path):
        meta = read_file_meta_info(path)
        context = build_context(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID)
        handlers = [(evt.EVT_CONN_OPEN, tune, [60])]
        return new_entity("CT", 60).associate("127.0.0.1", port, [context], evt_handlers=handlers)

    return associate_for


def send(association, paths):
    assert {association.send_c_store(path).Status for path in paths} == {0}
    association.release()


def assert_arrived(bench):
    bench.pass_time(10)
    (job,) = bench.jobs
    np.testing.assert_array_equal(load_series(job.source).scan.array, small_scan().array)


@pytest.mark.parametrize("syntax", [s for s in TRANSFER_SYNTAXES if s not in LOSSY], ids=str)
def test_every_lossless_syntax(bench, associate, tmp_path, syntax):
    paths = save_as(series(), tmp_path / "ct", syntax)
    send(associate(paths[0]), paths)
    assert_arrived(bench)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(enhanced, id="enhanced"),
        pytest.param(lambda images: turned(images, rows=True, columns=True), id="prone"),
        pytest.param(lambda images: edit(images, InstanceNumber=1), id="one InstanceNumber"),
    ],
)
def test_other_forms(bench, associate, tmp_path, form):
    paths = save(form(series()), tmp_path / "ct")
    send(associate(paths[0]), paths)
    assert_arrived(bench)


@pytest.mark.parametrize(
    ("character_set", "name"),
    [("ISO_IR 100", "Müller^Jörg"), (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎")],
)
def test_names_in_any_character_set(bench, associate, tmp_path, character_set, name):
    paths = save(series(SpecificCharacterSet=character_set, PatientName=name)[:1], tmp_path / "ct")
    send(associate(paths[0]), paths)
    (stored,) = bench.node.folder.spool.rglob("*.dcm")
    assert bench[1].patient_name == name
    assert dcmread(stored) == dcmread(paths[0])


def test_an_association_for_each_image_in_any_order_with_repeats(bench, associate, tmp_path):
    paths = save(series(), tmp_path / "ct")
    for path in random.Random(0).sample(paths + paths[:2], len(paths) + 2):
        send(associate(path), [path])
    assert_arrived(bench)


def test_a_command_in_many_fragments(bench, associate, tmp_path):
    paths = save(series()[:1], tmp_path / "ct")
    association = associate(paths[0])
    association.acceptor.primitive.user_information[0].maximum_length_received = 56
    assert association.dimse.maximum_pdu_size == 56
    send(association, paths)
    (stored,) = bench.node.folder.spool.rglob("*.dcm")
    assert dcmread(stored) == dcmread(paths[0])


@pytest.mark.parametrize(
    "fragment",
    [b"", b"\x03", b"\x03\x00\x00\x00\x01\x02\x00\x00\x00\x01\x00", b"\x01" + bytes(5000)],
    ids=["no header", "no command", "a store that names nothing", "endless"],
)
def test_a_broken_message_ends_its_association_and_no_other(bench, associate, tmp_path, fragment):
    paths = save(series(), tmp_path / "ct")
    association, size = associate(paths[0]), len(fragment)
    association.dul.socket.send(struct.pack(">BxIIB", P_DATA_TF, size + 5, size + 1, 1) + fragment)
    wait_until(lambda: association.is_aborted)
    send(associate(paths[0]), paths)
    assert_arrived(bench)
