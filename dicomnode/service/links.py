"""The two ways out, C-STORE and STOW-RS, and what a destination's answer means."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

import requests
from pydicom.uid import UID
from pynetdicom.association import Association

from dicomnode.service.dialing import Unreachable, accepts
from dicomnode.service.settings import Destination

_DUPLICATE = 0x0111
_STORED_WITH_WARNING = {0x0001, 0x0107, 0x0116}
# PS3.7 C.5: an invalid instance, no such class, class not supported.
_NEVER = {0x0117, 0x0118, 0x0122}
_FAILED_SOP_SEQUENCE, _FAILURE_REASON = "00081198", "00081197"
# PS3.18 10.5.3.1. Any other status (401, 404, 5xx, a redirect) may pass once somebody acts.
_HTTP_NEVER = {400, 409, 413, 415}


class Answer(StrEnum):
    STORED = auto()
    LATER = auto()
    REFUSED = auto()  # for good


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    error: str | None = None


def judge_status(status: int) -> Verdict:
    """By PS3.4 B.2.3. A destination's own comment is not kept: it may name the patient."""
    if status in {0, _DUPLICATE, *_STORED_WITH_WARNING} or status >> 12 == 0xB:
        return Verdict(Answer.STORED)
    if status in _NEVER or status >> 8 == 0xA9 or status >> 12 == 0xC:
        return Verdict(Answer.REFUSED, f"refused with status 0x{status:04X}")
    return Verdict(Answer.LATER, f"not stored, with status 0x{status:04X}")


def c_store(association: Association, path: Path, sop_class: UID) -> Verdict:
    if not accepts(association, sop_class):
        return Verdict(Answer.REFUSED, f"the destination does not accept {sop_class.name}")
    if not association.is_established:
        raise Unreachable("the destination ended the association")
    status = association.send_c_store(path).get("Status")
    if status is None:
        return Verdict(Answer.LATER, "the destination did not answer")
    return judge_status(status)


class WebLink:
    def __init__(self, destination: Destination, session: requests.Session) -> None:
        assert destination.url
        self._url = destination.url.rstrip("/").removesuffix("/studies") + "/studies"
        self._destination = destination
        self._session = session

    def store(self, path: Path) -> Verdict:
        boundary = secrets.token_hex(16)
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        response = self._request(
            "POST",
            self._url,
            opening + path.read_bytes() + f"\r\n--{boundary}--\r\n".encode(),
            {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}'},
        )
        if (status := _failure_reason(response)) is not None:
            return judge_status(status)
        if response.status_code in {200, 202}:
            if "html" in response.headers.get("Content-Type", ""):
                return Verdict(Answer.LATER, "the destination answered with a web page")
            return Verdict(Answer.STORED)
        answer = Answer.REFUSED if response.status_code in _HTTP_NEVER else Answer.LATER
        return Verdict(answer, f"not stored, with HTTP status {response.status_code}")

    def probe(self) -> int:
        """The HTTP status of a search for a study that does not exist."""
        return self._request("GET", f"{self._url}?StudyInstanceUID=2.25.0", None, {}).status_code

    def _request(
        self, method: str, url: str, body: bytes | None, headers: dict[str, str]
    ) -> requests.Response:
        tls, secret = self._destination.tls, self._destination.authorization
        if secret:
            headers = headers | {"Authorization": secret.get_secret_value().strip()}
        try:
            return self._session.request(
                method,
                url,
                data=body,
                headers=headers | {"Accept": "application/dicom+json"},
                timeout=self._destination.timeout_seconds,
                allow_redirects=False,  # a login page would answer 200
                verify=str(tls.ca) if tls and tls.ca else True,
                cert=(str(tls.certificate), str(tls.key)) if tls and tls.certificate else None,
            )
        except OSError as error:
            raise Unreachable(f"cannot reach {self._url}: {type(error).__name__}") from None


@contextmanager
def web_link(destination: Destination) -> Iterator[WebLink]:
    with requests.Session() as session:
        session.trust_env = False  # results go to the address given, not to a proxy that is not
        yield WebLink(destination, session)


def _failure_reason(response: requests.Response) -> int | None:
    try:
        return int(response.json()[_FAILED_SOP_SEQUENCE]["Value"][0][_FAILURE_REASON]["Value"][0])
    except ValueError, LookupError, TypeError:
        return None
