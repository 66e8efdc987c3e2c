"""A node whose analysis gives findings made by hand, with a console and people who use it."""

import re
from io import BytesIO
from zipfile import ZipFile

from starlette.testclient import TestClient

from dicomnode.console.access import Console
from dicomnode.console.accounts import Role
from dicomnode.console.app import make_app
from dicomnode.console.settings import ConsoleSettings
from dicomnode.job import Outcome
from dicomnode.reading import load_series
from dicomnode.results import write_results
from dicomnode.synthetic import ct_datasets
from tests.dicomnode.results.cases import CENTRES, GRID, make_findings, make_scan
from tests.nodes import SCANNER, Bench, encoded

PASSWORD = "twelve or more"
HOLD = [{"name": "all", "hold_for_review": True}]
HTML = {"accept": "text/html"}
MISSED_LPS_MM = GRID.to_lps(CENTRES[3]).tolist()  # the scan's fourth node, which no result has


def chest(seed="chest", **attributes):
    images = ct_datasets(make_scan(4), seed=seed, patient_id=f"ID-{seed}")
    for image in images:
        image.update(attributes)
    return images


def finding(findings):
    def run(job):
        return Outcome.of(write_results(job.out, findings, load_series(job.source)), job.out)

    return run


def as_zip(images, **others):
    with ZipFile(buffer := BytesIO(), "w") as archive:
        for number, image in enumerate(images):
            archive.writestr(f"study/{number}", encoded(image))
        for name, content in others.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def text_of(answer):
    return " ".join(re.sub(r"<[^>]*>", " ", getattr(answer, "text", answer)).split())


class ChestBench(Bench):
    def add(self, images=None, findings=None, sender=SCANNER):
        """Without `findings`, the results are cheap ones that no page can read."""
        cheap = self.run
        self.run = finding(findings) if findings else cheap
        series_id = self.receive(images or chest(), sender)
        self.node.intake.seal([series_id])
        self.pass_time(self.settings.completion.doubt_seconds)
        self.run = cheap
        return series_id

    def add_case(self, findings=None, **attributes):
        return self.add(chest(**attributes), findings or make_findings(3))


class Desk(ChestBench):
    def __init__(self, folder, console=None, **tables):
        super().__init__(folder, **tables)
        self.console = Console(self.node, ConsoleSettings.model_validate(console or {}))
        self.app = make_app(self.console)
        self.token = self.console.accounts.new_token()

    def close(self):
        self.console.close()
        super().close()

    def stranger(self, address="127.0.0.1", url="http://localhost:8080"):
        """Calls the application directly: no socket is opened."""
        return TestClient(self.app, url, client=(address, 1), follow_redirects=False)

    def with_token(self):
        client = self.stranger()
        client.headers["authorization"] = f"Bearer {self.token}"
        return client

    def user(self, name="Reviewer One", role=Role.REVIEWER):
        if not self.console.accounts.find(name):
            self.console.accounts.add_person(name, role, PASSWORD)
        client = self.stranger()
        client.post("/login", data={"name": name, "password": PASSWORD})
        client.csrf = re.search('name="csrf" content="(.*?)"', client.get("/upload").text)[1]
        client.headers["x-csrf-token"] = client.csrf
        client.submit = lambda path, **form: client.post(path, data={"csrf": client.csrf, **form})
        return client
