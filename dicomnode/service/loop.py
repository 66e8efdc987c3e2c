"""A thread that does one thing over and over, and outlives its errors."""

import threading
from collections.abc import Callable

from dicomnode.service.logs import log_fault

_PAUSE_AFTER_ERROR_S = 2
_JOIN_S = 2  # longer means that a peer hangs, and the ledger already knows what is owed to it


class Loop:
    def __init__(
        self, name: str, tick: Callable[[], None], interval_s: float, stopping: threading.Event
    ) -> None:
        self.name = name
        self.is_failing = False
        self._thread = threading.Thread(
            target=self._run, args=(tick, interval_s, stopping), name=name, daemon=True
        )
        self._thread.start()

    def join(self) -> None:
        self._thread.join(_JOIN_S)

    def _run(self, tick: Callable[[], None], interval_s: float, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                tick()
            except Exception as error:
                if not self.is_failing:
                    log_fault("loop_failing", error, loop=self.name)
                self.is_failing = True
            else:
                self.is_failing = False
            stopping.wait(_PAUSE_AFTER_ERROR_S if self.is_failing else interval_s)
