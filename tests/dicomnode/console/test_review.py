from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pydicom
import pytest
from PIL import Image

from dicomnode.console import viewing
from dicomnode.console.accounts import Role
from dicomnode.reading.labelled import find_cases
from dicomnode.service.states import State
from dicomnode.service.worklist import audit_trail
from pipeline.anatomy.structures import Structure
from tests.dicomnode.console.desk import HOLD, MISSED_LPS_MM, text_of
from tests.dicomnode.results.cases import CENTRES, GRID, NODE_HU, full_findings, make_findings

FIRST = "/series/1/revisions/1"
ADD = {"kind": "add_node", "seed_lps_mm": MISSED_LPS_MM}


def reject(id):
    return {"kind": "reject", "id": id}


def preview(client, *edits):
    return client.post(f"{FIRST}/preview", json={"edits": edits})


def save(client, *edits):
    return client.post(f"{FIRST}/review", json={"edits": edits})


def picture(client, **wanted):
    answer = client.post(f"{FIRST}/slice", json={"side": 256, **wanted})
    return np.asarray(Image.open(BytesIO(answer.content))).astype(int)


def test_a_nodes_mark_its_pixels_and_a_click_on_it_agree(desk):
    desk.add_case()
    client = desk.user()
    mark = preview(client).json()["marks"]["1"]
    clicked = client.post(f"{FIRST}/point", json=mark).json()["lps_mm"]
    assert clicked == pytest.approx(GRID.to_lps(CENTRES[0]))
    bare = picture(client, z=mark["z"], layers=[])
    assert bare[int(mark["y"] * 256), int(mark["x"] * 256), 0] == pytest.approx(179, abs=4)
    assert np.ptp(bare, axis=2).max() == 0
    for layer in viewing.Layer:
        assert np.ptp(picture(client, z=mark["z"], layers=[layer]), axis=2).max() > 40
    assert client.post(f"{FIRST}/slice", json={"z": -1}).status_code == 422


def test_a_preview_shows_the_edits_and_stores_nothing(desk):
    desk.add_case()
    client = desk.user()
    answer = preview(
        client, reject(3), ADD, {"kind": "set_station", "id": 4, "station": "5"}
    ).json()
    shown = text_of(answer["html"])
    assert "Node 3, station 10L, 7.5 mm: rejected" in shown and "now station 5" in shown
    assert "3 changes not saved" in shown and "added by reviewer" in shown
    assert answer["marks"].keys() == {"1", "2", "4"}
    assert desk[1].revision == 1


def test_an_added_nodes_number_is_never_given_again(desk):
    desk.add_case()
    marks = preview(desk.user(), ADD, reject(4), reject(3), ADD).json()["marks"]
    assert marks.keys() == {"1", "2", "5"}


def test_an_edit_that_cannot_be_made_says_why_and_saves_nothing(desk):
    desk.add_case()
    client = desk.user()
    for edits, why in (
        ([reject(9)], "no node or mass number 9"),
        ([{"kind": "paint"}], "cannot be read"),
        ([{"kind": "add_node", "seed_lps_mm": [0, 0, 9e9]}], "outside the scan"),
        ([{"kind": "set_tumor_side", "side": None}] * 201, "200 edits"),
    ):
        answer = save(client, *edits)
        assert answer.status_code == 422 and why in answer.json()["error"]
    assert desk[1].revision == 1


def test_the_token_may_look_but_not_review(desk):
    desk.add_case()
    client = desk.with_token()
    assert "A review needs a named user" in text_of(preview(client).json()["html"])
    assert save(client).status_code == 403


def test_the_second_of_two_reviewers_is_refused_and_overwrites_nothing(open_desk, pacs):
    desk = open_desk(destinations=pacs.routes, rules=HOLD)
    desk.add_case()
    first, second = desk.user(), desk.user("Reviewer Two")
    assert save(first, reject(2)).json() == {"revision": 2}
    late = save(second, reject(1))
    assert late.status_code == 409 and "Revision 2 has replaced" in late.json()["error"]
    assert "by Reviewer One, has replaced this one" in text_of(second.get(FIRST))
    desk.pass_time()
    assert (desk[1].state, desk[1].revision, desk[1].node_count) == (State.DONE, 2, 2)
    descriptions = {pydicom.dcmread(path).SeriesDescription for path in pacs.received}
    assert len(descriptions) == 3  # the held revision never went out
    (edit,) = [entry for entry in audit_trail(desk.ledger) if entry.action == "edit"]
    assert edit.detail == "revision 2: Node 2, station 7, 10.5 mm: rejected"


def test_a_new_node_is_progression_only_once_it_is_confirmed(desk):
    full = full_findings()
    steady = replace(full.assessment, nadir_sum_mm=15.0)
    desk.add_case(replace(full, assessment=steady))
    client = desk.user()
    for confirmed, response in ((False, "Stable disease"), (True, "Progressive disease")):
        answer = preview(client, {"kind": "confirm_new", "id": 2, "confirmed": confirmed}).json()
        assert response in text_of(answer["html"]) and "lost-0" in answer["marks"]


def test_only_so_many_scans_are_kept(desk, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_CACHED_BYTES", 1)
    client = desk.user()
    for seed in "ab":
        path = f"/series/{desk.add_case(make_findings(0), seed=seed)}/revisions/1/preview"
        assert client.post(path, json={}).status_code == 200
    assert [each.stack.header.patient_id for each in viewing._scans.values()] == ["ID-b"]


def test_reviewed_cases_export_as_a_set_that_training_reads(desk, tmp_path):
    desk.add_case(make_findings(2, 1))
    desk.add_case(make_findings(0), seed="unreviewed")
    desk.add_case(make_findings(0), seed="damaged")
    admin = desk.user(role=Role.ADMIN)
    assert admin.get("/training.zip").status_code == 404
    save(admin, reject(2), ADD)
    admin.post("/series/3/revisions/1/review", json={})
    desk.node.stack(3).files[0].write_bytes(b"")
    assert "Download 2 cases" in text_of(admin.get("/training"))

    ZipFile(BytesIO(admin.get("/training.zip").content)).extractall(tmp_path / "set")
    (case,) = find_cases(tmp_path / "set")
    scan = case.load()
    kept, rejected, mass, added = (scan.labels.array[tuple(centre)] for centre in CENTRES[:4])
    assert {kept, added} == {node.label for node in scan.nodes}
    assert (rejected, mass) == (0, Structure.MASS)
    assert scan.ct.array[tuple(CENTRES[0])] == NODE_HU
    assert not scan.has_anatomy and all(node.human for node in scan.nodes)
    assert "ID-chest" not in (tmp_path / "set/series-1/labels.json").read_text()
    assert (tmp_path / "set/left-out.txt").read_text().startswith("series-3: unreadable")
