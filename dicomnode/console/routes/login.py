"""Signing in and out."""

from importlib import import_module
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response
from starlette.background import BackgroundTask

from dicomnode.console.access import Console, Visitor, address_of, console_of, cookie_name
from dicomnode.console.accounts import Role
from dicomnode.console.pages import go_to, own_path, page

router = APIRouter()

Text = Annotated[str, Form()]


@router.get("/login")
def login_page(request: Request, token: str = "", then: str = "/") -> Response:
    """The printed link ends in a redirect, which takes its token out of the address bar."""
    if token:
        return sign_in(request, token=token, then=then)
    return page("login", None, {"then": then, "name": "", "error": ""})


@router.post("/login")
def sign_in(
    request: Request, name: Text = "", password: Text = "", token: Text = "", then: Text = "/"
) -> Response:
    console, address = console_of(request), address_of(request)
    try:
        if token:
            account = console.check_key(token, address)
        else:
            account = console.check_password(name, password, address)
        if account.role is Role.SENDER:
            raise HTTPException(403, "A sender's key is for STOW-RS alone.")
    except HTTPException as refusal:
        values = {"then": then, "name": name, "error": refusal.detail}
        answer: Response = page("login", None, values, refusal.status_code)
        answer.headers.update(refusal.headers or {})
        return answer
    console.sessions.end(request.cookies.get(cookie_name(request), ""))
    console.ledger.audit(account.name, "sign_in", detail=address)
    answer = go_to(own_path(then))
    answer.set_cookie(
        cookie_name(request),
        console.sessions.start(account).id,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )
    answer.background = BackgroundTask(_warm_up, console)
    return answer


@router.post("/logout")
def sign_out(request: Request, visit: Visitor) -> Response:
    visit.console.sessions.end(visit.session.id)
    visit.audit("sign_out")
    answer = go_to("/login")
    answer.delete_cookie(cookie_name(request))
    return answer


def _warm_up(console: Console) -> None:
    """The first case opens quickly, and a node that nobody visits never pays for it."""
    import_module("dicomnode.results.tables")
    console.viewer.start()
