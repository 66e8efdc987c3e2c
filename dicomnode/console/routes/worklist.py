"""The worklist, and what can be done to a series from it."""

from dataclasses import dataclass
from enum import StrEnum, auto
from math import ceil
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response

from dicomnode.console.access import Visitor
from dicomnode.console.pages import go_to, own_path, page
from dicomnode.service import actions
from dicomnode.service.states import IN_ANALYSIS, State
from dicomnode.service.worklist import count_states, worklist

router = APIRouter()

PAGE_SIZE = 50
MAX_SEARCH = 200  # characters

Then = Annotated[str, Form()]


class Show(StrEnum):
    ALL = auto()
    ACTIVE = auto()
    HELD = auto()
    TROUBLE = auto()
    ANALYSED = auto()
    SKIPPED = auto()


@dataclass(frozen=True)
class Tab:
    title: str
    states: frozenset[State]
    tone: str = ""  # of its count, which only the tabs that await something have


TABS = {
    Show.ALL: Tab("All", frozenset()),
    Show.ACTIVE: Tab("In progress", IN_ANALYSIS | {State.DELIVERING}, "busy"),
    Show.HELD: Tab("To review", frozenset({State.HELD}), "caution"),
    Show.TROUBLE: Tab("Problems", frozenset({State.FAILED, State.UNDELIVERED}), "alarm"),
    Show.ANALYSED: Tab("Analysed", frozenset({State.DONE})),
    Show.SKIPPED: Tab("Skipped", frozenset({State.SKIPPED})),
}


@router.get("/")
def worklist_page(
    visit: Visitor,
    show: Show = Show.ALL,
    number: Annotated[int, Query(alias="page", ge=1, le=10**9)] = 1,
) -> Response:
    ledger = visit.console.ledger
    found = worklist(
        ledger,
        search=visit.session.search,
        states=TABS[show].states,
        limit=PAGE_SIZE,
        offset=(number - 1) * PAGE_SIZE,
    )
    last = max(ceil(found.total / PAGE_SIZE), 1)
    if number > last:
        return go_to(f"/?show={show}&page={last}")
    counts = count_states(ledger)
    values = {
        "found": found,
        "show": show,
        "tabs": TABS,
        "counts": {key: sum(counts[state] for state in tab.states) for key, tab in TABS.items()},
        "number": number,
        "last": last,
        "skipped": (number - 1) * PAGE_SIZE,
    }
    return page("worklist", visit, values)


@router.post("/search")
def search(
    visit: Visitor,
    words: Annotated[str, Form(max_length=MAX_SEARCH)] = "",
    show: Annotated[Show, Form()] = Show.ALL,
) -> Response:
    visit.session.search = words.strip()
    return go_to(f"/?show={show}")


@router.post("/series/{series_id}/retry")
def retry(visit: Visitor, series_id: int, then: Then = "/") -> Response:
    actions.retry(visit.console.ledger, series_id, visit.account.name)
    return go_to(own_path(then), visit, f"Series {series_id} is being tried again.")


@router.post("/series/{series_id}/resend")
def resend(
    visit: Visitor, series_id: int, destination: Annotated[str, Form()] = "", then: Then = "/"
) -> Response:
    actions.resend(visit.console.ledger, series_id, visit.account.name, destination or None)
    return go_to(own_path(then), visit, f"The results of series {series_id} are on their way.")


@router.post("/series/{series_id}/release")
def release(visit: Visitor, series_id: int, then: Then = "/") -> Response:
    actions.release(visit.console.ledger, series_id, visit.account.name)
    return go_to(own_path(then), visit, f"Series {series_id} was released without a review.")
