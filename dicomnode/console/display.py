"""The ledger's values as people read them."""

from dataclasses import dataclass
from datetime import datetime

from dicomnode.service.ledger import Series
from dicomnode.service.states import DeliveryState, State


@dataclass(frozen=True)
class Label:
    text: str
    tone: str  # a class of the style sheet. None is green: "done" says nothing of the patient


STATES = {
    State.RECEIVING: Label("Receiving", "busy"),
    State.WAITING: Label("Waiting", "busy"),
    State.QUEUED: Label("Queued", "busy"),
    State.ANALYSING: Label("Analysing", "busy"),
    State.HELD: Label("Held for review", "caution"),
    State.DELIVERING: Label("Sending", "busy"),
    State.DONE: Label("Analysed", "plain"),
    State.UNDELIVERED: Label("Not delivered", "alarm"),
    State.SKIPPED: Label("Skipped", "quiet"),
    State.FAILED: Label("Failed", "alarm"),
}
DELIVERIES = {
    DeliveryState.HELD: Label("held", "caution"),
    DeliveryState.PENDING: Label("pending", "busy"),
    DeliveryState.COMMITTING: Label("awaits commitment", "busy"),
    DeliveryState.DELIVERED: Label("delivered", "plain"),
    DeliveryState.COMMITTED: Label("committed", "plain"),
    DeliveryState.REFUSED: Label("refused", "alarm"),
    DeliveryState.EXPIRED: Label("given up", "alarm"),
    DeliveryState.REPLACED: Label("replaced", "quiet"),
}


def person_name(dicom_name: str) -> str:
    family, *others = dicom_name.strip("=").partition("=")[0].split("^")
    return ", ".join(filter(None, [family.strip(), " ".join(" ".join(others).split())]))


def day(dicom_date: str) -> str:
    if len(dicom_date) == len("YYYYMMDD") and dicom_date.isdigit():
        return f"{dicom_date[:4]}-{dicom_date[4:6]}-{dicom_date[6:]}"
    return dicom_date


def moment(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M")


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def sentence(message: str) -> str:
    return message[:1].upper() + message[1:] + "." * (not message.endswith((".", ":")))


def series_title(series: Series) -> str:
    parts = (series.series_number, series.description or series.modality, series.part)
    return " · ".join(str(part) for part in parts if part not in {None, ""})
