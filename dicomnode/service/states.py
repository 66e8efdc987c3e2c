"""The life of a series, as one table. The ledger changes a state in no other way."""

from enum import StrEnum, auto


class State(StrEnum):
    RECEIVING = auto()
    WAITING = auto()  # quiet, but doubtful, poor or without its prior; the reason says which
    QUEUED = auto()
    ANALYSING = auto()
    HELD = auto()  # for review
    DELIVERING = auto()
    DONE = auto()
    UNDELIVERED = auto()  # a destination refused a result for good, or never answered
    SKIPPED = auto()
    FAILED = auto()


class Event(StrEnum):
    IMAGE = auto()  # one that the series did not have
    WAIT = auto()
    COMPLETE = auto()
    SKIP = auto()
    START = auto()
    INTERRUPT = auto()
    PUBLISH = auto()
    FAIL = auto()
    HOLD = auto()
    RELEASE = auto()
    DELIVERED = auto()
    GIVE_UP = auto()
    RETRY = auto()
    RESEND = auto()
    REVIEW = auto()


class DeliveryState(StrEnum):
    """The life of one object on its way to one destination."""

    HELD = auto()
    PENDING = auto()
    COMMITTING = auto()  # stored; the destination has yet to confirm that it keeps it
    DELIVERED = auto()
    COMMITTED = auto()
    REFUSED = auto()
    EXPIRED = auto()
    REPLACED = auto()  # by a revision, before it was sent


UNDECIDED = frozenset({State.RECEIVING, State.WAITING})
FINISHED = frozenset({State.DONE, State.UNDELIVERED, State.SKIPPED, State.FAILED})
WITH_RESULTS = frozenset({State.HELD, State.DELIVERING, State.DONE, State.UNDELIVERED})
IN_ANALYSIS = UNDECIDED | {State.QUEUED, State.ANALYSING}

TRANSITIONS: dict[Event, tuple[frozenset[State], State]] = {
    # event: (the states in which it may happen, the state that follows)
    Event.IMAGE: (frozenset(State), State.RECEIVING),
    Event.WAIT: (UNDECIDED | {State.ANALYSING}, State.WAITING),
    Event.COMPLETE: (UNDECIDED, State.QUEUED),
    Event.SKIP: (IN_ANALYSIS | WITH_RESULTS | {State.FAILED}, State.SKIPPED),
    Event.START: (frozenset({State.QUEUED}), State.ANALYSING),
    Event.INTERRUPT: (frozenset({State.ANALYSING}), State.QUEUED),
    Event.PUBLISH: (UNDECIDED | {State.ANALYSING}, State.DELIVERING),
    Event.FAIL: (IN_ANALYSIS, State.FAILED),
    Event.HOLD: (frozenset({State.DELIVERING}), State.HELD),
    Event.RELEASE: (frozenset({State.HELD}), State.DELIVERING),
    Event.DELIVERED: (frozenset({State.DELIVERING}), State.DONE),
    Event.GIVE_UP: (frozenset({State.DELIVERING}), State.UNDELIVERED),
    Event.RETRY: (frozenset({State.WAITING, State.SKIPPED, State.FAILED}), State.QUEUED),
    Event.RESEND: (WITH_RESULTS - {State.HELD}, State.DELIVERING),
    Event.REVIEW: (WITH_RESULTS, State.DELIVERING),
}


class NotAllowed(Exception):
    """What was asked cannot be done to this series now. The message is fit to show."""


def allows(state: State, event: Event) -> bool:
    return state in TRANSITIONS[event][0]


def after(state: State, event: Event) -> State:
    if not allows(state, event):
        raise NotAllowed(f"cannot {event} a series that is {state}")
    return TRANSITIONS[event][1]
