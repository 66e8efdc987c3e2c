"""Run queued series on the executor. Workers hold no state: the ledger owns every retry."""

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial

from dicomnode.executors import WorkerLost, make_executor
from dicomnode.job import Job, Outcome, Status, fail_job, run_job, warm_up
from dicomnode.reading import Stack, supersedes
from dicomnode.service.acquisitions import Acquisitions
from dicomnode.service.folder import DataFolder
from dicomnode.service.ledger import Ledger, Series
from dicomnode.service.logs import log
from dicomnode.service.metrics import Metrics
from dicomnode.service.priors import Priors
from dicomnode.service.publishing import Draft
from dicomnode.service.settings import MB, AnalysisSettings, NodeSettings
from dicomnode.service.states import WITH_RESULTS, Event, State
from dicomnode.service.worklist import Cause, Revision, revisions
from pipeline.reasons import Code, Reason

_ATTEMPTS = 2  # a lost worker may be the machine's fault, but not twice
_ROOM_FOR_RESULTS_MB = 256
_PAUSE_S = 30  # before a cluster that was down is tried again


def start_workers(settings: AnalysisSettings) -> Executor:
    return make_executor(
        workers=settings.workers,
        cluster=settings.scheduler,
        time_limit_s=settings.timeout_seconds,
        memory_limit_bytes=int(settings.max_memory_mb * MB),
        initializer=partial(warm_up, settings.options()),
    )


@dataclass(frozen=True)
class Analyst:
    """The work and where it runs. Tests and the fault run put cheap work in its place."""

    run: Callable[[Job], Outcome] = run_job
    fail: Callable[[Job, Reason], Outcome] = fail_job
    start_executor: Callable[[AnalysisSettings], Executor] = start_workers


@dataclass(frozen=True)
class _Task:
    job: Job
    stack: Stack
    cause: Cause
    failure: Reason | None  # if so, the job only draws the "not analysed" picture
    future: Future[Outcome]


