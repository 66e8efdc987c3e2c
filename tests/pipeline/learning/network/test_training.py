import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from dicomnode.cli.main import app
from dicomnode.reading.labelled import write_case
from pipeline.anatomy.network import open_network
from pipeline.anatomy.network_io import CLASSES, INPUTS
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.detection.network_folder import Description
from pipeline.learning.network import batches, loop
from pipeline.learning.network.export import Probabilities, export, read_weights
from pipeline.learning.network.loss import anatomy_loss, lesion_loss
from pipeline.learning.network.prepared import HILAR, UNKNOWN
from pipeline.learning.network.unet import WIDTHS, UNet


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "SMALL_BATCH", (2, (24, 24, 24)))
    monkeypatch.setattr(batches, "LARGE_BATCH", (2, (24, 24, 32)))


def test_unknown_voxels_teach_nothing():
    tissue = torch.zeros(1, 4, 8, 8, dtype=torch.uint8)
    tissue[:, :2], tissue[:, 2, :4] = UNKNOWN, FIRST_NODE
    classes = torch.zeros(1, 4, 4, 4, CLASSES, requires_grad=True)
    lesion = torch.zeros(1, 4, 8, 8, requires_grad=True)
    (anatomy_loss(classes, tissue) + lesion_loss(lesion, tissue)).backward()
    assert not classes.grad[:, :2].any()
    assert not lesion.grad[:, :2].any()
    assert (lesion.grad[:, 2, :4] < 0).all()
    assert (lesion.grad[:, 3] > 0).all()


def test_unlabelled_hilar_tissue_counts_for_less_than_other_background():
    tissue = torch.zeros(1, 4, 8, 8, dtype=torch.uint8)
    tissue[:, 0] = HILAR
    lesion = torch.zeros(1, 4, 8, 8, requires_grad=True)
    lesion_loss(lesion, tissue).backward()
    assert 0 < lesion.grad[:, 0].max() < lesion.grad[:, 1].min() / 2


def test_a_stopped_run_resumes_to_the_same_weights(prepared_folder, tmp_path, monkeypatch):
    monkeypatch.setitem(loop.SAVE_EVERY_STEPS, "cpu", 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    steps = []

    def fit(name, progress=lambda step, loss: steps.append(step)):
        folds = [[prepared_folder], [prepared_folder]]
        fitted = loop.fit(folds, [None, None], tmp_path / name, steps=5, seed=0, progress=progress)
        return [network.state_dict() for network in fitted]

    def stop_at_three(step, loss):
        if step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit("stopped", stop_at_three)
    resumed = fit("stopped")
    assert steps == [3, 4, 5]
    torch.testing.assert_close(resumed, fit("whole"))


@pytest.mark.parametrize("widths", [WIDTHS, (8, 16, 24, 32)])
def test_the_onnx_file_computes_the_same_and_gives_its_weights_back(tmp_path, widths):
    torch.manual_seed(0)
    network = UNet(widths)
    inputs = torch.randn(1, 16, 32, 48) * 100, torch.randn(1, 16, 16, 24, 3) * 30
    network(*inputs)  # gives the normalisation statistics of its own
    export(network, tmp_path / "network.onnx")
    restored = UNet.with_weights(read_weights(tmp_path / "network.onnx"))
    feed = {name: tensor.numpy() for name, tensor in zip(INPUTS, inputs, strict=True)}
    outputs = open_network(tmp_path / "network.onnx").run(None, feed)
    for output, expected in zip(outputs, Probabilities(restored).eval()(*inputs), strict=True):
        np.testing.assert_allclose(output, expected.detach(), atol=1e-4)


def test_a_site_fine_tunes_on_node_labels_and_cannot_score_on_what_it_trained_on(
    phantom_scan, tmp_path
):
    scan, _ = phantom_scan
    nodes_only = scan.labels.with_array(scan.labels.array * (scan.labels.array >= FIRST_NODE))
    other = replace(scan, ct=scan.ct.with_array(scan.ct.array + 3), labels=nodes_only)
    write_case(tmp_path / "set/a", scan, patient="a")
    write_case(tmp_path / "set/b", replace(other, has_anatomy=False), patient="b")
    (tmp_path / "set/scans.csv").write_text("name,fold\na,0\nb,1\n")

    def run(command, out, *options):
        shared = [tmp_path / "set", "--out", tmp_path / out, "--work", tmp_path / "work"]
        return CliRunner().invoke(app, [command, *map(str, [*shared, "--steps", 2, *options])])

    assert (trained := run("train", "models")).exit_code == 0, trained.output
    members = Description.read(tmp_path / "models/network").members
    assert [scan.ct_digest in member.trained_on for member in members] == [False, True]

    assert (evaluated := run("evaluate", "figures")).exit_code == 0, evaluated.output
    figures = json.loads((tmp_path / "figures/evaluation.json").read_text())
    assert figures["real_nodes"]["all"]["found"] == {"count": 4, "of": 4, "share": 1.0}
    assert figures["structure_dice"]["all"]["descending_aorta"]["mean"] > 0.8
    assert len(list((tmp_path / "figures").glob("*.png"))) == 4

    leaking = run("evaluate", "leak", "--models", tmp_path / "models")
    assert leaking.exit_code == 3
    assert "trained on it" in leaking.output


def test_a_folder_without_labels_is_refused(tmp_path):
    result = CliRunner().invoke(app, ["train", str(tmp_path), "--out", str(tmp_path / "models")])
    assert result.exit_code == 3
    assert "bad_training_set" in result.output
