import pickle
from datetime import date

import pytest
from pydicom import dcmread

from dicomnode.job import Job, Status, fail_job, run_job
from dicomnode.reading import choose, find_inputs
from dicomnode.results import Kind, read_record
from pipeline.reasons import Code, Reason, Refusal
from tests.dicomnode.sent import save
from tests.dicomnode.stand_in_pipeline import analysis, write_ct  # noqa: F401

pytestmark = pytest.mark.usefixtures("analysis")


@pytest.fixture
def make_job(tmp_path):
    def make_job(name="now", *, images=None, **fields):
        write_ct(tmp_path / name / "ct", **(images or {}))
        (stack,) = choose(find_inputs([tmp_path / name / "ct"], tmp_path).instances).stacks
        return Job(source=stack, out=tmp_path / name / "results/out", **fields)

    return make_job


@pytest.fixture
def analyze(request):
    return request.getfixturevalue("analysis")


def test_a_job_crosses_processes_and_writes_all_three_kinds(make_job):
    job = pickle.loads(pickle.dumps(make_job()))
    outcome = pickle.loads(pickle.dumps(run_job(job)))
    assert (outcome.status, outcome.node_count, outcome.enlarged_count) == (Status.ANALYSED, 1, 1)
    assert outcome.largest_short_axis_mm == 16.5
    assert outcome.files.keys() == set(Kind)
    assert {path for paths in outcome.files.values() for path in paths} == set(
        job.out.rglob("*.dcm")
    )
    assert {"reading", "results"} <= read_record(job.out).findings.timings_s.keys()
    assert list(job.out.parent.iterdir()) == [job.out]


@pytest.mark.parametrize(
    ("error", "body_part", "status", "picture"),
    [
        (Refusal(Code.NOT_CHEST, "No lungs."), "CHEST", Status.REFUSED, False),
        (Refusal(Code.NOT_HOUNSFIELD, "No air."), "HEAD", Status.REFUSED, False),
        (Refusal(Code.NO_CARINA, "No carina."), "HEAD", Status.REFUSED, True),
        (Refusal(Code.BAD_MODEL, "No model."), "CHEST", Status.FAILED, True),
        (KeyError("SYNTHETIC^PHANTOM"), None, Status.FAILED, True),
    ],
)
def test_only_a_chest_gets_the_not_analysed_picture(
    error, body_part, status, picture, make_job, analyze
):
    analyze.side_effect = error
    job = make_job(images={"BodyPartExamined": body_part})
    outcome = run_job(job)
    assert (outcome.status, list(outcome.files)) == (status, [Kind.COLOUR_MAP] * picture)
    assert job.out.exists() == picture
    assert not (job.out / "findings.json").exists()
    assert "SYNTHETIC" not in repr(outcome)


def test_a_lost_worker_leaves_a_picture_and_no_stale_result_but_keeps_other_files(make_job):
    job = make_job()
    run_job(job)
    (job.out / "notes.txt").write_text("Mine")
    (picture,) = fail_job(job, Reason(Code.ANALYSIS_FAILED, "It hung.")).files[Kind.COLOUR_MAP]
    assert "It hung." in dcmread(picture).ImageComments
    assert list(job.out.rglob("*.dcm")) == [picture]
    assert not (job.out / "findings.json").exists()
    assert (job.out / "notes.txt").exists()


def test_a_full_disk_leaves_no_half_written_folder(make_job, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    job = make_job()
    monkeypatch.setattr("pydicom.Dataset.save_as", full)
    outcome = run_job(job)
    assert (outcome.status, outcome.files) == (Status.FAILED, {})
    assert "No space left" in outcome.reason.message
    assert not list(job.out.parent.iterdir())


def test_a_revision_names_its_predecessors_and_keeps_tracking_uids(make_job):
    first = make_job()
    run_job(first)
    second = make_job("better", images={"seed": "other"}, revision=2, predecessor=first.out)
    run_job(second)
    old, new = read_record(first.out), read_record(second.out)
    assert (new.revision.number, new.revision.predecessors) == (2, old.objects)
    assert new.findings.nodes[0].tracking_uid == old.findings.nodes[0].tracking_uid


def test_the_prior_is_the_patients_latest_earlier_result(make_job, analyze, tmp_path):
    for day in ("19980101", "19990101", "20050101"):
        run_job(make_job(day, images={"date": day}))
    run_job(make_job("other", images={"date": "19991231", "PatientID": "other"}))
    assert run_job(make_job(prior=tmp_path)).warnings == ()
    prior = analyze.call_args.kwargs["prior"]
    assert prior.study_date == date(1999, 1, 1)
    assert prior.findings == read_record(tmp_path / "19990101/results/out").findings


def test_prior_images_are_analysed_first(make_job, analyze, tmp_path):
    write_ct(tmp_path / "earlier", date="19990101")
    run_job(make_job(prior=tmp_path / "earlier"))
    assert analyze.call_count == 2
    assert analyze.call_args.kwargs["prior"].findings.nodes[0].tracking_uid


@pytest.mark.parametrize(
    ("earlier", "now", "why"),
    [
        ({"PatientID": "other"}, {}, "another patient"),
        ({"IssuerOfPatientID": None}, {}, "issuer"),
        ({"date": "20010101"}, {}, "earlier day"),
        ({"date": "20000101"}, {}, "earlier day"),
        ({"StudyDate": ""}, {}, "earlier day"),
        ({"PatientID": ""}, {"PatientID": ""}, "no patient ID"),
        ({"Modality": "MR"}, {}, "neither a result"),
    ],
)
def test_a_wrong_prior_is_never_used(earlier, now, why, make_job, analyze, tmp_path):
    write_ct(tmp_path / "earlier", **{"date": "19990101"} | earlier)
    (warning,) = run_job(make_job(images=now, prior=tmp_path / "earlier")).warnings
    assert (warning.code, why in warning.message) == (Code.PRIOR_NOT_USED, True)
    assert [call.kwargs["prior"] for call in analyze.call_args_list] == [None]


def test_the_readers_warnings_reach_the_result(tmp_path):
    images = write_ct(tmp_path / "even")
    images[3].ImagePositionPatient[2] += 1
    (stack,) = choose(find_inputs(save(images, tmp_path / "ct"), tmp_path).instances).stacks
    run_job(Job(source=stack, out=tmp_path / "out"))
    assert [w.code for w in read_record(tmp_path / "out").findings.warnings] == [
        Code.UNEVEN_SPACING
    ]
