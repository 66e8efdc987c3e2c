"""What the console and `jobs` read from the ledger."""

import json
import sqlite3
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import groupby
from pathlib import Path

from dicomnode.service.ledger import Ledger, Series, Value, marks, reason_of
from dicomnode.service.states import DeliveryState, State
from pipeline.reasons import Code, Reason

_SENT = {DeliveryState.COMMITTING, DeliveryState.DELIVERED, DeliveryState.COMMITTED}
_WORST_FIRST = (
    DeliveryState.REFUSED,
    DeliveryState.EXPIRED,
    DeliveryState.HELD,
    DeliveryState.PENDING,
    DeliveryState.COMMITTING,
    DeliveryState.REPLACED,
    DeliveryState.DELIVERED,
    DeliveryState.COMMITTED,
)
_MAX_SEARCH_WORDS = 8


class Cause(StrEnum):
    """Why a revision was made."""

    FIRST = auto()
    LATE_IMAGES = auto()
    BETTER_SERIES = auto()
    RETRY = auto()
    REVIEW = auto()


@dataclass(frozen=True)
class Revision:
    number: int
    folder: Path
    created_at: float
    cause: Cause
    analysed: bool  # False for a "not analysed" picture, which has a reason
    reason: Reason | None
    reviewer: str | None
    stack_digest: str
    slice_count: int
    objects: tuple[tuple[str, Path], ...]  # kind and file, in the order of sending
    has_objects: bool  # False once retention has left only what follow-up needs


@dataclass(frozen=True)
class Delivery:
    """One object on its way to one destination."""

    id: int
    series_id: int
    revision: int
    destination: str
    kind: str
    path: Path
    state: DeliveryState
    attempts: int
    queued_at: float
    due_at: float
    error: str | None

    @classmethod
    def of(cls, row: sqlite3.Row, root: Path) -> Delivery:
        values = dict(row) | {"path": root / row["path"], "state": DeliveryState(row["state"])}
        return cls(*(values[name] for name in cls.__dataclass_fields__))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Progress:
    """The objects of one revision on their way to one destination."""

    destination: str
    state: DeliveryState  # the worst among them
    sent: int
    total: int
    error: str | None
    next_attempt_at: float | None


@dataclass(frozen=True)
class Entry:
    series: Series
    deliveries: tuple[Progress, ...]


@dataclass(frozen=True)
class Page:
    entries: tuple[Entry, ...]
    total: int


@dataclass(frozen=True)
class Case:
    series: Series
    revisions: tuple[Revision, ...]  # oldest first
    deliveries: tuple[Delivery, ...]


@dataclass(frozen=True)
class AuditEntry:
    at: float
    actor: str
    action: str
    series_id: int | None
    detail: str


def searchable(text: str) -> str:
    return text.replace("^", " ").replace(",", " ").casefold()


def worklist(
    ledger: Ledger,
    *,
    search: str = "",
    states: Collection[State] = (),
    limit: int = 50,
    offset: int = 0,
) -> Page:
    """Newest first. Every word of `search` must occur in the name, an identifier or a UID."""
    words = searchable(search).split()[:_MAX_SEARCH_WORDS]
    conditions = ["instr(search, ?)"] * len(words) or ["reason_code IS NOT ?"]
    values: list[Value] = [*words] or [Code.OWN_RESULT]
    if states:
        conditions.append(f"state IN ({marks(len(states))})")
        values += states
    matching = f"FROM series INDEXED BY series_for_worklist WHERE {' AND '.join(conditions)}"
    rows = ledger.browse(
        f"SELECT * FROM series WHERE id IN (SELECT id {matching} ORDER BY id DESC LIMIT ? OFFSET ?)"
        " ORDER BY id DESC",
        *values,
        limit,
        offset,
    )
    total = offset + len(rows)
    if len(rows) == limit or (offset and not rows):
        total = ledger.browse(f"SELECT count(*) {matching}", *values)[0][0]
    entries = (Entry(series, progress(ledger, series)) for series in map(Series.of, rows))
    return Page(tuple(entries), total)


def count_states(ledger: Ledger) -> Counter[State]:
    rows = ledger.browse("SELECT state, count(*) FROM series GROUP BY state")
    return Counter({State(state): count for state, count in rows})


def progress(ledger: Ledger, series: Series) -> tuple[Progress, ...]:
    rows = ledger.browse(
        "SELECT destination, state, count(*) AS count, max(error) AS error, min(due_at) AS due_at"
        " FROM deliveries WHERE series_id = ? AND revision = ? GROUP BY 1, 2 ORDER BY 1",
        series.id,
        series.revision,
    )
    return tuple(_progress(list(group)) for _, group in groupby(rows, lambda row: row[0]))


def _progress(rows: list[sqlite3.Row]) -> Progress:
    worst = min(rows, key=lambda row: _WORST_FIRST.index(row["state"]))
    return Progress(
        destination=worst["destination"],
        state=DeliveryState(worst["state"]),
        sent=sum(row["count"] for row in rows if row["state"] in _SENT),
        total=sum(row["count"] for row in rows),
        error=worst["error"],
        next_attempt_at=worst["due_at"] if worst["state"] == DeliveryState.PENDING else None,
    )


def revisions(ledger: Ledger, series_id: int) -> tuple[Revision, ...]:
    rows = ledger.execute("SELECT * FROM revisions WHERE series_id = ? ORDER BY number", series_id)
    return tuple(_revision(row, ledger.root / row["folder"]) for row in rows)


def _revision(row: sqlite3.Row, folder: Path) -> Revision:
    return Revision(
        number=row["number"],
        folder=folder,
        created_at=row["created_at"],
        cause=Cause(row["cause"]),
        analysed=bool(row["analysed"]),
        reason=reason_of(row),
        reviewer=row["reviewer"],
        stack_digest=row["stack_digest"],
        slice_count=row["slice_count"],
        objects=tuple((kind, folder / path) for kind, path in json.loads(row["objects"])),
        has_objects=bool(row["has_objects"]),
    )


def case(ledger: Ledger, series_id: int) -> Case:
    series = ledger.series(series_id)
    rows = ledger.browse("SELECT * FROM deliveries WHERE series_id = ? ORDER BY id", series_id)
    deliveries = tuple(Delivery.of(row, ledger.root) for row in rows)
    return Case(series, revisions(ledger, series_id), deliveries)


def audit_trail(
    ledger: Ledger, *, series_id: int | None = None, limit: int = 100
) -> list[AuditEntry]:
    """Newest first."""
    where, values = ("1", ()) if series_id is None else ("series_id = ?", (series_id,))
    rows = ledger.browse(
        f"SELECT at, actor, action, series_id, detail FROM audit WHERE {where}"
        " ORDER BY id DESC LIMIT ?",
        *values,
        limit,
    )
    return [AuditEntry(*row) for row in rows]
