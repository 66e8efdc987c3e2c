"""The DICOM port: C-ECHO, C-STORE, and storage commitment reports."""

import ipaddress
import logging
import socket
import sqlite3
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial

from pydicom.uid import UID, AllTransferSyntaxes
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext

from dicomnode.reading import CT_CLASSES, TRANSFER_SYNTAXES
from dicomnode.reading.limits import MAX_INSTANCE_BYTES
from dicomnode.service.commitment import take_report
from dicomnode.service.dialing import new_entity
from dicomnode.service.intake import Fate, Intake, OutOfSpace, Sender
from dicomnode.service.ledger import Ledger, Origin
from dicomnode.service.logs import log, log_fault
from dicomnode.service.metrics import Metrics
from dicomnode.service.settings import Caller, DicomSettings, ip_address_of
from dicomnode.service.standard import (
    CANNOT_UNDERSTAND,
    COMMITMENT,
    OUT_OF_RESOURCES,
    PROCESSING_FAILURE,
    SUCCESS,
    VERIFICATION,
)
from dicomnode.service.storing import StoreService
from dicomnode.service.tls import server_context
from dicomnode.service.transport import Server, hang_up, tune
from pipeline.reasons import Code, Refusal

# PS3.8 9.3.4: result, source, reason
_UNKNOWN_CALLER = (0x01, 0x01, 0x03)
_CONGESTED = (0x02, 0x03, 0x02)
_REPEAT_AFTER_S = 600  # a caller that keeps knocking is recorded this often
# JPEG baseline and extended, near-lossless JPEG-LS, and JPEG 2000 that may be lossy
_LOSSY = {f"1.2.840.10008.1.2.4.{number}" for number in (50, 51, 81, 91, 93, 203)}


@dataclass
class _Visit:
    sender: Sender
    series_id: int | None = None  # of the latest instance
    tally: Counter[str] = field(default_factory=Counter)


