"""`mediastinode jobs`: what the node has done, and what it should do again."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dicomnode.cli import site
from dicomnode.cli.terminal import printable, stop
from dicomnode.service.states import NotAllowed, State

if TYPE_CHECKING:
    from dicomnode.service.ledger import Ledger, Series
    from dicomnode.service.worklist import Progress

jobs = typer.Typer(help="List, show, retry and resend series, whether or not the node is running.")

Id = Annotated[int, Argument(metavar="ID", help="From the list.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Limit = Annotated[int, Option(metavar="N", min=1, max=10**9, help="The newest so many.")]


@jobs.callback(invoke_without_command=True)
def _before(
    context: typer.Context, config: site.Config = None, data_dir: site.DataDir = None
) -> None:
    context.obj = config, data_dir  # they may stand before the action or after it
    if not context.invoked_subcommand:
        list_series(context)


@jobs.command("list")
def list_series(
    context: typer.Context,
    search: Annotated[str, Argument(help="Words of a name, an identifier or a UID.")] = "",
    state: Annotated[
        list[State] | None, Option(case_sensitive=False, help="Only these. May be repeated.")
    ] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
    config: site.Config = None,
    data_dir: site.DataDir = None,
) -> None:
    """The newest series, with their states, reasons and deliveries."""
    from dicomnode.service.worklist import worklist

    with _ledger(context, config, data_dir) as ledger:
        page = worklist(ledger, search=search, states=state or (), limit=limit)
    if as_json:
        _print_json(
            [asdict(e.series) | {"deliveries": asdict(e)["deliveries"]} for e in page.entries]
        )
        return
    heading = ("ID", "RECEIVED", "ACCESSION", "SERIES", "IMAGES", "STATE", "NODES", "NOTES")
    _print_table([heading, *(_row(entry.series, entry.deliveries) for entry in page.entries)])
    typer.echo(f"{len(page.entries)} of {page.total} series")


@jobs.command()
def show(
    context: typer.Context,
    series_id: Id,
    as_json: AsJson = False,
    config: site.Config = None,
    data_dir: site.DataDir = None,
) -> None:
    """One series, with its revisions, deliveries and audit trail."""
    from dicomnode.service.worklist import audit_trail, case, progress

    with _ledger(context, config, data_dir) as ledger:
        found = case(ledger, series_id)
        series, deliveries = found.series, progress(ledger, found.series)
        trail = audit_trail(ledger, series_id=series_id)[::-1]
        ledger.audit(site.operator(), "view", series_id)
    if as_json:
        _print_json(asdict(found) | {"audit": [asdict(entry) for entry in trail]})
        return
    _print_table(
        [
            ("State", series.state),
            *(
                [("Reason", f"{series.reason.code}: {series.reason.message}")]
                if series.reason
                else []
            ),
            ("Patient", f"{series.patient_name} ({series.patient_id})"),
            ("Study", f"{series.study_date} {series.accession} {series.study_uid}"),
            ("Series", f"{_title(series)} {series.series_uid}"),
            ("Received", f"{series.instance_count} images from {series.sender} ({series.origin})"),
            *([("Nodes", _nodes(series))] if series.node_count is not None else []),
            *((f"Revision {r.number}", f"{r.cause}, in {r.folder}") for r in found.revisions),
            *(("Delivery", f"{_sent(each)} {each.error or ''}") for each in deliveries),
            *((_time(e.at), f"{e.actor}: {e.action} {e.detail}") for e in trail),
        ]
    )


@jobs.command()
def retry(
    context: typer.Context, series_id: Id, config: site.Config = None, data_dir: site.DataDir = None
) -> None:
    """Analyse a failed, skipped or waiting series now, or try its undelivered results again."""
    from dicomnode.service import actions

    with _ledger(context, config, data_dir, series_id) as ledger:
        actions.retry(ledger, series_id, site.operator())


@jobs.command()
def resend(
    context: typer.Context,
    series_id: Id,
    to: Annotated[str | None, Option(metavar="NAME", help="To this destination alone.")] = None,
    config: site.Config = None,
    data_dir: site.DataDir = None,
) -> None:
    """Send the latest results again, with the same UIDs."""
    from dicomnode.service import actions

    with _ledger(context, config, data_dir, series_id) as ledger:
        actions.resend(ledger, series_id, site.operator(), to)


@jobs.command()
def release(
    context: typer.Context, series_id: Id, config: site.Config = None, data_dir: site.DataDir = None
) -> None:
    """Send results that are held for review, unreviewed."""
    from dicomnode.service import actions

    with _ledger(context, config, data_dir, series_id) as ledger:
        actions.release(ledger, series_id, site.operator())


@jobs.command()
def audit(
    context: typer.Context,
    limit: Limit = 1000,
    config: site.Config = None,
    data_dir: site.DataDir = None,
) -> None:
    """What came in, went out and was done by whom: one JSON object a line, oldest first."""
    from dicomnode.service.worklist import audit_trail

    with _ledger(context, config, data_dir) as ledger:
        for entry in reversed(audit_trail(ledger, limit=limit)):
            at = datetime.fromtimestamp(entry.at).astimezone().isoformat(timespec="seconds")
            typer.echo(json.dumps(asdict(entry) | {"at": at}))


@contextmanager
def _ledger(
    context: typer.Context, config: Path | None, data_dir: Path | None, changed: int | None = None
) -> Iterator[Ledger]:
    import sqlite3

    from dicomnode.service.ledger import FILE_NAME, Ledger, LedgerTooNew, NoSuchSeries

    folder = site.load(context.obj[0] or config, context.obj[1] or data_dir).data_dir
    try:
        if not (folder / FILE_NAME).exists():
            stop(f"no node has run in {folder}: give its --config or --data-dir")
        with closing(Ledger(folder)) as ledger:
            yield ledger
            if changed is not None:
                typer.echo(f"series {changed} is {ledger.series(changed).state}")
    except (NotAllowed, NoSuchSeries, LedgerTooNew) as error:
        stop(str(error))
    except (sqlite3.DatabaseError, PermissionError) as error:
        stop(f"cannot use the ledger in {folder} as this user: {error}")


def _row(series: Series, deliveries: Sequence[Progress]) -> tuple[str, ...]:
    notes = [*([series.reason.code] if series.reason else []), *map(_sent, deliveries)]
    return (
        str(series.id),
        _time(series.first_received_at),
        series.accession[:16],
        _title(series)[:28],
        str(series.instance_count),
        series.state,
        _nodes(series),
        "; ".join(notes),
    )


def _title(series: Series) -> str:
    parts = (series.series_number, series.part, series.description or series.modality)
    return " ".join(str(part) for part in parts if part)


def _nodes(series: Series) -> str:
    if series.largest_short_axis_mm is None:
        return "" if series.node_count is None else "0"
    return f"{series.node_count}, to {series.largest_short_axis_mm:.1f} mm"


def _sent(progress: Progress) -> str:
    return f"{progress.destination} {progress.state} ({progress.sent}/{progress.total} sent)"


def _time(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M:%S")


def _print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Unwrapped, for grep."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        typer.echo(printable(text).rstrip())
