import csv
import json
import logging
from io import BytesIO
from zipfile import ZipFile

import pydicom
import pytest

from dicomnode.console.display import person_name
from dicomnode.job import Outcome, Status
from dicomnode.service.settings import DAY_S
from dicomnode.service.states import State
from dicomnode.service.worklist import audit_trail
from pipeline.reasons import Code, Reason
from tests.dicomnode.console.desk import HOLD, HTML, chest, text_of
from tests.dicomnode.results.cases import full_findings, make_findings
from tests.nodes import cheap_fail, cheap_run, ct

FIRST = "/series/1/revisions/1"
NO_CARINA = Reason(Code.NO_CARINA, "The carina was not found.")


def test_the_worklist_tells_masses_and_enlarged_nodes_from_small_ones(open_desk, pacs):
    desk = open_desk(destinations=pacs.routes)
    desk.add_case(full_findings(), PatientName="Phantom^First")
    shown = text_of(desk.with_token().get("/"))
    for words in ("Phantom, First", "1 mass , 2 enlarged nodes 1 node under 10 mm", "16.5 mm"):
        assert words in shown
    assert "archive: delivered" in shown


def test_a_partly_covered_scan_never_shows_a_bare_none_detected(desk):
    warnings = (Reason(Code.PARTIAL_COVERAGE, "The scan ends above station 7."),)
    desk.add_case(make_findings(0, stations_not_assessed=("7",), warnings=warnings))
    client = desk.with_token()
    assert "None detected Partial coverage" in text_of(client.get("/"))
    shown = text_of(client.get("/series/1"))
    assert "none detected" in shown and "Not assessed" in shown and warnings[0].message in shown


@pytest.mark.parametrize(
    "run",
    [
        lambda job: cheap_fail(job, NO_CARINA),
        lambda job: Outcome(status=Status.REFUSED, reason=NO_CARINA),
    ],
)
def test_a_failed_or_skipped_series_cannot_be_read_as_an_all_clear(desk, run):
    desk.run = run
    desk.add(ct())
    client = desk.user()
    for path in ("/", "/series/1"):
        shown = text_of(client.get(path))
        assert "Not analysed" in shown and NO_CARINA.message in shown and "detected" not in shown
    assert "This is not a negative result" in shown
    assert client.get(f"{FIRST}/nodes.csv").status_code == 404

    desk.run = cheap_run
    assert client.submit("/series/1/retry", then="/series/1").headers["location"] == "/series/1"
    desk.pass_time()
    assert desk[1].state is State.DONE
    assert client.submit("/series/1/retry").status_code == 409


def test_findings_that_late_images_have_overtaken_say_so(desk):
    images = chest()
    desk.add(images[:-1], make_findings(0))
    desk.receive(images[-1:])
    client = desk.user()
    assert "detected" not in text_of(client.get("/"))
    shown = text_of(client.get("/series/1"))
    assert "These findings are out of date" in shown and "Approve" not in shown


def test_a_damaged_result_is_not_shown_as_an_empty_one(desk):
    desk.add(ct())
    assert "The result cannot be read" in text_of(desk.with_token().get("/series/1"))


def test_search_and_paging_keep_names_out_of_addresses(desk, monkeypatch):
    monkeypatch.setattr("dicomnode.console.routes.worklist.PAGE_SIZE", 2)
    for number in range(4):
        name = "Other" if number == 3 else "Müller^100%"
        desk.receive(ct(str(number), PatientID=f"P{number}", PatientName=name)[:1])
    client = desk.user()
    assert client.submit("/search", words="MÜLLER, 100%").headers["location"] == "/?show=all"
    assert "1 to 2 of 3 series that match" in text_of(client.get("/"))
    assert "P0" in text_of(client.get("/?page=2"))
    assert client.get("/?page=9").headers["location"] == "/?show=all&page=2"
    client.submit("/search", words="' OR 1=1 --")
    assert "No series matches" in text_of(client.get("/"))
    client.submit("/search")
    assert "Nothing under" in text_of(client.get("/?show=trouble"))


