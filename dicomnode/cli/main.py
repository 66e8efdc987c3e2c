"""The `mediastinode` command. Each subcommand imports its heavy libraries only when it runs."""

from typing import Annotated

import typer

from dicomnode import __version__
from dicomnode.cli.analyze import analyze
from dicomnode.cli.check import check
from dicomnode.cli.demo import demo
from dicomnode.cli.evaluate import evaluate
from dicomnode.cli.jobs import jobs
from dicomnode.cli.serve import serve
from dicomnode.cli.train import train
from dicomnode.cli.users import users

# Tracebacks must not show local variables: they hold patient data.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, analyze, serve, check, train, evaluate):
    app.command()(command)
app.add_typer(jobs, name="jobs")
app.add_typer(users, name="users")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"mediastinode {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find, station and measure mediastinal lymph nodes on chest CT. For research use only."""
