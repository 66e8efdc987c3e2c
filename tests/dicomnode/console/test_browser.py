"""The pages in Chromium, against a real server, its side processes and a stand-in PACS."""

from contextlib import closing

import pydicom
import pytest

from dicomnode.console.accounts import Accounts, Role
from dicomnode.console.server import serve_console
from dicomnode.console.settings import ConsoleSettings
from dicomnode.results import read_record
from dicomnode.results.slices import SliceView
from dicomnode.service.worklist import revisions
from pipeline.reasons import Code, Reason
from tests.dicomnode.console.desk import (
    MISSED_LPS_MM,
    PASSWORD,
    ChestBench,
    as_zip,
    chest,
    finding,
)
from tests.dicomnode.results.cases import (
    CENTRES,
    full_findings,
    make_findings,
    make_scan,
)
from tests.nodes import cheap_fail, cheap_run, ct, encoded

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
PATIENCE_MS = 90_000
OVERFLOWS = "box => box.scrollWidth > box.clientWidth"
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def bench(tmp_path, pacs):
    with closing(ChestBench(tmp_path / "node", destinations=pacs.routes)) as bench:
        bench.node.listen()
        yield bench


@pytest.fixture
def page(browser, bench):
    """Signed in. A script's error, or anything that the CSP had to block, fails the test."""
    Accounts(bench.node.folder.root).add_person("Reviewer One", Role.REVIEWER, PASSWORD)
    faults = []
    with (
        serve_console(bench.node, ConsoleSettings(port=0)) as port,
        browser.new_context(
            base_url=f"http://127.0.0.1:{port}",
            viewport={"width": 1366, "height": 700},
            permissions=["clipboard-read", "clipboard-write"],
        ) as context,
    ):
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said))
        page.goto("/")
        page.get_by_label("Name").fill("Reviewer One")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_text("No series has arrived yet")).to_be_visible()
        yield page
    assert not faults


def expect_slice(page, z):
    expect(page.locator("canvas")).to_have_attribute("data-z", str(z))


def test_the_worklist_updates_itself_and_searches_retries_and_resends(
    threads_for_processes, page, bench, pacs
):
    bench.add(ct("a", PatientID="A", PatientName="Phantom^First"))
    bench.run = lambda job: cheap_fail(job, Reason(Code.NO_CARINA, "The carina was not found."))
    bench.add(ct("b", PatientID="B", PatientName="Phantom^Second"))
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["The carina was not found.", "archive: delivered"])

    assert not page.locator("html").evaluate(OVERFLOWS)
    page.keyboard.press("/")
    page.keyboard.type("second")
    expect(rows).to_have_count(1)
    assert "second" not in page.url
    bench.run = cheap_run
    page.get_by_role("button", name="Retry").click()
    expect(rows).to_contain_text(["Queued"])
    bench.pass_time()
    expect(rows).to_contain_text(["12.5 mm"])

    before = len(pacs.received)
    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Resend").click()
    expect(rows).to_contain_text(["archive: pending"])
    bench.pass_time()
    assert len(pacs.received) == before + 3


def test_a_dropped_zip_and_a_chosen_folder_become_cases(page, bench, tmp_path):
    def drop(name, content):
        page.evaluate(
            """([name, bytes]) => {
                const dataTransfer = new DataTransfer();
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
                document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
            }""",
            [name, list(content)],
        )

    drop("broken.zip", b"no zip")
    expect(page.locator("#uploading")).to_contain_text("broken.zip: The zip cannot be expanded")
    drop("study.zip", as_zip(ct()))
    expect(page.get_by_text("No result yet")).to_be_visible()
    bench.pass_time()

    (folder := tmp_path / "disc" / "series").mkdir(parents=True)
    for number, image in enumerate(chest()):
        (folder / str(number)).write_bytes(encoded(image))
    page.goto("/upload")
    page.get_by_label("Choose a folder").set_input_files(folder.parent)
    expect(page.get_by_text("No result yet")).to_be_visible()
    bench.run = finding(make_findings(3))
    bench.pass_time()
    expect(page.locator("#impression")).to_contain_text("station 4R (16.5 mm)")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#toast")).to_have_text("Copied.")
    copied = page.evaluate("navigator.clipboard.readText()").splitlines()
    assert copied == page.locator("#impression div").all_inner_texts()


