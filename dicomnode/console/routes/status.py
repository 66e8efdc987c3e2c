"""How the node is doing: for monitors without a login, and for people with one."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from dicomnode.console.access import Admin, Visitor, console_of
from dicomnode.console.pages import page
from dicomnode.service.states import DeliveryState
from dicomnode.service.worklist import audit_trail

router = APIRouter()

_AUDIT_ROWS = 300


@router.api_route("/healthz", methods=["GET", "HEAD"])
def health(request: Request) -> Response:
    problems = console_of(request).node.problems()
    answer = {"status": "failing" if problems else "ok", "problems": problems}
    return JSONResponse(answer, 503 if problems else 200)


@router.get("/metrics")
def metrics(request: Request) -> Response:
    registry = console_of(request).node.metrics.registry
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/node")
def node_page(visit: Visitor) -> Response:
    node = visit.console.node
    rows = node.ledger.browse(
        "SELECT destination, count(*) AS count, min(queued_at) AS since, max(error) AS error"
        " FROM deliveries WHERE state = ? GROUP BY 1",
        DeliveryState.PENDING,
    )
    values = {
        "settings": node.settings,
        "free_bytes": node.folder.free_bytes(),
        "pending": {row["destination"]: row for row in rows},
    }
    return page("node", visit, values)


@router.get("/audit")
def audit_page(visit: Admin) -> Response:
    return page("audit", visit, {"entries": audit_trail(visit.console.ledger, limit=_AUDIT_ROWS)})
