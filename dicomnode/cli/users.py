"""`mediastinode users`: who may use the console and STOW-RS. Changes apply at once."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from dicomnode.cli import site
from dicomnode.cli.terminal import stop
from dicomnode.console.accounts import TOKEN, Accounts, BadAccount, Role

users = typer.Typer(
    help="Add and remove the console's users, and make tokens.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="As it should appear in reports.")]


@users.command()
def add(
    name: Name,
    role: Annotated[
        Role, typer.Option(case_sensitive=False, help="A sender is a machine that uses STOW-RS.")
    ] = Role.REVIEWER,
    config: site.Config = None,
    data_dir: site.DataDir = None,
) -> None:
    """Ask for a person's password, or read it from a pipe. Print a sender's key."""
    with _changing(config, data_dir, "add_user", f"{name} ({role})") as accounts:
        if role is Role.SENDER:
            typer.echo(accounts.add_sender(name))
        else:
            typer.echo(f"{accounts.add_person(name, role, _ask_password()).name} can sign in now")


@users.command("list")
def list_users(config: site.Config = None, data_dir: site.DataDir = None) -> None:
    """Each role and name."""
    with _opened(site.load(config, data_dir).data_dir) as accounts:
        for account in accounts.named():
            typer.echo(f"{account.role:9} {account.name}")


@users.command()
def password(name: Name, config: site.Config = None, data_dir: site.DataDir = None) -> None:
    """Set a new password, which ends the user's sessions."""
    with _changing(config, data_dir, "set_password", name) as accounts:
        typer.echo(f"{accounts.set_password(name, _ask_password()).name} has a new password")


@users.command()
def remove(name: Name, config: site.Config = None, data_dir: site.DataDir = None) -> None:
    """Remove a user, and end their sessions. Their reviews keep their name."""
    with _changing(config, data_dir, "remove_user", name) as accounts:
        typer.echo(f"{accounts.remove(name).name} was removed")


@users.command()
def token(config: site.Config = None, data_dir: site.DataDir = None) -> None:
    """Print a link with a new token. The earlier token stops working."""
    console = site.load(config, data_dir).console
    with _changing(config, data_dir, "new_token", TOKEN) as accounts:
        typer.echo(f"{console.url(console.port)}/login?token={accounts.new_token()}")


def _ask_password() -> str:
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")


@contextmanager
def _changing(
    config: Path | None, data_dir: Path | None, action: str, detail: str
) -> Iterator[Accounts]:
    from dicomnode.service.ledger import Ledger

    folder = site.load(config, data_dir).data_dir
    with _opened(folder) as accounts, closing(Ledger(folder)) as ledger:
        yield accounts
        ledger.audit(site.operator(), action, detail=detail)


@contextmanager
def _opened(folder: Path) -> Iterator[Accounts]:
    import sqlite3

    from dicomnode.service.ledger import LedgerTooNew

    try:
        if folder.exists() and folder.stat().st_uid != os.geteuid():
            stop(f"run this as the owner of {folder}, or the node could not read the result")
        yield Accounts(folder)
    except (BadAccount, LedgerTooNew) as error:
        stop(str(error))
    except (OSError, sqlite3.DatabaseError) as error:
        stop(f"cannot use the accounts in {folder}: {error}")
