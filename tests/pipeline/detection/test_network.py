import json
import shutil
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.network import Prediction, anatomy_of, predict
from pipeline.anatomy.network_io import CLASSES, FINE_SPACING_MM, NODE_CLASS
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.detection.bulk import with_bulk
from pipeline.detection.candidate import Candidate
from pipeline.detection.network import NetworkMethod
from pipeline.detection.regions import find_candidates
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import labelled_parts, mask_of, share_on
from pipeline.phantom import make_phantom
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume
from templates import MODELS
from tests.pipeline.shapes import balls, cube, points_of

FINE = Grid.covering([-32, -32, -25], [31, 31, 25], FINE_SPACING_MM)
SCAN = Volume(np.full(cube(35).shape, 40, np.int16), cube(35))


def coarse(fine):
    return fine.reshape(len(fine), 32, 2, 32, 2).mean((2, 4))


def prediction(lesion, *, seam=None, kind=NODE_CLASS):
    share = coarse(lesion)
    classes = np.zeros((*share.shape, CLASSES), np.float32)
    classes[..., 0], classes[..., kind] = 1 - share, share
    seam = np.zeros_like(share) if seam is None else coarse(seam)
    return Prediction(Volume(lesion.astype(np.float32), FINE), seam, classes)


@pytest.mark.parametrize("probability", [0.3, 0.95])
def test_a_doubtful_node_scores_lower_but_keeps_its_size(probability):
    lesion = balls(FINE, (14, (0, 0, 0))).array * probability
    (candidate,) = find_candidates(prediction(lesion), SCAN)
    assert candidate.confidence == pytest.approx(probability)
    assert measure_axes(candidate.membership).short_mm == pytest.approx(14, abs=0.8)
    assert not candidate.is_mass


def test_a_seam_parts_two_nodes_that_have_no_waist():
    lesion = balls(FINE, (20, (-4, 0, 0)), (20, (4, 0, 0))).array * 0.9
    seam = abs(points_of(FINE)[..., 0]) < 2.1
    assert len(find_candidates(prediction(lesion), SCAN)) == 1
    assert len(find_candidates(prediction(lesion, seam=seam), SCAN)) == 2


@pytest.mark.parametrize(("diameter_mm", "is_mass"), [(12, False), (40, True)])
def test_only_bulky_tissue_is_called_a_mass(diameter_mm, is_mass):
    lesion = balls(FINE, (diameter_mm, (0, 0, 0))).array * 0.9
    (candidate,) = find_candidates(prediction(lesion, kind=Structure.MASS), SCAN)
    assert candidate.is_mass is is_mass


def test_anatomy_is_finer_than_the_coarse_grid_and_has_no_strays():
    vessel = balls(FINE, (31, (0.5, 0, 0))).array
    stray = balls(FINE, (6, (25, 25, 0))).array
    found = anatomy_of(prediction(1.0 * (vessel | stray), kind=Structure.SVC)).array > 0
    blocky = (coarse(vessel) > 0.5).repeat(2, 1).repeat(2, 2)
    assert not found[stray].any()
    assert (found != vessel).sum() < (blocky != vessel).sum() / 2


def test_the_shipped_networks_find_the_phantoms_nodes_on_any_number_of_threads():
    phantom = make_phantom()
    chest = find_chest(phantom.ct)
    before = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    readings = []
    try:
        for threads in (1, 3):
            sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
            method = NetworkMethod.load(MODELS / "network")
            readings.append(method.segment(phantom.ct, chest))
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(before)
    assert np.array_equal(*(reading.prediction.lesion.array for reading in readings))
    assert np.array_equal(*(reading.anatomy.array for reading in readings))
    sure = [c for c in readings[0].candidates() if c.confidence >= method.min_confidence]
    for value, node in labelled_parts(phantom.labels).items():
        if value >= FIRST_NODE:
            assert max(share_on(node, mask_of(found.membership)) for found in sure) > 0.6


