"""Where the console decodes, draws and unpacks, so that a bad file cannot take the node down."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor

from starlette.exceptions import HTTPException

from dicomnode.executors import make_executor
from dicomnode.service.ledger import Clock
from dicomnode.service.settings import MB, AnalysisSettings

MAX_WAITING = 12  # each holds one of the server's 40 threads, and /healthz needs one too
IDLE_S = 900


class SideProcess:
    """Starts with its first call, and gives its memory back when it has been idle."""

    def __init__(
        self, limits: AnalysisSettings, clock: Clock, warm_up: Callable[[], None] | None = None
    ) -> None:
        self._limits = limits
        self._now = clock
        self._warm_up = warm_up
        self._executor: Executor | None = None
        self._waiting = 0
        self._used_at = clock()
        self._lock = threading.RLock()

    def start(self) -> Executor:
        with self._lock:
            self._used_at = self._now()
            self._executor = self._executor or make_executor(
                workers=1,
                time_limit_s=self._limits.timeout_seconds,
                memory_limit_bytes=int(self._limits.max_memory_mb * MB),
                initializer=self._warm_up,
            )
            return self._executor

    def call[**Arguments, Answer](
        self, task: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Answer:
        """Raises what the task does, or WorkerLost."""
        with self._lock:
            if self._waiting >= MAX_WAITING:
                raise HTTPException(503, "The console is busy. Try again.", {"Retry-After": "2"})
            future = self.start().submit(task, *args, **kwargs)
            self._waiting += 1
        try:
            return future.result()
        finally:
            with self._lock:
                self._waiting -= 1
                self._used_at = self._now()

    def stop_if_idle(self) -> None:
        with self._lock:
            if not self._waiting and self._now() - self._used_at > IDLE_S:
                self.stop()

    def stop(self) -> None:
        with self._lock:
            if self._executor:
                self._executor.shutdown(wait=False, cancel_futures=True)
            self._executor = None
