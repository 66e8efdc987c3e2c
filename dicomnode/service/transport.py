"""Sockets under pynetdicom, which by itself waits and buffers without limit."""

import logging
import select
import socket
import ssl
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.transport import AssociationSocket, ThreadedAssociationServer

from dicomnode.service.logs import log, log_fault

MAX_PDU_BYTES = 1 << 20  # offered to peers: a CT slice fits in one
_ASSOCIATE_REQUEST = b"\x01"  # PS3.8 9.3.2: the first byte of any DICOM connection
_GREETING_SECONDS = 10
_POLL_S = 0.001  # for something to send; pynetdicom's own interval
_MAX_SILENT_CONNECTIONS = 128
_PDU_TOLERANCE = 16  # some senders ignore the size that they were offered


class _Connection(AssociationSocket):
    """Bounded reads, in large pieces rather than 4 kB, that wait on the socket, not on a clock."""

    @property
    def ready(self) -> bool:
        if super().ready:
            return True
        if not self.event_queue.empty():
            return False
        with suppress(OSError, ValueError):  # it has just been closed
            if connection := self.socket:
                return bool(select.select([connection], [], [], _POLL_S)[0])
        time.sleep(_POLL_S)
        return False

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > _PDU_TOLERANCE * MAX_PDU_BYTES:
            raise OSError("the peer's PDU is far longer than was agreed")
        assert self.socket
        data = bytearray(nr_bytes)
        rest = memoryview(data)
        while rest:
            if not (received := self.socket.recv_into(rest)):
                return data[: nr_bytes - len(rest)]
            rest = rest[received:]
        return data


def tune(event: evt.Event, timeout_s: float) -> None:
    """A handler for EVT_CONN_OPEN. pynetdicom leaves a connected socket without a time limit."""
    connection = event.assoc.dul.socket
    assert connection and connection.socket
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.socket.settimeout(timeout_s)
    connection.__class__ = _Connection
    event.assoc.dul._run_loop_delay = 0


def hang_up(association: Association) -> None:
    if association.dul.socket and (connection := association.dul.socket.socket):
        _hang_up(connection)


class Server(ThreadedAssociationServer):
    """Makes an association only for a peer that asks for one.

    A port probe thus costs one short-lived thread, and neither a probe nor a stalled TLS handshake
    holds up the next caller.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, *arguments: Any, **options: Any) -> None:  # noqa: ANN401
        self._silent: dict[socket.socket, None] = {}  # oldest first
        self._silent_lock = threading.Lock()
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        assert self.socket
        connection, address = self.socket.accept()
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        with self._silent_lock:
            self._silent[connection] = None
            if len(self._silent) > _MAX_SILENT_CONNECTIONS:
                oldest = next(iter(self._silent))
                del self._silent[oldest]
                _hang_up(oldest)
        return connection, address

    def finish_request(self, request: Any, client_address: Any) -> None:  # noqa: ANN401
        try:
            is_dicom = _greets(request, client_address[0])
        finally:
            with self._silent_lock:
                self._silent.pop(request, None)
        if is_dicom:
            super().finish_request(request, client_address)
        else:
            request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:  # noqa: ANN401
        log_fault("connection_failed", sys.exception() or OSError(), host=client_address[0])


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # below TLS: wakes its thread


def _greets(connection: socket.socket, host: str) -> bool:
    connection.settimeout(_GREETING_SECONDS)
    try:
        if not isinstance(connection, ssl.SSLSocket):
            return connection.recv(1, socket.MSG_PEEK) == _ASSOCIATE_REQUEST
        connection.do_handshake()
    except ssl.SSLEOFError:
        return False
    except ssl.SSLError as error:
        log("tls_refused", logging.WARNING, host=host, cause=error.reason)
        return False
    except OSError:
        return False
    return True
