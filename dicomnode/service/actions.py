"""What an operator may do to a series. Each acts on the ledger, so the node need not be running."""

from dicomnode.service import outbox
from dicomnode.service.ledger import Ledger, Series
from dicomnode.service.states import DeliveryState, Event, NotAllowed, State, allows
from dicomnode.service.worklist import Revision, revisions

_BEING_SENT = {State.DELIVERING, State.UNDELIVERED}


def can_retry(series: Series) -> bool:
    return series.state in _BEING_SENT or (allows(series.state, Event.RETRY) and series.has_images)


def can_resend(series: Series) -> bool:
    has_picture = series.state is State.FAILED and series.revision > 0
    return has_picture or allows(series.state, Event.RESEND)


def can_release(series: Series) -> bool:
    return allows(series.state, Event.RELEASE)


def can_review(series: Series) -> bool:
    return allows(series.state, Event.REVIEW) and series.has_images


def retry(ledger: Ledger, series_id: int, actor: str) -> None:
    """Take up again, now, the step that did not succeed: the delivery, or else the analysis."""
    with ledger.transaction():
        series = ledger.series(series_id)
        if series.state in _BEING_SENT:
            _sendable(ledger, series)
            ledger.advance(series_id, Event.RESEND)
            outbox.requeue(ledger, series_id, (DeliveryState.PENDING, *outbox.GIVEN_UP))
        else:
            ledger.advance(series_id, Event.RETRY)
            if not series.has_images:
                raise NotAllowed(f"the node holds no images of series {series_id}")
            ledger.update(series_id, {"forced": True, "attempts": 0})
        ledger.audit(actor, "retry", series_id)


def resend(ledger: Ledger, series_id: int, actor: str, destination: str | None = None) -> None:
    """Send the latest revision again, with the same UIDs.

    It goes to `destination`, or else where it went before, or else to every destination.
    """
    with ledger.transaction():
        series = ledger.series(series_id)
        if series.state is not State.FAILED:  # its picture goes out, and it stays failed
            ledger.advance(series_id, Event.RESEND)
        latest = _sendable(ledger, series)
        if series.state is State.FAILED and latest.analysed:
            raise NotAllowed(f"the results of series {series_id} are out of date: retry it")
        known = [name for (name,) in ledger.execute("SELECT name FROM destinations ORDER BY name")]
        if not known:
            raise NotAllowed("the node has no destinations")
        if destination and destination not in known:
            raise NotAllowed(f"{destination!r} is no destination; there are: {', '.join(known)}")
        rows = ledger.execute(
            "DELETE FROM deliveries WHERE series_id = ? AND revision = ?"
            " AND destination = coalesce(?, destination) RETURNING destination, path",
            series_id,
            latest.number,
            destination,
        )
        before = {(name, ledger.root / path) for name, path in rows if name in known}
        parcels = [
            (name, kind, path)
            for name in ([destination] if destination else known)
            for kind, path in latest.objects
            if destination or not before or (name, path) in before
        ]
        outbox.enqueue(ledger, series_id, latest.number, parcels)
        outbox.settle(ledger, series_id)
        ledger.audit(actor, "resend", series_id, f"revision {latest.number}")


def release(ledger: Ledger, series_id: int, actor: str) -> None:
    """Send held results as they are, without a review."""
    with ledger.transaction():
        ledger.advance(series_id, Event.RELEASE)
        outbox.requeue(ledger, series_id, [DeliveryState.HELD])
        outbox.settle(ledger, series_id)
        ledger.audit(actor, "release", series_id)


def _sendable(ledger: Ledger, series: Series) -> Revision:
    history = revisions(ledger, series.id)
    if not history or not history[-1].has_objects:
        raise NotAllowed(f"the node holds no results of series {series.id} to send")
    return history[-1]
