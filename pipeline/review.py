"""A reviewer's edits, as pure functions from stored findings to revised ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pipeline.findings import Findings, Mass, Node, NotEvaluable, Novelty, Origin, Point
from pipeline.measurement.features import FeatureStage
from pipeline.measurement.follow_up import MATCH_MM, as_lost, found_again, maybe_new
from pipeline.measurement.lesions import Outlined, paint, reading_order, with_station
from pipeline.measurement.masks import distance_mm, labelled_parts
from pipeline.measurement.recist import ENLARGED_MM, TARGET_MM
from pipeline.measurement.response import MAX_TARGETS, start_assessment
from pipeline.measurement.seeded import measure_at
from pipeline.measurement.summary import with_lesions
from pipeline.options import Side
from pipeline.reasons import Code, Refusal
from pipeline.stations.table import STATIONS
from pipeline.volume import Volume

LOST_WITHIN_MM = 8.0  # a node added this near a lost one is that one


@dataclass(frozen=True)
class Reject:
    """A false node or mass. A target that is rejected after the baseline becomes not evaluable."""

    id: int
    kind: Literal["reject"] = "reject"


@dataclass(frozen=True)
class SetStation:
    id: int
    station: str | None
    kind: Literal["set_station"] = "set_station"


@dataclass(frozen=True)
class SetTumorSide:
    side: Side | None
    kind: Literal["set_tumor_side"] = "set_tumor_side"


@dataclass(frozen=True)
class AddNode:
    """The node takes the next free id, by which later edits may name it."""

    seed_lps_mm: Point
    kind: Literal["add_node"] = "add_node"


@dataclass(frozen=True)
class ChooseTargets:
    """Make this scan, or its prior, the baseline. No ids: end the assessment."""

    ids: tuple[int, ...]
    prior_is_baseline: bool = False
    kind: Literal["choose_targets"] = "choose_targets"


@dataclass(frozen=True)
class ConfirmNew:
    id: int
    confirmed: bool = True
    kind: Literal["confirm_new"] = "confirm_new"


Edit = Reject | SetStation | SetTumorSide | AddNode | ChooseTargets | ConfirmNew


def revise(findings: Findings, edits: Sequence[Edit], scan: Volume | None = None) -> Findings:
    """The reviewed findings, numbered from 1 again. Only `AddNode` needs the scan."""
    findings = draft(findings, edits, scan)
    in_order = sorted(findings.lesions, key=reading_order)
    old_ids = [lesion.id for lesion in in_order]
    new_ids = np.zeros(max(old_ids, default=0) + 1, np.uint16)
    new_ids[old_ids] = np.arange(len(old_ids)) + 1
    nodes = findings.maps.nodes.with_array(new_ids[findings.maps.nodes.array])
    findings = replace(findings, reviewed=True, maps=replace(findings.maps, nodes=nodes))
    return with_lesions(findings, (replace(old, id=int(new_ids[old.id])) for old in in_order))


def draft(findings: Findings, edits: Sequence[Edit], scan: Volume | None = None) -> Findings:
    """The edits applied in order with every id unchanged, to show while the review goes on."""
    last_id = max((lesion.id for lesion in findings.lesions), default=0)
    for edit in edits:
        match edit:
            case Reject():
                findings = _reject(findings, _lesion(findings, edit.id))
            case SetStation():
                findings = _set_station(findings, _lesion(findings, edit.id), edit.station)
            case SetTumorSide():
                findings = with_lesions(replace(findings, tumor_side=edit.side), findings.lesions)
            case AddNode():
                last_id += 1
                findings = _add(findings, last_id, edit.seed_lps_mm, scan)
            case ChooseTargets():
                findings = _choose_targets(findings, edit)
            case ConfirmNew():
                findings = _confirm_new(findings, _lesion(findings, edit.id), edit.confirmed)
    return findings


def _reject(findings: Findings, rejected: Node | Mass) -> Findings:
    record = replace(
        as_lost(rejected),
        last_short_axis_mm=rejected.prior_short_axis_mm or rejected.short_axis_mm,
        measured_in_prior=rejected.prior_short_axis_mm is not None,
    )
    if rejected.is_target and findings.assessment and not findings.assessment.is_baseline:
        findings = _with_lost(findings, [*findings.not_evaluable, record])
    else:
        findings = replace(
            findings, rejected=(*findings.rejected, replace(record, is_target=False))
        )
    ids = findings.maps.nodes
    maps = replace(findings.maps, nodes=ids.with_array(ids.array * (ids.array != rejected.id)))
    kept = [lesion for lesion in findings.lesions if lesion.id != rejected.id]
    return with_lesions(replace(findings, maps=maps), kept)


def _set_station(findings: Findings, node: Node | Mass, station: str | None) -> Findings:
    if isinstance(node, Mass):
        raise _bad(f"Number {node.id} is a mass, which has no single station.")
    if station is not None and station not in STATIONS:
        raise _bad(f"There is no station {station!r}. Choose one of {', '.join(STATIONS)}.")
    return _with_changed(findings, with_station(node, station))


def _add(findings: Findings, id: int, seed_lps_mm: Point, scan: Volume | None) -> Findings:
    if scan is None:
        raise _bad("A node can't be added without the scan.")
    if not scan.grid.holds(seed_lps_mm):
        raise _bad("The point lies outside the scan.")
    masks = labelled_parts(findings.maps.nodes)
    for known_id, mask in masks.items():
        if distance_mm(mask, seed_lps_mm) == 0:
            raise _bad(
                f"The point lies in number {known_id}. Reject that first to outline it anew."
            )
    found = measure_at(scan, findings.maps, seed_lps_mm, Origin.REVIEWER)
    has_features = any(node.features for node in findings.nodes)
    added = replace(FeatureStage(has_features, None).describe(scan, found), id=id)

    if same := _nearest(findings.not_evaluable, found.mask, LOST_WITHIN_MM):
        added = found_again(same, added)
        findings = _with_lost(findings, [old for old in findings.not_evaluable if old is not same])
    else:
        if same := _nearest(findings.rejected, found.mask, MATCH_MM):  # outlined anew
            added = found_again(same, added)
            rejected = tuple(old for old in findings.rejected if old is not same)
            findings = replace(findings, rejected=rejected)
        if findings.follow_up and added.prior_short_axis_mm is None:
            added = maybe_new(added)

    known = [Outlined(lesion, masks[lesion.id]) for lesion in findings.lesions]
    nodes = paint([*known, Outlined(added, found.membership)], scan.grid)
    findings = replace(findings, maps=replace(findings.maps, nodes=nodes))
    return with_lesions(findings, [*findings.lesions, added])


def _nearest(
    records: Sequence[NotEvaluable], mask: Volume, within_mm: float
) -> NotEvaluable | None:
    gaps_mm = [distance_mm(mask, record.expected_lps_mm) for record in records]
    return records[gaps_mm.index(min(gaps_mm))] if records and min(gaps_mm) <= within_mm else None


def _choose_targets(findings: Findings, choice: ChooseTargets) -> Findings:
    targets = [_lesion(findings, id) for id in sorted(set(choice.ids))]
    if len(targets) > MAX_TARGETS:
        raise _bad(f"All nodes count as one organ, which has at most {MAX_TARGETS} targets.")
    sizes_mm = [_baseline_mm(target, choice.prior_is_baseline) for target in targets]
    course = start_assessment(sizes_mm) if targets else None
    if course and choice.prior_is_baseline and findings.follow_up:
        course = replace(course, is_baseline=False, baseline_date=findings.follow_up.prior_date)
    findings = _with_lost(
        findings, [replace(old, is_target=False) for old in findings.not_evaluable]
    )
    lesions = [replace(lesion, is_target=lesion in targets) for lesion in findings.lesions]
    if course and choice.prior_is_baseline:  # what the new baseline held is no longer new
        lesions = [replace(old, new=None) if old.prior_short_axis_mm else old for old in lesions]
    return with_lesions(replace(findings, assessment=course), lesions)


def _baseline_mm(target: Node | Mass, prior_is_baseline: bool) -> float:
    size_mm = target.prior_short_axis_mm if prior_is_baseline else target.short_axis_mm
    if size_mm is None:
        raise _bad(f"Number {target.id} was not measured in a prior.")
    if size_mm < TARGET_MM:
        raise _bad(
            f"Number {target.id} measures {size_mm} mm at the baseline; "
            f"a target needs {TARGET_MM:.0f} mm."
        )
    return size_mm


def _confirm_new(findings: Findings, lesion: Node | Mass, confirmed: bool) -> Findings:
    if findings.follow_up is None:
        raise _bad("Nothing can be new without a prior.")
    if not confirmed:
        return _with_changed(findings, replace(lesion, new=None))
    if lesion.is_target:
        raise _bad(f"Number {lesion.id} is a target, so it was there at the baseline.")
    if lesion.short_axis_mm < ENLARGED_MM:
        raise _bad(f"Number {lesion.id} is under {ENLARGED_MM:.0f} mm, so it is no new lesion.")
    return _with_changed(findings, replace(lesion, new=Novelty.CONFIRMED))


def _lesion(findings: Findings, id: int) -> Node | Mass:
    for lesion in findings.lesions:
        if lesion.id == id:
            return lesion
    raise _bad(f"There is no node or mass number {id}.")


def _with_changed(findings: Findings, changed: Node | Mass) -> Findings:
    return with_lesions(
        findings, (changed if old.id == changed.id else old for old in findings.lesions)
    )


def _with_lost(findings: Findings, lost: Sequence[NotEvaluable]) -> Findings:
    follow_up = findings.follow_up and replace(findings.follow_up, not_evaluable=tuple(lost))
    return replace(findings, follow_up=follow_up)


def _bad(message: str) -> Refusal:
    return Refusal(Code.BAD_REVIEW, message)
