"""Named users and senders: the same as `mediastinode users`, for those without a shell."""

from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Request, Response

from dicomnode.console.access import Admin, Person, Visit, address_of
from dicomnode.console.accounts import MIN_PASSWORD, BadAccount, Role
from dicomnode.console.pages import go_to, page

router = APIRouter()

Text = Annotated[str, Form()]


@router.get("/users")
def users_page(visit: Admin) -> Response:
    return _users_page(visit)


@router.post("/users")
def add(
    visit: Admin, role: Annotated[Role, Form()], name: Text = "", password: Text = ""
) -> Response:
    accounts = visit.console.accounts
    try:
        if role is Role.SENDER:
            answer = _users_page(visit, key=accounts.add_sender(name))
        else:
            accounts.add_person(name, role, password)
            answer = go_to("/users", visit, f"{name} can sign in now.")
    except BadAccount as error:
        return _users_page(visit, error=str(error))
    visit.audit("add_user", detail=f"{name} ({role})")
    return answer


@router.post("/users/remove")
def remove(visit: Admin, name: Text) -> Response:
    removed = visit.console.accounts.remove(name)
    visit.audit("remove_user", detail=removed.name)
    return go_to("/users", visit, f"{removed.name} was removed.")


@router.get("/password")
def password_page(visit: Person) -> Response:
    return page("password", visit, {"min_password": MIN_PASSWORD, "error": ""})


@router.post("/password")
def change_password(request: Request, visit: Person, old: Text = "", new: Text = "") -> Response:
    console, name = visit.console, visit.account.name
    try:
        console.check_password(name, old, address_of(request))
        visit.session.account = console.accounts.set_password(name, new)  # ends the other sessions
    except (HTTPException, BadAccount) as error:
        message = error.detail if isinstance(error, HTTPException) else str(error)
        return page("password", visit, {"min_password": MIN_PASSWORD, "error": message}, 422)
    visit.audit("set_password", detail=name)
    return go_to("/", visit, "Your password is changed.")


def _users_page(visit: Visit, *, key: str = "", error: str = "") -> Response:
    values = {
        "accounts": visit.console.accounts.named(),
        "min_password": MIN_PASSWORD,
        "key": key,
        "error": error,
    }
    return page("users", visit, values, 422 if error else 200)
