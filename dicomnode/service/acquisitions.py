"""Match the ledger's rows with the stacks of slices that their instances make."""

import threading
from dataclasses import dataclass
from functools import lru_cache

from dicomnode.reading import Header, Instance, Stack, find_stacks, why_unusable
from dicomnode.service.ledger import Ledger, Series
from dicomnode.service.states import UNDECIDED, State

_SHARED_COLUMNS = (
    "identity, series_uid, study_uid, patient_id, issuer, patient_name, birth_date, accession, "
    "study_date, study_time, modality, series_number, description, search, origin, sender, "
    "instance_count, has_images, sealed, first_received_at, last_received_at, changed_at"
)
_CACHED_SERIES = 16  # of one or two studies, which are compared with each other


@dataclass(frozen=True)
class Acquisition:
    series: Series
    stack: Stack


class Acquisitions:
    """Most series are one stack. Each further one, such as a contrast phase, gets its own row."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._find_stacks = lru_cache(_CACHED_SERIES)(self._read_stacks)
        self._lock = threading.Lock()

    def stack_of(self, series: Series) -> Stack | None:
        """None if its images are gone, or have turned out to be part of another row's stack."""
        pairs = self._pairs(series.owner_id)
        return next((stack for row, stack in pairs if row and row.id == series.id), None)

    def allot(self, series: Series) -> None:
        """Give every stack of this series a row. For a series that has gone quiet."""
        pairs = self._pairs(series.owner_id)
        with self._ledger.transaction():
            for row, stack in pairs:
                anchor = row.anchor if row and row.anchor else _anchors(stack)[0]
                if not row or (row.anchor, row.part) != (anchor, stack.part):
                    row_id = row.id if row else self._add_row(series.owner_id)
                    self._ledger.update(row_id, {"anchor": anchor, "part": stack.part})

    def rivals(self, series: Series) -> list[Acquisition]:
        """The study's other usable stacks, but for those whose results would not be sent."""
        owners = self._ledger.select(
            "study_uid = ? AND patient_id = ? AND parent_id IS NULL AND has_images",
            series.study_uid,
            series.patient_id,
        )
        return [
            Acquisition(row or owner, stack)
            for owner in owners
            if owner.origin.is_routed or not series.origin.is_routed
            for row, stack in self._pairs(owner.id)
            if (row.id != series.id if row else owner.state in UNDECIDED)
            and not why_unusable(stack)
        ]

    def _pairs(self, owner_id: int) -> list[tuple[Series | None, Stack]]:
        fingerprint = self._ledger.execute(
            "SELECT count(*), total(checksum), max(path) FROM instances WHERE series_id = ?",
            owner_id,
        )
        with self._lock:
            stacks = self._find_stacks(owner_id, tuple(fingerprint[0]))
        rows = self._ledger.family(owner_id)
        anchors = [set(_anchors(stack)) for stack in stacks]
        # New rows, and those whose slice retention took, go to the stacks that have none.
        spare = (row for row in rows if not any(row.anchor in each for each in anchors))
        return [
            (next((row for row in rows if row.anchor in own), None) or next(spare, None), stack)
            for stack, own in zip(stacks, anchors, strict=True)
        ]

    def _read_stacks(self, owner_id: int, _fingerprint: tuple[object, ...]) -> list[Stack]:
        rows = self._ledger.execute(
            "SELECT path, header FROM instances WHERE series_id = ? AND path IS NOT NULL", owner_id
        )
        root = self._ledger.root
        stacks = find_stacks(Instance(root / path, Header.from_json(text)) for path, text in rows)
        return sorted(stacks, key=lambda stack: -len(stack.slices))

    def _add_row(self, owner_id: int) -> int:
        return self._ledger.execute(
            f"INSERT INTO series (parent_id, state, {_SHARED_COLUMNS})"
            f" SELECT id, ?, {_SHARED_COLUMNS} FROM series WHERE id = ? RETURNING id",
            State.RECEIVING,
            owner_id,
        )[0][0]


def _anchors(stack: Stack) -> list[str]:
    return [f"{image.header.sop_instance_uid}/{image.frame}" for image in stack.slices]
