"""One revision of a series, as the routes find and show it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, HTTPException

from dicomnode.console.access import Visitor
from dicomnode.service.actions import can_review
from dicomnode.service.ledger import Series
from dicomnode.service.worklist import Revision, revisions

if TYPE_CHECKING:
    from dicomnode.results import Record

PATH = "/series/{series_id}/revisions/{number}"
_CACHED_RECORDS = 4  # each holds its maps


@dataclass(frozen=True)
class Result:
    series: Series
    revision: Revision

    @property
    def path(self) -> str:
        return PATH.format(series_id=self.series.id, number=self.revision.number)

    @property
    def is_latest(self) -> bool:
        return self.revision.number == self.series.revision

    @property
    def is_reviewable(self) -> bool:
        return self.is_latest and can_review(self.series)

    @property
    def record(self) -> Record:
        return _record(self.analysed_folder)

    @property
    def analysed_folder(self) -> Path:
        if not self.revision.analysed:
            raise HTTPException(404, "This series was not analysed, so it has no findings.")
        return self.revision.folder


def _find(visit: Visitor, series_id: int, number: int) -> Result:
    series = visit.console.ledger.series(series_id)
    for revision in revisions(visit.console.ledger, series_id):
        if revision.number == number:
            return Result(series, revision)
    raise HTTPException(404, f"Series {series_id} has no revision {number}.")


Found = Annotated[Result, Depends(_find)]


def findings_values(record: Record) -> dict[str, object]:
    """For findings.html. Its words and cells are those of the SR and the summary page."""
    from dicomnode.results import lesion_table, wording
    from pipeline.measurement import recist
    from pipeline.stations.table import STATIONS

    return {
        "record": record,
        "findings": record.findings,
        "table": lesion_table(record),
        "wording": wording,
        "recist": recist,
        "stations": STATIONS,
    }


@lru_cache(_CACHED_RECORDS)
def _record(folder: Path) -> Record:
    """A revision's folder is never written again."""
    from dicomnode.results import read_record

    return read_record(folder)