class Listener:
    def __init__(
        self, settings: DicomSettings, intake: Intake, ledger: Ledger, metrics: Metrics
    ) -> None:
        self._settings = settings
        self._intake = intake
        self._ledger = ledger
        self._metrics = metrics
        self._visits: dict[Association, _Visit] = {}
        self._lock = threading.Lock()
        self._note_rejection = lru_cache(self._record_rejection)
        self._entity = new_entity(settings.ae_title, settings.idle_seconds)
        self._entity.maximum_associations = sys.maxsize  # `_admit` counts, and leaves out probes
        self._entity.add_supported_context(VERIFICATION)
        self._server = self._entity.make_server(
            (settings.host, settings.port),
            ssl_context=server_context(settings.tls) if settings.tls else None,
            evt_handlers=[
                (evt.EVT_CONN_OPEN, tune, [settings.idle_seconds]),
                (evt.EVT_REQUESTED, self._on_request),
                (evt.EVT_N_EVENT_REPORT, take_report, [ledger]),
                (evt.EVT_CONN_CLOSE, self._on_close),
            ],
            server_class=Server,
        )
        self._entity._servers.append(self._server)  # as start_server does; shutdown expects it
        self.port: int = self._server.server_address[1]
        self.thread = threading.Thread(
            target=self._server.serve_forever, args=(0.1,), name="listener", daemon=True
        )
        self.thread.start()

    def open_series(self) -> set[int]:
        """The series that a sender was in the middle of, on an association that is still open."""
        with self._lock:
            visits = [visit for link, visit in self._visits.items() if link.is_established]
        return {visit.series_id for visit in visits if visit.series_id}

    def stop(self, grace_s: float) -> None:
        """Take no more callers, and give those that are sending some time to finish."""
        self._server.shutdown()
        deadline = time.monotonic() + grace_s
        for association in self._entity.active_associations:
            if association.is_established:
                association.join(max(0, deadline - time.monotonic()))
        for association in self._entity.active_associations:
            hang_up(association)
            association.join(grace_s)

    def _on_request(self, event: evt.Event) -> None:
        association = event.assoc
        request = association.requestor.primitive
        assert isinstance(request, A_ASSOCIATE)
        sender = Sender(request.calling_ae_title, Origin.DICOM, association.requestor.address)
        rejection: tuple[int, int, int] | None = _CONGESTED
        try:  # pynetdicom accepts an association whose handler has failed
            rejection = self._admit(association, sender)
        finally:
            self._metrics.associations.labels("rejected" if rejection else "accepted").inc()
            if rejection:
                association.acse.send_reject(*rejection)
                association.kill()
        if rejection:
            cause = "unknown caller" if rejection == _UNKNOWN_CALLER else "too many associations"
            self._note_rejection(sender, cause, int(self._ledger.now() // _REPEAT_AFTER_S))
        else:
            proposed = request.presentation_context_definition_list
            association.acceptor.supported_contexts = _contexts_for(proposed)

    def _record_rejection(self, sender: Sender, cause: str, _period: int) -> None:
        log("association_rejected", logging.WARNING, caller=str(sender), cause=cause)
        self._audit(sender, "reject", cause)

    def _admit(self, association: Association, sender: Sender) -> tuple[int, int, int] | None:
        callers = self._settings.callers
        if callers and not any(_is_caller(caller, sender) for caller in callers):
            return _UNKNOWN_CALLER
        with self._lock:
            # pynetdicom does not announce every kind of end.
            self._visits = {link: visit for link, visit in self._visits.items() if link.is_alive()}
            if len(self._visits) >= self._settings.max_associations:
                return _CONGESTED
            visit = self._visits[association] = _Visit(sender)
        StoreService(association, partial(self._store, visit), MAX_INSTANCE_BYTES)
        return None

    def _store(self, visit: _Visit, data: bytes | None) -> tuple[int, str]:
        try:
            if data is None:
                self._metrics.instances.labels("refused").inc()
                raise Refusal(Code.TOO_LARGE, f"An instance may have {MAX_INSTANCE_BYTES} bytes.")
            receipt = self._intake.receive(data, visit.sender)
        except Refusal as refusal:
            status, cause, comment = CANNOT_UNDERSTAND, str(refusal.reason.code), str(refusal)
        except OutOfSpace as error:
            status, cause, comment = OUT_OF_RESOURCES, "out_of_space", str(error)
        except Exception as error:
            log_fault("store_failed", error, caller=str(visit.sender))
            status, cause, comment = PROCESSING_FAILURE, "fault", "a fault of the node"
        else:
            visit.series_id = receipt.series_id
            visit.tally[receipt.outcome] += 1
            return SUCCESS, ""
        if not visit.tally[cause]:
            log("instance_refused", logging.WARNING, caller=str(visit.sender), cause=cause)
        visit.tally[cause] += 1
        return status, comment

    def _on_close(self, event: evt.Event) -> None:
        with self._lock:
            visit = self._visits.pop(event.assoc, None)
        if event.assoc.requestor.primitive is None:
            # As if its wait for a request had run out, which would take another half minute.
            event.assoc.dul.to_user_queue.put(None)  # type: ignore[arg-type]
        # With an association for each image, the series' own entry says enough.
        elif visit and (visit.tally.total() > 1 or visit.tally.keys() - Fate):
            counts = ", ".join(f"{count} {what}" for what, count in sorted(visit.tally.items()))
            log("association_ended", logging.DEBUG, caller=str(visit.sender), instances=counts)
            self._audit(visit.sender, "store", counts, visit.series_id)

    def _audit(self, sender: Sender, action: str, detail: str, series: int | None = None) -> None:
        with suppress(sqlite3.OperationalError):  # a full disk, which the intake reports
            self._ledger.audit(str(sender), action, series, detail)


def _is_caller(caller: Caller, sender: Sender) -> bool:
    if caller.ae_title != sender.name:
        return False
    if caller.host is None:
        return True
    address = ip_address_of(sender.host)
    try:
        return address is not None and address in ipaddress.ip_network(caller.host, strict=False)
    except ValueError:  # a name; looked up each time, as a container's address changes
        with suppress(OSError):
            return str(address) in {entry[4][0] for entry in socket.getaddrinfo(caller.host, None)}
        return False


def _contexts_for(proposed: list[PresentationContext]) -> list[PresentationContext]:
    """Accept whatever can be stored, so that a whole study goes through; the intake drops the rest.

    The sender's order of preference stands, so it need not convert, but lossy syntaxes come last.
    """
    offers: dict[UID, dict[UID, None]] = {}
    for context in proposed:
        if context.abstract_syntax:
            syntaxes = dict.fromkeys(context.transfer_syntax)
            offers.setdefault(context.abstract_syntax, {}).update(syntaxes)
    contexts = []
    for sop_class, syntaxes in offers.items():
        known = TRANSFER_SYNTAXES if sop_class in CT_CLASSES else AllTransferSyntaxes
        usable = sorted((each for each in syntaxes if each in known), key=_LOSSY.__contains__)
        if sop_class == VERIFICATION or "Storage" in sop_class.name or _is_unlisted(sop_class):
            contexts.append(build_context(sop_class, [*usable] or [known[0]]))
            if sop_class == COMMITMENT:  # its report comes with the roles reversed
                contexts[-1].scu_role, contexts[-1].scp_role = False, True
    return contexts


def _is_unlisted(sop_class: UID) -> bool:
    """A vendor's own class, or one newer than pydicom: in a study, that is something to store."""
    return not sop_class.keyword
