"""The ledger's side of delivery: what is owed to whom, and what that means for a series."""

import logging
from collections.abc import Iterable
from pathlib import Path

from dicomnode.service.ledger import NODE, Ledger, marks
from dicomnode.service.logs import log
from dicomnode.service.states import DeliveryState, Event, State
from dicomnode.service.worklist import Delivery

UNSENT = (DeliveryState.HELD, DeliveryState.PENDING)
AWAITED = (*UNSENT, DeliveryState.COMMITTING)
GIVEN_UP = (DeliveryState.REFUSED, DeliveryState.EXPIRED)
_FIRST_RETRY_S = 2
_LONGEST_RETRY_S = 300  # so a PACS that is back after days is served within five minutes


def enqueue(
    ledger: Ledger,
    series_id: int,
    revision: int,
    parcels: Iterable[tuple[str, str, Path]],
    state: DeliveryState = DeliveryState.PENDING,
) -> None:
    """Owe each (destination, kind, file)."""
    now = ledger.now()
    for destination, kind, path in parcels:
        ledger.insert(
            "deliveries",
            {
                "series_id": series_id,
                "revision": revision,
                "destination": destination,
                "kind": kind,
                "path": path.relative_to(ledger.root).as_posix(),
                "state": state,
                "queued_at": now,
                "due_at": now,
            },
        )


def replace(ledger: Ledger, series_id: int, states: tuple[DeliveryState, ...] = UNSENT) -> None:
    ledger.execute(
        f"UPDATE deliveries SET state = ? WHERE series_id = ? AND state IN ({marks(len(states))})",
        DeliveryState.REPLACED,
        series_id,
        *states,
    )


def requeue(ledger: Ledger, series_id: int, states: Iterable[DeliveryState]) -> None:
    """Send the latest revision's objects that are in these states now."""
    states = tuple(states)
    ledger.execute(
        "UPDATE deliveries SET state = ?1, attempts = 0, error = NULL, queued_at = ?2, due_at = ?2"
        " WHERE series_id = ?3 AND revision = (SELECT revision FROM series WHERE id = ?3)"
        f" AND state IN ({marks(len(states))})",
        DeliveryState.PENDING,
        ledger.now(),
        series_id,
        *states,
    )


def settle(ledger: Ledger, series_id: int) -> None:
    """Take a series that is delivering to the state that its objects have reached."""
    series = ledger.series(series_id)
    if series.state is not State.DELIVERING:
        return
    rows = ledger.execute(
        "SELECT DISTINCT state FROM deliveries WHERE series_id = ? AND revision = ?",
        series_id,
        series.revision,
    )
    states = {state for (state,) in rows}
    if DeliveryState.HELD in states:
        ledger.advance(series_id, Event.HOLD)
    elif states.isdisjoint(AWAITED):
        ledger.advance(series_id, Event.DELIVERED if states.isdisjoint(GIVEN_UP) else Event.GIVE_UP)


def backoff_s(attempts: int) -> float:
    return min(_FIRST_RETRY_S * 2 ** min(attempts, 20), _LONGEST_RETRY_S)


def postpone(ledger: Ledger, delivery: Delivery, error: str | None) -> None:
    """Try again later, unless a revision has replaced it meanwhile."""
    ledger.execute(
        "UPDATE deliveries SET attempts = attempts + 1, due_at = ?1, error = ?2,"
        " state = iif(revision = (SELECT revision FROM series WHERE id = series_id), ?3, ?4)"
        " WHERE id = ?5 AND state IN (?3, ?6)",
        ledger.now() + backoff_s(delivery.attempts),
        error,
        DeliveryState.PENDING,
        DeliveryState.REPLACED,
        delivery.id,
        DeliveryState.COMMITTING,
    )


def conclude(
    ledger: Ledger, delivery: Delivery, state: DeliveryState, error: str | None = None
) -> None:
    with ledger.transaction():
        ledger.execute(
            "UPDATE deliveries SET state = ?, error = ? WHERE id = ?", state, error, delivery.id
        )
        if state in GIVEN_UP:
            what = f"{delivery.kind} of revision {delivery.revision} for {delivery.destination}"
            ledger.audit(NODE, state, delivery.series_id, f"{what}: {error}")
            log(
                f"delivery_{state}",
                logging.ERROR,
                series=delivery.series_id,
                destination=delivery.destination,
                kind=delivery.kind,
                cause=error,
            )
        settle(ledger, delivery.series_id)
