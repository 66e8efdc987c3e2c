"""The words of a result, shared by the report, the pictures and the console."""

from collections.abc import Iterable, Iterator, Sequence

from dicomnode import __version__
from dicomnode.results.objects import MANUFACTURER, Revision
from pipeline.findings import (
    Assessment,
    Findings,
    Flag,
    FollowUp,
    Mass,
    Node,
    Novelty,
    Origin,
    Recist,
    Response,
    stations_of,
)
from pipeline.measurement.recist import ENLARGED_MM, TARGET_MM
from pipeline.reasons import Code

STATUS = "research, unverified"
NOTICE = "For research use only. Unverified result of software that is not a cleared device."

READER_SPREAD_MM = 2.0  # two readers differ by about this much on a 10 mm node
MOST_LISTED = 6  # in one sentence of the impression; the table has the rest
_MOST_IN_TITLE = 3

SIZE_CLASSES = {
    Recist.NORMAL: "not enlarged",
    Recist.NON_TARGET: "enlarged, non-target",
    Recist.TARGET: "enlarged, target size",
}
FLAGS = {
    Flag.NECROTIC: "low-density necrosis",
    Flag.CALCIFIED: "calcification",
    Flag.FATTY_HILUM: "fatty hilum",
}
RESPONSES = {
    Response.COMPLETE: "complete response",
    Response.PARTIAL: "partial response",
    Response.STABLE: "stable disease",
    Response.PROGRESSION: "progressive disease",
    Response.NOT_EVALUABLE: "not evaluable",
}
_ORIGINS = {Origin.REMEASURED: "found from the prior", Origin.REVIEWER: "added by reviewer"}
_NOVELTY = {Novelty.POSSIBLE: "possibly new", Novelty.CONFIRMED: "new, confirmed"}
# Warnings that weaken the result, and so must travel with a pasted impression.
_LIMITS = {
    Code.NO_CONTRAST: "lack of contrast",
    Code.THICK_SLICES: "thick slices",
    Code.PARTIAL_COVERAGE: "partial coverage",
    Code.UNCERTAIN_ANATOMY: "uncertain anatomy",
}


def place(stations: Sequence[str]) -> str:
    if not stations:
        return "outside the IASLC map"
    return f"station{'s' * (len(stations) > 1)} {', '.join(stations)}"


def title(lesion: Node | Mass) -> str:
    """As in "Node 3, station 4R". It fits a DICOM label of 64 characters."""
    if isinstance(lesion, Mass):
        if len(lesion.stations) > _MOST_IN_TITLE:
            return f"Mass {lesion.id}, in {len(lesion.stations)} stations"
        return f"Mass {lesion.id}, {place(lesion.stations)}"
    return f"Node {lesion.id}, {place(stations_of(lesion))}"


def size_class(lesion: Node | Mass) -> str:
    return "mass or conglomerate" if isinstance(lesion, Mass) else SIZE_CLASSES[lesion.recist]


def remarks(lesion: Node | Mass, findings: Findings) -> list[str]:
    """What a reader should know of one lesion beyond its measures, the weightiest first."""
    notes = ["RECIST target"] * lesion.is_target
    if lesion.new:
        notes.append(_NOVELTY[lesion.new])
    notes += [FLAGS[flag] for flag in lesion.flags]
    if isinstance(lesion, Node):
        neighbours = sum(node.station == lesion.station for node in findings.nodes)
        if lesion.station and lesion.largest_in_station and neighbours > 1:
            notes.append(f"largest in {lesion.station}")
        if lesion.station_reviewed:
            notes.append("station set by reviewer")
        elif lesion.runner_up:
            notes.append(f"borders {lesion.runner_up}")
    if lesion.origin in _ORIGINS:
        notes.append(_ORIGINS[lesion.origin])
    return notes


