import json

import pytest

from pipeline.characterization import MalignancyModel
from pipeline.reasons import Code, Refusal

# A model as schema 1 stores it. Every later version must give it the same identity and scores.
STORED = {
    "classifier": "svm",
    "features": ["short_axis_mm", "shape_solidity"],
    "mean": [10.0, 0.9],
    "scale": [4.0, 0.1],
    "intercept": -1.0,
    "linear": [2.0, 0.0],
    "quadratic": [0.0, 0.5],
    "support": [[1.0, 0.0]],
    "support_weights": [3.0],
    "gamma": 0.5,
    "threshold": 0.4,
}


def store(folder, schema=1, **changes):
    (folder / "malignancy.json").write_text(
        json.dumps({"schema": schema, "model": STORED | changes})
    )
    return folder


def test_a_stored_model_keeps_its_identity_and_its_scores(tmp_path):
    model = MalignancyModel.load(store(tmp_path))
    probability = model.probability({"shape_solidity": 0.8, "short_axis_mm": 14, "other": 5})
    assert probability == pytest.approx(0.965095, abs=1e-6)  # log odds 1.5 + 3 exp(-0.5)
    assert model.identity == "svm-060920eb3835"
    assert MalignancyModel.load(tmp_path / "malignancy.json") == model


def test_another_number_makes_another_identity(tmp_path):
    first = MalignancyModel.load(store(tmp_path))
    assert MalignancyModel.load(store(tmp_path, intercept=-1.5)).identity != first.identity


@pytest.mark.parametrize(
    "damage",
    [
        {"schema": 2},
        {"mean": [10.0]},
        {"scale": [4.0, 0.0]},
        {"support_weights": []},
        {"intercept": float("nan")},
        {"intercept": "1"},
        {"linear": ["2", "0"]},
        {"threshold": 7},
        {"unknown": 1},
    ],
)
def test_a_damaged_model_is_refused(tmp_path, damage):
    with pytest.raises(Refusal) as refusal:
        MalignancyModel.load(store(tmp_path, **damage))
    assert refusal.value.reason.code is Code.BAD_MODEL


@pytest.mark.parametrize("content", [None, b"", b"[]", b"\x80\x04pickle"])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "malignancy.json").write_bytes(content)
    with pytest.raises(Refusal, match="not a usable malignancy model"):
        MalignancyModel.load(tmp_path)


def test_a_missing_feature_is_named(tmp_path):
    with pytest.raises(Refusal, match="shape_solidity"):
        MalignancyModel.load(store(tmp_path)).probability({"short_axis_mm": 14})
