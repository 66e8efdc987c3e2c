"""Make a folder of results a revision, and owe its objects to the destinations."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from dicomnode.job import Outcome, Status
from dicomnode.reading import Stack, read_dataset
from dicomnode.service import outbox, routing
from dicomnode.service.folder import DataFolder
from dicomnode.service.ledger import NODE, Ledger, Series, reason_columns
from dicomnode.service.settings import NodeSettings, Rule
from dicomnode.service.states import WITH_RESULTS, DeliveryState, Event
from dicomnode.service.worklist import Cause, Revision, revisions
from pipeline.reasons import Reason


@dataclass(frozen=True, kw_only=True)
class Draft:
    """Results that nobody has seen yet. Lost in a crash, and then made again."""

    stack: Stack
    folder: Path
    revision: int
    cause: Cause
    outcome: Outcome
    reviewer: str | None = None

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class Publisher:
    def __init__(self, settings: NodeSettings, ledger: Ledger, folder: DataFolder) -> None:
        self._settings = settings
        self._ledger = ledger
        self._folder = folder

    def rule_for(self, series: Series, stack: Stack) -> Rule | None:
        if not self._settings.rules or not series.origin.is_routed:
            return routing.EVERYTHING
        return routing.find_rule(self._settings.rules, series.sender, read_dataset(stack.files[0]))

    def secure(self, draft: Draft) -> None:
        """Put the files on disk for good. Slow, so it comes before the transaction."""
        if draft.outcome.files:
            self._folder.keep_results(draft.folder)

    def publish(self, series: Series, draft: Draft) -> None:
        """Call within a transaction, after `secure`."""
        outcome, ledger = draft.outcome, self._ledger
        if outcome.status is Status.ANALYSED:
            ledger.advance(series.id, Event.REVIEW if draft.reviewer else Event.PUBLISH)
        elif outcome.status is Status.REFUSED and not outcome.files:
            assert outcome.reason
            self.skip(series, outcome.reason)
            return
        else:
            ledger.advance(series.id, Event.FAIL, outcome.reason)
            outbox.replace(ledger, series.id, (DeliveryState.HELD,))
            if not outcome.files or self._repeats_a_failure(series, draft):
                return
        outbox.replace(ledger, series.id)
        self._send(series, draft.stack, self._record(series, draft))

    def restore(self, series: Series, stack: Stack | None, latest: Revision) -> None:
        """Images came, but none that the results lack. Whoever sent them may want the results."""
        self._ledger.advance(series.id, Event.PUBLISH)
        was_owed = self._ledger.execute("SELECT 1 FROM deliveries WHERE series_id = ?", series.id)
        if stack and not was_owed and latest.has_objects:
            self._send(series, stack, latest)
        outbox.settle(self._ledger, series.id)

    def skip(self, series: Series, reason: Reason) -> None:
        self._ledger.advance(series.id, Event.SKIP, reason)
        outbox.replace(self._ledger, series.id, (DeliveryState.HELD,))

    def withdraw(self, series_id: int, reason: Reason) -> None:
        """A better series has results, so what is unsent of this one's stays unsent."""
        if self._ledger.series(series_id).state in WITH_RESULTS:
            self._ledger.advance(series_id, Event.SKIP, reason)
            outbox.replace(self._ledger, series_id)

    def _repeats_a_failure(self, series: Series, draft: Draft) -> bool:
        """The same picture again could start a loop with a PACS that routes whole studies."""
        return any(
            latest.stack_digest == draft.stack.digest
            and latest.reason is not None
            and draft.outcome.reason is not None
            and latest.reason.code == draft.outcome.reason.code
            for latest in revisions(self._ledger, series.id)[-1:]
        )

    def _record(self, series: Series, draft: Draft) -> Revision:
        outcome, ledger = draft.outcome, self._ledger
        is_analysed = outcome.status is Status.ANALYSED
        objects = [
            (kind, path.relative_to(draft.folder).as_posix())
            for kind, paths in outcome.files.items()
            for path in paths
        ]
        ledger.insert(
            "revisions",
            {
                "series_id": series.id,
                "number": draft.revision,
                "folder": self._folder.relative(self._folder.results / draft.folder.name),
                "created_at": ledger.now(),
                "cause": draft.cause,
                "analysed": is_analysed,
                **reason_columns(outcome.reason),
                "reviewer": draft.reviewer,
                "stack_digest": draft.stack.digest,
                "slice_count": len(draft.stack.slices),
                "objects": json.dumps(objects),
            },
        )
        summary = {
            name: getattr(outcome, name) if is_analysed else None
            for name in ("node_count", "enlarged_count", "mass_count", "largest_short_axis_mm")
        }
        summary["warnings"] = " ".join(dict.fromkeys(each.code for each in outcome.warnings))
        ledger.update(
            series.id, {"revision": draft.revision, "reviewer": draft.reviewer, **summary}
        )
        action = "review" if draft.reviewer else "analyse"
        detail = f"revision {draft.revision} ({draft.cause}), {len(draft.stack.slices)} slices"
        ledger.audit(draft.reviewer or NODE, action, series.id, detail)
        return revisions(ledger, series.id)[-1]

    def _send(self, series: Series, stack: Stack, revision: Revision) -> None:
        if series.origin.is_routed:
            # No rule matches a series that an operator had analysed in spite of the rules.
            rule = self.rule_for(series, stack) or routing.EVERYTHING
            parcels = routing.address(rule, self._settings.destinations, revision.objects)
            is_held = rule.hold_for_review and revision.analysed and not revision.reviewer
            state = DeliveryState.HELD if is_held else DeliveryState.PENDING
            outbox.enqueue(self._ledger, series.id, revision.number, parcels, state)
            if is_held:
                self._ledger.advance(series.id, Event.HOLD)
        outbox.settle(self._ledger, series.id)
