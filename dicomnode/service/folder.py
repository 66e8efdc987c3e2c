"""The data folder: its layout, its lock, and writes that survive a power cut."""

import fcntl
import os
import secrets
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from dicomnode.service.ledger import FILE_NAME

_OWNER_ONLY_FOLDER = 0o700
_OWNER_ONLY_FILE = 0o600


class FolderInUse(Exception):
    """Another node holds the data folder, or something else has its files there."""


class DataFolder:
    """Held by one node at a time. The kernel drops the lock when the process ends in any way."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.spool = root / "spool"
        self.results = root / "results"
        self.work = root / "work"
        self._folders = threading.Lock()  # keeps a folder from being removed as it gets a file
        ours = (self.spool, self.results, self.work)
        taken = [folder for folder in ours if any(folder.glob("*"))]
        if taken and not (root / FILE_NAME).exists():  # the node deletes from these
            raise FolderInUse(f"{taken[0]} holds files that no ledger knows: use another folder")
        root.mkdir(_OWNER_ONLY_FOLDER, parents=True, exist_ok=True)
        self._lock = os.open(root / "lock", os.O_CREAT | os.O_RDWR, _OWNER_ONLY_FILE)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise FolderInUse(f"another node is running on {root}") from None
        shutil.rmtree(self.work, ignore_errors=True)
        for folder in ours:
            folder.mkdir(_OWNER_ONLY_FOLDER, exist_ok=True)
        _sync(root)

    def close(self) -> None:
        os.close(self._lock)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free

    def relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def spool_file(self, identity: str, data: bytes) -> Path:
        """Store an instance durably. No part of its path comes from the wire.

        The name is new, so no file is ever overwritten, and it counts once the ledger names it.
        """
        path = self.spool / identity / f"{secrets.token_hex(10)}.dcm"
        with self._folders:
            if not path.parent.exists():
                path.parent.mkdir(_OWNER_ONLY_FOLDER)
                _sync(self.spool)
            handle = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY_FILE)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(handle)
            _sync(path.parent)
        except OSError:
            path.unlink()
            raise
        return path

    def remove_if_empty(self, folder: Path) -> None:
        with self._folders, suppress(OSError):
            folder.rmdir()

    def new_work_folder(self) -> Path:
        """A path that does not exist yet, for a job to write its results to."""
        return self.work / secrets.token_hex(10)

    def keep_results(self, work: Path) -> Path:
        """Move a job's folder among the results, durably. Safe to repeat."""
        kept = self.results / work.name
        if not kept.exists():
            for path in [*work.rglob("*"), work]:
                path.chmod(_OWNER_ONLY_FOLDER if path.is_dir() else _OWNER_ONLY_FILE)
                _sync(path)
            work.rename(kept)
        _sync(self.results)
        return kept


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
