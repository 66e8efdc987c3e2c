"""Sockets under pynetdicom, which by itself waits and buffers without limit."""

import logging
import socket
import ssl
import sys
import threading
from contextlib import suppress
from io import BytesIO
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from dicomnode.service.logs import log, log_fault

MAX_PDU_BYTES = 1 << 20  # offered to peers: a CT slice fits in one
_ASSOCIATE_REQUEST = b"\x01"  # PS3.8 9.3.2: the first byte of any DICOM connection
_GREETING_SECONDS = 10
_MAX_SILENT_CONNECTIONS = 128
_PDU_TOLERANCE = 16  # some senders ignore the size that they were offered


class Reader:
    """Stands in for the association's `recv`: bounded, and in large reads rather than 4 kB."""

    def __init__(self, association: Association, max_message_bytes: int, timeout_s: float) -> None:
        transport: Any = association.dul.socket
        self._association = association
        self._socket: socket.socket = transport.socket
        self._limit = max_message_bytes
        self._pending = 0
        self.overflowed = False  # the latest message was too long, and most of it was discarded
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(timeout_s)
        transport.recv = self._read
        association.bind(evt.EVT_DIMSE_RECV, self._on_message)

    def hang_up(self) -> None:
        _hang_up(self._socket)

    def _read(self, count: int) -> bytearray:
        self._pending += count
        if count > _PDU_TOLERANCE * MAX_PDU_BYTES or self._pending > 4 * self._limit:
            raise OSError("the peer sent more than was agreed")
        if self._pending > self._limit and (message := self._association.dimse.message):
            message.data_set = BytesIO()  # read on, so that the sender hears why it is refused
        data = bytearray(count)
        rest = memoryview(data)
        while rest:
            if not (received := self._socket.recv_into(rest)):
                return data[: count - len(rest)]
            rest = rest[received:]
        return data

    def _on_message(self, _: evt.Event) -> None:
        self.overflowed, self._pending = self._pending > self._limit, 0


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
