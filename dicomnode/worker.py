"""One warm process under supervision: a crash, a hang or a memory overrun costs one call."""

import mmap
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from dicomnode.children import Child, connect_to_parent

__all__ = ["Terms", "Worker", "WorkerLost"]

_WATCH_EVERY_S = 0.2
_START_LIMIT_S = 300.0  # imports from a cold disk, and loading the models


class WorkerLost(Exception):
    """The process that ran a call died or was stopped. The message holds no patient data."""


@dataclass(frozen=True)
class Terms:
    time_limit_s: float
    memory_limit_bytes: int | None
    initializer: bytes  # a pickled callable, or None


class Worker:
    """For one thread at a time; `kill` is for any."""

    _warm: bool

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._killed = False
        self._start()

    def run(self, call: bytes) -> object:
        """Return or raise what the pickled callable does."""
        if self._child.process.poll() is not None:  # while idle: no fault of this call
            self._replace()
        try:
            if not self._warm:
                self._answer(max(self.terms.time_limit_s, _START_LIMIT_S))
                self._warm = True
            self._child.pipe.send_bytes(call)
            failed, value = self._answer(self.terms.time_limit_s)
        except EOFError, OSError:
            self._child.process.kill()
            ending = _ending(self._child.process.wait())
            self._replace()
            raise WorkerLost(f"The worker process {ending}.") from None
        except WorkerLost:
            self._replace()
            raise
        if failed and isinstance(value, BaseException):
            raise value
        return value

    def kill(self) -> None:
        self._killed = True
        self._child.process.kill()

    def close(self) -> None:
        self._killed = True
        self._child.close()

    def _start(self) -> None:
        self._child = Child(__name__)
        self._warm = False
        with suppress(OSError):  # it has died already, which `run` will find
            self._child.pipe.send_bytes(self.terms.initializer)

    def _replace(self) -> None:
        self._child.close()
        if not self._killed:
            self._start()

    def _answer(self, time_limit_s: float) -> tuple[bool, object]:
        deadline = time.monotonic() + time_limit_s
        limit = self.terms.memory_limit_bytes
        while not self._child.pipe.poll(_WATCH_EVERY_S):
            if self._killed:
                raise WorkerLost("The worker process was stopped.")
            if time.monotonic() > deadline:
                raise WorkerLost(f"The job ran past its limit of {time_limit_s:g} s.")
            if limit and _resident_bytes(self._child.process.pid) > limit:
                raise WorkerLost(f"The job used more than its {limit / 2**30:.1f} GiB of memory.")
        return self._child.pipe.recv()


def _resident_bytes(pid: int) -> int:
    """0 where there is no /proc."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    return f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"


def _serve(pipe: Connection) -> None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("500")  # the kernel takes us, not the listener
    with suppress(Exception):  # the first job will meet the same trouble, and report it
        initializer: Callable[[], None] | None = pipe.recv()
        if initializer:
            initializer()
    with suppress(EOFError, ConnectionError):
        pipe.send((False, None))
        while True:
            pipe.send(_attempt(pipe.recv_bytes()))


def _attempt(call: bytes) -> tuple[bool, object]:
    try:
        return False, pickle.loads(call)()
    except Exception as error:
        return True, error


if __name__ == "__main__":
    _serve(connect_to_parent())
