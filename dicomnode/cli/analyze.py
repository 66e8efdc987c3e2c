"""`mediastinode analyze`: files in, a folder of results for each series out."""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pipeline.options import MethodName, Options, Side

_DEFAULT = Options()
_MODELS, _BATCH = "Models and thresholds", "Many series"


def analyze(
    inputs: Annotated[
        list[Path],
        Argument(metavar="INPUT...", help="Folders, zips, DICOM files, or NIfTI or NRRD files."),
    ],
    out: Annotated[
        Path, Option(metavar="DIR", file_okay=False, help="Gets a folder for each series.")
    ],
    nodes: Annotated[
        Path | None,
        Option(metavar="MASK", help="Contours (SEG, RTSTRUCT, NIfTI) in place of detection."),
    ] = None,
    prior: Annotated[
        Path | None,
        Option(metavar="DIR", exists=True, help="Earlier results or DICOM images to compare with."),
    ] = None,
    tumor_side: Annotated[
        Side | None, Option(case_sensitive=False, help="Adds the N category by size.")
    ] = None,
    features: Annotated[
        bool, Option("--features", help="Add each node's shape and texture features.")
    ] = False,
    maps: Annotated[
        bool, Option("--maps", help="Add nodes, anatomy and stations as NIfTI.")
    ] = False,
    method: Annotated[
        MethodName,
        Option(
            case_sensitive=False, help="How to find anatomy and nodes.", rich_help_panel=_MODELS
        ),
    ] = _DEFAULT.method,
    models: Annotated[
        Path | None,
        Option(metavar="DIR", help="A folder written by `train`.", rich_help_panel=_MODELS),
    ] = None,
    min_short_axis: Annotated[
        float,
        Option(metavar="MM", min=0, help="The smallest node to report.", rich_help_panel=_MODELS),
    ] = _DEFAULT.min_short_axis_mm,
    min_confidence: Annotated[
        float | None,
        Option(min=0, max=1, help="In place of the model's own.", rich_help_panel=_MODELS),
    ] = None,
    malignancy_model: Annotated[
        Path | None,
        Option(metavar="DIR", help="Written by `train --pathology`.", rich_help_panel=_MODELS),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            min=1, help="Series at once. Default: what the machine holds.", rich_help_panel=_BATCH
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="A Dask scheduler to run on.", rich_help_panel=_BATCH),
    ] = None,
) -> None:
    """Find, station and measure the lymph nodes of chest CT in files.

    Exits 0 if a series was analysed and none failed, 3 if the input was refused, 1 on a fault.
    """
    if not math.isfinite(min_short_axis + (min_confidence or 0)):
        raise typer.BadParameter("--min-short-axis and --min-confidence must be finite numbers")
    from dicomnode.cli.analysis_run import run
    from dicomnode.job import Job

    options = Options(
        method=method,
        models=_absolute(models) or _DEFAULT.models,
        min_short_axis_mm=min_short_axis,
        min_confidence=min_confidence,
        tumor_side=tumor_side,
        features=features,
        malignancy_model=_absolute(malignancy_model),
    )
    template = Job(
        source=Path(),
        out=out.absolute(),
        options=options,
        contours=_absolute(nodes),
        prior=_absolute(prior),
        maps=maps,
    )
    raise typer.Exit(run([path.absolute() for path in inputs], template, workers, cluster))


def _absolute(path: Path | None) -> Path | None:
    """Workers do not share our working directory."""
    return path.absolute() if path else None
