"""The node: its parts, put together, started and drained."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dicomnode.job import Outcome
from dicomnode.reading import Stack
from dicomnode.service import routing
from dicomnode.service.acquisitions import Acquisitions
from dicomnode.service.actions import can_review
from dicomnode.service.analyses import Analyses, Analyst
from dicomnode.service.courier import Courier
from dicomnode.service.folder import DataFolder
from dicomnode.service.intake import Intake
from dicomnode.service.ledger import NODE, Clock, Ledger, Series
from dicomnode.service.listener import Listener
from dicomnode.service.logs import log
from dicomnode.service.loop import Loop
from dicomnode.service.metrics import Metrics
from dicomnode.service.pacs import Pacs
from dicomnode.service.priors import Priors
from dicomnode.service.publishing import Draft, Publisher
from dicomnode.service.retention import Retention
from dicomnode.service.scheduler import Scheduler
from dicomnode.service.settings import MB, NodeSettings
from dicomnode.service.states import DeliveryState, Event, NotAllowed, State
from dicomnode.service.worklist import Cause, revisions

if TYPE_CHECKING:
    from dicomnode.results import Record

_TICK_S = 0.1
# Together under systemd's default of 90 s. What does not finish is done at the next start.
_DRAIN_SENDERS_S, _DRAIN_JOBS_S, _DRAIN_DELIVERIES_S = 10, 60, 10
_PACS_THREADS = 2  # for counts, and as many for priors


class Node:
    """Takes the data folder when made, and runs while it is entered as a context."""

    def __init__(
        self, settings: NodeSettings, *, analyst: Analyst | None = None, clock: Clock = time.time
    ) -> None:
        routing.require_known_keywords(settings.rules)
        self.settings = settings
        self._stopping = threading.Event()
        self._listener: Listener | None = None
        self._loops: list[Loop] = []
        with ExitStack() as parts:
            self.folder = folder = DataFolder(settings.data_dir)
            parts.callback(folder.close)
            self.ledger = ledger = Ledger(folder.root, clock)
            parts.callback(ledger.close)
            self._recover()
            self.metrics = metrics = Metrics(ledger, folder)
            self.intake = Intake(ledger, folder, metrics, settings.storage.min_free_mb * MB)
            counts, fetches = (ThreadPoolExecutor(_PACS_THREADS, "pacs") for _ in range(2))
            for pool in (counts, fetches):
                parts.callback(pool.shutdown, wait=False, cancel_futures=True)
            pacs = Pacs(settings.dicom.ae_title, settings.pacs) if settings.pacs else None
            priors = Priors(ledger, self.intake, pacs, fetches)
            self._acquisitions = acquisitions = Acquisitions(ledger)
            self._publisher = publisher = Publisher(settings, ledger, folder)
            self._analyses = analyses = Analyses(
                settings, analyst or Analyst(), ledger, folder, metrics, acquisitions, priors
            )
            parts.callback(analyses.close)
            self.scheduler = Scheduler(
                settings, ledger, acquisitions, analyses, publisher, priors, pacs, counts
            )
            self.couriers = [
                Courier(name, settings, ledger, metrics, self._stopping)
                for name in settings.destinations
            ]
            self.retention = Retention(settings, ledger, folder)
            self._parts = parts.pop_all()

    def listen(self) -> int:
        """Open the DICOM port, and return its number."""
        dicom = self.settings.dicom
        try:
            self._listener = Listener(dicom, self.intake, self.ledger, self.metrics)
        except OSError as error:
            raise OSError(f"DICOM port {dicom.host}:{dicom.port}: {error.strerror}") from None
        self.scheduler.open_series = self._listener.open_series
        return self._listener.port

    def __enter__(self) -> Self:
        try:
            self.port = self.listen()
        except BaseException:
            self.close()
            raise
        self._loops = [
            Loop("scheduler", self.scheduler.tick, _TICK_S, self._stopping),
            Loop("retention", self.retention.tick, self.retention.interval_s, self._stopping),
            *(
                Loop(f"delivery to {c.name}", c.tick, _TICK_S, self._stopping)
                for c in self.couriers
            ),
        ]
        log("started", ae_title=self.settings.dicom.ae_title, port=self.port)
        return self

    def __exit__(self, *_: object) -> None:
        """Drain: let senders finish, finish the running jobs, and deliver their results."""
        log("draining")
        self.scheduler.is_draining = True
        self._stop_listening(_DRAIN_SENDERS_S)
        _wait_until(self._has_no_running_job, _DRAIN_JOBS_S)
        _wait_until(self._has_nothing_to_send, _DRAIN_DELIVERIES_S)
        self.close()
        log("stopped")

    def close(self) -> None:
        """Stop at once. Nothing that was acknowledged depends on a drain."""
        self._stop_listening(0)
        self._stopping.set()
        for loop in self._loops:
            loop.join()
        self._parts.close()

    def problems(self) -> tuple[str, ...]:
        """A destination that is down is the metrics' business: restarting the node cannot help."""
        problems = [f"{loop.name} is failing" for loop in self._loops if loop.is_failing]
        if not (self._listener and self._listener.thread.is_alive()):
            problems.append("the DICOM port is closed")
        if self._analyses.is_out_of_order:
            problems.append("no worker can be reached")
        if not self.intake.has_room():
            problems.append("the disk is nearly full")
        return tuple(problems)

    def stack(self, series_id: int) -> Stack:
        series = self.ledger.series(series_id)
        stack = self._acquisitions.stack_of(series)
        latest = revisions(self.ledger, series_id)[-1:]
        if not stack or any(len(stack.slices) < revision.slice_count for revision in latest):
            raise NotAllowed(f"the node no longer holds the images of series {series_id}")
        return stack

    def submit_review(
        self, series_id: int, *, based_on: int, reviewer: str, write: Callable[[Path], Record]
    ) -> int:
        """Publish the results that `write` puts in a folder, and return their revision number."""
        self._reviewable(series_id, based_on)
        folder = self.folder.new_work_folder()
        draft = Draft(
            stack=self.stack(series_id),
            folder=folder,
            revision=based_on + 1,
            cause=Cause.REVIEW,
            outcome=Outcome.of(write(folder), folder),
            reviewer=reviewer,
        )
        self._publisher.secure(draft)
        with self.ledger.transaction():
            self._publisher.publish(self._reviewable(series_id, based_on), draft)
        return draft.revision

    def _reviewable(self, series_id: int, based_on: int) -> Series:
        series = self.ledger.series(series_id)
        if series.revision != based_on:
            raise NotAllowed(f"revision {series.revision} has replaced the one under review")
        if not can_review(series):
            what = f"is {series.state}" if series.has_images else "has no images any more"
            raise NotAllowed(f"cannot review a series that {what}")
        return series

    def _recover(self) -> None:
        """Take up what the last run left, however it ended."""
        ledger = self.ledger
        with ledger.transaction():
            for series in ledger.select("state = ?", State.ANALYSING):
                ledger.advance(series.id, Event.INTERRUPT, series.reason)
            ledger.execute("UPDATE series SET due_at = 0 WHERE state = ?", State.WAITING)
            # A commitment report may have come while nobody was listening.
            ledger.execute(
                "UPDATE deliveries SET due_at = ? WHERE state IN (?, ?)",
                ledger.now(),
                DeliveryState.PENDING,
                DeliveryState.COMMITTING,
            )
            ledger.execute("DELETE FROM destinations")
            for name in self.settings.destinations:
                ledger.insert("destinations", {"name": name})
            ledger.audit(NODE, "start")

    def _stop_listening(self, grace_s: float) -> None:
        if listener := self._listener:
            self._listener = None
            listener.stop(grace_s)

    def _has_no_running_job(self) -> bool:
        just_ended = "state = ? AND due_at = 0 AND reason_code IS NULL"
        return not self.ledger.select(f"state = ? OR {just_ended}", State.ANALYSING, State.WAITING)

    def _has_nothing_to_send(self) -> bool:
        return not self.ledger.execute(
            "SELECT 1 FROM deliveries JOIN destinations ON name = destination"
            " WHERE state = ? AND due_at <= ? LIMIT 1",
            DeliveryState.PENDING,
            self.ledger.now(),
        )


def _wait_until(is_so: Callable[[], bool], limit_s: float) -> None:
    deadline = time.monotonic() + limit_s
    while not is_so() and time.monotonic() < deadline:
        time.sleep(_TICK_S)
