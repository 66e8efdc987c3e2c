"""Uploads and STOW-RS."""

from xml.etree import ElementTree

import pytest
from pydicom import Dataset

from dicomnode.service.ledger import Origin
from dicomnode.service.states import State
from tests.dicomnode.console.desk import as_zip
from tests.nodes import ct, encoded

RELATED = {"content-type": 'multipart/related; type="application/dicom"; boundary=b'}
DAMAGED = bytes(128) + b"DICM" + b"\xff" * 64


def upload(client, *files):
    return client.post("/upload", files=[("files", file) for file in files])


def body(parts, end=b"\r\n--b--"):
    head = b"\r\n--b\r\nContent-Type: application/dicom\r\n\r\n"
    return b"".join(head + (p if isinstance(p, bytes) else encoded(p)) for p in parts) + end


def stow(client, parts, path="", **headers):
    return client.post(f"/dicomweb/studies{path}", content=body(parts), headers=RELATED | headers)


def test_an_upload_is_analysed_at_once_and_its_results_are_not_sent(open_desk, pacs):
    desk = open_desk(destinations=pacs.routes)
    archive = as_zip(ct(), **{"../notes.txt": "x", "broken.dcm": DAMAGED})
    answer = upload(desk.user(), ("Study.ZIP", archive)).json()
    assert (answer["series"], answer["stored"], answer["refused"]) == ([1], 12, 1)
    assert answer["reasons"][0].startswith("broken.dcm: ")
    desk.pass_time()
    assert (desk[1].state, desk[1].origin, desk[1].sender) == ("done", "upload", "Reviewer One")
    assert not pacs.received and not any(desk.node.folder.work.iterdir())


def test_file_names_neither_collide_nor_become_paths(desk, tmp_path):
    names = ["IM1"] * 8 + ["..", "../../../escaped", "a\\b:é", "x" * 400]
    files = [*zip(names, map(encoded, ct()), strict=True), ("DICOMDIR", DAMAGED), ("a.txt", b"x")]
    answer = upload(desk.user(), *files).json()
    assert (answer["stored"], answer["refused"]) == (12, 0)
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    ("name", "why"), [("a.zip", "zip cannot be expanded"), ("a.nii.gz", "analyze"), ("a.txt", "")]
)
def test_an_upload_without_dicom_says_why(desk, name, why):
    answer = upload(desk.user(), (name, b"nothing of the kind"))
    assert answer.status_code == 422 and why in " ".join(answer.json()["reasons"])


def test_limits_are_named_and_nothing_is_kept(open_desk, monkeypatch):
    desk = open_desk(console={"max_upload_mb": 1})
    client = desk.with_token()
    assert "may have 1 MB" in upload(client, ("a.zip", bytes(2**20))).text
    unstated = client.post(
        "/dicomweb/studies", content=iter([body([bytes(2**20)])]), headers=RELATED
    )
    assert unstated.status_code == 413
    monkeypatch.setattr("dicomnode.console.multipart.MAX_PARTS", 11)
    assert "may have 11 files" in stow(client, ct()).text
    assert not desk.ledger.select("1") and not any(desk.node.folder.work.iterdir())


def test_a_full_disk_is_never_a_success(open_desk):
    client = open_desk(storage={"min_free_mb": 1e12}).with_token()
    assert stow(client, ct()).status_code == 503
    assert "disk is nearly full" in upload(client, ("a.zip", as_zip(ct()))).text


def test_stow_takes_a_senders_key_and_is_routed_like_c_store(open_desk, pacs):
    desk = open_desk(destinations=pacs.routes)
    client, images = desk.stranger(), ct()
    client.auth = ("any", "wrong")
    assert stow(client, images).status_code == 401
    client.auth = ("any", desk.console.accounts.add_sender("router"))
    answer = stow(client, images)
    stored = Dataset.from_json(answer.text).ReferencedSOPSequence
    assert answer.status_code == 200
    assert [i.ReferencedSOPInstanceUID for i in stored] == [i.SOPInstanceUID for i in images]
    assert stow(client, images).status_code == 200
    desk.pass_time(desk.settings.completion.quiet_seconds)
    assert (desk[1].state, desk[1].origin, desk[1].sender) == (State.DONE, Origin.STOW, "router")
    assert (desk[1].instance_count, len(pacs.received)) == (12, 3)


def test_stow_answers_for_each_instance(desk):
    client, ours, other = desk.with_token(), ct()[0], ct("b", PatientID="B")[0]
    answer = stow(client, [ours, other, DAMAGED], f"/{ours.StudyInstanceUID}")
    report = Dataset.from_json(answer.text)
    assert answer.status_code == 202
    assert report.FailedSOPSequence[0].ReferencedSOPInstanceUID == other.SOPInstanceUID
    assert report.OtherFailuresSequence[0].FailureReason == 0xC000
    assert len(desk.ledger.select("1")) == 1
    answer = stow(client, [DAMAGED], accept="application/dicom+xml")
    reason = ElementTree.fromstring(answer.text).find(".//*[@tag='00081197']/{*}Value")
    assert (answer.status_code, reason.text) == (409, str(0xC000))


@pytest.mark.parametrize(
    ("content", "kind", "status"),
    [
        (body(ct(), end=b""), RELATED["content-type"], 400),
        (b"--b\r\n\x00broken", RELATED["content-type"], 400),
        (b"", RELATED["content-type"], 400),
        (body(ct()), "multipart/related", 415),
        (body(ct()), 'multipart/related; type="application/dicom+json"; boundary=b', 415),
    ],
    ids=["cut off", "malformed", "empty", "no boundary", "metadata"],
)
def test_a_bad_stow_request_stores_nothing(desk, content, kind, status):
    answer = desk.with_token().post(
        "/dicomweb/studies", content=content, headers={"content-type": kind}
    )
    assert answer.status_code == status and not desk.ledger.select("1")
