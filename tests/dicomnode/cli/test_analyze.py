import csv
import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from dicomnode.cli.main import app
from dicomnode.executors import WorkerLost
from pipeline.options import Options, Side
from pipeline.reasons import Code, Refusal
from tests.dicomnode.reading.drawn import rtstruct
from tests.dicomnode.results.cases import make_findings, make_scan
from tests.dicomnode.sent import save, series
from tests.dicomnode.stand_in_pipeline import analysis, write_ct  # noqa: F401


@pytest.fixture
def analyze(request):
    return request.getfixturevalue("analysis")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(
        app, ["analyze", *map(str, words), "--out", "out"], catch_exceptions=False
    )


def node_rows(out):
    with (out / "nodes.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def statuses(out):
    return sorted(each["status"] for each in json.loads((out / "batch.json").read_text())["series"])


def test_a_zip_gives_a_folder_of_results_and_a_table(run, analyze, tmp_path):
    images = write_ct(tmp_path / "ct", SeriesDescription="[/bold] \x07chest")
    archive = shutil.make_archive(tmp_path / "ct", "zip", tmp_path / "ct")
    result = run(archive, "--tumor-side", "LEFT", "--min-short-axis", "5", "--maps", "--features")
    assert result.exit_code == 0
    assert analyze.call_args.args[1] == Options(
        tumor_side=Side.LEFT, min_short_axis_mm=5, features=True
    )
    assert all(text in result.stdout for text in ("4R", "16.5", "research", "[/bold] ?chest"))
    (folder,) = (path for path in (tmp_path / "out").iterdir() if path.is_dir())
    assert folder.name == images[0].SeriesInstanceUID
    assert all((folder / name).exists() for name in ("findings.json", "sr.dcm", "nodes.nii.gz"))


@pytest.mark.parametrize(
    ("images", "code"),
    [
        ([], "no_images"),
        (series()[:1], "too_few_slices"),
        (series()[:5] + series()[6:], "slice_gap"),
        (series(Modality="MR"), "not_ct"),
    ],
)
def test_refused_input_exits_3_and_writes_nothing(images, code, run, tmp_path):
    save(images, tmp_path / "ct")
    result = run("ct")
    assert (result.exit_code, result.stderr.startswith(f"{code}: ")) == (3, True)
    assert not (tmp_path / "out").exists()


def test_a_missing_model_is_named_before_any_work(run, tmp_path):
    write_ct(tmp_path / "ct")
    result = run("ct", "--models", "nowhere")
    assert (result.exit_code, "bad_model" in result.stderr) == (3, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("error", "exit_code", "status"),
    [(Refusal(Code.NOT_CHEST, "No lungs."), 0, "refused"), (ZeroDivisionError(), 1, "failed")],
)
def test_a_batch_goes_on_past_a_bad_series_and_then_resumes(
    error, exit_code, status, run, analyze, tmp_path
):
    for name in "ab":
        write_ct(tmp_path / "in" / name, seed=name, PatientID="=1+1")
    save(series()[:3], tmp_path / "in/short")
    findings = make_findings(2)
    nodes = tuple(replace(node, features={"glcm_contrast": 1.5}) for node in findings.nodes)
    analyze.side_effect = [error, replace(findings, nodes=nodes), make_findings(0)]
    assert run("in").exit_code == exit_code
    assert statuses(tmp_path / "out") == ["analysed", status, "skipped"]
    rows = node_rows(tmp_path / "out")
    assert [(r["station"], r["patient_id"], r["glcm_contrast"]) for r in rows] == [
        (station, "'=1+1", "1.5") for station in ("4R", "7")
    ]
    result = run("in")
    assert (result.exit_code, analyze.call_count, result.stdout.count("earlier run")) == (0, 3, 1)
    assert node_rows(tmp_path / "out") == rows


def test_a_batch_reuses_nothing_made_from_other_options_models_or_images(run, analyze, tmp_path):
    model = tmp_path / "models/network/weights"
    model.parent.mkdir(parents=True)
    model.write_text("1")
    analyze.return_value = make_findings(0)
    scan = make_scan(0)
    for name in "ab":
        (tmp_path / name).mkdir()
        sitk.WriteImage(scan.to_image(), tmp_path / name / "ct.nii")

    def analysed(*options):
        analyze.reset_mock()
        assert run("a", "b", "--models", "models", *options).exit_code == 0
        return analyze.call_count

    assert (analysed(), analysed()) == (2, 0)
    assert {path.parent.name for path in tmp_path.glob("out/*/findings.json")} == {"ct", "ct~2"}
    sitk.WriteImage(scan.with_array(scan.array + 1).to_image(), tmp_path / "a/ct.nii")
    assert analysed() == 1
    model.write_text("2")
    assert analysed() == 2
    assert analysed("--min-confidence", "0.2") == 2


def test_contours_pick_their_own_series_even_the_poorer(run, analyze, tmp_path):
    soft = write_ct(tmp_path / "in")
    sharp = write_ct(
        tmp_path / "in",
        seed="lung",
        ConvolutionKernel="LUNG",
        StudyInstanceUID=soft[0].StudyInstanceUID,
        FrameOfReferenceUID=soft[0].FrameOfReferenceUID,
    )
    (contours,) = save([rtstruct(sharp, {"LN": [(3, 2, 5, 3, 8)]})], tmp_path / "in")
    assert run("in", "--nodes", contours).exit_code == 0
    assert [path.parent.name for path in tmp_path.glob("out/*/findings.json")] == [
        sharp[0].SeriesInstanceUID
    ]
    assert np.count_nonzero(analyze.call_args.kwargs["contours"].array) == 24


def test_contours_that_fit_no_series_or_several_are_refused(run, analyze, tmp_path):
    for name in "ab":
        write_ct(tmp_path / "in", seed=name)
    (other,) = save([rtstruct(series(), {"LN": []})], tmp_path)
    sitk.WriteImage(make_findings(1).maps.nodes.to_image(), tmp_path / "mask.nii")
    for contours in (other, "mask.nii", "absent.dcm"):
        result = run("in", "--nodes", contours)
        assert (result.exit_code, "bad_contours" in result.stderr) == (3, True)
    analyze.assert_not_called()


def test_lost_workers_fail_new_series_but_cost_no_earlier_result(
    run, analyze, tmp_path, monkeypatch
):
    write_ct(tmp_path / "in", seed="a")
    assert run("in").exit_code == 0
    write_ct(tmp_path / "in", seed="b")
    monkeypatch.setattr("dicomnode.batch._resume", Mock(side_effect=WorkerLost("It was killed.")))
    result = run("in")
    assert (result.exit_code, "analysis_failed: It was killed." in result.stderr) == (1, True)
    assert statuses(tmp_path / "out") == ["analysed", "failed"]
