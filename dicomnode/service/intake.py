"""Take in one instance, whichever way it came. When `receive` returns, it is safe to say so."""

import hashlib
import json
import sqlite3
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from dicomnode.reading import Header, read_dataset, why_ineligible
from dicomnode.reading.limits import MAX_SLICES
from dicomnode.service.folder import DataFolder
from dicomnode.service.ledger import Ledger, Origin, Series
from dicomnode.service.logs import log_fault
from dicomnode.service.metrics import Metrics
from dicomnode.service.states import FINISHED, UNDECIDED, Event, State
from dicomnode.service.worklist import searchable
from pipeline.reasons import Code, Reason, Refusal

MAX_INSTANCES = 4 * MAX_SLICES  # in one series, which may hold several phases
_MAX_TEXT = 256  # of a header value in the ledger; the standard's longest here is 194


class OutOfSpace(Exception):
    """The instance was not stored, and may be sent again later."""


class Fate(StrEnum):
    STORED = auto()
    DUPLICATE = auto()
    DROPPED = auto()


@dataclass(frozen=True)
class Sender:
    name: str  # the calling AE title, or the user
    origin: Origin
    host: str = ""

    def __str__(self) -> str:
        return f"{self.name}@{self.host}" if self.host else self.name


@dataclass(frozen=True)
class Receipt:
    series_id: int
    outcome: Fate


