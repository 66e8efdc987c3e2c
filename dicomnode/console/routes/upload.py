"""A zip or a folder dropped on the page. Its results stay here until somebody sends them."""

from collections import Counter, defaultdict

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from dicomnode.console import packing
from dicomnode.console.access import Scratch, Visitor, address_of
from dicomnode.console.display import counted
from dicomnode.console.multipart import MAX_PARTS, Files
from dicomnode.console.pages import page
from dicomnode.service.intake import Fate, Sender
from dicomnode.service.ledger import Origin
from pipeline.reasons import Refusal

router = APIRouter()

_MOST_NAMED = 20  # of the files that were refused


@router.get("/upload")
def upload_page(visit: Visitor) -> Response:
    return page("upload", visit, {"max_files": MAX_PARTS})


@router.post("/upload")
def upload(request: Request, visit: Visitor, files: Files, scratch: Scratch) -> Response:
    intake = visit.console.node.intake
    sender = Sender(visit.account.name, Origin.UPLOAD, address_of(request))
    unpacked = visit.console.packer.call(packing.unpack, files, scratch / "expanded")
    fates: dict[int, Counter[Fate]] = defaultdict(Counter)  # by series
    refused = list(unpacked.refused)
    for path in unpacked.files:
        try:
            receipt = intake.receive(path.read_bytes(), sender)
            fates[receipt.series_id][receipt.outcome] += 1
        except Refusal as refusal:
            refused.append((path.name, refusal.reason.message))
        path.unlink()
    intake.seal(series_id for series_id, counts in fates.items() if counts[Fate.STORED])
    total = sum(fates.values(), Counter[Fate]())
    answer = {
        "series": sorted(fates),
        **{str(fate): total[fate] for fate in Fate},
        "refused": len(refused),
        "reasons": [f"{name}: {why}" for name, why in refused[:_MOST_NAMED]],
    }
    if not fates:
        return JSONResponse({**answer, "error": "No DICOM file could be read from this."}, 422)
    notice = f"Received {counted(total.total(), 'file')} in {len(fates)} series."
    if total[Fate.DUPLICATE]:
        notice += f" The node had {total[Fate.DUPLICATE]:,} of them already."
    visit.session.notice = notice
    visit.session.search = ""  # or the worklist could hide what has just come
    return JSONResponse(answer)
