"""`mediastinode demo`: see the node work, with no PACS and no patient."""

import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli.terminal import stop
from dicomnode.results.objects import SUMMARY_FILE
from pipeline.options import MethodName, Options


def demo(
    out: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, help="Gets the results.")
    ] = Path("mediastinode-demo"),
    method: Annotated[
        MethodName, typer.Option(case_sensitive=False, help="How to find anatomy and nodes.")
    ] = Options.method,
) -> None:
    """Start the node and a stand-in PACS on loopback, send a phantom CT, and show the results."""
    from pydicom import dcmread
    from rich.console import Console

    from dicomnode.cli.printing import line, print_findings
    from dicomnode.results import read_record
    from dicomnode.service.rehearsal import RehearsalFailed, rehearse
    from pipeline.phantom import DEFAULT_NODES, make_phantom

    console = Console()
    say = partial(line, console)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            received = rehearse(lambda: make_phantom().ct, method, Path(scratch), out, say)
            kinds = Counter(dcmread(path).SOPClassUID.name for path in received)
    except (RehearsalFailed, OSError) as error:
        stop(str(error))
    say("The PACS received:")
    for name, count in kinds.items():
        say(f"  {count:3} x {name.removesuffix(' Storage')}")
    print_findings(console, read_record(out))
    known = ", ".join(f"{node.station} {node.short_axis_mm:g} mm" for node in DEFAULT_NODES)
    say("")
    say(f"The phantom was made with these nodes: {known}.")
    say(f"Summary picture: {out / SUMMARY_FILE}", "bold")
