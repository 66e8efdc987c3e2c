from datetime import date
from types import SimpleNamespace

import pytest

from pipeline.findings import NotEvaluable, Novelty, Prior, Response
from pipeline.measurement.response import assess, continue_assessment, start_assessment


def target(short_axis_mm):
    return SimpleNamespace(short_axis_mm=short_axis_mm, is_target=True, new=None)


def other(short_axis_mm, new=None):
    return SimpleNamespace(short_axis_mm=short_axis_mm, is_target=False, new=new)


def lost(short_axis_mm, *, is_target):
    return NotEvaluable(
        tracking_uid="1",
        stations=("7",),
        is_target=is_target,
        last_short_axis_mm=short_axis_mm,
        expected_lps_mm=(0, 0, 0),
    )


def after(earlier, lesions, not_evaluable=(), earlier_date=None):
    prior = Prior(SimpleNamespace(assessment=earlier), earlier_date)
    return assess(continue_assessment(prior), lesions, not_evaluable)


@pytest.mark.parametrize(
    ("lesions", "not_evaluable", "expected"),
    [
        ([target(14), target(14)], [], Response.PARTIAL),
        ([target(14), target(14.1)], [], Response.STABLE),
        ([target(24), target(24)], [], Response.PROGRESSION),
        ([target(24), target(23.9)], [], Response.STABLE),
        ([target(9.9), target(6), other(9)], [], Response.COMPLETE),
        ([target(9.9), target(6), other(11)], [], Response.PARTIAL),
        ([target(9.9), target(6)], [lost(12, is_target=False)], Response.PARTIAL),
        ([target(9.9), target(6)], [lost(8, is_target=False)], Response.COMPLETE),
        ([target(12), target(12), other(12, Novelty.POSSIBLE)], [], Response.PARTIAL),
        ([target(12), target(12), other(12, Novelty.CONFIRMED)], [], Response.PROGRESSION),
        ([target(8)], [lost(20, is_target=True)], Response.NOT_EVALUABLE),
        ([target(48)], [lost(20, is_target=True)], Response.PROGRESSION),
    ],
)
def test_response_to_a_baseline_of_40_mm(lesions, not_evaluable, expected):
    assert after(start_assessment([20, 20]), lesions, not_evaluable).response is expected


def test_progression_needs_5_mm_as_well_as_20_percent():
    assert after(start_assessment([16]), [target(20.9)]).response is Response.STABLE
    assert after(start_assessment([16]), [target(21)]).response is Response.PROGRESSION


def test_a_target_too_small_to_measure_counts_as_5_mm():
    assert after(start_assessment([20, 20]), [target(12), target(2.3)]).sum_mm == 17


def test_normal_nodes_do_not_progress():
    nadir = after(start_assessment([20, 20]), [target(5), target(5)])
    assert after(nadir, [target(9), target(9)]).response is Response.COMPLETE


def test_baseline_and_nadir_are_carried_along_the_visits():
    second = after(start_assessment([40]), [target(20)], earlier_date=date(2024, 1, 1))
    third = after(second, [], [lost(20, is_target=True)], date(2024, 3, 1))
    fourth = after(third, [target(23)])
    fifth = after(fourth, [target(26)])
    assert (third.sum_mm, third.change_from_baseline_percent) == (None, None)
    assert (fourth.response, fifth.response) == (Response.PARTIAL, Response.PROGRESSION)
    assert (fifth.baseline_date, fifth.baseline_sum_mm) == (date(2024, 1, 1), 40)
    assert (fifth.nadir_sum_mm, fifth.change_from_nadir_percent) == (20, 30)
    assert fifth.change_from_baseline_percent == -35