def test_a_review_reaches_the_pacs_as_a_revision_that_names_its_predecessor(page, bench, pacs):
    bench.add_case()
    first = {image.Modality: image for image in map(pydicom.dcmread, pacs.received)}
    pacs.received.clear()
    page.goto("/series/1")
    expect_slice(page, CENTRES[0][0])
    page.get_by_role("button", name="Show Node 3").click()
    expect_slice(page, z := CENTRES[2][0])
    page.locator("canvas").hover()
    page.mouse.wheel(0, 120)
    expect_slice(page, z - 1)
    page.keyboard.press("s")
    expect(page.get_by_label("Stations", exact=True)).not_to_be_checked()

    page.get_by_role("button", name="Reject 1").click()
    page.get_by_role("button", name="Undo last").click()
    expect(page.get_by_text("No changes", exact=True)).to_be_visible()
    page.get_by_role("button", name="Reject 3").click()
    expect(page.locator("#changes")).to_contain_text("Node 3")
    page.get_by_label("Station of node 2").select_option("2L")
    expect(page.locator("#changes li")).to_have_count(2)
    page.get_by_label("Side of the lung tumour").select_option("right")
    expect(page.locator("#impression")).to_contain_text("N3")

    side = page.locator("canvas").evaluate("canvas => canvas.clientWidth")
    view = SliceView.around(make_scan(4), make_findings(3).maps, (side, side))
    missed_z, x, y = view.to_pixel(MISSED_LPS_MM)
    for _ in range(abs(missed_z - z + 1)):
        page.keyboard.press("ArrowUp" if missed_z >= z else "ArrowDown")
    expect_slice(page, missed_z)
    page.keyboard.press("a")
    page.locator("canvas").click(position={"x": x, "y": y})
    expect(page.locator("#lesions [aria-current]")).to_contain_text("added by reviewer")
    page.reload()
    expect(page.get_by_text("4 changes not saved")).to_be_visible()
    page.get_by_role("button", name="Save review").click()
    page.get_by_role("button", name="Save and send").click()
    expect(page.locator("#patient")).to_contain_text("Revision 2 · reviewed by Reviewer One")

    bench.pass_time()
    second = {image.Modality: image for image in map(pydicom.dcmread, pacs.received)}
    assert second.keys() == first.keys()
    assert len(second["SEG"].SegmentSequence) == 3
    assert first["SR"].SOPInstanceUID in str(second["SR"].PredecessorDocumentsSequence)
    assert all("Reviewer One" in str(image) for image in (second["SR"], second["SEG"]))
    nodes = read_record(revisions(bench.ledger, 1)[-1].folder).findings.nodes
    (added,) = [node for node in nodes if node.origin == "reviewer"]
    assert {node.station for node in nodes if node is not added} == {"4R", "2L"}
    assert added.centroid_lps_mm == pytest.approx(MISSED_LPS_MM, abs=2)
    assert added.volume_ml == pytest.approx(make_findings(4).nodes[3].volume_ml, rel=0.3)


def test_targets_are_chosen_and_a_review_that_was_overtaken_is_not_saved(
    threads_for_processes, page, bench
):
    bench.add_case(full_findings())
    page.goto("/series/1")
    assert not page.locator(".panel").evaluate(OVERFLOWS)  # with every column that there is
    page.get_by_text("Choose a new baseline").click()
    page.get_by_label("Baseline", exact=True).select_option("prior")
    page.get_by_role("button", name="Set targets").click()
    expect(page.locator("#toast")).to_contain_text("a target needs 15 mm")
    page.get_by_label("Baseline", exact=True).select_option("this")
    page.get_by_role("button", name="Set targets").click()
    expect(page.locator("#impression")).to_contain_text("baseline: sum of the target nodes 16.5 mm")

    csrf = page.locator("meta[name=csrf]").get_attribute("content")
    page.request.post("/series/1/revisions/1/review", data={}, headers={"x-csrf-token": csrf})
    expect(page.locator("#standing")).to_contain_text("has replaced this one")
    page.get_by_role("button", name="Save review").click()
    page.get_by_role("button", name="Save and send").click()
    expect(page.locator("#confirm")).to_contain_text("Not saved. Revision 2 has replaced")
    assert bench[1].revision == 2
