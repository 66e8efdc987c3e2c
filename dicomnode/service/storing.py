"""The C-STORE message (PS3.7 9.3.1), read and answered in the thread that reads the socket.

pynetdicom keeps the association and every other message. Its own C-STORE takes three datasets and
three polled queues for each image, as long as all the rest of receiving, and buffers without limit.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import P_DATA

# PS3.8 E.2: the bits of a fragment's first byte
_COMMAND, _LAST = 1, 2
# PS3.7 E.1: elements of group 0, and their values
_SOP_CLASS, _FIELD, _MESSAGE_ID, _ANSWERED_ID = 0x0002, 0x0100, 0x0110, 0x0120
_DATASET_TYPE, _STATUS, _ERROR_COMMENT, _SOP_INSTANCE = 0x0800, 0x0900, 0x0902, 0x1000
_STORE_REQUEST, _STORE_RESPONSE, _NO_DATASET = b"\x01\x00", b"\x01\x80", b"\x01\x01"
_IMPLICIT_HEAD = struct.Struct("<HHI")
_MAX_COMMAND_BYTES = 4096
_MAX_OTHER_DATASET_BYTES = 16 << 20  # a commitment report of 100,000 objects
_MAX_UID_BYTES = _MAX_COMMENT_BYTES = 64

Store = Callable[[bytes | None], tuple[int, str]]
"""From a Part 10 file, or None for one over the limit, to a status and a comment."""


@dataclass
class _Request:
    command: dict[int, bytes]
    context_id: int
    parts: list[bytes | memoryview] = field(default_factory=list)


class StoreService:
    def __init__(self, association: Association, store: Store, max_instance_bytes: int) -> None:
        self._association = association
        self._store = store
        self._max_instance_bytes = max_instance_bytes
        self._command = b""
        self._request: _Request | None = None
        self._dataset_bytes = 0
        self._pass_on = association.dimse.receive_primitive
        association.dimse.receive_primitive = self._receive  # type: ignore[method-assign]

    def _receive(self, primitive: P_DATA) -> None:
        try:
            for context_id, fragment in primitive.presentation_data_value_list:
                if fragment[0] & _COMMAND:
                    self._take_command(context_id, fragment)
                else:
                    self._take_data(context_id, fragment)
        except Exception:  # whatever a broken message raises, here or in pynetdicom
            self._association.dul.event_queue.put("Evt19")  # PS3.8 9.2.2, invalid PDU: abort

    def _take_command(self, context_id: int, fragment: bytes) -> None:
        self._command += fragment[1:]
        if self._request or len(self._command) > _MAX_COMMAND_BYTES:
            raise ValueError("a command within a dataset, or one without end")
        if not fragment[0] & _LAST:
            return
        encoded, self._command, self._dataset_bytes = self._command, b"", 0
        command = _decode(encoded)
        if command[_FIELD] != _STORE_REQUEST:
            self._pass_on(_primitive(context_id, bytes([_COMMAND | _LAST]) + encoded))
            return
        (context,) = (c for c in self._association.accepted_contexts if c.context_id == context_id)
        self._request = _Request(command, context_id)
        self._request.parts.append(_file_start(command, context.transfer_syntax[0]))
        if command[_DATASET_TYPE] == _NO_DATASET:
            self._take_data(context_id, bytes([_LAST]))

    def _take_data(self, context_id: int, fragment: bytes) -> None:
        self._dataset_bytes += len(fragment) - 1
        if not (request := self._request):
            if self._dataset_bytes > _MAX_OTHER_DATASET_BYTES:
                raise ValueError("a dataset without end")
            self._pass_on(_primitive(context_id, fragment))
            return
        request.parts.append(memoryview(fragment)[1:])
        if is_too_large := self._dataset_bytes > self._max_instance_bytes:
            request.parts.clear()  # and read on, so that the sender hears why
        if fragment[0] & _LAST:
            data, self._request = b"".join(request.parts), None
            request.parts.clear()
            answer = _response(request.command, *self._store(None if is_too_large else data))
            self._association.dul.send_pdu(_primitive(request.context_id, answer))


def _primitive(context_id: int, fragment: bytes) -> P_DATA:
    primitive = P_DATA()
    primitive.presentation_data_value_list.append((context_id, fragment))
    return primitive


def _decode(encoded: bytes) -> dict[int, bytes]:
    elements, at = {}, 0
    while at < len(encoded):
        _, element, length = _IMPLICIT_HEAD.unpack_from(encoded, at)
        at += _IMPLICIT_HEAD.size + length
        elements[element] = encoded[at - length : at]
    return elements


def _response(request: dict[int, bytes], status: int, comment: str) -> bytes:
    text = comment.replace("\\", "/").encode("ascii", "replace")[:_MAX_COMMENT_BYTES]
    elements = {
        _SOP_CLASS: _uid(request[_SOP_CLASS]),
        _FIELD: _STORE_RESPONSE,
        _ANSWERED_ID: request[_MESSAGE_ID],
        _DATASET_TYPE: _NO_DATASET,
        _STATUS: struct.pack("<H", status),
        _ERROR_COMMENT: text + b" " * (len(text) % 2),
        _SOP_INSTANCE: _uid(request[_SOP_INSTANCE]),
    }
    body = b"".join(_IMPLICIT_HEAD.pack(0, e, len(v)) + v for e, v in elements.items() if v)
    return bytes([_COMMAND | _LAST]) + struct.pack("<HHII", 0, 0, 4, len(body)) + body


def _file_start(request: dict[int, bytes], transfer_syntax: str) -> bytes:
    """The preamble and file meta information of PS3.10 7.1."""
    uids = {
        0x0002: _uid(request[_SOP_CLASS]),
        0x0003: _uid(request[_SOP_INSTANCE]),
        0x0010: _uid(transfer_syntax.encode()),
        0x0012: _uid(PYNETDICOM_IMPLEMENTATION_UID.encode()),
    }
    meta = struct.pack("<HH2s2xI2s", 2, 0x0001, b"OB", 2, b"\x00\x01")
    meta += b"".join(struct.pack("<HH2sH", 2, e, b"UI", len(v)) + v for e, v in uids.items())
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(meta)) + meta


def _uid(value: bytes) -> bytes:
    return value[:_MAX_UID_BYTES] + b"\0" * (len(value[:_MAX_UID_BYTES]) % 2)
