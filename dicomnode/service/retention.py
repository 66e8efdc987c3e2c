"""Delete what has had its time, and never what a delivery or a review still needs.

The ledger forgets a file before the file goes, so a crash in between leaves only an orphan.
"""

import shutil
import time
from pathlib import Path

from dicomnode.results.objects import FINDINGS_FILE, STORE_FILE
from dicomnode.service import outbox
from dicomnode.service.folder import DataFolder
from dicomnode.service.ledger import NODE, Ledger, marks
from dicomnode.service.logs import log
from dicomnode.service.settings import DAY_S, NodeSettings
from dicomnode.service.states import FINISHED, DeliveryState
from dicomnode.service.worklist import Delivery, revisions

_MIN_ORPHAN_AGE_S = 3600  # a younger file may be about to enter the ledger
_SWEEP_EVERY_S = DAY_S
# Of the row `owner` and its further acquisitions: none is unfinished, recent or awaited.
_AT_REST = f"""owner.parent_id IS NULL AND NOT EXISTS (
    SELECT 1 FROM series AS member WHERE (member.id = owner.id OR member.parent_id = owner.id) AND (
        member.changed_at > ?1
        OR member.state NOT IN {tuple(map(str, sorted(FINISHED)))}
        OR EXISTS (
            SELECT 1 FROM deliveries
            WHERE series_id = member.id AND +state IN {tuple(map(str, outbox.AWAITED))})))"""
_HAS_INSTANCES = "EXISTS (SELECT 1 FROM instances WHERE series_id = owner.id)"
_IS_REVIEWED = """EXISTS (SELECT 1 FROM series
    WHERE (id = owner.id OR parent_id = owner.id) AND reviewer IS NOT NULL)"""
_HAS_OBJECTS = """owner.id IN (SELECT coalesce(parent_id, id)
    FROM revisions JOIN series ON id = series_id WHERE has_objects)"""


class Retention:
    def __init__(self, settings: NodeSettings, ledger: Ledger, folder: DataFolder) -> None:
        self._settings = settings
        self._ledger = ledger
        self._folder = folder
        self._swept_at = -float("inf")
        # It reads the whole worklist, so it runs no more often than its shortest time needs.
        shortest_s = min(settings.storage.images_days, settings.storage.results_days) * DAY_S
        self.interval_s = min(max(shortest_s / 10, 1), 3600)

    def tick(self) -> None:
        storage = self._settings.storage
        self._expire_stranded()
        record_days = max(storage.results_days, storage.priors_days)
        for days, holds, delete in (
            (storage.images_days, f"{_HAS_INSTANCES} AND NOT {_IS_REVIEWED}", self._delete_images),
            (max(storage.images_days, storage.reviewed_days), _HAS_INSTANCES, self._delete_images),
            (storage.results_days, _HAS_OBJECTS, self._delete_objects),
            (record_days, f"NOT {_HAS_INSTANCES}", self._delete_record),
        ):
            before = self._ledger.now() - days * DAY_S
            sql = (
                f"SELECT id FROM series AS owner WHERE changed_at <= ?1 AND {holds} AND {_AT_REST}"
            )
            for (owner_id,) in self._ledger.browse(sql, before):
                with self._ledger.transaction():
                    is_at_rest = self._ledger.execute(f"{sql} AND id = ?2", before, owner_id)
                    doomed = delete(owner_id) if is_at_rest else []
                self._remove(doomed)
        before = self._ledger.now() - storage.audit_days * DAY_S
        self._ledger.execute("DELETE FROM audit WHERE at < ?", before)
        if self._ledger.now() - self._swept_at >= _SWEEP_EVERY_S:
            self._sweep()
            self._swept_at = self._ledger.now()

    def _delete_images(self, owner_id: int) -> list[Path]:
        rows = self._ledger.execute(
            "DELETE FROM instances WHERE series_id = ? RETURNING path", owner_id
        )
        for series in self._ledger.family(owner_id):
            self._ledger.update(series.id, {"has_images": False})
        paths = [self._folder.root / path for (path,) in rows if path]
        if paths:
            self._ledger.audit(NODE, "delete", owner_id, f"{len(paths)} images")
            log("images_deleted", series=owner_id, count=len(paths))
        return paths

    def _delete_objects(self, owner_id: int) -> list[Path]:
        """All of the results but what makes them a prior."""
        paths = []
        for series in self._ledger.family(owner_id):
            for revision in revisions(self._ledger, series.id):
                paths += [
                    path
                    for path in revision.folder.glob("*")
                    if path.name not in {FINDINGS_FILE, STORE_FILE}
                ]
            self._ledger.execute(
                "UPDATE revisions SET has_objects = 0, objects = '[]' WHERE series_id = ?",
                series.id,
            )
        self._ledger.audit(NODE, "delete", owner_id, "result objects")
        return paths

    def _delete_record(self, owner_id: int) -> list[Path]:
        family = self._ledger.family(owner_id)
        folders = [each.folder for series in family for each in revisions(self._ledger, series.id)]
        self._ledger.execute("DELETE FROM series WHERE id = ?", owner_id)
        self._ledger.audit(NODE, "delete", owner_id, "findings and worklist entry")
        return folders

    def _expire_stranded(self) -> None:
        """No courier tries what is owed to a destination that has left the configuration."""
        rows = self._ledger.execute(
            f"SELECT * FROM deliveries WHERE state IN ({marks(2)}) AND queued_at < ?"
            " AND destination NOT IN (SELECT name FROM destinations)",
            DeliveryState.PENDING,
            DeliveryState.COMMITTING,
            self._ledger.now() - self._settings.delivery.retry_days * DAY_S,
        )
        for row in rows:
            delivery = Delivery.of(row, self._folder.root)
            outbox.conclude(
                self._ledger, delivery, DeliveryState.EXPIRED, "it is no longer a destination"
            )

    def _sweep(self) -> None:
        """Remove what a crash left unrecorded, once it is as old as images may get."""
        root, ledger = self._folder.root, self._ledger
        age_s = max(self._settings.storage.images_days * DAY_S, _MIN_ORPHAN_AGE_S)
        orphans = {*self._folder.results.iterdir()} - {
            root / folder for (folder,) in ledger.browse("SELECT folder FROM revisions")
        }
        for folder in self._folder.spool.iterdir():
            rows = ledger.browse(
                "SELECT path FROM instances JOIN series ON id = series_id"
                " WHERE identity = ? AND parent_id IS NULL AND path IS NOT NULL",
                folder.name,
            )
            orphans |= {*folder.glob("*")} - {root / path for (path,) in rows}
        self._remove([p for p in orphans if p.exists() and time.time() - p.stat().st_mtime > age_s])

    def _remove(self, paths: list[Path]) -> None:
        for path in paths:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths if path.parent.parent == self._folder.spool}:
            self._folder.remove_if_empty(folder)
