"""What every command shares: exit codes, and text that is safe to print. Light to import."""

from typing import NoReturn

import typer

FAULT = 1
BAD_COMMAND = 2  # Typer's own; a mistake in the configuration counts as one
REFUSED = 3


def printable(text: str) -> str:
    """Text from DICOM or a file cannot command the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def stop(message: str, status: int = FAULT) -> NoReturn:
    for text in message.splitlines():
        typer.echo(f"error: {text}", err=True)
    raise typer.Exit(status)
