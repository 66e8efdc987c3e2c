"""Open an association with a peer, with a time limit on every step."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association

from dicomnode.service.settings import Address, ClientTls
from dicomnode.service.tls import client_context
from dicomnode.service.transport import MAX_PDU_BYTES, tune

_CONNECT_SECONDS = 10

# pynetdicom would otherwise format every message, names included, for a log that nobody keeps.
_config.LOG_HANDLER_LEVEL = "none"
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


class Unreachable(Exception):
    """The peer cannot be used now. The message says why, and holds no patient data."""


class Peer(Protocol):
    @property
    def address(self) -> Address | None: ...
    @property
    def tls(self) -> ClientTls | None: ...
    @property
    def timeout_seconds(self) -> float: ...


def new_entity(ae_title: str, timeout_s: float) -> AE:
    entity = AE(ae_title)
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.connection_timeout = min(timeout_s, _CONNECT_SECONDS)
    entity.acse_timeout = min(timeout_s, 3 * _CONNECT_SECONDS)
    entity.dimse_timeout = entity.network_timeout = timeout_s
    return entity


@contextmanager
def dial(
    ae_title: str,
    peer: Peer,
    sop_classes: Iterable[str],
    handlers: Sequence[evt.EventHandlerType] = (),
) -> Iterator[Association]:
    """Raises Unreachable. If the peer accepts none of the classes, the association is over."""
    address = peer.address
    assert address
    syntaxes = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
    connected = threading.Event()

    def on_open(event: evt.Event) -> None:
        tune(event, peer.timeout_seconds)
        connected.set()

    try:
        association = new_entity(ae_title, peer.timeout_seconds).associate(
            address.host,
            address.port,
            [build_context(sop_class, [*syntaxes]) for sop_class in sop_classes],
            address.ae_title,
            max_pdu=MAX_PDU_BYTES,
            tls_args=(client_context(peer.tls), address.host) if peer.tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_open), *handlers],
        )
    except OSError as error:
        raise Unreachable(f"cannot reach {address.host}: {error.strerror}") from None
    if association.is_rejected:
        reason = getattr(association.acceptor.primitive, "reason_str", "no reason given")
        raise Unreachable(f"{address} rejected the association: {reason}")
    if not connected.is_set():
        secure = " by TLS (is its certificate valid for that name?)" if peer.tls else ""
        raise Unreachable(f"cannot connect to {address}{secure}")
    if not association.is_established and not association.rejected_contexts:
        raise Unreachable(f"{address} did not answer the association request")
    try:
        yield association
    finally:
        association.release()


def accepts(association: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in association.accepted_contexts)
