"""When is a series complete, and what is then to be done with it? DICOM has no message for that."""

from dataclasses import dataclass

from dicomnode.service.settings import CompletionSettings
from pipeline.reasons import Code, Reason

_SENDING = Reason(Code.INCOMPLETE_SERIES, "The sender's association is still open.")
_POOR = Reason(Code.BETTER_SERIES, "Sharp kernel or thick slices: a better series may follow.")


@dataclass(frozen=True, kw_only=True)
class Evidence:
    quiet_s: float  # since the last instance, or since start-up if that is later
    sealed: bool = False  # the sender said that this is all
    missing: int | None = None  # how many more instances the PACS holds; None if not known
    is_sending: bool = False
    unusable: Reason | None = None  # from the slices' geometry
    is_poor: bool = False
    better_done: Reason | None = None  # a better series of this acquisition has results
    better_pending: Reason | None = None  # or may yet have them
    is_analysed: bool = False
    anatomy_doubt: Reason | None = None  # the analysis refused the scan, or missed one of its ends


@dataclass(frozen=True)
class Wait:
    seconds: float | None  # None: until something else happens
    reason: Reason | None  # None: for the quiet time, as every series does


@dataclass(frozen=True)
class Skip:
    reason: Reason


@dataclass(frozen=True)
class GiveUp:
    """Tell the PACS that the series was not analysed."""

    reason: Reason


@dataclass(frozen=True)
class Proceed:
    """Analyse the series, or publish its analysis."""


def decide(evidence: Evidence, times: CompletionSettings) -> Wait | Skip | GiveUp | Proceed:
    def left(wait_s: float) -> float:
        return 0 if evidence.sealed else max(0, wait_s - evidence.quiet_s)

    is_counted = evidence.missing == 0
    if not is_counted and (seconds := left(times.quiet_seconds)):
        return Wait(seconds, None)
    if evidence.better_done:
        return Skip(evidence.better_done)
    shortfall = _shortfall(evidence.missing)
    doubt = shortfall or evidence.unusable or evidence.anatomy_doubt
    # A PACS that forwards as it receives counts only what it has so far, so a count that agrees
    # shortens a doubtful series' wait but does not end it.
    if doubt and (seconds := left(times.quiet_seconds if is_counted else times.doubt_seconds)):
        return Wait(seconds, doubt)
    if evidence.better_pending:
        return Wait(None, evidence.better_pending)
    if shortfall:
        return GiveUp(shortfall)
    if evidence.unusable and evidence.unusable.code is Code.TOO_FEW_SLICES:
        return Skip(evidence.unusable)  # bolus tracking and the like: nobody expects a result
    if evidence.is_poor and (seconds := left(times.poor_series_seconds)):
        return Wait(seconds, _POOR)
    # Some senders keep an idle association open, so it delays the results but not the work.
    if evidence.is_analysed and evidence.is_sending and not is_counted:
        seconds = left(times.doubt_seconds)
        return Wait(min(seconds, 1), _SENDING) if seconds else Proceed()
    return Proceed()


def _shortfall(missing: int | None) -> Reason | None:
    if not missing:
        return None
    return Reason(Code.INCOMPLETE_SERIES, f"{missing} of the images in the PACS did not arrive.")
