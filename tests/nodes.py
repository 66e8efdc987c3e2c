"""A node with cheap work in place of the analysis, driven by hand on a clock of its own."""

from concurrent.futures import Executor, Future

import numpy as np
from pydicom import uid

from dicomnode.service.analyses import Analyst
from dicomnode.service.intake import Sender
from dicomnode.service.ledger import Origin
from dicomnode.service.node import Node
from dicomnode.service.settings import NodeSettings
from dicomnode.synthetic import ct_datasets
from pipeline.volume import Grid, Volume
from tests.cheap import cheap_fail, cheap_run, encoded

__all__ = ["SCANNER", "Bench", "cheap_fail", "cheap_run", "ct", "encoded", "node_settings"]

SCANNER = Sender("SCANNER", Origin.DICOM)


def ct(seed="a", slices=12, side=8, step_mm=2.0, **attributes):
    """A tiny series. Those with the same `StudyDate` and `PatientID` are one acquisition."""
    far_corner_mm = (side - 1, side - 1, (slices - 1) * step_mm)
    grid = Grid.covering((0, 0, 0), far_corner_mm, (step_mm, 1, 1))
    scan = Volume(np.zeros(grid.shape, np.int16), grid)
    images = ct_datasets(scan, seed=seed)
    for image in images:
        for keyword, value in attributes.items():
            setattr(image, keyword, value)
        study = [image.PatientID, image.IssuerOfPatientID, image.StudyDate]
        image.StudyInstanceUID = uid.generate_uid(entropy_srcs=study)
        image.FrameOfReferenceUID = uid.generate_uid(entropy_srcs=[*study, "frame"])
    return images


class InlineExecutor(Executor):
    def submit(self, call):
        future = Future()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return future


def node_settings(folder, **tables):
    defaults = {"data_dir": folder, "storage": {"min_free_mb": 0}}
    tables["dicom"] = {"port": 0} | tables.get("dicom", {})
    return NodeSettings.model_validate(defaults | tables)


class Bench:
    """`pass_time` does what the node's threads would. `run` and `fail` may be replaced."""

    def __init__(self, folder, run=cheap_run, **tables):
        self.now = 4e9  # after the real clock, which `jobs` goes by
        self.run, self.fail = run, cheap_fail
        self.jobs = []
        self.settings = node_settings(folder, **tables)
        self._open()

    def _open(self):
        def run(job):
            self.jobs.append(job)
            return self.run(job)

        analyst = Analyst(run, lambda job, why: self.fail(job, why), lambda _: InlineExecutor())
        self.node = Node(self.settings, analyst=analyst, clock=lambda: self.now)
        self.ledger = self.node.ledger

    def close(self):
        self.node.close()

    def restart(self):
        self.close()
        self._open()

    def receive(self, images, sender=SCANNER):
        """Returns the series' id."""
        return [self.node.intake.receive(encoded(each), sender) for each in images][-1].series_id

    def pass_time(self, seconds=0):
        self.now += seconds
        for _ in range(8):
            self.node.scheduler.tick()
        for courier in self.node.couriers:
            courier.tick()

    def analyse(self, images, sender=SCANNER):
        series_id = self.receive(images, sender)
        self.pass_time(self.settings.completion.quiet_seconds)
        return series_id

    def __getitem__(self, series_id):
        return self.ledger.series(series_id)
