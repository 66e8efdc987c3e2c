"""What `train` and `evaluate` share: the options for data and runs, and the progress line."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dicomnode.cli.terminal import FAULT, REFUSED
from pipeline.options import MethodName
from pipeline.reasons import Refusal
from templates import MODELS

if TYPE_CHECKING:
    from pipeline.learning.network.training import Plan

DEFAULT_STEPS = 2000
LOG_EVERY_S = 30
NETWORK = "The network"

Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder of CT scans with their labels.", file_okay=False)
]
Method = Annotated[MethodName, Option(case_sensitive=False, help="Which method.")]
Table = Annotated[
    Path | None,
    Option(metavar="FILE", exists=True, dir_okay=False, help="Each scan's fold and contrast."),
]
Partial = Annotated[bool, Option("--partial", help="The scans may hold nodes with no label.")]
Work = Annotated[
    Path,
    Option(
        metavar="DIR",
        file_okay=False,
        help="For checkpoints and prepared scans (patient pixels). The same folder resumes a run.",
    ),
]
Steps = Annotated[int, Option(min=1, help="For each fold.", rich_help_panel=NETWORK)]
Base = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="The models to fine-tune, if not the shipped ones.",
        rich_help_panel=NETWORK,
    ),
]
FromScratch = Annotated[
    bool, Option("--from-scratch", help="Start from random weights.", rich_help_panel=NETWORK)
]
DEFAULT_WORK = Path("mediastinode-work")


def network_plan(work: Path, steps: int, base: Path | None, from_scratch: bool) -> Plan:
    from pipeline.learning.network.training import Plan

    start = None if from_scratch else (base or MODELS) / MethodName.NETWORK
    return Plan(work=work, steps=steps, base=start)


@contextmanager
def long_run() -> Iterator[Callable[[str], None]]:
    """Gives the progress function, and ends the command on a refusal or a missing extra."""
    from rich.console import Console
    from rich.text import Text

    from dicomnode.cli.printing import line

    console = Console(stderr=True)
    logged_at = -float(LOG_EVERY_S)

    def progress(text: str) -> None:
        nonlocal logged_at
        status.update(Text(text))
        due = not console.is_terminal and time.monotonic() - logged_at >= LOG_EVERY_S
        if due or text.startswith("Left out"):
            line(console, text)
            logged_at = time.monotonic()

    try:
        with console.status("Starting") as status:
            yield progress
    except Refusal as refusal:
        line(console, str(refusal), "red")
        raise typer.Exit(REFUSED) from None
    except ModuleNotFoundError as error:
        if error.name not in {"torch", "onnx"}:
            raise
        line(console, f"This needs {error.name}: install Mediastinode with its extra, '.[train]'.")
        raise typer.Exit(FAULT) from None
