"""The slice scroller and the review. The page holds the edits, and sends all with each request."""

import json
import pickle
import shutil
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from dicomnode.console import viewing
from dicomnode.console.access import Person, Visit, Visitor
from dicomnode.console.pages import fragment
from dicomnode.console.results import PATH, Found, Result, findings_values
from dicomnode.console.viewing import Layer, Mark, Subject, Window
from dicomnode.reading import Stack

if TYPE_CHECKING:
    from dicomnode.results import Record

router = APIRouter(prefix=PATH)

Fraction = Annotated[float, Field(ge=0, le=1)]


class Edits(BaseModel):
    edits: list[dict[str, object]] = []  # the viewer's process reads them: see edits.py


class Slice(Edits):
    z: int
    side: Annotated[int, Field(ge=256, le=1280)] = 640
    window: Window = Window.MEDIASTINUM
    layers: frozenset[Layer] = frozenset(Layer)


class Click(BaseModel):
    z: int
    x: Fraction
    y: Fraction


@router.post("/slice")
def slice_picture(visit: Visitor, result: Found, wanted: Slice) -> Response:
    subject = _subject(visit, result, wanted)
    picture = visit.console.viewer.call(
        viewing.draw, subject, wanted.z, wanted.side, wanted.window, wanted.layers
    )
    return Response(picture, media_type="image/jpeg")


@router.post("/point")
def point(visit: Person, result: Found, click: Click) -> Response:
    subject = _subject(visit, result, Edits())
    lps_mm = visit.console.viewer.call(viewing.point_at, subject, Mark(click.z, click.x, click.y))
    return JSONResponse({"lps_mm": lps_mm})


@router.post("/preview")
def preview(visit: Visitor, result: Found, wanted: Edits) -> Response:
    """Changes nothing."""
    shown = visit.console.viewer.call(viewing.preview, _subject(visit, result, wanted))
    values = {**findings_values(shown.record), "result": result, "changes": shown.changes}
    return JSONResponse(
        {
            "html": fragment("findings", visit, values),
            "first": shown.slices.start,
            "images": shown.image_numbers,
            "marks": {
                **{id: asdict(mark) for id, mark in shown.marks.items()},
                **{f"lost-{n}": asdict(mark) for n, mark in enumerate(shown.lost_marks)},
            },
        }
    )


@router.post("/review")
def save(visit: Person, result: Found, wanted: Edits) -> Response:
    """409 if the revision in the path is no longer the latest: nobody overwrites unseen work."""
    viewer, subject = visit.console.viewer, _subject(visit, result, wanted)
    reviewer, series_id = visit.account.name, result.series.id
    changes = viewer.call(viewing.preview, subject).changes

    def write(folder: Path) -> Record:
        try:
            return viewer.call(viewing.write_revision, subject, reviewer, folder)
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    number = visit.console.node.submit_review(
        series_id, based_on=result.revision.number, reviewer=reviewer, write=write
    )
    summary = "; ".join(change.text for change in changes) or "approved as it was"
    visit.audit("edit", series_id, f"revision {number}: {summary}")
    visit.session.notice = f"Your review is saved as revision {number}."
    return JSONResponse({"revision": number})


def _subject(visit: Visit, result: Result, wanted: Edits) -> Subject:
    stack = _pickled(visit.console.node.stack(result.series.id))
    return Subject(stack, result.analysed_folder, json.dumps(wanted.edits))


@lru_cache(viewing.MAX_CACHED_SCANS)
def _pickled(stack: Stack) -> bytes:
    return pickle.dumps(stack)
