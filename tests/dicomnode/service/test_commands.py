"""`check` and `jobs`."""

import json
import subprocess
import sys

import pytest
import typer
from pydicom import uid
from typer.testing import CliRunner

from dicomnode.cli.check import check
from dicomnode.cli.jobs import jobs
from tests.nodes import ct
from tests.peers import free_port

app = typer.Typer()
app.command()(check)
app.add_typer(jobs, name="jobs")


@pytest.fixture
def run(tmp_path):
    return lambda *words: CliRunner().invoke(
        app, [*map(str, words), "--data-dir", str(tmp_path / "node")]
    )


def test_check_passes_with_a_destination_that_takes_everything(run, pacs):
    result = run("check", "--send-to", pacs.address)
    assert result.exit_code == 0, result.output
    assert "answers C-ECHO and accepts Segmentation Storage" in result.output


def test_check_names_each_thing_that_is_wrong(run, make_pacs, tmp_path, monkeypatch):
    pacs = make_pacs(prepare=lambda p: p.entity.remove_supported_context(uid.SegmentationStorage))
    (tmp_path / "models" / "network").mkdir(parents=True)
    (tmp_path / "models" / "network" / "model.onnx").write_text("not a model")
    monkeypatch.setenv("MEDIASTINODE_ANALYSIS__MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("MEDIASTINODE_STORAGE__MIN_FREE_MB", "1e12")
    result = run("check", "--send-to", pacs.address, "--send-to", f"OFF@127.0.0.1:{free_port()}")
    failed = [line.split(":")[0] for line in result.output.splitlines() if "FAILED" in line]
    subjects = ("models", "disk", "destination STAND-IN", "destination OFF")
    assert (result.exit_code, failed) == (1, [f"FAILED {subject}" for subject in subjects])
    assert "does not accept Segmentation Storage" in result.output


def test_jobs_lists_shows_and_acts_beside_a_running_node(run, routed, pacs):
    pacs.answer = lambda _: 0xC000
    series = routed.analyse(ct(SeriesDescription="Chest \x07[red]"))
    listed = run("jobs").output
    assert "Chest ?[red]" in listed
    assert "2, to 12.5 mm  pacs refused (0/3 sent)" in listed
    assert "0xC000" in run("jobs", "show", series).output
    pacs.answer = lambda _: 0
    for action in ("retry", "resend"):
        assert run("jobs", action, series).output == "series 1 is delivering\n"
        routed.pass_time()
    (entry,) = json.loads(run("jobs", "list", "phantom", "--state", "done", "--json").output)
    assert (entry["deliveries"][0]["sent"], len(pacs.received)) == (3, 6)
    assert json.loads(run("jobs", "show", series, "--json").output)["revisions"][0]["number"] == 1
    actions = [json.loads(line)["action"] for line in run("jobs", "audit").output.splitlines()]
    assert {"receive", "analyse", "send", "retry", "resend"} <= set(actions)


@pytest.mark.parametrize(
    ("words", "message"),
    [(("show", 9), "there is no series 9"), (("release", 1), "cannot release a series that is")],
)
def test_jobs_says_why_it_cannot_act(run, bench, words, message):
    bench.receive(ct(slices=1))
    result = run("jobs", *words)
    assert (result.exit_code, message in result.output) == (1, True)


def test_jobs_makes_no_ledger_where_there_is_none(run, tmp_path):
    assert "no node has run in" in run("jobs", "list").output
    assert not any(tmp_path.iterdir())


def test_jobs_and_check_import_no_heavy_library(bench):
    script = (
        "import sys; from dicomnode.cli.main import app\n"
        "for command in ('jobs', 'check'):\n"
        "    app([command, '--data-dir', sys.argv[1]], standalone_mode=False)\n"
        "assert not {'numpy', 'pydicom', 'fastapi', 'requests'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, bench.node.folder.root], check=True)
