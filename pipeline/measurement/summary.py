"""What follows from the lesions as a whole, after an analysis and again after each review."""

from collections.abc import Iterable
from dataclasses import replace

from pipeline.findings import Findings, Mass, Node
from pipeline.measurement.lesions import reading_order
from pipeline.measurement.recist import ENLARGED_MM
from pipeline.measurement.response import assess
from pipeline.stations import n_category


def with_lesions(findings: Findings, lesions: Iterable[Node | Mass]) -> Findings:
    """The findings with these lesions, and their largest nodes, N category and response."""
    lesions = list(lesions)
    nodes = [lesion for lesion in lesions if isinstance(lesion, Node)]
    masses = tuple(lesion for lesion in lesions if isinstance(lesion, Mass))
    smallest_first = sorted(nodes, key=reading_order, reverse=True)
    largest = {node.station: node for node in smallest_first if node.station}.values()
    lost = findings.not_evaluable
    return replace(
        findings,
        nodes=tuple(replace(node, largest_in_station=node in largest) for node in nodes),
        masses=masses,
        n_category=_n_category(findings, nodes, masses),
        assessment=findings.assessment and assess(findings.assessment, lesions, lost),
    )


def _n_category(findings: Findings, nodes: list[Node], masses: tuple[Mass, ...]) -> str | None:
    if findings.tumor_side is None:
        return None
    lost = findings.not_evaluable
    # An enlarged node that was not found again leaves its station in doubt.
    in_doubt = [
        name for old in lost if old.last_short_axis_mm >= ENLARGED_MM for name in old.stations
    ]
    return n_category(
        findings.tumor_side,
        [(node.station, node.side) for node in nodes if node.short_axis_mm >= ENLARGED_MM],
        mass_stations=[
            name for mass in masses if mass.short_axis_mm >= ENLARGED_MM for name in mass.stations
        ],
        not_assessed=[*findings.stations_not_assessed, *in_doubt],
    )
