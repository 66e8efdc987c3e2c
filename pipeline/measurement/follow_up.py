"""Finding a prior's nodes again: each is matched, measured anew or called not evaluable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from pipeline.detection.candidate import Candidate
from pipeline.findings import (
    FollowUp,
    Maps,
    Mass,
    Node,
    NotEvaluable,
    Novelty,
    Origin,
    Prior,
    stations_of,
)
from pipeline.measurement.axes import as_point
from pipeline.measurement.lesions import (
    Outlined,
    measure_candidates,
    numbered,
    paint,
    with_station,
)
from pipeline.measurement.masks import distance_mm, labelled_parts, share_on
from pipeline.measurement.recist import ENLARGED_MM, shown_mm
from pipeline.measurement.registration import MIN_FIT, Registration, register
from pipeline.measurement.seeded import search_near
from pipeline.reasons import Code, Refusal
from pipeline.volume import Volume

# Two outlines are one node when either's centre lies this near the other: the registration's error.
MATCH_MM = 3.0
# Among matches the nearest centres win, with these head starts.
TARGET_BONUS_MM = 5.0  # when nodes merge, the conglomerate carries the target on
REPORTED_BONUS_MM = 3.0
NO_MATCH_MM = 1000.0


@dataclass(frozen=True, eq=False)
class _Earlier:
    """An earlier lesion, moved into this scan."""

    record: NotEvaluable  # what is reported of it, unless it is found
    points_lps_mm: np.ndarray
    lesion: Node | Mass | None  # None if the prior had lost it too


def follow(
    prior: Prior,
    scan: Volume,
    maps: Maps,
    reported: Sequence[Outlined],
    candidates: Sequence[Candidate],
) -> tuple[list[Outlined], FollowUp]:
    """This visit's lesions with their history, and the earlier ones that detection left out.

    Raises Refusal(PRIOR_NOT_USED) for a prior that does not fit.
    """
    registration = register(prior.findings.maps, maps)
    if not registration.fit >= MIN_FIT:
        raise Refusal(
            Code.PRIOR_NOT_USED,
            f"The prior's anatomy does not fit this scan's (likeness {registration.fit:.2f}, "
            f"where {MIN_FIT} is needed), so nothing was compared. Is it this patient's?",
        )
    earlier = _earlier_lesions(prior, registration)
    pool = [*reported, *_unreported(earlier, candidates, scan, maps)]
    matches = _match(earlier, pool, len(reported))
    rejected = registration.to_current(
        np.reshape([old.expected_lps_mm for old in prior.findings.rejected], (-1, 3))
    )
    since_baseline = bool(prior.findings.assessment and not prior.findings.assessment.is_baseline)

    outlined = [_unmatched(now, rejected) for now in reported if now not in matches.values()]
    outlined += [_continued(old, now, since_baseline) for old, now in matches.items()]
    lost = []
    for old in (old for old in earlier if old not in matches):
        taken = replace(maps, nodes=paint(numbered(outlined), scan.grid))
        record = old.record
        now = search_near(scan, taken, record.expected_lps_mm, record.last_short_axis_mm)
        if now and _is_match(old, now):
            outlined.append(_continued(old, now, since_baseline))
        else:
            lost.append(record)
    return numbered(outlined), FollowUp(prior_date=prior.study_date, not_evaluable=tuple(lost))


def as_lost(lesion: Node | Mass) -> NotEvaluable:
    return NotEvaluable(
        tracking_uid=lesion.tracking_uid,
        stations=stations_of(lesion),
        is_mass=isinstance(lesion, Mass),
        is_target=lesion.is_target,
        last_short_axis_mm=lesion.short_axis_mm,
        expected_lps_mm=lesion.centroid_lps_mm,
    )


def found_again(record: NotEvaluable, lesion: Node | Mass) -> Node | Mass:
    """The lesion under the earlier one's identity."""
    lesion = replace(lesion, tracking_uid=record.tracking_uid, is_target=record.is_target, new=None)
    if not record.measured_in_prior:
        return lesion
    change_mm = shown_mm(lesion.short_axis_mm - record.last_short_axis_mm)
    return replace(lesion, prior_short_axis_mm=record.last_short_axis_mm, change_mm=change_mm)