def coverage(findings: Findings) -> str:
    """What was and was not searched."""
    missing = findings.stations_not_assessed
    if findings.from_contours:
        return "Only the given contours were measured; no station was searched for other nodes."
    if missing:
        return f"Not assessed (not searched, or only in part): {place(missing)}."
    return "All IASLC stations were searched."


def provenance(findings: Findings, revision: Revision) -> str:
    """Which software, models and person stand behind a result."""
    lines = [f"{MANUFACTURER} {__version__}, {findings.method} method, model {findings.model_id}."]
    if findings.malignancy_model:
        lines.append(f"Malignancy by the site's own model {findings.malignancy_model}.")
    replaces = ", which replaces the earlier results" * (revision.number > 1)
    lines.append(f"Revision {revision.number}{replaces}.")
    if revision.reviewer:
        lines.append(f"Reviewed by {revision.reviewer}.")
    return " ".join(lines)


def impression(findings: Findings) -> list[str]:
    """Sentences to paste into a report. They never claim more than was searched."""
    lines = [*_masses(findings.masses), *_nodes(findings)]
    for flag, name in FLAGS.items():
        if flagged := [lesion for lesion in findings.lesions if flag in lesion.flags]:
            lines.append(f"{name.capitalize()}: {_list(map(_brief, flagged))}.")
    if findings.follow_up:
        lines += _changes(findings, findings.follow_up)
    elif any(warning.code is Code.PRIOR_NOT_USED for warning in findings.warnings):
        lines.append("The prior could not be used, so nothing was compared.")
    if findings.assessment:
        lines.append(_response(findings.assessment))
    if findings.n_category:
        lines.append(
            f"N category by size alone, for a {findings.tumor_side} lung tumour (TNM 9):"
            f" {findings.n_category}."
        )
    if findings.from_contours or findings.stations_not_assessed or not findings.lesions:
        lines.append(coverage(findings))
    codes = {warning.code for warning in findings.warnings}
    if findings.stations_not_assessed and not findings.from_contours:
        codes.discard(Code.PARTIAL_COVERAGE)  # just said, and more exactly
    if limits := [phrase for code, phrase in _LIMITS.items() if code in codes]:
        lines.append(f"Limited by {', '.join(limits)}.")
    maker = "Reviewed software" if findings.reviewed else "Automatic"
    return [*lines, f"{maker} result ({STATUS})."]


def _masses(masses: Sequence[Mass]) -> Iterator[str]:
    for mass in masses[:MOST_LISTED]:
        size = f"{mass.long_axis_mm:.1f} x {mass.short_axis_mm:.1f} mm"
        where = f"involving {place(mass.stations)}" if mass.stations else place(())
        yield f"Mass or conglomerate, {size}, {where}."
    if len(masses) > MOST_LISTED:
        yield f"Further masses or conglomerates: {len(masses) - MOST_LISTED}."


def _nodes(findings: Findings) -> Iterator[str]:
    """RECIST calls 10 mm enlarged; an incidental node usually matters from 15 mm (ACR 2018)."""
    sized = {kind: [node for node in findings.nodes if node.recist is kind] for kind in Recist}
    for kind, size in (
        (Recist.TARGET, f"{TARGET_MM:g} mm or more"),
        (Recist.NON_TARGET, f"{ENLARGED_MM:g} to under {TARGET_MM:g} mm"),
    ):
        if nodes := sized[kind]:
            yield f"{_count(nodes, 'enlarged lymph node')}, short axis {size}: {_largest(nodes)}."
    small = sized[Recist.NORMAL]
    if len(small) == len(findings.nodes):
        limit_mm = ENLARGED_MM
        if not (small or findings.from_contours) or findings.min_short_axis_mm > ENLARGED_MM:
            limit_mm = findings.min_short_axis_mm
        which = "Other mediastinal" if findings.masses else "Mediastinal"
        none = "none among the given contours" if findings.from_contours else "none detected"
        yield f"{which} or hilar lymph nodes of {limit_mm:g} mm or more in short axis: {none}."
    elif findings.min_short_axis_mm > ENLARGED_MM and not findings.from_contours:
        yield f"Nodes under {findings.min_short_axis_mm:g} mm are not reported."
    if small:
        under = f"not enlarged (under {ENLARGED_MM:g} mm)"
        yield f"{_count(small, 'lymph node')}, {under}: {_largest(small)}."


