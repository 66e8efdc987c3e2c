"""Who is signed in, and who has guessed too often. Both are forgotten when the node stops."""

import secrets
import threading
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from dicomnode.console.accounts import Account
from dicomnode.service.ledger import Clock

LONGEST_SESSION_S = 12 * 3600  # a shift
MAX_SESSIONS_OF_ACCOUNT = 50
ATTEMPT_WINDOW_S = 300
_MAX_ATTEMPTS_KEPT = 10_000

Guesser = tuple[str, ...]


@dataclass
class Session:
    account: Account
    started_at: float
    active_at: float
    id: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    search: str = field(default="", repr=False)  # kept here so that no name is ever in a URL
    notice: str = ""  # for the next page

    def take_notice(self) -> str:
        notice, self.notice = self.notice, ""
        return notice


class Sessions:
    def __init__(self, clock: Clock, idle_s: float) -> None:
        self._now = clock
        self._idle_s = idle_s
        self._by_id: dict[str, Session] = {}
        self._lock = threading.Lock()

    def start(self, account: Account) -> Session:
        session = Session(account, self._now(), self._now())
        with self._lock:
            alive = [each for each in (*self._by_id.values(), session) if self._is_alive(each)]
            own = [each.id for each in alive if each.account.name == account.name]
            surplus = set(own[:-MAX_SESSIONS_OF_ACCOUNT])
            self._by_id = {each.id: each for each in alive if each.id not in surplus}
        return session

    def resume(self, session_id: str, *, is_activity: bool) -> Session | None:
        session = self._by_id.get(session_id)
        if not (session and self._is_alive(session)):
            return None
        if is_activity:
            session.active_at = self._now()
        return session

    def end(self, session_id: str) -> None:
        with self._lock:
            self._by_id.pop(session_id, None)

    def _is_alive(self, session: Session) -> bool:
        ends_at = min(session.active_at + self._idle_s, session.started_at + LONGEST_SESSION_S)
        return self._now() < ends_at


class Attempts:
    """An attempt counts from its start, so that many at once get no more guesses."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock
        self._recent: deque[tuple[float, tuple[Guesser, ...]]] = deque(maxlen=_MAX_ATTEMPTS_KEPT)
        self._lock = threading.Lock()

    def admit(self, limits: Mapping[Guesser, int]) -> bool:
        with self._lock:
            while self._recent and self._recent[0][0] <= self._now() - ATTEMPT_WINDOW_S:
                self._recent.popleft()
            counts = Counter(guesser for _, guessers in self._recent for guesser in guessers)
            if any(counts[guesser] >= limit for guesser, limit in limits.items()):
                return False
            self._recent.append((self._now(), tuple(limits)))
            return True

    def forgive(self, limits: Mapping[Guesser, int]) -> None:
        with self._lock:
            for attempt in [each for each in self._recent if each[1] == tuple(limits)]:
                self._recent.remove(attempt)
