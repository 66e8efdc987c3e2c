"""`mediastinode serve`: the DICOM node and its console."""

import gc
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dicomnode.cli import site
from dicomnode.cli.terminal import BAD_COMMAND, stop

if TYPE_CHECKING:
    from dicomnode.configuration import Settings


def serve(
    config: site.Config = None,
    data_dir: site.DataDir = None,
    port: Annotated[int | None, Option(metavar="N", help="The DICOM port (11112).")] = None,
    http_port: Annotated[int | None, Option(metavar="N", help="The console's port.")] = None,
    send_to: site.SendTo = None,
    quiet_seconds: Annotated[
        float | None, Option(metavar="S", help="The silence after which a series is whole (8).")
    ] = None,
) -> None:
    """Receive chest CT by DICOM, analyse it, and send back SEG, SR and a colour map.

    Without a configuration it listens on loopback only. SIGTERM or Ctrl-C lets running work finish.
    """
    options: dict[tuple[str, ...], object] = {
        ("dicom", "port"): port,
        ("console", "port"): http_port,
        ("completion", "quiet_seconds"): quiet_seconds,
    }
    _run(site.load(config, data_dir, send_to, options))
    if any(not thread.daemon for thread in threading.enumerate()[1:]):
        sys.stdout.flush()
        os._exit(0)  # a peer that hangs would hold the process until its time-out


def _run(settings: Settings) -> None:
    import sqlite3

    from dicomnode.console.server import serve_console
    from dicomnode.service.checks import Problem, require_models
    from dicomnode.service.folder import FolderInUse
    from dicomnode.service.ledger import LedgerTooNew
    from dicomnode.service.logs import configure_logging, log
    from dicomnode.service.node import Node
    from dicomnode.service.routing import BadRule
    from dicomnode.service.tls import BadCertificate

    os.umask(0o077)  # inherited by the workers
    configure_logging(settings.log.level, settings.log.format)
    signals = _Signals()
    try:
        require_models(settings.analysis)
        with Node(settings) as node, serve_console(node, settings.console) as http_port:
            gc.freeze()  # pynetdicom collects every few seconds, and callers wait meanwhile
            log("ready", port=node.port, http_port=http_port)
            signals.wait()
    except (BadRule, BadCertificate, Problem) as error:
        stop(str(error), BAD_COMMAND)
    except (FolderInUse, LedgerTooNew, OSError) as error:
        stop(f"cannot start: {error}")
    except sqlite3.DatabaseError as error:
        stop(f"cannot use the ledger in {settings.data_dir}: {error}")


class _Signals:
    """The first SIGTERM or SIGINT asks for a drain. A second ends the process, which is safe."""

    def __init__(self) -> None:
        self._reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)  # whichever thread the signal reaches, and however early
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: signal.signal(received, signal.SIG_DFL))

    def wait(self) -> None:
        os.read(self._reader, 1)