def _largest(nodes: Sequence[Node]) -> str:
    """Every station, with its largest short axis: no station may drop out of the impression."""
    sizes: dict[str | None, list[float]] = {}
    for node in nodes:
        sizes.setdefault(node.station, []).append(node.short_axis_mm)

    def size(mm: list[float]) -> str:
        return "(" + f"{len(mm)} nodes, up to " * (len(mm) > 1) + f"{max(mm):.1f} mm)"

    mapped = [f"{station} {size(mm)}" for station, mm in sizes.items() if station]
    parts = [place(mapped)] if mapped else []
    if None in sizes:
        parts.append(f"{place(())} {size(sizes[None])}")
    return ", ".join(parts)


def _changes(findings: Findings, follow_up: FollowUp) -> Iterator[str]:
    changes = [(item, item.change_mm) for item in findings.lesions if item.change_mm is not None]
    changes.sort(key=lambda pair: -abs(pair[1]))
    parts = []
    for name, sign in (("larger", 1), ("smaller", -1)):
        if moved := [item for item, change in changes if sign * change > READER_SPREAD_MM]:
            steps = (
                f"{_name(item)} ({item.prior_short_axis_mm:.1f} to {item.short_axis_mm:.1f} mm)"
                for item in moved
            )
            parts.append(f"{name}: {_list(steps)}")
    if steady := sum(abs(change) <= READER_SPREAD_MM for _, change in changes):
        parts.append(f"{steady} unchanged (within {READER_SPREAD_MM:g} mm)")
    since = f"the prior of {follow_up.prior_date}" if follow_up.prior_date else "the prior"
    yield f"Compared with {since}, {'; '.join(parts) or 'no node was measured on both scans'}."
    for novelty, name in _NOVELTY.items():
        if new := [lesion for lesion in findings.lesions if lesion.new is novelty]:
            yield f"{name.capitalize()}: {_list(map(_brief, new))}."
    if follow_up.not_evaluable:
        lost = (
            f"{'target ' * item.is_target}{'mass ' * item.is_mass}{place(item.stations)}"
            f" (last {item.last_short_axis_mm:.1f} mm)"
            for item in sorted(follow_up.not_evaluable, key=lambda item: not item.is_target)
        )
        yield f"Not evaluable, as not found again: {_list(lost)}."


def _response(assessment: Assessment) -> str:
    if assessment.is_baseline:
        return f"RECIST 1.1 baseline: sum of the target nodes {assessment.baseline_sum_mm:.1f} mm."
    parts = [] if assessment.sum_mm is None else [f"sum of targets {assessment.sum_mm:.1f} mm"]
    for name, sum_mm, percent in (
        ("baseline", assessment.baseline_sum_mm, assessment.change_from_baseline_percent),
        ("nadir", assessment.nadir_sum_mm, assessment.change_from_nadir_percent),
    ):
        parts.append(f"{name} {sum_mm:.1f} mm" + ("" if percent is None else f" ({percent:+.1f}%)"))
    response = RESPONSES[assessment.response or Response.NOT_EVALUABLE]
    return f"RECIST 1.1 response of the nodes alone: {response}; {', '.join(parts)}."


def _name(lesion: Node | Mass) -> str:
    if isinstance(lesion, Mass):
        return f"mass {lesion.id}"
    return place(stations_of(lesion))


def _brief(lesion: Node | Mass) -> str:
    return f"{_name(lesion)} ({lesion.short_axis_mm:.1f} mm)"


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def _list(phrases: Iterable[str]) -> str:
    listed = list(phrases)
    more = len(listed) - MOST_LISTED
    return ", ".join(listed[:MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
