"""Storage commitment (PS3.4 J): ask a destination to confirm that it keeps what it was sent."""

import logging
from collections.abc import Sequence

from pydicom.dataset import Dataset
from pynetdicom import evt
from pynetdicom.association import Association

from dicomnode.service import outbox
from dicomnode.service.ledger import NODE, Ledger
from dicomnode.service.logs import log
from dicomnode.service.standard import COMMITMENT, COMMITMENT_INSTANCE
from dicomnode.service.states import DeliveryState
from dicomnode.service.worklist import Delivery

_REQUEST_COMMITMENT = 1


def request(association: Association, transaction_uid: str, objects: Sequence[Dataset]) -> bool:
    """Whether the destination took the request. Its report comes later, here or to the listener."""
    information = Dataset()
    information.TransactionUID = transaction_uid
    information.ReferencedSOPSequence = [_reference(each) for each in objects]
    if not association.is_established:
        return False
    status, _ = association.send_n_action(
        information,
        _REQUEST_COMMITMENT,
        COMMITMENT,
        COMMITMENT_INSTANCE,
    )
    return status.get("Status") == 0


def take_report(event: evt.Event, ledger: Ledger) -> tuple[int, None]:
    """Only the destination knows the transaction's UID, so nobody else can confirm it."""
    report = event.event_information
    kept = {item.ReferencedSOPInstanceUID for item in report.get("ReferencedSOPSequence", ())}
    failed = {item.ReferencedSOPInstanceUID for item in report.get("FailedSOPSequence", ())}
    with ledger.transaction():
        rows = ledger.execute(
            "SELECT * FROM deliveries WHERE state = ? AND transaction_uid = ?",
            DeliveryState.COMMITTING,
            str(report.TransactionUID),
        )
        for row in rows:
            delivery = Delivery.of(row, ledger.root)
            if row["sop_instance_uid"] in failed:
                outbox.postpone(ledger, delivery, "the destination did not commit to keeping it")
            elif row["sop_instance_uid"] in kept:
                outbox.conclude(ledger, delivery, DeliveryState.COMMITTED)
        if rows:
            series_id, destination = rows[0]["series_id"], rows[0]["destination"]
            counts = f"{len(kept - failed)} kept and {len(failed)} not by {destination}"
            ledger.audit(NODE, "commitment", series_id, counts)
            level = logging.WARNING if failed else logging.INFO
            log("commitment", level, series=series_id, destination=destination, failed=len(failed))
    return 0, None


def _reference(instance: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = instance.SOPClassUID
    item.ReferencedSOPInstanceUID = instance.SOPInstanceUID
    return item
