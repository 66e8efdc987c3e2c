"""The routes put together, and how each kind of trouble is answered."""

from collections.abc import Mapping
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from dicomnode.console.access import Console
from dicomnode.console.accounts import BadAccount
from dicomnode.console.display import sentence
from dicomnode.console.guard import Guard
from dicomnode.console.pages import go_to, page
from dicomnode.console.routes import (
    case,
    downloads,
    login,
    review,
    status,
    stow,
    upload,
    users,
    worklist,
)
from dicomnode.executors import WorkerLost
from dicomnode.service.intake import OutOfSpace
from dicomnode.service.ledger import NoSuchSeries
from dicomnode.service.logs import log_fault
from dicomnode.service.states import NotAllowed
from pipeline.reasons import Refusal

ROUTERS = tuple(
    each.router for each in (login, status, worklist, case, review, downloads, upload, stow, users)
)
_STATUSES: dict[type[Exception], int] = {  # of errors whose message is fit to show
    NoSuchSeries: 404,
    NotAllowed: 409,
    BadAccount: 422,
    WorkerLost: 500,
    OutOfSpace: 503,
}


def make_app(console: Console) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.console = console
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    known = (HTTPException, RequestValidationError, ClientDisconnect, Refusal, *_STATUSES)
    for kind in (*known, Exception):
        app.add_exception_handler(kind, _answer_trouble)
    return Guard(app, console.settings)


def _answer_trouble(request: Request, error: Exception) -> Response:
    code, message, headers = _explain(error)
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"error": message}, code, headers)
    if code == 401:
        wanted = request.url.path if request.method == "GET" else "/"
        return go_to("/login" if wanted == "/" else f"/login?{urlencode({'then': wanted})}")
    answer = page("error", None, {"message": message}, code)
    answer.headers.update(headers or {})
    return answer


def _explain(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    match error:
        case HTTPException():
            return error.status_code, sentence(error.detail), error.headers
        case Refusal():
            return 422, error.reason.message, None
        case RequestValidationError():
            first = error.errors()[0]
            return 422, sentence(f"{first['loc'][-1]}: {first['msg']}"), None
        case ClientDisconnect():
            return 400, "The request was cut off.", None
    if code := _STATUSES.get(type(error)):
        return code, sentence(str(error)), None
    log_fault("console_fault", error)
    return 500, "The console met a fault of its own. The node's log says where.", None