def test_text_from_dicom_stays_text_and_out_of_the_log(desk, caplog):
    caplog.set_level(logging.DEBUG, "mediastinode")
    markup = '"><img src=x>{{7*7}}'
    desk.add_case(PatientName=markup, PatientID=markup, SeriesDescription=markup)
    for path in ("/", "/series/1"):
        page = desk.user().get(path).text
        assert "&lt;img src=x&gt;{{7*7}}" in page and "<img src=x" not in page
    assert "img" not in str([vars(record) for record in caplog.records])


def test_follow_up_response_and_the_malignancy_models_identity_are_shown(desk):
    desk.add_case(full_findings())
    shown = text_of(desk.with_token().get("/series/1"))
    for words in (
        "Compared with the prior of 1999-06-01",
        "11.0 +5.5",
        "Progressive disease",
        "Nadir 11.0 mm +50.0%",
        "Not evaluable: node, station 2L",
        "possibly new",
        "Mass or conglomerate",
        "Not enlarged",
        "62%",
        "own model, logistic-3fa91c07b2de",
    ):
        assert words in shown


def test_downloads_hold_the_result_and_are_audited(desk):
    desk.add_case()
    client = desk.user()
    assert "malignan" not in client.get("/series/1").text.lower()  # no model, so no word of it
    with ZipFile(BytesIO(client.get(f"{FIRST}/dicom.zip").content)) as archive:
        assert {pydicom.dcmread(archive.open(n)).Modality for n in archive.namelist()} > {
            "SEG",
            "SR",
        }
    assert len(json.loads(client.get(f"{FIRST}/findings.json").text)["nodes"]) == 3
    table = client.get(f"{FIRST}/nodes.csv")
    assert [row["station"] for row in csv.DictReader(table.text.splitlines())] == ["4R", "7", "10L"]
    assert table.headers["content-disposition"] == 'attachment; filename="series-1-r1-nodes.csv"'
    assert "nodes.nii.gz" in ZipFile(BytesIO(client.get(f"{FIRST}/nifti.zip").content)).namelist()
    assert client.get(f"{FIRST}/key-images/3.png").headers["content-type"] == "image/png"
    assert not any(desk.node.folder.work.iterdir())
    client.get(FIRST, headers={"x-refresh": "1"})
    done = [entry.action for entry in audit_trail(desk.ledger) if entry.actor == "Reviewer One"]
    assert done == ["download"] * 4 + ["view", "sign_in"]


def test_a_case_stays_readable_after_retention_has_taken_its_files(desk):
    desk.add_case()
    desk.now += 100 * DAY_S
    desk.node.retention.tick()
    client = desk.user()
    shown = text_of(client.get("/series/1"))
    assert "The images are gone" in shown and "station 4R (16.5 mm)" in shown
    assert "Approve" not in shown and "DICOM (zip)" not in shown
    assert client.get(f"{FIRST}/dicom.zip").status_code == 404
    assert client.post(f"{FIRST}/review", json={}).status_code == 409


def test_held_results_can_be_released_and_resent(open_desk, pacs):
    desk = open_desk(destinations=pacs.routes, rules=HOLD)
    desk.add(ct())
    client = desk.user()
    assert "Held for review" in text_of(client.get("/?show=held")) and not pacs.received
    client.submit("/series/1/release")
    assert "3 objects waiting" in text_of(client.get("/node"))
    desk.pass_time()
    client.submit("/series/1/resend", destination="archive")
    desk.pass_time()
    assert len(pacs.received) == 6


@pytest.mark.parametrize(
    ("path", "status"),
    [("/series/9", 404), (f"/series/{2**70}", 404), ("/series/x", 422), ("/?page=0", 422)],
)
def test_a_bad_address_gets_a_page_that_says_why(desk, path, status):
    answer = desk.with_token().get(path, headers=HTML)
    assert answer.status_code == status and "That did not work" in answer.text


@pytest.mark.parametrize(
    ("stored", "shown"), [("A^B^C^^", "A, B C"), ("A", "A"), ("==あ^い", "あ, い"), ("^^", "")]
)
def test_names_read_as_people_write_them(stored, shown):
    assert person_name(stored) == shown
