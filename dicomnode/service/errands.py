"""Questions to the PACS run in the background, so that a slow one holds up no other series."""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future

from dicomnode.service.dialing import Unreachable
from dicomnode.service.logs import log, log_fault
from dicomnode.service.tls import BadCertificate


class Errands[T]:
    """At most one errand for each series. Its answer is None if the PACS gave none."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._errands: dict[int, tuple[Hashable, Future[T | None]]] = {}

    def ask(self, series_id: int, question: Hashable, errand: Callable[[], T]) -> Future[T | None]:
        """Start the errand, unless the same question has been asked for this series."""
        if series_id not in self._errands or self._errands[series_id][0] != question:
            self.forget(series_id)
            self._errands[series_id] = question, self._executor.submit(_run, series_id, errand)
        return self._errands[series_id][1]

    def forget(self, series_id: int) -> None:
        if errand := self._errands.pop(series_id, None):
            errand[1].cancel()


def _run[T](series_id: int, errand: Callable[[], T]) -> T | None:
    try:
        return errand()
    except (Unreachable, BadCertificate) as error:
        log("pacs_query_failed", logging.WARNING, series=series_id, cause=str(error))
    except Exception as error:
        log_fault("pacs_query_failed", error, series=series_id)
    return None
