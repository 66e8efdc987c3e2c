"""What the node asks of a PACS: how many images a series has, and the patient's earlier study."""

import pytest
from pydicom import Dataset, uid
from pynetdicom import evt

from dicomnode.job import Outcome, Status
from dicomnode.service.actions import retry
from dicomnode.service.standard import FIND, MOVE
from dicomnode.service.states import State
from dicomnode.service.worklist import case
from pipeline.reasons import Code, Reason
from tests.nodes import cheap_run, ct
from tests.peers import free_port, wait_until

KEYS = ("PatientID", "IssuerOfPatientID", "StudyInstanceUID", "StudyDate", "SeriesInstanceUID")


def visit(date, **attributes):
    return ct(f"{date} {attributes}", StudyDate=date, **attributes)


def results_of(bench, series):
    return case(bench.ledger, series).revisions[-1].folder


def test_the_prior_is_the_latest_earlier_result_whatever_the_order_of_arrival(bench):
    series = {date: bench.analyse(visit(date)) for date in ("20220101", "20200101", "20250101")}
    bench.analyse(visit("20230101"))
    expected = results_of(bench, series["20220101"])
    assert [job.prior for job in bench.jobs] == [None, None, expected, expected]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ({"PatientID": "A"}, {"PatientID": "B"}),
        ({"IssuerOfPatientID": "A"}, {"IssuerOfPatientID": "B"}),
        ({"PatientBirthDate": "19500101"}, {"PatientBirthDate": "19600101"}),
        ({"PatientID": ""}, {"PatientID": ""}),
    ],
)
def test_another_patients_result_is_never_the_prior(bench, earlier, later):
    bench.analyse(visit("20200101", **earlier))
    bench.analyse(visit("20210101", **later))
    assert [job.prior for job in bench.jobs] == [None, None]


def test_two_studies_sent_together_are_compared(bench):
    bench.receive(visit("20210101"))
    earlier = bench.analyse(visit("20200101"))
    bench.pass_time(1)
    assert [job.prior for job in bench.jobs] == [None, results_of(bench, earlier)]


class Archive:
    """A careless PACS: a study-level query returns every patient's studies."""

    def __init__(self, make_bench, make_pacs):
        self.series, self.moved = [], []
        self.pacs = make_pacs(prepare=self._prepare)
        self.bench = make_bench(
            destinations={"pacs": self.pacs.table}, pacs=self.pacs.table | {"fetch_priors": True}
        )
        self.port = self.bench.node.listen()

    def _prepare(self, pacs):
        for model in (FIND, MOVE):
            pacs.entity.add_supported_context(model)
        pacs.entity.add_requested_context(uid.CTImageStorage)
        pacs.on(evt.EVT_C_FIND, self._find)
        pacs.on(evt.EVT_C_MOVE, self._move)

    def _matching(self, query):
        for images in self.series:
            if all(
                (query.get(key) or images[0].get(key)) == images[0].get(key) for key in KEYS[2:]
            ):
                yield images

    def _find(self, event):
        for images in self._matching(event.identifier):
            match = Dataset()
            match.update({images[0][key].tag: images[0][key] for key in (*KEYS, "Modality")})
            match.NumberOfSeriesRelatedInstances = len(images)
            yield 0xFF00, match

    def _move(self, event):
        (images,) = self._matching(event.identifier)
        self.moved.append(images[0].StudyDate)
        yield "127.0.0.1", self.port
        yield len(images)
        yield from ((0xFF00, image) for image in images)

    def run_until(self, is_so):
        """The clock barely moves, so no wait runs out."""
        wait_until(
            lambda: self.bench.pass_time(0.5 * (self.bench[1].state != "receiving")) or is_so()
        )


@pytest.fixture
def archive(make_bench, make_pacs):
    return Archive(make_bench, make_pacs)


def test_a_count_that_agrees_starts_the_analysis_at_once(archive):
    archive.series = [ct()]
    series = archive.bench.receive(ct())
    archive.bench.now += 0.5
    archive.run_until(lambda: archive.bench[series].state is not State.RECEIVING)


def test_a_series_cut_short_is_caught_by_the_count(archive):
    bench, archive.series = archive.bench, [ct(slices=20)]
    series = bench.receive(ct(slices=20)[:12])
    bench.pass_time(1)
    wait_until(lambda: bench.node.scheduler._missing(bench[series]))
    bench.pass_time(8)
    assert bench[series].state is State.WAITING
    bench.pass_time(120)
    assert (bench[series].state, bench[series].reason.code) == ("failed", Code.INCOMPLETE_SERIES)
    assert (bench.jobs, len(archive.pacs.received)) == ([], 1)
    retry(bench.ledger, series, "alice")
    bench.pass_time()
    assert bench[series].state is State.DONE


def test_the_latest_earlier_chest_is_fetched_and_its_results_are_not_sent(archive):
    bench, current = archive.bench, visit("20240101")
    head = Outcome(status=Status.REFUSED, reason=Reason(Code.NOT_CHEST, "No lungs."))
    bench.run = lambda job: head if job.source.header.accession else cheap_run(job)
    archive.series = [
        current,
        visit("20250101"),
        visit("20230601", PatientID="OTHER"),
        visit("20230101", AccessionNumber="HEAD"),
        visit("20220101"),
        visit("20210101"),
    ]
    series = bench.analyse(current)
    archive.run_until(lambda: bench[series].state is State.DONE)
    assert archive.moved == ["20230101", "20220101"]
    (prior,) = bench.ledger.select("study_date = '20220101'")
    assert bench.jobs[-1].prior == results_of(bench, prior.id)
    assert {each.StudyInstanceUID for each in archive.pacs.objects} == {current[0].StudyInstanceUID}


def test_a_pacs_that_is_down_holds_up_nothing(make_bench):
    bench = make_bench(pacs={"address": f"PACS@127.0.0.1:{free_port()}", "fetch_priors": True})
    series = bench.analyse(ct())
    wait_until(lambda: bench.pass_time(0.5) or bench[series].state is State.DONE)
    assert bench.now - bench[series].last_received_at < bench.settings.analysis.prior_wait_seconds
