"""The console's server, in a thread beside the node."""

import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from dicomnode.console.access import Console
from dicomnode.console.accounts import TOKEN
from dicomnode.console.app import make_app
from dicomnode.console.settings import ConsoleSettings
from dicomnode.service.node import Node
from dicomnode.service.tls import server_context

_DRAIN_S = 5
_REST_TICK_S = 60


@contextmanager
def serve_console(node: Node, settings: ConsoleSettings) -> Iterator[int]:
    """Gives the port, which is open by then. Prints the address, and the token if it is new."""
    context = server_context(settings.tls) if settings.tls else None
    with _listen(settings) as listener, closing(Console(node, settings)) as console:
        server = uvicorn.Server(_configure(console))
        server.config.ssl = context
        thread = threading.Thread(target=server.run, args=([listener],), name="console")
        thread.daemon = True
        thread.start()
        try:
            port = listener.getsockname()[1]
            _announce(console, settings.url(port))
            yield port
        finally:
            server.should_exit = True
            thread.join(2 * _DRAIN_S)


def _listen(settings: ConsoleSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    listener = socket.create_server((settings.host, settings.port), family=family)
    # Connections inherit it. Without it each answer waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _configure(console: Console) -> uvicorn.Config:
    async def rest() -> None:
        console.rest()

    config = uvicorn.Config(
        make_app(console),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,  # the guard decides whom to believe
        timeout_graceful_shutdown=_DRAIN_S,
        callback_notify=rest,
        timeout_notify=_REST_TICK_S,
    )
    config.load()
    return config


def _announce(console: Console, url: str) -> None:
    if console.accounts.find(TOKEN):
        print(f"Console: {url}/  (`mediastinode users token` makes a new token)", flush=True)
    else:
        print(f"Console: {url}/login?token={console.accounts.new_token()}", flush=True)
        print("Keep this link: its token is shown only now.", flush=True)
