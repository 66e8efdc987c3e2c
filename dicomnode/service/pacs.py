"""Questions to the PACS, by Study Root C-FIND and C-MOVE."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydicom.dataset import Dataset
from pynetdicom.association import Association

from dicomnode.service.dialing import Unreachable, accepts, dial
from dicomnode.service.settings import PacsSettings
from dicomnode.service.standard import FIND, MOVE

_PENDING = {0xFF00, 0xFF01}
_MAX_MATCHES = 2000  # far more studies than a patient has: beyond it the PACS ignored the query


@dataclass(frozen=True)
class Study:
    uid: str
    date: str
    time: str


@dataclass(frozen=True)
class RemoteSeries:
    uid: str
    instance_count: int | None


class Pacs:
    """Each call raises Unreachable if the PACS does not answer it."""

    def __init__(self, ae_title: str, settings: PacsSettings) -> None:
        self._ae_title = ae_title
        self.settings = settings

    def count_instances(self, study_uid: str, series_uid: str) -> int | None:
        query = _query("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        query.NumberOfSeriesRelatedInstances = None
        matches = [
            each for each in self._find(query) if each.get("SeriesInstanceUID") == series_uid
        ]
        return _count(matches[0]) if matches else None

    def studies(self, patient_id: str, issuer: str) -> list[Study]:
        """The patient's CT studies. A PACS may ignore keys, so its answers are checked."""
        query = _query(
            "STUDY",
            PatientID=patient_id,
            IssuerOfPatientID=issuer,
            ModalitiesInStudy="CT",
            StudyInstanceUID="",
            StudyDate="",
            StudyTime="",
        )
        return [
            Study(*(_text(match, key) for key in ("StudyInstanceUID", "StudyDate", "StudyTime")))
            for match in self._find(query)
            if _text(match, "PatientID") == patient_id
            and _text(match, "IssuerOfPatientID") in {issuer, ""}
            and _text(match, "StudyInstanceUID")
        ]

    def ct_series(self, study_uid: str) -> list[RemoteSeries]:
        query = _query("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID="", Modality="CT")
        query.NumberOfSeriesRelatedInstances = None
        return [
            RemoteSeries(_text(match, "SeriesInstanceUID"), _count(match))
            for match in self._find(query)
            if _text(match, "Modality") == "CT" and _text(match, "SeriesInstanceUID")
        ]

    def move_here(self, study_uid: str, series_uid: str) -> bool:
        """Returns when the PACS has finished, with whether every instance was sent."""
        query = _query("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        with self._dial(MOVE) as association:
            *_, (status, _) = association.send_c_move(query, self._ae_title, MOVE)
        if status.get("Status") not in {0, 0xB000}:
            raise Unreachable(f"C-MOVE {_failure(status)}: does the PACS know {self._ae_title}?")
        return status.Status == 0

    def _find(self, query: Dataset) -> list[Dataset]:
        matches: list[Dataset] = []
        with self._dial(FIND) as association:
            for status, match in association.send_c_find(query, FIND):
                if status.get("Status") not in {0, *_PENDING}:
                    raise Unreachable(f"C-FIND {_failure(status)}")
                if len(matches) == _MAX_MATCHES:
                    association.abort()
                    raise Unreachable(f"C-FIND gave more than {_MAX_MATCHES} matches")
                if match:
                    matches.append(match)
        return matches

    @contextmanager
    def _dial(self, sop_class: str) -> Iterator[Association]:
        with dial(self._ae_title, self.settings, [sop_class]) as association:
            if not accepts(association, sop_class):
                raise Unreachable(f"{self.settings.address} does not offer Study Root queries")
            yield association


def _query(level: str, **keys: str) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = level
    if not "".join(keys.values()).isascii():
        query.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        setattr(query, keyword, value)
    return query


def _text(match: Dataset, keyword: str) -> str:
    return str(match.get(keyword) or "").strip()


def _count(match: Dataset) -> int | None:
    text = _text(match, "NumberOfSeriesRelatedInstances")
    return int(text) or None if text.isdecimal() else None


def _failure(status: Dataset) -> str:
    return f"failed with status 0x{status.Status:04X}" if "Status" in status else "got no answer"
