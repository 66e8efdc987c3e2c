"""Find a series' prior: the node's own result of the patient's latest earlier study.

An earlier study that only the PACS holds is fetched and analysed like any other series, except
that its results are sent nowhere.
"""

import re
from concurrent.futures import Executor
from pathlib import Path

from dicomnode.reading.stack import MIN_SLICES
from dicomnode.service.errands import Errands
from dicomnode.service.intake import Intake
from dicomnode.service.ledger import NODE, Ledger, Origin, Series
from dicomnode.service.pacs import Pacs, RemoteSeries
from dicomnode.service.states import IN_ANALYSIS, WITH_RESULTS
from dicomnode.service.worklist import revisions

_MAX_STUDIES = 3  # fetched in search of a chest: the latest may be of the head
_MAX_SERIES = 6  # of each study

Moment = tuple[str, str]


class Priors:
    def __init__(
        self, ledger: Ledger, intake: Intake, pacs: Pacs | None, executor: Executor
    ) -> None:
        self._ledger = ledger
        self._intake = intake
        self._pacs = pacs if pacs and pacs.settings.fetch_priors else None
        self._fetches: Errands[bool] = Errands(executor)
        self._tried: dict[int, set[str]] = {}  # the studies that were fetched for each series

    def folder_for(self, series: Series) -> Path | None:
        prior = self._best(series)
        return revisions(self._ledger, prior.id)[-1].folder if prior else None

    def is_on_its_way(self, series: Series) -> bool:
        """Whether a later prior than the node has may be ready soon. Starts the search for one."""
        if series.origin is Origin.PRIOR or not _can_have_prior(series):
            return False
        best = self._best(series)
        since = _moment_of(best) if best else ("", "")
        if any(
            other.state in IN_ANALYSIS and _moment_of(other) > since
            for other in self._earlier(series)
        ):
            return True
        if not (pacs := self._pacs) or not series.origin.is_routed:
            return False
        tried = self._tried.setdefault(series.id, set())
        fetch = self._fetches.ask(series.id, None, lambda: self._fetch(pacs, series, since, tried))
        if not fetch.done():
            return True
        if has_fetched := bool(fetch.result()):
            self._fetches.forget(series.id)  # if that study yields no result, try an older one
        return has_fetched

    def forget(self, series_id: int) -> None:
        self._fetches.forget(series_id)
        self._tried.pop(series_id, None)

    def _best(self, series: Series) -> Series | None:
        """Within a study, a reviewed result comes first: it carries the targets."""
        return max(
            (other for other in self._earlier(series) if other.state in WITH_RESULTS),
            key=lambda other: (_moment_of(other), bool(other.reviewer), other.instance_count),
            default=None,
        )

    def _earlier(self, series: Series) -> list[Series]:
        if not _can_have_prior(series):
            return []
        others = self._ledger.select(
            "patient_id = ? AND issuer = ? AND study_uid != ? AND study_date != ''",
            series.patient_id,
            series.issuer,
            series.study_uid,
        )
        return [
            other
            for other in others
            if _moment_of(other) < _day_of(series)
            and len({other.birth_date, series.birth_date} - {""}) < 2  # or the ID was reused
        ]

    def _fetch(self, pacs: Pacs, series: Series, since: Moment, tried: set[str]) -> bool:
        """Bring the latest earlier study that has not been tried. False if there is none."""
        studies = sorted(
            (
                (moment, study.uid)
                for study in pacs.studies(series.patient_id, series.issuer)
                if study.date
                and study.uid != series.study_uid
                and since < (moment := _moment(study.date, study.time)) < _day_of(series)
            ),
            reverse=True,
        )
        for _, study_uid in studies[:_MAX_STUDIES]:
            if study_uid not in tried:
                tried.add(study_uid)
                if self._move(pacs, series, study_uid):
                    return True
        return False

    def _move(self, pacs: Pacs, series: Series, study_uid: str) -> bool:
        known = {other.series_uid for other in self._ledger.select("study_uid = ?", study_uid)}
        wanted = [
            remote
            for remote in sorted(pacs.ct_series(study_uid), key=_likeliest_first)[:_MAX_SERIES]
            if remote.uid not in known
        ]
        whole = set()
        for remote in wanted:
            self._ledger.audit(NODE, "fetch_prior", series.id, f"series {remote.uid}")
            with self._intake.requesting(remote.uid):
                if pacs.move_here(study_uid, remote.uid):
                    whole.add(remote.uid)
        arrived = self._ledger.select("study_uid = ? AND parent_id IS NULL", study_uid)
        self._intake.seal(other.id for other in arrived if other.series_uid in whole)
        return bool(wanted)


def _likeliest_first(remote: RemoteSeries) -> int:
    """Scouts last. One instance may be a whole Enhanced CT, so none is ruled out."""
    return -(remote.instance_count or MIN_SLICES)


def _can_have_prior(series: Series) -> bool:
    return bool(series.patient_id and series.study_date)


def _moment(date: str, time: str) -> Moment:
    """Comparable, whichever separators and precision the sender used."""
    return re.sub(r"\D", "", date), re.sub(r"\D", "", time).ljust(6, "0")[:6]


def _moment_of(series: Series) -> Moment:
    return _moment(series.study_date, series.study_time)


def _day_of(series: Series) -> Moment:
    """A scan of the same day is no prior."""
    return _moment(series.study_date, "")
