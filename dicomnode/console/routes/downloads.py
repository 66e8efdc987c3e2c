"""Results as files, and the reviewed cases as a training set. No file's name holds a patient's."""

import shutil
from collections.abc import Iterable, Iterator
from io import StringIO
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import StreamingResponse

from dicomnode.console import packing
from dicomnode.console.access import Admin, Scratch, Visit, Visitor
from dicomnode.console.pages import page
from dicomnode.console.results import PATH, Found, Result
from dicomnode.console.zipping import members_of, zipped
from dicomnode.executors import WorkerLost
from dicomnode.results.objects import FINDINGS_FILE
from dicomnode.service.ledger import NoSuchSeries, marks
from dicomnode.service.states import WITH_RESULTS, NotAllowed
from dicomnode.service.worklist import revisions
from pipeline.reasons import Refusal

router = APIRouter()

_REVIEWED = f"FROM series WHERE reviewer IS NOT NULL AND state IN ({marks(len(WITH_RESULTS))})"


@router.get(PATH + "/dicom.zip")
def dicom(visit: Visitor, result: Found) -> Response:
    revision = result.revision
    if not revision.has_objects:
        raise HTTPException(404, "The DICOM objects are past their retention time.")
    members = [(path.relative_to(revision.folder).as_posix(), path) for _, path in revision.objects]
    return _zip(members, _hand_out(visit, result, "dicom.zip"))


@router.get(PATH + "/findings.json")
def findings(visit: Visitor, result: Found) -> Response:
    content = (result.analysed_folder / FINDINGS_FILE).read_bytes()
    return Response(content, 200, _hand_out(visit, result, FINDINGS_FILE), "application/json")


@router.get(PATH + "/nodes.csv")
def table(visit: Visitor, result: Found) -> Response:
    from dicomnode.results import write_csv

    text = StringIO(newline="")
    write_csv(text, [(_case_name(result.series.id), result.record)])
    headers = _hand_out(visit, result, "nodes.csv")
    return Response(text.getvalue().encode("utf-8-sig"), 200, headers, "text/csv")


@router.get(PATH + "/nifti.zip")
def nifti(visit: Visitor, result: Found, folder: Scratch) -> Response:
    stack = visit.console.node.stack(result.series.id)
    visit.console.packer.call(packing.write_nifti, stack, result.analysed_folder, folder)
    return _zip(members_of(folder), _hand_out(visit, result, "nifti.zip"))


@router.get("/training")
def training_page(visit: Admin) -> Response:
    sql = f"SELECT count(*), count(*) FILTER (WHERE has_images) {_REVIEWED}"
    reviewed, ready = visit.console.ledger.browse(sql, *WITH_RESULTS)[0]
    storage = visit.console.node.settings.storage
    days = max(storage.images_days, storage.reviewed_days)
    return page("training", visit, {"reviewed": reviewed, "ready": ready, "days": days})


@router.get("/training.zip")
def training_set(visit: Admin, folder: Scratch) -> Response:
    rows = visit.console.ledger.browse(
        f"SELECT id {_REVIEWED} AND has_images ORDER BY id", *WITH_RESULTS
    )
    if not rows:
        raise HTTPException(404, "The node holds the images of no reviewed case.")
    members = _training_cases(visit, [row["id"] for row in rows], folder)
    return _zip(members, _attachment("reviewed-cases.zip"))


def _training_cases(visit: Visit, ids: list[int], scratch: Path) -> Iterator[tuple[str, Path]]:
    """One case on disk at a time. One that fails is named, and does not end the download."""
    console, left_out = visit.console, []
    for series_id in ids:
        name = _case_name(series_id)
        try:
            stack, latest = console.node.stack(series_id), revisions(console.ledger, series_id)[-1]
            if not latest.reviewer:
                raise NotAllowed("an unreviewed revision has replaced the review")
            console.packer.call(packing.write_training_case, stack, latest.folder, scratch / name)
        except (NoSuchSeries, NotAllowed, Refusal, WorkerLost) as error:
            left_out.append(f"{name}: {error}\n")
        else:
            visit.audit("export", series_id, f"revision {latest.number} for training")
            yield from members_of(scratch)
        shutil.rmtree(scratch / name, ignore_errors=True)
    if left_out:
        (scratch / "left-out.txt").write_text("".join(left_out))
        yield from members_of(scratch)


def _case_name(series_id: int) -> str:
    return f"series-{series_id}"


def _hand_out(visit: Visit, result: Result, name: str) -> dict[str, str]:
    number = result.revision.number
    visit.audit("download", result.series.id, f"revision {number}: {name}")
    return _attachment(f"{_case_name(result.series.id)}-r{number}-{name}")


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _zip(members: Iterable[tuple[str, Path]], headers: dict[str, str]) -> Response:
    return StreamingResponse(zipped(members), 200, headers, "application/zip")
