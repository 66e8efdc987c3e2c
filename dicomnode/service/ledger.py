"""The one source of truth after a crash: SQLite, shared by the node's threads and by `jobs`."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Self

from dicomnode.service.logs import log
from dicomnode.service.migrations import MIGRATIONS
from dicomnode.service.states import Event, State, after
from pipeline.reasons import Code, Reason

FILE_NAME = "ledger.sqlite"
NODE = "node"  # the actor of what nobody asked for

Clock = Callable[[], float]
Value = str | int | float | None


class LedgerTooNew(Exception):
    """A later version of the node wrote this ledger."""


class NoSuchSeries(LookupError):
    pass


class Origin(StrEnum):
    DICOM = auto()
    STOW = auto()
    UPLOAD = auto()  # dropped on the console
    PRIOR = auto()  # fetched from the PACS for a comparison

    @property
    def is_routed(self) -> bool:
        """Whether somebody sent it in order to get results back."""
        return self in {Origin.DICOM, Origin.STOW}


@dataclass(frozen=True)
class Series:
    """A row of the ledger. A series that holds several acquisitions has a row for each."""

    id: int
    parent_id: int | None
    anchor: str | None
    part: str
    series_uid: str
    study_uid: str
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str
    accession: str
    study_date: str  # as DICOM writes it
    study_time: str
    modality: str
    series_number: int | None
    description: str
    origin: Origin
    sender: str
    state: State
    reason: Reason | None  # why it is waiting, skipped or failed
    instance_count: int
    has_images: bool
    sealed: bool
    forced: bool
    attempts: int
    first_received_at: float
    last_received_at: float
    changed_at: float
    started_at: float | None
    analysed_at: float | None
    revision: int  # the latest; 0 if there is none
    reviewer: str | None
    node_count: int | None
    enlarged_count: int | None
    mass_count: int | None
    largest_short_axis_mm: float | None
    warnings: tuple[Code, ...]

    @property
    def owner_id(self) -> int:
        """The row that the instances belong to."""
        return self.parent_id or self.id

    @classmethod
    def of(cls, row: sqlite3.Row) -> Self:
        values = dict(row) | {
            "origin": Origin(row["origin"]),
            "state": State(row["state"]),
            "reason": reason_of(row),
            "warnings": tuple(map(Code, row["warnings"].split())),
            **{flag: bool(row[flag]) for flag in ("has_images", "sealed", "forced")},
        }
        return cls(*map(values.__getitem__, cls.__dataclass_fields__))  # type: ignore[arg-type]


def reason_of(row: sqlite3.Row) -> Reason | None:
    return Reason(Code(row["reason_code"]), row["reason_message"]) if row["reason_code"] else None


def reason_columns(reason: Reason | None) -> dict[str, Value]:
    return {
        "reason_code": reason.code if reason else None,
        "reason_message": reason.message if reason else None,
    }


class Ledger:
    def __init__(self, root: Path, clock: Clock = time.time) -> None:
        self.root = root
        self.now = clock
        path = root / FILE_NAME
        if not path.exists():
            path.touch(0o600)  # SQLite gives its journal the same mode
        self._writer, self._writing = _connect(path), threading.RLock()
        self._writer.execute("PRAGMA journal_mode = WAL")
        self._migrate()
        # A slow search on a connection of its own delays no acknowledgement.
        self._reader, self._reading = _connect(path), threading.Lock()
        self._reader.execute("PRAGMA query_only = ON")

    def close(self) -> None:
        with self._reading, self._writing:
            self._reader.close()
            self._writer.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on disk when it ends. An inner one joins the outer."""
        with self._writing:
            if self._writer.in_transaction:
                yield
                return
            self._writer.execute("BEGIN IMMEDIATE")
            try:
                yield
                self._writer.commit()
            finally:
                self._writer.rollback()

    def execute(self, sql: str, *values: Value) -> list[sqlite3.Row]:
        with self._writing:
            return self._writer.execute(sql, values).fetchall()

    def browse(self, sql: str, *values: Value) -> list[sqlite3.Row]:
        """Read what is committed, without holding up the node."""
        with self._reading:
            return self._reader.execute(sql, values).fetchall()

    def insert(self, table: str, columns: dict[str, Value]) -> int:
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks(len(columns))})"
        with self._writing:
            return self._writer.execute(sql, tuple(columns.values())).lastrowid or 0

    def select(self, where: str, *values: Value) -> list[Series]:
        return [
            Series.of(row) for row in self.execute(f"SELECT * FROM series WHERE {where}", *values)
        ]

    def series(self, series_id: int) -> Series:
        # SQLite cannot hold a larger number, and says so with an OverflowError.
        if abs(series_id) >= 2**63 or not (found := self.select("id = ?", series_id)):
            raise NoSuchSeries(f"there is no series {series_id}")
        return found[0]

    def family(self, owner_id: int) -> list[Series]:
        return self.select("id = ?1 OR parent_id = ?1 ORDER BY id", owner_id)

    def update(self, series_id: int, columns: dict[str, Value]) -> None:
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self.execute(f"UPDATE series SET {assignments} WHERE id = ?", *columns.values(), series_id)

    def advance(self, series_id: int, event: Event, reason: Reason | None = None) -> None:
        """Take a series to its next state, or raise NotAllowed."""
        with self.transaction():
            series = self.series(series_id)
            state = after(series.state, event)
            if (state, reason) == (series.state, series.reason):
                return
            self.update(
                series_id, {"state": state, "changed_at": self.now(), **reason_columns(reason)}
            )
            log("series_" + state, series=series_id, reason=reason.code if reason else None)

    def audit(
        self, actor: str, action: str, series_id: int | None = None, detail: str = ""
    ) -> None:
        entry = {"actor": actor, "action": action, "series_id": series_id, "detail": detail}
        self.insert("audit", {"at": self.now(), **entry})

    def _migrate(self) -> None:
        if self._version() == len(MIGRATIONS):
            return
        with self.transaction():
            if (version := self._version()) > len(MIGRATIONS):
                raise LedgerTooNew(
                    f"the ledger in {self.root} has version {version}, and this Mediastinode "
                    f"knows {len(MIGRATIONS)}: install a newer one"
                )
            for script in MIGRATIONS[version:]:
                # executescript would commit, and so leave half a schema after a crash.
                for statement in script.split(";\n"):
                    self.execute(statement)
            self.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        return self.execute("PRAGMA user_version")[0][0]


def marks(count: int) -> str:
    return ", ".join("?" * count)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection
