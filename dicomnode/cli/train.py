"""`mediastinode train`: labelled scans in, a folder of models out."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dicomnode.cli import learning
from pipeline.options import MethodName

_MALIGNANCY = "A malignancy model"


def train(
    data: learning.Data,
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="Gets the models.")],
    method: learning.Method = MethodName.NETWORK,
    table: learning.Table = None,
    partial: learning.Partial = False,
    work: learning.Work = learning.DEFAULT_WORK,
    steps: learning.Steps = learning.DEFAULT_STEPS,
    base: learning.Base = None,
    from_scratch: learning.FromScratch = False,
    pathology: Annotated[
        Path | None,
        Option(
            metavar="TABLE",
            help="Each node's pathology. DATA then holds results of `analyze --features`.",
            rich_help_panel=_MALIGNANCY,
        ),
    ] = None,
    miss_cost: Annotated[
        float,
        Option(
            min=0.01,
            help="The cost of a missed malignant node, in false alarms.",
            rich_help_panel=_MALIGNANCY,
        ),
    ] = 1.0,
) -> None:
    """Train a detector on labelled scans, or a malignancy model on pathology."""
    if pathology:
        from dicomnode.pathology import train_from_pathology

        with learning.long_run():
            result = train_from_pathology(data, pathology, out, miss_cost=miss_cost)
        typer.echo(result.summary())
        return

    from dicomnode.reading.labelled import find_cases

    with learning.long_run() as progress:
        cases = find_cases(data, partial=partial, table=table)
        work.mkdir(mode=0o700, parents=True, exist_ok=True)
        if method is MethodName.PAPER:
            from pipeline.learning.paper_training import train_paper

            train_paper(cases, out / method, work, progress)
        else:
            from pipeline.learning.network.training import train_network

            plan = learning.network_plan(work, steps, base, from_scratch)
            train_network(cases, out / method, plan, progress)
    typer.echo(f"Wrote {out / method}. Use it with: analyze --method {method} --models {out}")
