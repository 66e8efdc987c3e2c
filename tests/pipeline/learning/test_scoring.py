import numpy as np
import pytest

from pipeline.anatomy.structures import Structure
from pipeline.detection.candidate import Candidate
from pipeline.detection.network_folder import Calibration
from pipeline.learning.dataset import LabelledNode, LabelledScan
from pipeline.learning.figures import detection
from pipeline.learning.network.calibration import calibrate
from pipeline.learning.scoring import (
    Detections,
    Hit,
    Report,
    Target,
    score_detections,
    score_structures,
)
from pipeline.measurement.lesions import find_lesions
from pipeline.stations.table import STATIONS
from pipeline.volume import Volume
from tests.pipeline.shapes import balls, cube

GRID = cube(30)
CT = Volume(np.full(GRID.shape, 40, np.int16), GRID)
ALL_4R = Volume(np.full(GRID.shape, STATIONS["4R"].value, np.uint8), GRID)


def labelled(mask, value, *nodes):
    return LabelledScan(ct=CT, labels=Volume(mask.array * np.uint8(value), GRID), nodes=nodes)


def scored(scan, *masks, is_mass=False):
    candidates = [Candidate(m.with_array(m.array.astype(np.float32)), 0.9, is_mass) for m in masks]
    outlined = find_lesions(CT, candidates, ALL_4R, min_short_axis_mm=0)
    return score_detections(scan, outlined, ALL_4R)


@pytest.mark.parametrize(
    ("reported", "is_true", "found"),
    [
        ((16, (0, 0, 0)), True, 1),
        ((8, (0, 0, 0)), True, 0),  # an eighth of the node
        ((32, (0, 0, 0)), False, 0),  # the node is an eighth of it
        ((12, (20, 0, 0)), False, 0),
    ],
)
def test_a_quarter_must_be_shared_both_ways(reported, is_true, found):
    scan = labelled(balls(GRID, (16, (0, 0, 0))), 101, LabelledNode(label=101, short_axis_mm=16))
    figures = detection([(scored(scan, balls(GRID, reported)), 0.5)])
    assert (figures.false_nodes, figures.found.count, figures.found.of) == (1 - is_true, found, 1)


@pytest.mark.parametrize(
    ("short_axis_mm", "sure", "is_true"), [(6.9, True, False), (7, True, True), (16, False, True)]
)
def test_small_and_unsure_nodes_are_never_looked_for(short_axis_mm, sure, is_true):
    ball = balls(GRID, (12, (0, 0, 0)))
    node = LabelledNode(label=101, short_axis_mm=short_axis_mm, sure=sure)
    result = scored(labelled(ball, 101, node), ball)
    assert (result.targets, result.reports[0].is_true) == ((), is_true)


def test_a_node_reported_as_a_mass_is_not_found_but_is_counted_apart():
    ball = balls(GRID, (20, (0, 0, 0)))
    scan = labelled(ball, 101, LabelledNode(label=101, short_axis_mm=20))
    figures = detection([(scored(scan, ball, is_mass=True), 0.5)])
    assert (figures.found.count, figures.inside_masses) == (0, 1)


def test_a_mass_reported_as_a_node_is_told_from_one_reported_as_a_mass():
    ball = balls(GRID, (26, (0, 0, 0)))
    assert scored(labelled(ball, Structure.MASS), ball).masses == ((0, 0.9),)
    assert scored(labelled(ball, Structure.MASS), ball, is_mass=True).masses == ((0.9, 0.9),)


@pytest.mark.parametrize(("structure", "dice"), [("ESOPHAGUS", 1), ("SVC", 2 / 3)])
def test_dice_of_the_long_tubes_counts_only_labelled_slices(structure, dice):
    tube = np.zeros(GRID.shape, np.uint8)
    tube[:20, 30:40, 30:40] = 1
    upper_half = Volume(tube * (np.arange(len(tube)) >= 10)[:, None, None], GRID)
    value = Structure[structure]
    result = score_structures(labelled(upper_half, value), Volume(tube * np.uint8(value), GRID))
    assert result == {structure.lower(): pytest.approx(dice)}


def scan_with(true, false, *, counted=True):
    hits = [Hit(Report(score, 12, False, True), 0.8) for score in true]
    reports = [hit.report for hit in hits] + [Report(score, 9, False, False) for score in false]
    targets = [Target(LabelledNode(label=101, short_axis_mm=11), (hit,)) for hit in hits]
    return Detections(tuple(reports), tuple(targets), (), counted)


def test_the_curve_admits_no_more_false_nodes_than_each_rate_allows():
    scans = [scan_with([0.9, 0.6], [0.8]), scan_with([0.5, 0.2], [0.5, 0.3])]
    curve = detection([(scan, 0.5) for scan in scans]).froc
    found = {point.false_a_scan: point.found.count for point in curve}
    assert [found[rate] for rate in (0.25, 0.5, 1, 2)] == [1, 2, 3, 4]


def test_partly_labelled_scans_add_nodes_but_no_false_reports():
    scans = [scan_with([0.9], [0.8]), scan_with([0.9], [0.8] * 5, counted=False)]
    figures = detection([(scan, 0.5) for scan in scans])
    assert (figures.found.of, figures.false_nodes_a_scan) == (2, 1)


def test_calibrated_confidence_is_the_chance_of_being_true_and_keeps_false_nodes_rare():
    rng = np.random.default_rng(0)
    scans = []
    for scores in rng.uniform(0.05, 0.95, (300, 8)):
        is_true = rng.random(8) < scores**2 / (scores**2 + 4 * (1 - scores) ** 2)
        scans.append(scan_with(scores[is_true], scores[~is_true]))
    calibration = calibrate(scans, Calibration())
    assert calibration.confidence(0.5) == pytest.approx(0.2, abs=0.04)
    false = [r.confidence for scan in scans for r in scan.reports if not r.is_true]
    kept = sum(calibration.confidence(score) >= calibration.min_confidence for score in false)
    assert 0.7 < kept / len(scans) <= 0.75


def test_too_few_reports_leave_the_calibration_as_it_was():
    earlier = Calibration(2, 1, 0.4)
    assert calibrate([scan_with([0.9], [0.3])], earlier) == earlier
