"""The real OHIF viewer, in Chromium, against Orthanc. OHIF_DIST is `dist` of npm's @ohif/app."""

import io
import json
import os
import re
import threading
from contextlib import closing, suppress
from functools import wraps
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dicomnode.results.palette import CAUTION
from dicomnode.results.wording import title
from tests.dicomnode.results.cases import NODE_HU
from tests.peers import orthanc

sync_api = pytest.importorskip("playwright.sync_api")

CONFIGURATION = {
    "routerBasename": "/",
    "extensions": [],
    "modes": [],
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "pacs",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "pacs",
            "configuration": {
                "name": "pacs",
                "qidoRoot": "/dicom-web",
                "wadoRoot": "/dicom-web",
                "imageRendering": "wadors",
                "thumbnailRendering": "wadors",
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
            },
        }
    ],
}
SHOW = """modality => {
    const {displaySetService, viewportGridService} = window.services;
    const shown = displaySetService.activeDisplaySets.find(each => each.Modality === modality);
    viewportGridService.setDisplaySetsForViewport({
        viewportId: viewportGridService.getActiveViewportId(),
        displaySetInstanceUIDs: [shown.displaySetInstanceUID],
    });
}"""
VIEWPORT = """window.services?.cornerstoneViewportService.getCornerstoneViewport(
    window.services.viewportGridService.getActiveViewportId())"""
CALIPERS = """() => cornerstoneTools.annotation.state.getAllAnnotations()
    .filter(each => each.data.renderableData)
    .map(each => [each.annotationUID, each.data.renderableData.POLYLINE])"""
# For each segment, its label and the CT values under its voxels, as the viewer holds them.
SEGMENTS = """async () => {
    const [segmentation] = window.services.segmentationService.getSegmentations();
    const under = {};
    for (const id of segmentation.representationData.Labelmap.imageIds) {
        const labels = cornerstone.cache.getImage(id);
        const ct = await cornerstone.imageLoader.loadAndCacheImage(labels.referencedImageId);
        const hu = ct.getPixelData();
        labels.getPixelData().forEach((value, at) => value && (under[value] ??= []).push(hu[at]));
    }
    return Object.entries(under).map(([value, hu]) => [segmentation.segments[value].label, hu]);
}"""


def make_handler(dist, pacs):
    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=dist)

        def do_GET(self):
            if self.path.startswith("/dicom-web"):
                with closing(HTTPConnection("127.0.0.1", pacs.http_port)) as connection:
                    headers = {name: self.headers[name] for name in ("Accept", "Host")}
                    connection.request("GET", self.path, headers=headers)
                    answer = connection.getresponse()
                    self.reply(answer.status, answer.getheader("Content-Type"), answer.read())
            elif self.path == "/app-config.js":  # the stock one names outside servers
                self.reply(200, "text/javascript", f"config={json.dumps(CONFIGURATION)}".encode())
            else:
                self.path = "/index.html" if self.path.startswith("/viewer") else self.path
                super().do_GET()

        def reply(self, status, kind, body):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            with suppress(ConnectionError):  # the page was closed
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    return Handler


@pytest.fixture(scope="module")
def open_study(program, tmp_path_factory):
    if not (dist := os.environ.get("OHIF_DIST")):
        pytest.skip("set OHIF_DIST to the dist folder of @ohif/app")
    chromium, folder = program("chromium"), tmp_path_factory.mktemp("orthanc")
    with (
        orthanc(program, folder, dicomweb=True) as pacs,
        ThreadingHTTPServer(("127.0.0.1", 0), make_handler(Path(dist), pacs)) as server,
        sync_api.sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        context = browser.new_context(
            viewport={"width": 1280, "height": 720}, service_workers="block"
        )
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        context.add_init_script("""localStorage.shownTours = '["basicViewerTour"]'""")
        context.set_default_timeout(60_000)
        page = context.new_page()

        def show(case):
            for path in (*case.source.iterdir(), *case.folder.rglob("*.dcm")):
                pacs.post("/instances", path.read_bytes())
            study = case.record.source.study_instance_uid
            page.goto(f"http://127.0.0.1:{server.server_port}/viewer?StudyInstanceUIDs={study}")
            series = 1 + len({each.kind for each in case.record.objects})
            sets = "window.services?.displaySetService.activeDisplaySets.length"
            wait_for(page, f"{sets} >= {series} && {VIEWPORT}?.getImageData()")
            return page

        yield show
        browser.close()
        server.shutdown()


def reloading(test):
    """On a busy machine OHIF now and then never draws a series chosen just after it has started.

    A reader would reload the page. A fault of ours fails every time, and no assertion is retried.
    """

    @wraps(test)
    def attempts(**fixtures):
        for _ in range(2):
            with suppress(sync_api.TimeoutError):
                return test(**fixtures)
        return test(**fixtures)

    return attempts


def wait_for(page, condition):
    page.wait_for_function(f"() => Boolean({condition})", polling=250)


def check_colour_map(page, folder):
    page.evaluate(SHOW, "OT")
    wait_for(page, f"{VIEWPORT}?.getImageData()?.dimensions[0] > 1000")
    wait_for(page, f"{VIEWPORT}.viewportStatus === 'rendered'")
    page.screenshot(path=folder / "colour-map.png")
    canvas = page.locator("canvas.cornerstone-canvas").first
    shown = np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB"), int)
    assert (np.abs(shown - CAUTION).max(axis=2) < 8).sum() > 300  # the stamp, in its true colour


@pytest.mark.parametrize("name", ["one", "many"])
@reloading
def test_ohif_shows_segments_on_the_nodes_and_labelled_calipers(
    name, written, open_study, tmp_path
):
    case = written(name)
    page, findings = open_study(case), case.record.findings

    page.evaluate(SHOW, "SR")
    first = findings.nodes[0]
    for label in (title(first), f"Short axis: {first.short_axis_mm:.2f} mm", "Long axis", "Volume"):
        page.locator("svg.svg-layer", has_text=label).wait_for()
    page.screenshot(path=tmp_path / "sr.png")
    drawn = dict(page.evaluate(CALIPERS))
    assert len(drawn) == len(findings.lesions)
    for lesion in findings.lesions:
        axes = [lesion.short_axis_lps_mm, lesion.long_axis_lps_mm]
        np.testing.assert_allclose(drawn[lesion.tracking_uid], axes, atol=0.01)

    page.evaluate(SHOW, "SEG")
    page.get_by_text("Do you want to open this Segmentation?").wait_for()
    wait_for(page, "window.services.segmentationService.getSegmentations().length")
    segments = page.evaluate(SEGMENTS)
    page.get_by_role("button", name="Yes").click()
    wait_for(page, f"{VIEWPORT}?.getActors().length > 1")
    page.screenshot(path=tmp_path / "seg.png")
    ids = findings.maps.nodes.array
    assert segments == [
        [title(lesion), [NODE_HU] * np.count_nonzero(ids == lesion.id)]
        for lesion in findings.lesions
    ]

    check_colour_map(page, tmp_path)


@reloading
def test_ohif_shows_the_text_of_a_report_without_nodes(written, open_study, tmp_path):
    page = open_study(written("zero"))
    page.evaluate(SHOW, "SR")
    page.get_by_text("none detected").wait_for()
    page.screenshot(path=tmp_path / "sr.png")
    check_colour_map(page, tmp_path)