def maybe_new(lesion: Node | Mass) -> Node | Mass:
    """For a lesion with no match. RECIST 1.1 counts one that the prior did not cover as new too."""
    return replace(lesion, new=Novelty.POSSIBLE if lesion.short_axis_mm >= ENLARGED_MM else None)


def _earlier_lesions(prior: Prior, registration: Registration) -> list[_Earlier]:
    def moved(record: NotEvaluable, points: np.ndarray, lesion: Node | Mass | None) -> _Earlier:
        points = registration.to_current(points)
        return _Earlier(replace(record, expected_lps_mm=as_point(points.mean(0))), points, lesion)

    masks = labelled_parts(prior.findings.maps.nodes)
    earlier = []
    for lesion in prior.findings.lesions:
        mask = masks[lesion.id]
        earlier.append(moved(as_lost(lesion), mask.grid.to_lps(np.argwhere(mask.array)), lesion))
    for lost in prior.findings.not_evaluable:
        record = replace(lost, measured_in_prior=False)
        earlier.append(moved(record, np.array([lost.expected_lps_mm]), None))
    return earlier


def _unreported(
    earlier: Sequence[_Earlier], candidates: Sequence[Candidate], scan: Volume, maps: Maps
) -> list[Outlined]:
    """What the detector saw near an earlier lesion, but found too small or too unlikely."""

    def is_near(candidate: Candidate) -> bool:
        low, high = candidate.membership.grid.corners_lps_mm[[0, -1]]
        return any(
            np.all(old.points_lps_mm.max(0) > low - MATCH_MM)
            and np.all(old.points_lps_mm.min(0) < high + MATCH_MM)
            for old in earlier
        )

    return [
        replace(found, lesion=replace(found.lesion, origin=Origin.REMEASURED))
        for found in measure_candidates(scan, filter(is_near, candidates), maps.stations)
        if not share_on(found.mask, maps.nodes)
    ]


def _match(
    earlier: Sequence[_Earlier], pool: Sequence[Outlined], reported_count: int
) -> dict[_Earlier, Outlined]:
    """One to one, so that two neighbours never claim the same node."""
    cost_mm = np.zeros((len(earlier), len(pool)))
    for (row, column), _ in np.ndenumerate(cost_mm):
        old, now = earlier[row], pool[column]
        if _is_match(old, now):
            offset = np.subtract(old.record.expected_lps_mm, now.lesion.centroid_lps_mm)
            bonus_mm = TARGET_BONUS_MM * old.record.is_target
            bonus_mm += REPORTED_BONUS_MM * (column < reported_count)
            cost_mm[row, column] = np.linalg.norm(offset) - bonus_mm - NO_MATCH_MM
    pairs = zip(*linear_sum_assignment(cost_mm), strict=True)
    return {earlier[row]: pool[column] for row, column in pairs if cost_mm[row, column] < 0}


def _is_match(old: _Earlier, now: Outlined) -> bool:
    centre_to_earlier_mm = np.linalg.norm(old.points_lps_mm - now.lesion.centroid_lps_mm, axis=1)
    return (
        centre_to_earlier_mm.min() <= MATCH_MM
        or distance_mm(now.mask, old.record.expected_lps_mm) <= MATCH_MM
    )


def _unmatched(now: Outlined, rejected_lps_mm: np.ndarray) -> Outlined:
    if any(distance_mm(now.mask, point) == 0 for point in rejected_lps_mm):
        return now  # a reviewer saw it in the prior, and took it for no node
    return replace(now, lesion=maybe_new(now.lesion))


def _continued(old: _Earlier, now: Outlined, since_baseline: bool) -> Outlined:
    lesion = found_again(old.record, now.lesion)
    if old.lesion and since_baseline:  # it stays new for as long as the baseline stands
        lesion = replace(lesion, new=old.lesion.new)
    if isinstance(old.lesion, Node) and old.lesion.station_reviewed and isinstance(lesion, Node):
        lesion = with_station(lesion, old.lesion.station)
    return replace(now, lesion=lesion)