class Intake:
    def __init__(
        self, ledger: Ledger, folder: DataFolder, metrics: Metrics, min_free_bytes: float
    ) -> None:
        self._ledger = ledger
        self._folder = folder
        self._metrics = metrics
        self._min_free_bytes = min_free_bytes
        self._requested: Counter[str] = Counter()
        self._requesting = threading.Lock()

    def receive(self, data: bytes, sender: Sender) -> Receipt:
        """Store a Part 10 file durably, or raise Refusal or OutOfSpace."""
        try:
            receipt = self._receive(data, Header.of(read_dataset(data)), sender)
        except Refusal:
            self._metrics.instances.labels("refused").inc()
            raise
        except OutOfSpace:
            self._metrics.instances.labels("out_of_space").inc()
            raise
        except (OSError, sqlite3.OperationalError) as error:
            log_fault("cannot_store", error)
            self._metrics.instances.labels("out_of_space").inc()
            raise OutOfSpace("the node cannot write to its disk") from error
        self._metrics.instances.labels(receipt.outcome).inc()
        return receipt

    def has_room(self, size_bytes: int = 0) -> bool:
        return self._folder.free_bytes() - size_bytes >= self._min_free_bytes

    def require_room(self, size_bytes: int) -> None:
        if not self.has_room(size_bytes):
            raise OutOfSpace("the node's disk is nearly full")

    def seal(self, series_ids: Iterable[int]) -> None:
        """The sender has no more of these series, so nothing need wait."""
        with self._ledger.transaction():
            for series_id in set(series_ids):
                for series in self._ledger.family(series_id):
                    self._ledger.update(series.id, {"sealed": True, "due_at": 0})

    @contextmanager
    def requesting(self, series_uid: str) -> Iterator[None]:
        """While this lasts, that series arrives as a prior, whose results nobody asked for."""
        with self._requesting:
            self._requested[series_uid] += 1
        try:
            yield
        finally:
            with self._requesting:
                self._requested -= Counter([series_uid])

    def _receive(self, data: bytes, header: Header, sender: Sender) -> Receipt:
        if header.series_uid in self._requested:
            sender = Sender(sender.name, Origin.PRIOR, sender.host)
        identity = _identity(header)
        reason = why_ineligible(header)
        checksum = zlib.crc32(data)
        path = None
        if not reason and self._is_wanted(self._find(identity), header, checksum):
            self.require_room(len(data))
            path = self._folder.spool_file(identity, data)
        kept = False
        try:
            with self._ledger.transaction():
                series = self._find(identity) or self._register(identity, header, sender)
                # Asked again: another association may have brought the same instance meanwhile.
                is_new = bool(path or reason) and self._is_wanted(series, header, checksum)
                if is_new:
                    self._record(series, header, path, checksum)
                self._note_arrival(series, sender, is_new, reason)
            kept = is_new
        finally:
            if path and not kept:
                path.unlink()
        fate = Fate.DROPPED if reason else Fate.STORED if kept else Fate.DUPLICATE
        return Receipt(series.id, fate)

    def _find(self, identity: str) -> Series | None:
        found = self._ledger.select("identity = ? AND parent_id IS NULL", identity)
        return found[0] if found else None

    def _is_wanted(self, series: Series | None, header: Header, checksum: int) -> bool:
        if not series:
            return True
        known = self._ledger.execute(
            "SELECT checksum, path FROM instances WHERE series_id = ? AND sop_instance_uid = ?",
            series.id,
            header.sop_instance_uid,
        )
        if not known:
            if series.has_images and series.instance_count >= MAX_INSTANCES:
                raise Refusal(Code.TOO_LARGE, f"A series may have {MAX_INSTANCES} instances.")
            return True
        # A resend changes nothing, unless it may mend what was dropped or could not be read.
        ((known_checksum, path),) = known
        if known_checksum == checksum or why_ineligible(header):
            return False
        return path is None or self._was_unreadable(series)

    def _was_unreadable(self, series: Series) -> bool:
        return bool(
            self._ledger.execute(
                "SELECT 1 FROM series WHERE (id = ?1 OR parent_id = ?1) AND reason_code = ?2",
                series.id,
                Code.UNREADABLE,
            )
        )

    def _register(self, identity: str, header: Header, sender: Sender) -> Series:
        now = self._ledger.now()
        found_by = {
            "series_uid": header.series_uid,
            "study_uid": header.study_uid,
            "patient_id": header.patient_id[:_MAX_TEXT],
            "patient_name": header.patient_name[:_MAX_TEXT],
            "accession": header.accession[:_MAX_TEXT],
            "study_date": header.study_date[:_MAX_TEXT],
            "description": header.series_description[:_MAX_TEXT],
        }
        series_id = self._ledger.insert(
            "series",
            {
                **found_by,
                "search": searchable("\n".join(found_by.values())),
                "identity": identity,
                "issuer": header.issuer[:_MAX_TEXT],
                "birth_date": header.birth_date[:_MAX_TEXT],
                "study_time": header.study_time[:_MAX_TEXT],
                "modality": header.modality[:_MAX_TEXT],
                "series_number": header.series_number,
                "origin": sender.origin,
                "sender": sender.name,
                "state": State.RECEIVING,
                **dict.fromkeys(("first_received_at", "last_received_at", "changed_at"), now),
            },
        )
        self._ledger.audit(str(sender), "receive", series_id, f"series {header.series_uid}")
        return self._ledger.series(series_id)

    def _record(self, series: Series, header: Header, path: Path | None, checksum: int) -> None:
        # The file of a replaced instance is an orphan from here on, which retention removes.
        replaced = self._ledger.execute(
            "DELETE FROM instances WHERE series_id = ? AND sop_instance_uid = ? RETURNING 1",
            series.id,
            header.sop_instance_uid,
        )
        self._ledger.insert(
            "instances",
            {
                "series_id": series.id,
                "sop_instance_uid": header.sop_instance_uid,
                "path": self._folder.relative(path) if path else None,
                "checksum": checksum,
                "header": header.to_json() if path else None,
            },
        )
        is_first = not self._ledger.execute(
            "SELECT 1 FROM instances WHERE series_id = ? LIMIT 1 OFFSET 1", series.id
        )
        self._ledger.execute(
            "UPDATE series SET instance_count = ?2, has_images = has_images OR ?3"
            " WHERE id = ?1 OR parent_id = ?1",
            series.id,
            1 if is_first else series.instance_count + (not replaced),
            bool(path),
        )

    def _note_arrival(
        self, series: Series, sender: Sender, is_new: bool, dropped_for: Reason | None
    ) -> None:
        if dropped_for:
            if series.instance_count == 0:
                self._ledger.advance(series.id, Event.SKIP, dropped_for)
            return
        is_claimed = sender.origin.is_routed and not series.origin.is_routed
        if is_new and series.has_images and series.state in FINISHED:
            self._ledger.audit(str(sender), "receive", series.id, "further images")
        family = "(id = ?1 OR parent_id = ?1)"
        if is_claimed:  # it was uploaded or fetched before; now somebody wants its results
            sql = f"UPDATE series SET origin = ?2, sender = ?3 WHERE {family}"
            self._ledger.execute(sql, series.id, sender.origin, sender.name)
        if is_new or is_claimed:
            for row in self._ledger.select(
                f"{family} AND +state != ?2", series.id, State.RECEIVING
            ):
                is_mending = row.reason and row.reason.code is Code.UNREADABLE
                self._ledger.advance(row.id, Event.IMAGE, row.reason if is_mending else None)
                self._ledger.update(row.id, {"forced": False, "attempts": 0, "due_at": 0})
        self._ledger.execute(
            "UPDATE series SET last_received_at = ?2, sealed = sealed AND NOT ?3"
            f" WHERE {family} AND +state IN (?4, ?5)",
            series.id,
            self._ledger.now(),
            is_new or is_claimed,
            *UNDECIDED,
        )


def _identity(header: Header) -> str:
    """Images that share a series UID but not a patient or study are never put together."""
    parts = (header.patient_id, header.issuer, header.study_uid, header.series_uid)
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
