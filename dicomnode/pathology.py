"""From analysed cases and a pathology table to a site's malignancy model."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicomnode.pathology_table import PathologyRow, folded, read_pathology, refuse_rows
from dicomnode.results import read_record
from dicomnode.results.objects import FINDINGS_FILE
from pipeline.findings import Node
from pipeline.learning.malignancy import Cohort, TrainingResult, train_malignancy, write_report
from pipeline.reasons import Code, Refusal

__all__ = ["read_cohort", "train_from_pathology"]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Case:
    folder: str  # relative to the folder of cases
    names: frozenset[str]  # all that a table may call it, folded
    series: str
    patient: str
    nodes: tuple[Node, ...]


def train_from_pathology(
    cases: Path, table: Path, out: Path, *, miss_cost: float = 1.0
) -> TrainingResult:
    """Write the model and its report to `out`; nothing is written if training is refused."""
    result = train_malignancy(read_cohort(cases, table), miss_cost=miss_cost)
    out.mkdir(parents=True, exist_ok=True)
    write_report(result, out)
    result.model.save(out)
    return result


def read_cohort(cases: Path, table: Path) -> Cohort:
    """Every row must name exactly one node. The order of the rows does not matter."""
    rows = read_pathology(table)
    by_name = defaultdict(list)
    for case in _read_cases(cases):
        for name in case.names:
            by_name[name].append(case)

    matched: dict[tuple[str, int], tuple[PathologyRow, _Case, Node]] = {}
    patients: dict[_Case, str] = {}
    problems = []
    for row in rows:
        try:
            case = _find_case(row, by_name[folded(row.case)])
            node = _find_node(row, case)
            earlier, _, _ = matched.setdefault((case.series, node.id), (row, case, node))
            if earlier.malignant != row.malignant:
                raise ValueError(f"line {earlier.line} gives the same node the opposite result")
            if row.patient and patients.setdefault(case, row.patient) != row.patient:
                raise ValueError("an earlier line calls this scan's patient by another name")
        except ValueError as error:
            problems.append(f"line {row.line}: {error}")
    if problems:
        raise refuse_rows(table, problems)

    ordered = [matched[key] for key in sorted(matched)]
    features = [_inputs(node) for _, _, node in ordered]
    names = tuple(name for name in features[0] if all(name in other for other in features))
    return Cohort(
        features=names,
        values=np.array([[values[name] for name in names] for values in features]),
        malignant=np.array([row.malignant for row, _, _ in ordered]),
        patients=np.array([_patient(case, patients) for _, case, _ in ordered]),
    )


def _read_cases(root: Path) -> list[_Case]:
    cases = []
    for file in sorted(root.rglob(FINDINGS_FILE)):
        record = read_record(file.parent)
        source, folder = record.source, file.parent.relative_to(root)
        names = [
            folder.as_posix(),
            *folder.parts,
            source.series_instance_uid,
            source.study_instance_uid,
            source.accession_number,
            source.patient_id,
        ]
        patient = source.patient_id or source.study_instance_uid or folder.as_posix()
        cases.append(
            _Case(
                folder=folder.as_posix(),
                names=frozenset(folded(name) for name in names if name),
                series=source.series_instance_uid or folder.as_posix(),
                patient=folded(patient),
                nodes=record.findings.nodes,
            )
        )
    if not cases:
        message = f"{root} holds no findings.json. Run `analyze --features` with it as --out."
        raise Refusal(Code.BAD_TRAINING_SET, message)
    return cases


def _find_case(row: PathologyRow, named: list[_Case]) -> _Case:
    if not named:
        raise ValueError(f"no analysed case is called {row.case!r}")
    if len(named) > 1:
        folders = ", ".join(case.folder for case in named)
        raise ValueError(f"{row.case!r} matches several cases; name one of the folders {folders}")
    return named[0]


def _find_node(row: PathologyRow, case: _Case) -> Node:
    nodes = [
        node
        for node in case.nodes
        if row.node_id in (None, node.id) and row.station in (None, node.station)
    ]
    if not nodes:
        present = ", ".join(f"{node.id} (station {node.station or 'none'})" for node in case.nodes)
        raise ValueError(
            f"{row.target} matches no node of {row.case!r}, whose nodes are: {present or 'none'}"
        )
    if len(nodes) > 1:
        sizes = ", ".join(f"{node.id} ({node.short_axis_mm} mm)" for node in nodes)
        raise ValueError(
            f"{row.target} matches several nodes of {row.case!r}; give one of the ids {sizes}"
        )
    if not nodes[0].features:
        raise ValueError(f"{row.case!r} has no features; analyse it again with --features")
    return nodes[0]


def _patient(case: _Case, named: dict[_Case, str]) -> str:
    """The table's word comes first: anonymisers give all scans one ID, or each scan its own."""
    of_same_id = (name for other, name in named.items() if other.patient == case.patient)
    return named.get(case) or min(of_same_id, default=case.patient)


def _inputs(node: Node) -> dict[str, float]:
    axes = {"short_axis_mm": node.short_axis_mm, "long_axis_mm": node.long_axis_mm}
    return axes | (node.features or {})
