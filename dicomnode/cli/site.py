"""What `serve`, `check` and `jobs` share: the options that find the configuration."""

import getpass
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.terminal import BAD_COMMAND, stop

if TYPE_CHECKING:
    from dicomnode.configuration import Key, Settings


Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="MEDIASTINODE_CONFIG", help="The configuration, in TOML."),
]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For the ledger, the images and the results."),
]
SendTo = Annotated[
    list[str] | None,
    typer.Option(metavar="AE@HOST:PORT", help="A destination for the results. May be repeated."),
]


def load(
    config: Path | None,
    data_dir: Path | None,
    send_to: Sequence[str] | None = None,
    options: Mapping[Key, object] | None = None,
) -> Settings:
    from dicomnode.configuration import ConfigurationError, load_settings

    given: dict[Key, object] = {
        ("data_dir",): data_dir and data_dir.expanduser().absolute(),
        **{("destinations", name, "address"): to for name, to in _named(send_to or ()).items()},
        **(options or {}),
    }
    try:
        return load_settings(config, given)
    except ConfigurationError as error:
        stop(str(error), BAD_COMMAND)


def operator() -> str:
    """Who is at the command line, for the audit trail."""
    try:
        return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command line)"
    except KeyError, OSError:  # a container's user may have no name
        return f"uid {os.getuid()} (command line)"


def _named(addresses: Sequence[str]) -> dict[str, str]:
    """By AE title where that is enough, so what is owed follows a corrected host or port."""
    titles = {address: address.rpartition("@")[0] or address for address in addresses}
    repeated = [title.lower() for title in titles.values()]
    return {
        title if repeated.count(title.lower()) == 1 else address: address
        for address, title in titles.items()
    }
