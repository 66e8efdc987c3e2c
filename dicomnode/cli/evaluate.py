"""`mediastinode evaluate`: labelled scans in, figures and plots out."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from dicomnode.cli import learning
from pipeline.options import MethodName
from templates import MODELS

if TYPE_CHECKING:
    from pipeline.learning.figures import Figures


def evaluate(
    data: learning.Data,
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="Gets JSON and plots.")],
    method: learning.Method = MethodName.NETWORK,
    table: learning.Table = None,
    partial: learning.Partial = False,
    as_is: Annotated[
        bool,
        Option("--as-is", help="Train nothing: score a finished model on scans it never saw."),
    ] = False,
    models: Annotated[
        Path | None,
        Option(metavar="DIR", help="The model to score as it is, if not the shipped one."),
    ] = None,
    simulated: Annotated[
        bool, Option("--simulated", help="Also score simulated nodes, apart from the real ones.")
    ] = False,
    work: learning.Work = learning.DEFAULT_WORK,
    steps: learning.Steps = learning.DEFAULT_STEPS,
    base: learning.Base = None,
    from_scratch: learning.FromScratch = False,
) -> None:
    """Cross-validate by patient: structure Dice, FROC, stations and short-axis error."""
    from dicomnode.reading.labelled import find_cases
    from pipeline.learning import evaluation
    from pipeline.reasons import Code, Refusal

    with learning.long_run() as progress:
        cases = find_cases(data, partial=partial, table=table)
        if as_is or models:
            folder = models or MODELS
            scores = evaluation.score_model(cases, method, folder, progress, simulate=simulated)
        else:
            work.mkdir(mode=0o700, parents=True, exist_ok=True)
            if method is MethodName.PAPER:
                scores = evaluation.cross_validate_paper(cases, work, progress, simulate=simulated)
            else:
                from pipeline.learning.network.training import cross_validate_network

                plan = learning.network_plan(work, steps, base, from_scratch)
                scores = cross_validate_network(cases, plan, progress, simulate=simulated)
        if not scores:
            raise Refusal(Code.BAD_TRAINING_SET, "None of the scans could be read.")
        figures = evaluation.write_evaluation(scores, out)
    typer.echo("\n".join([*_headlines(figures), f"All figures and plots are in {out}."]))


def _headlines(figures: Figures) -> list[str]:
    nodes = figures.real_nodes["all"]
    lines = [
        f"Scans: {figures.scans}, of which {len(figures.refused)} refused",
        f"Real nodes of 10 mm or more found: {nodes.found}",
    ]
    if nodes.false_nodes_a_scan is not None:
        lines.append(f"False nodes: {nodes.false_nodes}, or {nodes.false_nodes_a_scan:.2f} a scan")
    if nodes.found.count:
        error_mm = nodes.median_short_axis_error_mm
        lines.append(f"Those found: Dice {nodes.mean_dice:.2f}, short axis {error_mm:.1f} mm off")
    for name, stations in (("nodes", figures.node_stations), ("probes", figures.probe_stations)):
        if (group := stations["all"]).station.of:
            lines.append(f"Right station, {name}: {group.station}; right zone: {group.zone}")
    return lines
