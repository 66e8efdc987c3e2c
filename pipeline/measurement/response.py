"""RECIST 1.1 response of the nodes, from the sum of the targets' short axes."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.findings import Assessment, Lesion, NotEvaluable, Novelty, Prior, Response
from pipeline.measurement.recist import ENLARGED_MM, shown_mm

MAX_TARGETS = 2  # all nodes are one organ
TOO_SMALL_TO_MEASURE_MM = 5.0  # what a target that is seen, but smaller, counts as
PARTIAL_PERCENT = -30.0  # from the baseline
PROGRESSION_PERCENT = 20.0  # from the nadir, and
PROGRESSION_MM = 5.0


def start_assessment(short_axes_mm: Sequence[float]) -> Assessment:
    """At the baseline."""
    sum_mm = _sum_mm(short_axes_mm)
    return Assessment(is_baseline=True, baseline_sum_mm=sum_mm, nadir_sum_mm=sum_mm, sum_mm=sum_mm)


def continue_assessment(prior: Prior) -> Assessment | None:
    """The baseline and the nadir that the next visit is held against; `assess` does the rest."""
    earlier = prior.findings.assessment
    if earlier is None:
        return None
    return Assessment(
        is_baseline=False,
        baseline_date=prior.study_date if earlier.is_baseline else earlier.baseline_date,
        baseline_sum_mm=earlier.baseline_sum_mm,
        nadir_sum_mm=min(earlier.nadir_sum_mm, earlier.sum_mm or earlier.nadir_sum_mm),
        sum_mm=None,
    )


def assess(
    course: Assessment, lesions: Sequence[Lesion], not_evaluable: Sequence[NotEvaluable]
) -> Assessment | None:
    """This visit's sum and response; None at a baseline that has no target left."""
    sizes_mm = [lesion.short_axis_mm for lesion in lesions if lesion.is_target]
    if course.is_baseline:
        return start_assessment(sizes_mm) if sizes_mm else None

    sum_mm = _sum_mm(sizes_mm)
    from_baseline = _percent(sum_mm, course.baseline_sum_mm)
    from_nadir = _percent(sum_mm, course.nadir_sum_mm)
    all_measured = not any(lost.is_target for lost in not_evaluable)
    enlarged = [lesion for lesion in lesions if lesion.short_axis_mm >= ENLARGED_MM]
    grown = (
        from_nadir >= PROGRESSION_PERCENT
        and shown_mm(sum_mm - course.nadir_sum_mm) >= PROGRESSION_MM
        and any(lesion.is_target for lesion in enlarged)  # normal nodes are no disease
    )
    if grown or any(lesion.new is Novelty.CONFIRMED for lesion in enlarged):
        response = Response.PROGRESSION  # whatever a missing target would add
    elif not all_measured:
        response = Response.NOT_EVALUABLE
    elif not enlarged and all(lost.last_short_axis_mm < ENLARGED_MM for lost in not_evaluable):
        response = Response.COMPLETE
    else:
        response = Response.PARTIAL if from_baseline <= PARTIAL_PERCENT else Response.STABLE
    return replace(
        course,
        sum_mm=sum_mm if all_measured else None,
        change_from_baseline_percent=from_baseline if all_measured else None,
        change_from_nadir_percent=from_nadir if all_measured else None,
        response=response,
    )


def _sum_mm(short_axes_mm: Sequence[float]) -> float:
    return shown_mm(sum(max(size_mm, TOO_SMALL_TO_MEASURE_MM) for size_mm in short_axes_mm))


def _percent(sum_mm: float, reference_mm: float) -> float:
    """Rounded as it is shown, so that figure and response agree."""
    return round(100 * (sum_mm / reference_mm - 1), 1)
