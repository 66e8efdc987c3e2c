"""What routes depend on: the console's parts, and a visitor who has been let in."""

import hmac
import shutil
import threading
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from dicomnode.console import viewing
from dicomnode.console.accounts import Account, Accounts, Role, folded
from dicomnode.console.guard import SAFE_METHODS, is_form
from dicomnode.console.sessions import ATTEMPT_WINDOW_S, Attempts, Guesser, Session, Sessions
from dicomnode.console.settings import ConsoleSettings
from dicomnode.console.side_process import SideProcess
from dicomnode.service.node import Node

# Wrong passwords within the window. One address cannot lock a name for all the others.
MAX_FOR_NAME_AT_ADDRESS, MAX_FOR_NAME, MAX_AT_ADDRESS = 5, 20, 30
MAX_UPLOADS_AT_ONCE = 8
_NOBODY = "unknown"  # what was typed as a name may be a password


class Console:
    def __init__(self, node: Node, settings: ConsoleSettings) -> None:
        self.node = node
        self.ledger = node.ledger
        self.settings = settings
        clock = node.ledger.now
        self.accounts = Accounts(node.folder.root)
        self.sessions = Sessions(clock, settings.idle_minutes * 60)
        self.upload_slots = threading.Semaphore(MAX_UPLOADS_AT_ONCE)
        # Two, so that an export or a zip does not stall somebody's scrolling.
        self.viewer = SideProcess(node.settings.analysis, clock, viewing.warm_up)
        self.packer = SideProcess(node.settings.analysis, clock)
        self._attempts = Attempts(clock)

    def check_password(self, name: str, password: str, address: str) -> Account:
        known = self.accounts.find(name)
        user = folded(name)[:100]
        limits: dict[Guesser, int] = {
            ("both", user, address): MAX_FOR_NAME_AT_ADDRESS,
            ("name", user): MAX_FOR_NAME,
            ("address", address): MAX_AT_ADDRESS,
        }
        self._admit(limits)
        if account := self.accounts.by_password(name, password):
            self._attempts.forgive(limits)
            return account
        self.ledger.audit(known.name if known else _NOBODY, "sign_in_refused", detail=address)
        raise HTTPException(401, "The name or the password is wrong.")

    def check_key(self, key: str, address: str) -> Account:
        """A key cannot be guessed, so a sender with a stale one locks nobody out."""
        if account := self.accounts.by_key(key):
            return account
        self._admit({("key", address): MAX_FOR_NAME_AT_ADDRESS})
        self.ledger.audit(_NOBODY, "sign_in_refused", detail=address)
        raise HTTPException(401, "That token is not valid.")

    def rest(self) -> None:
        self.viewer.stop_if_idle()
        self.packer.stop_if_idle()

    def close(self) -> None:
        self.viewer.stop()
        self.packer.stop()

    def _admit(self, limits: dict[Guesser, int]) -> None:
        if not self._attempts.admit(limits):
            message = f"Too many attempts. Try again in {ATTEMPT_WINDOW_S // 60} minutes."
            raise HTTPException(429, message, {"Retry-After": str(ATTEMPT_WINDOW_S)})


@dataclass(frozen=True)
class Visit:
    console: Console
    session: Session
    is_refresh: bool  # the page asked by itself, and nobody need be looking

    @property
    def account(self) -> Account:
        return self.session.account

    def audit(self, action: str, series_id: int | None = None, detail: str = "") -> None:
        self.console.ledger.audit(self.account.name, action, series_id, detail)


def console_of(request: Request) -> Console:
    return request.app.state.console


def address_of(request: Request) -> str:
    return request.client.host if request.client else ""


def cookie_name(request: Request) -> str:
    """Browsers share cookies between the ports of a host."""
    return f"mediastinode-{request.url.port or 'session'}"


def key_holder(request: Request) -> Account:
    """For senders: the key as a bearer token, or as the password of HTTP Basic."""
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            key = b64decode(key).decode().partition(":")[2]
    if not key:
        raise HTTPException(401, "A key is needed.", {"WWW-Authenticate": 'Basic realm="STOW-RS"'})
    return console_of(request).check_key(key, address_of(request))


async def _csrf_given(request: Request) -> str:
    if is_form(request):
        return str((await request.form()).get("csrf", ""))
    return request.headers.get("x-csrf-token", "")


def _visit(request: Request, csrf: Annotated[str, Depends(_csrf_given)]) -> Visit:
    console, is_refresh = console_of(request), "x-refresh" in request.headers
    cookie = request.cookies.get(cookie_name(request), "")
    session = console.sessions.resume(cookie, is_activity=not is_refresh)
    # An account that was removed, or got a new secret, no longer equals the session's.
    if session and console.accounts.find(session.account.name) == session.account:
        is_ours = hmac.compare_digest(csrf.encode(), session.csrf.encode())
        if request.method not in SAFE_METHODS and not is_ours:
            raise HTTPException(403, "This page is from an earlier session. Reload it.")
    elif request.headers.get("authorization", "").lower().startswith("bearer "):
        now = console.ledger.now()
        session = Session(key_holder(request), now, now)  # no browser adds this header by itself
    else:
        raise HTTPException(401, "Sign in first.", {"WWW-Authenticate": "Bearer"})
    if session.account.role is Role.SENDER:
        raise HTTPException(403, "A sender's key is for STOW-RS alone.")
    return Visit(console, session, is_refresh)


Visitor = Annotated[Visit, Depends(_visit)]


def _person(visit: Visitor) -> Visit:
    if not visit.account.is_person:
        raise HTTPException(403, "This needs a named user: the token names nobody.")
    return visit


def _admin(visit: Visitor) -> Visit:
    if not visit.account.is_admin:
        raise HTTPException(403, "This is for administrators.")
    return visit


Person = Annotated[Visit, Depends(_person)]
Admin = Annotated[Visit, Depends(_admin)]


def _scratch(request: Request) -> Iterator[Path]:
    folder = console_of(request).node.folder.new_work_folder()
    folder.mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


Scratch = Annotated[Path, Depends(_scratch)]  # lasts until the answer has been sent
