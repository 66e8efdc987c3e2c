"""Move each series on, from its last image to its results. One thread decides; others only feed."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

from dicomnode.job import Outcome, Status
from dicomnode.reading import Stack, is_poor, passed_over_for, supersedes, why_unusable
from dicomnode.service import routing
from dicomnode.service.acquisitions import Acquisitions
from dicomnode.service.analyses import Analyses
from dicomnode.service.completion import Evidence, GiveUp, Skip, Wait, decide
from dicomnode.service.errands import Errands
from dicomnode.service.ledger import Ledger, Series
from dicomnode.service.logs import log_fault
from dicomnode.service.pacs import Pacs
from dicomnode.service.priors import Priors
from dicomnode.service.publishing import Draft, Publisher
from dicomnode.service.settings import NodeSettings
from dicomnode.service.states import IN_ANALYSIS, WITH_RESULTS, Event, State
from dicomnode.service.worklist import revisions
from pipeline.reasons import Code, Reason, Refusal

_COUNT_AFTER_S = 0.5  # of quiet: the PACS is not asked between two images
_LOOK_AGAIN_S = 30  # at a series that waits for another, which wakes it sooner when it ends
_PRIOR_POLL_S = 0.5
_NECK = ("1R", "1L")  # many whole chest scans end at the lung apex, below these stations
_AWAITING_PRIOR = Reason(Code.PRIOR_NOT_USED, "Waiting for the patient's earlier study.")
_MERGED = Reason(Code.BETTER_SERIES, "These images belong to another part of the series.")


class _Overtaken(Exception):
    """An image or an operator changed the series while it was being judged."""


class Scheduler:
    def __init__(
        self,
        settings: NodeSettings,
        ledger: Ledger,
        acquisitions: Acquisitions,
        analyses: Analyses,
        publisher: Publisher,
        priors: Priors,
        pacs: Pacs | None,
        executor: Executor,
    ) -> None:
        self._settings = settings
        self._ledger = ledger
        self._acquisitions = acquisitions
        self._analyses = analyses
        self._publisher = publisher
        self._priors = priors
        self._pacs = pacs if pacs and pacs.settings.count_images else None
        self._counts: Errands[int | None] = Errands(executor)
        self._started_at = ledger.now()
        self.open_series: Callable[[], set[int]] = set
        self.is_draining = False

    def tick(self) -> None:
        self._each(self._analyses.finished(), self._analyses.collect)
        self._each(self._due(), self._judge)
        if not self.is_draining:
            self._each(self._analyses.startable(), self._start)

    def _each(self, all_series: Iterable[Series], step: Callable[[Series], None]) -> None:
        """A series that trips a step fails alone. Trouble with the disk passes, and fails none."""
        for series in all_series:
            try:
                step(series)
            except _Overtaken:
                continue
            except (sqlite3.OperationalError, OSError) as error:
                if not isinstance(error, FileNotFoundError):
                    raise
                self._fail(series, error)
            except Exception as error:
                self._fail(series, error)

    def _fail(self, series: Series, error: Exception) -> None:
        log_fault("series_tripped", error, series=series.id)
        fault = Reason(Code.ANALYSIS_FAILED, f"The node met a fault ({type(error).__name__}).")
        self._ledger.advance(
            series.id, Event.FAIL, error.reason if isinstance(error, Refusal) else fault
        )
        self._end(series)

    def _due(self) -> list[Series]:
        quiet_s = self._settings.completion.quiet_seconds
        now = self._ledger.now()
        return self._ledger.select(
            "state IN (?, ?) AND due_at <= ?"
            " AND (sealed OR forced OR max(last_received_at, ?) <= ?) ORDER BY id",
            State.RECEIVING,
            State.WAITING,
            now,
            self._started_at,
            now - (min(quiet_s, _COUNT_AFTER_S) if self._pacs else quiet_s),
        )

    def _judge(self, series: Series) -> None:
        if series.state is State.RECEIVING:
            self._analyses.discard_draft(series.id)
        quiet_s = self._ledger.now() - max(series.last_received_at, self._started_at)
        evidence = Evidence(quiet_s=quiet_s, sealed=series.sealed, missing=self._missing(series))
        verdict = decide(evidence, self._settings.completion)
        if isinstance(verdict, Wait) and not verdict.reason and not series.forced:
            return
        self._acquisitions.allot(series)
        if not (stack := self._acquisitions.stack_of(series)):
            if not self._restore(series, None):
                self._skip(series, _MERGED)
        elif series.forced:
            self._proceed(series, stack, quiet_s)
        elif reason := routing.why_not_routed(self._publisher.rule_for(series, stack)):
            self._skip(series, reason)
        elif not self._restore(series, stack):
            self._follow(series, stack, self._weigh(series, stack, evidence))

    def _weigh(self, series: Series, stack: Stack, so_far: Evidence) -> Evidence:
        draft = self._analyses.drafts.get(series.id)
        rivals = self._acquisitions.rivals(series) if len(stack.slices) > 1 else []
        better = [rival for rival in rivals if supersedes(rival.stack, stack)]

        def better_in(states: frozenset[State]) -> Reason | None:
            return next(
                (passed_over_for(b.stack) for b in better if b.series.state in states), None
            )

        return Evidence(
            quiet_s=so_far.quiet_s,
            sealed=so_far.sealed,
            missing=so_far.missing,
            is_sending=series.owner_id in self.open_series(),
            unusable=why_unusable(stack),
            is_poor=is_poor(stack),
            better_done=better_in(WITH_RESULTS),
            better_pending=better_in(IN_ANALYSIS),
            is_analysed=draft is not None,
            anatomy_doubt=_doubt_in(draft.outcome) if draft else None,
        )

    def _follow(self, series: Series, stack: Stack, evidence: Evidence) -> None:
        draft = self._analyses.drafts.get(series.id)
        match decide(evidence, self._settings.completion):
            case Wait(seconds, reason):
                self._wait(series, seconds or _LOOK_AGAIN_S, reason)
            case Skip(reason):
                self._skip(series, reason)
            case GiveUp(reason) if not (draft and draft.outcome.reason):
                with self._unchanged(series):
                    self._ledger.advance(series.id, Event.COMPLETE, reason)
            case _:
                self._proceed(series, stack, evidence.quiet_s)

    def _proceed(self, series: Series, stack: Stack, quiet_s: float) -> None:
        analysis = self._settings.analysis
        if draft := self._analyses.drafts.get(series.id):
            self._publish(series, draft)
        elif (
            analysis.follow_up
            and quiet_s < analysis.prior_wait_seconds
            and not why_unusable(stack)
            and self._priors.is_on_its_way(series)
        ):
            self._wait(series, _PRIOR_POLL_S, _AWAITING_PRIOR)
        else:
            with self._unchanged(series):
                self._ledger.advance(series.id, Event.COMPLETE)

    def _start(self, series: Series) -> None:
        self._acquisitions.allot(series)
        if stack := self._acquisitions.stack_of(series):
            self._analyses.start(series, stack)
        else:
            self._skip(series, _MERGED)

    def _missing(self, series: Series) -> int | None:
        if not (pacs := self._pacs) or series.sealed or not series.origin.is_routed:
            return None
        answer = self._counts.ask(
            series.id,
            series.instance_count,
            lambda: pacs.count_instances(series.study_uid, series.series_uid),
        )
        count = answer.result() if answer.done() else None
        # A PACS that holds fewer than the node does is still receiving, and settles nothing.
        return count - series.instance_count if count and count >= series.instance_count else None

    def _restore(self, series: Series, stack: Stack | None) -> bool:
        """Keep the results if they are of these slices, or of more: retention took the rest."""
        latest = next(reversed(revisions(self._ledger, series.id)), None)
        if not latest or not latest.analysed:
            return False
        if (
            stack
            and stack.digest != latest.stack_digest
            and len(stack.slices) >= latest.slice_count
        ):
            return False
        with self._unchanged(series):
            self._publisher.restore(series, stack, latest)
        self._end(series)
        return True

    def _wait(self, series: Series, seconds: float, reason: Reason | None) -> None:
        with self._unchanged(series):
            self._ledger.advance(series.id, Event.WAIT, reason)
            self._ledger.update(series.id, {"due_at": self._ledger.now() + seconds})

    def _skip(self, series: Series, reason: Reason) -> None:
        with self._unchanged(series):
            self._publisher.skip(series, reason)
        self._end(series)

    def _publish(self, series: Series, draft: Draft) -> None:
        self._publisher.secure(draft)
        rivals = (
            self._acquisitions.rivals(series) if draft.outcome.status is Status.ANALYSED else []
        )
        with self._unchanged(series):
            self._publisher.publish(series, draft)
            for rival in rivals:
                is_replaced = series.origin.is_routed or not rival.series.origin.is_routed
                if is_replaced and supersedes(draft.stack, rival.stack):
                    self._publisher.withdraw(rival.series.id, passed_over_for(draft.stack))
        self._end(series)

    def _end(self, series: Series) -> None:
        self._analyses.discard_draft(series.id)
        self._counts.forget(series.id)
        self._priors.forget(series.id)
        self._ledger.execute(
            "UPDATE series SET due_at = 0 WHERE study_uid = ? AND +state = ?",
            series.study_uid,
            State.WAITING,
        )

    @contextmanager
    def _unchanged(self, series: Series) -> Iterator[None]:
        with self._ledger.transaction():
            now = self._ledger.series(series.id)
            if any(
                getattr(now, name) != getattr(series, name)
                for name in ("state", "instance_count", "last_received_at", "sealed")
            ):
                raise _Overtaken
            yield


def _doubt_in(outcome: Outcome) -> Reason | None:
    """Half a chest is refused, or analysed with a warning: either way the rest may yet come."""
    if outcome.status is Status.REFUSED:
        return outcome.reason
    if outcome.stations_not_assessed == _NECK:
        return None
    return next((each for each in outcome.warnings if each.code is Code.PARTIAL_COVERAGE), None)
