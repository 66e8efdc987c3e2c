"""Deliver what is due to one destination. Each has a courier, so a dead one delays no other."""

import logging
import sqlite3
import threading
from collections.abc import Sequence

from pydicom import dcmread
from pydicom.dataset import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid
from pynetdicom import evt

from dicomnode.service import commitment, outbox
from dicomnode.service.dialing import Unreachable, accepts, dial
from dicomnode.service.ledger import NODE, Ledger
from dicomnode.service.links import Answer, Verdict, c_store, web_link
from dicomnode.service.logs import log, log_fault
from dicomnode.service.metrics import Metrics
from dicomnode.service.settings import DAY_S, NodeSettings
from dicomnode.service.standard import COMMITMENT
from dicomnode.service.states import DeliveryState
from dicomnode.service.tls import BadCertificate
from dicomnode.service.worklist import Delivery

_LINGER_S = 1.0  # for a commitment report on the same association

Parcel = tuple[Delivery, Dataset]  # with its SOP class and instance UIDs


class Courier:
    def __init__(
        self,
        name: str,
        settings: NodeSettings,
        ledger: Ledger,
        metrics: Metrics,
        stopping: threading.Event,
    ) -> None:
        self.name = name
        self._destination = settings.destinations[name]
        self._settings = settings
        self._ledger = ledger
        self._metrics = metrics
        self._stopping = stopping
        self._is_down = True  # as far as it knows, so the first success calls up the backlog

    def tick(self) -> None:
        """Send all that is due, one revision to a connection."""
        for delivery in self._due(DeliveryState.COMMITTING):
            outbox.postpone(self._ledger, delivery, "the destination did not confirm commitment")
        while not self._stopping.is_set() and (batch := self._next_batch()):
            try:
                self._send(self._parcels(batch))
            except (Unreachable, BadCertificate) as error:
                self._note_outage(str(error))
            except sqlite3.OperationalError:
                raise
            except Exception as error:  # a damaged file, say, which must not block the queue
                log_fault("delivery_tripped", error, series=batch[0].series_id)
                for delivery in filter(self._is_still_owed, batch):
                    self._record(delivery, Verdict(Answer.LATER, "the node met a fault"))

    def _due(self, state: DeliveryState, limit: int = -1) -> list[Delivery]:
        return self._select(
            "state = ? AND due_at <= ? ORDER BY due_at, id LIMIT ?", state, self._now(), limit
        )

    def _select(self, where: str, *values: str | float) -> list[Delivery]:
        sql = f"SELECT * FROM deliveries WHERE destination = ? AND {where}"
        rows = self._ledger.execute(sql, self.name, *values)
        return [Delivery.of(row, self._ledger.root) for row in rows]

    def _now(self) -> float:
        return self._ledger.now()

    def _next_batch(self) -> list[Delivery]:
        if not (first := self._due(DeliveryState.PENDING, limit=1)):
            return []
        return self._select(
            "+state = ? AND due_at <= ? AND series_id = ? AND revision = ? ORDER BY attempts, id",
            DeliveryState.PENDING,
            self._now(),
            first[0].series_id,
            first[0].revision,
        )

    def _parcels(self, batch: Sequence[Delivery]) -> list[Parcel]:
        parcels: list[Parcel] = []
        for delivery in batch:
            try:
                identity = dcmread(delivery.path, specific_tags=["SOPClassUID", "SOPInstanceUID"])
            except OSError, InvalidDicomError:
                self._record(delivery, Verdict(Answer.LATER, "the node cannot read its result"))
                continue
            if self._destination.commitment and delivery.attempts and self._is_overdue(delivery):
                outbox.conclude(self._ledger, delivery, DeliveryState.EXPIRED, delivery.error)
            else:
                parcels.append((delivery, identity))
        return parcels

    def _send(self, parcels: Sequence[Parcel]) -> None:
        if not parcels:
            return
        if self._destination.address:
            self._send_by_dimse(parcels)
            return
        with web_link(self._destination) as link:
            for index, (delivery, _) in enumerate(parcels):
                if self._is_still_owed(delivery):
                    verdict = link.store(delivery.path)
                    if index == 0:
                        self._note_contact(parcels)
                    self._record(delivery, verdict)

    def _send_by_dimse(self, parcels: Sequence[Parcel]) -> None:
        classes = {identity.SOPClassUID for _, identity in parcels}
        if self._destination.commitment:
            classes.add(COMMITMENT)
        handlers = [(evt.EVT_N_EVENT_REPORT, commitment.take_report, [self._ledger])]
        ae_title = self._settings.dicom.ae_title
        with dial(ae_title, self._destination, sorted(classes), handlers) as association:
            self._note_contact(parcels)
            commits = accepts(association, COMMITMENT)
            stored = []
            for delivery, identity in parcels:
                if not self._is_still_owed(delivery):
                    continue
                verdict = c_store(association, delivery.path, identity.SOPClassUID)
                if commits and verdict.answer is Answer.STORED:
                    stored.append((delivery, identity))
                else:
                    self._record(delivery, verdict)
                if verdict.answer is Answer.LATER and not association.is_established:
                    break  # this object may be the cause: the others get a new association
            if not stored:
                return
            transaction_uid = self._await_commitment(stored)
            if commitment.request(association, transaction_uid, [each for _, each in stored]):
                self._stopping.wait(_LINGER_S)
                return
            for delivery, _ in stored:
                self._record(delivery, Verdict(Answer.LATER, "the commitment request failed"))

    def _await_commitment(self, stored: Sequence[Parcel]) -> str:
        transaction_uid = generate_uid(None)
        with self._ledger.transaction():
            for delivery, identity in stored:
                self._ledger.execute(
                    "UPDATE deliveries SET state = ?, due_at = ?, error = NULL,"
                    " sop_instance_uid = ?, transaction_uid = ? WHERE id = ?",
                    DeliveryState.COMMITTING,
                    self._now() + self._settings.delivery.commitment_seconds,
                    str(identity.SOPInstanceUID),
                    str(transaction_uid),
                    delivery.id,
                )
        self._metrics.deliveries.labels(self.name, Answer.STORED).inc(len(stored))
        return transaction_uid

    def _is_still_owed(self, delivery: Delivery) -> bool:
        is_pending = self._select("id = ? AND state = ?", delivery.id, DeliveryState.PENDING)
        return bool(is_pending) and not self._stopping.is_set()

    def _is_overdue(self, delivery: Delivery) -> bool:
        """Age alone is not enough: the node itself may have been off for those days."""
        limit_s = self._settings.delivery.retry_days * DAY_S
        tried_for_s = sum(map(outbox.backoff_s, range(delivery.attempts + 1)))
        return self._now() - delivery.queued_at > limit_s and tried_for_s > min(limit_s, 3600)

    def _record(self, delivery: Delivery, verdict: Verdict) -> None:
        self._metrics.deliveries.labels(self.name, verdict.answer).inc()
        if verdict.answer is Answer.STORED:
            note = "it does not offer storage commitment" if self._destination.commitment else None
            outbox.conclude(self._ledger, delivery, DeliveryState.DELIVERED, note)
        elif verdict.answer is Answer.REFUSED:
            outbox.conclude(self._ledger, delivery, DeliveryState.REFUSED, verdict.error)
        elif self._is_overdue(delivery):
            outbox.conclude(self._ledger, delivery, DeliveryState.EXPIRED, verdict.error)
        else:
            if verdict.error != delivery.error and not self._is_down:
                log(
                    "delivery_postponed",
                    logging.WARNING,
                    series=delivery.series_id,
                    destination=self.name,
                    cause=verdict.error,
                )
            outbox.postpone(self._ledger, delivery, verdict.error)

    def _note_contact(self, parcels: Sequence[Parcel]) -> None:
        first = parcels[0][0]
        detail = f"{len(parcels)} objects of revision {first.revision} to {self.name}"
        with self._ledger.transaction():
            self._ledger.audit(NODE, "send", first.series_id, detail)
            if self._is_down:
                self._ledger.execute(
                    "UPDATE deliveries SET due_at = min(due_at, ?)"
                    " WHERE state = ? AND destination = ?",
                    self._now(),
                    DeliveryState.PENDING,
                    self.name,
                )
        self._is_down = False

    def _note_outage(self, error: str) -> None:
        log("destination_unreachable", logging.WARNING, destination=self.name, cause=error)
        self._is_down = True
        with self._ledger.transaction():
            for delivery in self._due(DeliveryState.PENDING):
                self._record(delivery, Verdict(Answer.LATER, error))