class Analyses:
    def __init__(
        self,
        settings: NodeSettings,
        analyst: Analyst,
        ledger: Ledger,
        folder: DataFolder,
        metrics: Metrics,
        acquisitions: Acquisitions,
        priors: Priors,
    ) -> None:
        self._settings = settings
        self._analyst = analyst
        self._ledger = ledger
        self._folder = folder
        self._metrics = metrics
        self._acquisitions = acquisitions
        self._priors = priors
        self._executor = analyst.start_executor(settings.analysis)
        self._tasks: dict[int, _Task] = {}
        self._paused_until = 0.0
        self.is_out_of_order = False
        self.drafts: dict[int, Draft] = {}

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)

    def startable(self) -> list[Series]:
        free = self._settings.analysis.workers - len(self._tasks)
        if free <= 0 or self._ledger.now() < self._paused_until:
            return []
        queued = self._ledger.select(
            "state = ? ORDER BY changed_at, id LIMIT ?", State.QUEUED, free + len(self._tasks)
        )
        if not queued or self._is_short_of_space():
            return []
        return [series for series in queued if series.id not in self._tasks][:free]

    def finished(self) -> list[Series]:
        done = [series_id for series_id, task in self._tasks.items() if task.future.done()]
        return [self._ledger.series(series_id) for series_id in done]

    def start(self, series: Series, stack: Stack) -> None:
        """A series that was queued with a reason only has its "not analysed" picture drawn."""
        history = revisions(self._ledger, series.id)
        earlier = [revision for revision in history if revision.analysed]
        cause = Cause.FIRST if not history else Cause.RETRY if series.forced else Cause.LATE_IMAGES
        if not earlier and (earlier := self._revisions_to_replace(series, stack)):
            cause = Cause.BETTER_SERIES
        job = Job(
            source=stack,
            out=self._folder.new_work_folder(),
            options=self._settings.analysis.options(),
            prior=self._priors.folder_for(series) if self._settings.analysis.follow_up else None,
            revision=1 + max((revision.number for revision in (*history, *earlier)), default=0),
            predecessor=earlier[-1].folder if earlier else None,
        )
        with self._ledger.transaction():
            if self._ledger.series(series.id).state is not State.QUEUED:
                return
            self._ledger.advance(series.id, Event.START, series.reason)
            self._ledger.update(series.id, {"started_at": self._ledger.now(), "analysed_at": None})
        self.discard_draft(series.id)
        self._submit(series.id, job, stack, cause, series.reason)

    def collect(self, series: Series) -> None:
        """Take a finished job's outcome. If the ledger cannot be written, this is tried again."""
        task = self._tasks[series.id]
        draft = Draft(
            stack=task.stack,
            folder=task.job.out,
            revision=task.job.revision,
            cause=task.cause,
            outcome=_outcome_of(task),
        )
        is_lost = task.future.exception() is not None
        self.is_out_of_order = is_lost and task.failure is not None
        with self._ledger.transaction():
            series = self._ledger.series(series.id)
            seconds = self._ledger.now() - (series.started_at or 0)
            # In any other state, more images have come.
            is_final = series.state is State.ANALYSING and not self._requeue(series, draft, task)
            if is_final and not is_lost:
                self._ledger.advance(series.id, Event.WAIT)
                self._ledger.update(series.id, {"analysed_at": self._ledger.now(), "due_at": 0})
        del self._tasks[series.id]
        if not task.failure:
            self._count(series, draft.outcome, seconds)
        if not is_final:
            draft.discard()
        elif is_lost:
            self._submit(series.id, task.job, task.stack, task.cause, draft.outcome.reason)
        else:
            self.drafts[series.id] = draft

    def discard_draft(self, series_id: int) -> None:
        if draft := self.drafts.pop(series_id, None):
            draft.discard()

    def _submit(
        self, series_id: int, job: Job, stack: Stack, cause: Cause, failure: Reason | None
    ) -> None:
        work = (
            partial(self._analyst.fail, job, failure)
            if failure
            else partial(self._analyst.run, job)
        )
        try:
            future = self._executor.submit(work)
        except Exception as error:  # a cluster that is down, say: treated like a lost worker
            future = Future()
            future.set_exception(error)
        self._tasks[series_id] = _Task(job, stack, cause, failure, future)

    def _requeue(self, series: Series, draft: Draft, task: _Task) -> bool:
        """A full disk, or workers that cannot even draw a picture, are not the series' fault."""
        now = self._ledger.now()
        if self.is_out_of_order:
            self._paused_until = now + _PAUSE_S
            log("workers_unreachable", logging.ERROR, series=series.id)
        elif draft.outcome.status is not Status.FAILED or task.failure:
            return False
        elif not self._is_short_of_space():
            has_hung = now - (series.started_at or 0) >= self._settings.analysis.timeout_seconds
            if has_hung or series.attempts + 1 >= _ATTEMPTS:
                return False
            self._ledger.update(series.id, {"attempts": series.attempts + 1})
        self._ledger.advance(series.id, Event.INTERRUPT, series.reason)
        return True

    def _is_short_of_space(self) -> bool:
        """Receiving stops first, and leaves room to finish what was acknowledged."""
        room_mb = min(self._settings.storage.min_free_mb / 2, _ROOM_FOR_RESULTS_MB)
        return self._folder.free_bytes() < room_mb * MB

    def _revisions_to_replace(self, series: Series, stack: Stack) -> list[Revision]:
        latest = [
            revisions(self._ledger, rival.series.id)[-1]
            for rival in self._acquisitions.rivals(series)
            if rival.series.state in WITH_RESULTS and supersedes(stack, rival.stack)
        ]
        return sorted(latest, key=lambda revision: revision.number)

    def _count(self, series: Series, outcome: Outcome, seconds: float) -> None:
        has_failed = outcome.status is Status.FAILED
        self._metrics.analyses.labels(outcome.status).inc()
        self._metrics.analysis_seconds.observe(seconds)
        log(
            "job_ended",
            logging.ERROR if has_failed else logging.INFO,
            series=series.id,
            status=outcome.status,
            reason=outcome.reason.code if outcome.reason else None,
            cause=outcome.reason.message if has_failed and outcome.reason else None,
            seconds=round(seconds, 1),
        )


def _outcome_of(task: _Task) -> Outcome:
    if (error := task.future.exception()) is None:
        return task.future.result()
    cause = str(error) if isinstance(error, WorkerLost) else f"It raised {type(error).__name__}."
    return Outcome(status=Status.FAILED, reason=task.failure or Reason(Code.ANALYSIS_FAILED, cause))