def newer_format(folder):
    stored = json.loads((folder / "network.json").read_text())
    (folder / "network.json").write_text(json.dumps(stored | {"format": 99}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (newer_format, "newer Mediastinode"),
        (lambda folder: next(folder.glob("*.onnx")).unlink(), "No such file"),
        (lambda folder: next(folder.glob("*.onnx")).write_bytes(b"not a network"), "damaged"),
        (lambda folder: (folder / "network.json").write_text("{"), "No usable network"),
    ],
)
def test_a_damaged_model_folder_is_refused_with_its_cause(tmp_path, damage, message):
    damage(shutil.copytree(MODELS / "network", tmp_path / "network"))
    with pytest.raises(Refusal, match=message) as refusal:
        NetworkMethod.load(tmp_path / "network")
    assert refusal.value.reason.code is Code.BAD_MODEL


@pytest.mark.parametrize(
    ("centre", "hu", "masses"),
    [((40, -20, 10), 60, 1), ((40, -20, 10), 5, 0), ((-40, -20, -72), 60, 0)],
    ids=["tumour", "effusion", "liver"],
)
def test_bulk_that_nothing_explains_is_a_mass(centre, hu, masses):
    grid = Grid.covering([-100] * 3, [100] * 3, 2)
    ct = Volume(np.where(balls(grid, (44, centre)).array, hu, -90).astype(np.int16), grid)
    chest = SimpleNamespace(region=ct.with_array(ct.array < 999), carina_lps_mm=np.zeros(3))
    unnamed = ct.with_array(np.zeros(grid.shape, np.uint8))
    found = with_bulk([], ct, chest, unnamed, 0.5)
    assert [candidate.is_mass for candidate in found] == [True] * masses
    for mass in found:
        assert measure_axes(mass.membership).short_mm == pytest.approx(44, abs=3)
        as_node = replace(mass, is_mass=False)
        assert with_bulk([as_node], ct, chest, unnamed, 0.5) == [as_node]
        (instead,) = with_bulk([replace(as_node, confidence=0.75)], ct, chest, unnamed, 0.8)
        assert instead.is_mass
        most = mass.membership.crop(np.s_[:, :, : mass.membership.grid.shape[2] * 2 // 3])
        (completed,) = with_bulk([replace(mass, membership=most)], ct, chest, unnamed, 0.5)
        assert measure_axes(completed.membership).short_mm == pytest.approx(44, abs=3)
        assert not with_bulk([], ct, chest, ct.with_array(unnamed.array + Structure.HEART), 0.5)


def test_masses_that_touch_become_one_with_the_higher_confidence():
    chest = SimpleNamespace(region=SCAN.with_array(SCAN.array < 0), carina_lps_mm=np.zeros(3))
    masks = [balls(SCAN.grid, (16, (x, 0, 0))).array for x in (-24, -8, 20)]
    masses = [
        Candidate(SCAN.with_array(mask.astype(np.float32)), confidence, is_mass=True)
        for mask, confidence in zip(masks, (0.6, 0.8, 0.7), strict=True)
    ]
    found = with_bulk(masses, SCAN, chest, chest.region, 0.5)
    assert sorted(mass.confidence for mass in found) == [0.7, 0.8]


def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    """With telemetry on, it stores a device identifier and a queue of events under HOME."""
    load = "from pipeline.methods import load_method as load; from pipeline.options import *"
    script = f"{load}; load(MethodName.NETWORK, Options().models)"
    subprocess.run([sys.executable, "-c", script], env={"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []


def test_a_node_that_two_of_three_networks_see_keeps_their_score():
    def network(probability):
        def run(_, feed, options):
            small = feed["from_carina_mm"].shape[:-1]
            lesion = np.full(feed["hu"].shape, probability, np.float32)
            return np.zeros((*small, CLASSES), np.float32), lesion, np.zeros(small, np.float32)

        return SimpleNamespace(run=run)

    low, high = FINE.corners_lps_mm[[0, -1]]
    chest = SimpleNamespace(low_lps_mm=low, high_lps_mm=high, carina_lps_mm=np.zeros(3))
    predicted = predict([network(0.0), network(0.9), network(0.9)], SCAN, chest)
    assert predicted.lesion.array == pytest.approx(0.9)
