from dataclasses import replace

import numpy as np
import pytest

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.detection.paper import PaperMethod
from pipeline.learning import paper_scans
from pipeline.learning.dataset import Case, LabelledNode, LabelledScan
from pipeline.learning.paper_training import train_paper
from pipeline.measurement.masks import mask_of, share_on
from pipeline.phantom import DEFAULT_NODES, make_phantom
from pipeline.reasons import Code, Refusal


def labelled(seed, labelled_nodes=(0, 1, 2)):
    """A short phantom; a node left out of the labels is a false candidate to learn from."""
    made = make_phantom(spacing_mm=(3, 1.5, 1.5), seed=seed)
    box = made.ct.grid.box_around([(-300, -300, -60), (300, 300, 70)])
    labels = made.labels.crop(box)
    nodes = tuple(
        LabelledNode(label=FIRST_NODE + index, short_axis_mm=DEFAULT_NODES[index].short_axis_mm)
        for index in labelled_nodes
    )
    kept = (labels.array < Structure.MASS) | np.isin(labels.array, [node.label for node in nodes])
    return LabelledScan(
        ct=made.ct.crop(box), labels=labels.with_array(labels.array * kept), nodes=nodes
    )


def case(name, scan):
    return Case(name=name, fold=0, contrast=True, load=lambda: scan)


def damaged():
    raise Refusal(Code.BAD_TRAINING_SET, "It cannot be read.")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, said = tmp_path_factory.mktemp("paper"), []
    first, partial = labelled(1), labelled(3, (0,))
    nodes_only = partial.labels.with_array(
        partial.labels.array * (partial.labels.array >= FIRST_NODE)
    )
    cases = [
        case("first", first),
        case("site/second", labelled(2, (0, 1))),
        case(
            "nodes only",
            replace(partial, labels=nodes_only, has_anatomy=False, all_nodes_labelled=False),
        ),
        case("no chest", replace(first, ct=first.ct.with_array(np.zeros_like(first.ct.array)))),
        Case(name="damaged", fold=0, contrast=True, load=damaged),
    ]
    train_paper(cases, folder / "model", folder / "work", said.append)
    return cases, folder, said


def test_only_scans_with_anatomy_become_atlases_and_unusable_ones_are_named(trained):
    _, folder, said = trained
    assert list(PaperMethod.load(folder / "model").atlases) == ["first", "site%2Fsecond"]
    assert any(line.startswith("Left out: no chest: not_chest") for line in said)
    assert any(line.startswith("Left out: damaged") for line in said)


def test_the_trained_model_finds_a_node_in_another_scan(trained):
    scan = labelled(4)
    segmentation = PaperMethod.load(trained[1] / "model").segment(scan.ct, find_chest(scan.ct))
    node = scan.labels.with_array(scan.labels.array == FIRST_NODE)
    assert any(share_on(mask_of(c.membership), node) > 0.7 for c in segmentation.candidates())


def test_a_second_run_registers_nothing_and_gives_the_same_model(trained, tmp_path, monkeypatch):
    cases, folder, _ = trained
    monkeypatch.setattr(paper_scans, "register", lambda *_: pytest.fail("registered again"))
    train_paper(cases, tmp_path, folder / "work", lambda _: None)
    first, second = PaperMethod.load(folder / "model"), PaperMethod.load(tmp_path)
    assert np.array_equal(first.forest.value, second.forest.value)
    assert np.array_equal(first.committee.weight, second.committee.weight)


def test_scans_without_any_node_are_refused(tmp_path):
    with pytest.raises(Refusal, match="labelled node") as refusal:
        train_paper([case("none", labelled(1, ()))], tmp_path / "model", tmp_path, lambda _: None)
    assert refusal.value.reason.code is Code.BAD_TRAINING_SET
    assert not (tmp_path / "model").exists()
