"""The page of one series, and its stored pictures."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse
from pydantic import Field

from dicomnode.console.access import Visit, Visitor
from dicomnode.console.pages import page
from dicomnode.console.results import PATH, Found, Result, findings_values
from dicomnode.results.objects import KEY_IMAGES, SUMMARY_FILE
from dicomnode.service.ledger import Series
from dicomnode.service.worklist import audit_trail, progress, revisions
from pipeline.reasons import Refusal

router = APIRouter()

_EVENTS_SHOWN = 30


@router.get("/series/{series_id}")
def latest_page(visit: Visitor, series_id: int) -> Response:
    series = visit.console.ledger.series(series_id)
    history = [
        each
        for each in revisions(visit.console.ledger, series_id)
        if each.number == series.revision
    ]
    return _case_page(visit, series, Result(series, history[0]) if history else None)


@router.get(PATH)
def revision_page(visit: Visitor, result: Found) -> Response:
    return _case_page(visit, result.series, result)


@router.get(PATH + "/key-images/{lesion_id}.png")
def key_image(result: Found, lesion_id: Annotated[int, Field(lt=2**16)]) -> Response:
    return _picture(result.revision.folder / KEY_IMAGES / f"{lesion_id}.png")


@router.get(PATH + "/summary.png")
def summary(result: Found) -> Response:
    return _picture(result.revision.folder / SUMMARY_FILE)


def _case_page(visit: Visit, series: Series, result: Result | None) -> Response:
    ledger = visit.console.ledger
    if not visit.is_refresh:
        visit.audit("view", series.id)
    values: dict[str, object] = {
        "series": series,
        "result": result,
        "revisions": revisions(ledger, series.id),
        "deliveries": progress(ledger, series),
        "events": audit_trail(ledger, series_id=series.id, limit=_EVENTS_SHOWN),
        "record": None,
        "changes": (),
        "unreadable": "",
    }
    if result and result.revision.analysed:
        try:
            values |= findings_values(result.record)
        except Refusal as refusal:
            values["unreadable"] = refusal.reason.message
    return page("case", visit, values)


def _picture(path: Path) -> Response:
    if not path.is_file():
        raise HTTPException(404, "The node holds no such picture.")
    return FileResponse(path)
