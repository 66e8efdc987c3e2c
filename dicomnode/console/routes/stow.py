"""STOW-RS as a way in (PS3.18 10.5). An instance is on disk before it is reported as stored."""

from http import HTTPStatus
from pathlib import Path
from typing import Annotated
from xml.etree import ElementTree

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from pydicom import Dataset
from python_multipart.multipart import parse_options_header

from dicomnode.console.access import address_of, console_of, key_holder
from dicomnode.console.multipart import Files
from dicomnode.reading import Header, read_dataset
from dicomnode.service.intake import Intake, OutOfSpace, Sender
from dicomnode.service.ledger import Origin
from dicomnode.service.standard import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, PROCESSING_FAILURE
from pipeline.reasons import Refusal

router = APIRouter(prefix="/dicomweb")

_JSON, _XML = "application/dicom+json", "application/dicom+xml"
_NATIVE_MODEL = "http://dicom.nema.org/PS3.19/models/NativeDICOM"


def _sender(request: Request) -> Sender:
    account = key_holder(request)
    kind, options = parse_options_header(request.headers.get("content-type"))
    parts = options.get(b"type", b"application/dicom")
    if (kind.lower(), parts.lower()) != (b"multipart/related", b"application/dicom"):
        raise HTTPException(415, 'Send multipart/related; type="application/dicom".')
    return Sender(account.name, Origin.STOW, address_of(request))


@router.post("/studies")
@router.post("/studies/{study_uid}")
def store(request: Request, sender: Annotated[Sender, Depends(_sender)], files: Files) -> Response:
    intake, study_uid = console_of(request).node.intake, request.path_params.get("study_uid")
    items = [_store(intake, path, sender, study_uid) for path in files]
    failed = [item for item in items if "FailureReason" in item]
    answer = Dataset()
    answer.RetrieveURL = ""  # nothing can be retrieved from the node
    for keyword, members in (
        ("FailedSOPSequence", [item for item in failed if "ReferencedSOPInstanceUID" in item]),
        ("ReferencedSOPSequence", [item for item in items if "FailureReason" not in item]),
        ("OtherFailuresSequence", [i for i in failed if "ReferencedSOPInstanceUID" not in i]),
    ):
        if members:
            setattr(answer, keyword, members)
    status = _status(len(items), [item.FailureReason for item in failed])
    accepted = request.headers.get("accept", "")
    if "xml" in accepted and "json" not in accepted:
        root = ElementTree.Element("NativeDicomModel", xmlns=_NATIVE_MODEL)
        return Response(ElementTree.tostring(_as_xml(answer, root)), status, media_type=_XML)
    return Response(answer.to_json(), status, media_type=_JSON)


def _store(intake: Intake, path: Path, sender: Sender, study_uid: str | None) -> Dataset:
    item = Dataset()
    try:
        header = Header.of(read_dataset(path))  # checks the size before the file is in memory
        item.ReferencedSOPClassUID = header.sop_class_uid
        item.ReferencedSOPInstanceUID = header.sop_instance_uid
        if study_uid in {None, header.study_uid}:
            intake.receive(path.read_bytes(), sender)
            item.RetrieveURL = ""
        else:
            item.FailureReason = PROCESSING_FAILURE
    except Refusal:
        item.FailureReason = CANNOT_UNDERSTAND
    except OutOfSpace:
        item.FailureReason = OUT_OF_RESOURCES
    path.unlink()
    return item


def _status(count: int, failures: list[int]) -> HTTPStatus:
    if len(failures) < count:
        return HTTPStatus.ACCEPTED if failures else HTTPStatus.OK
    return HTTPStatus.SERVICE_UNAVAILABLE if OUT_OF_RESOURCES in failures else HTTPStatus.CONFLICT


def _as_xml(dataset: Dataset, parent: ElementTree.Element) -> ElementTree.Element:
    for element in dataset:
        names = {"tag": f"{element.tag:08X}", "vr": str(element.VR), "keyword": element.keyword}
        attribute = ElementTree.SubElement(parent, "DicomAttribute", names)
        if element.VR == "SQ":
            for number, item in enumerate(element.value, 1):
                _as_xml(item, ElementTree.SubElement(attribute, "Item", number=str(number)))
        elif not element.is_empty:
            ElementTree.SubElement(attribute, "Value", number="1").text = str(element.value)
    return parent
