"""`mediastinode serve`, with the tests' cheap job in place of the analysis."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def start(arguments: list[str], log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        command = [sys.executable, "-m", "benchmarks.cheap_node", "--http-port", "0", *arguments]
        return subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)


def main() -> None:
    from unittest.mock import patch

    import typer

    from dicomnode.cli.serve import serve
    from dicomnode.executors import make_executor
    from dicomnode.service.analyses import Analyst
    from tests.cheap import cheap_fail, cheap_run

    analyst = Analyst(cheap_run, cheap_fail, lambda _: make_executor(workers=1))
    with (
        patch("dicomnode.service.node.Analyst", lambda: analyst),
        patch("dicomnode.service.checks.require_models"),
    ):
        typer.run(serve)


if __name__ == "__main__":
    main()
