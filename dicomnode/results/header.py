"""What all result objects share: the source's patient and study, our equipment, and UIDs."""

import re
from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from datetime import datetime

from highdicom.sr import CodedConcept
from pydicom import DataElement, Dataset, FileMetaDataset, config
from pydicom.charset import python_encoding
from pydicom.sr.codedict import codes
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DA, TM, validate_value

from dicomnode import __version__
from dicomnode.results.objects import MANUFACTURER, Kind, Revision
from dicomnode.results.record import Source
from dicomnode.results.wording import NOTICE, STATUS

LONG_STRING_LENGTH = 64  # of the VRs LO and PN
FIRST_SERIES_NUMBER = 9000  # after any scanner's own, so that the images stay first in a viewer
_LATIN_1, _UTF_8 = "ISO_IR 100", "ISO_IR 192"

# A PACS files by these, so they are copied as they are, valid or not.
_IDENTIFIERS = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "StudyInstanceUID",
    "StudyID",
    "AccessionNumber",
)
# Type 2: present, but empty when the source has no valid value.
_REQUIRED = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_OPTIONAL = (
    "IssuerOfPatientIDQualifiersSequence",
    "TypeOfPatientID",
    "OtherPatientIDsSequence",
    "OtherPatientNames",
    "PatientBirthTime",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "IssuerOfAccessionNumberSequence",
    "StudyDescription",
    "PatientAge",
    "PatientSize",
    "PatientWeight",
)


def uid(*parts: object) -> str:
    """The same parts always give the same UID."""
    return generate_uid(entropy_srcs=[MANUFACTURER, *(f"{part}\n" for part in parts)])


def item(**attributes: object) -> Dataset:
    dataset = Dataset()
    dataset.update(attributes)  # type: ignore[arg-type]
    return dataset


def reference(dataset: Dataset, frame_number: int | None = None) -> Dataset:
    target = item(
        ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID
    )
    if frame_number is not None:
        target.ReferencedFrameNumber = frame_number
    return target


def person_name(name: str) -> str:
    """A login name as a DICOM name. The caret marks it as whole, not as the retired form."""
    words = re.sub(r"[\\^=\x00-\x1f\x7f]", " ", name)
    return words.encode()[: LONG_STRING_LENGTH - 1].decode(errors="ignore").strip() + "^"


def describe_source(image: Dataset) -> Source:
    def text(keyword: str) -> str | None:
        element = _copied(image, keyword)
        return str(element.value).strip() if element and not element.is_empty else None

    number, date = text("SeriesNumber"), text("StudyDate")
    return Source(
        series_instance_uid=str(image.SeriesInstanceUID),
        series_number=int(number) if number else None,
        series_description=text("SeriesDescription"),
        study_instance_uid=text("StudyInstanceUID"),
        study_date=DA(date).isoformat() if date else None,
        accession_number=text("AccessionNumber"),
        patient_id=text("PatientID"),
        issuer_of_patient_id=text("IssuerOfPatientID"),
    )


@dataclass(frozen=True)
class Envelope:
    """One revision's common attributes, so that its objects cannot disagree."""

    shared: Dataset
    source: Source
    revision: Revision
    device_uid: str  # specific to the version and the model
    seed: str  # of the UIDs

    @classmethod
    def of(
        cls,
        image: Dataset,
        revision: Revision,
        created: datetime,
        *,
        model: str,
        seed: str,
        texts: Iterable[str],
    ) -> Envelope:
        """`texts` is whatever the objects will say that may lie outside ASCII."""
        shared = item(**dict.fromkeys(_REQUIRED))
        for keyword in (*_IDENTIFIERS, *_REQUIRED, *_OPTIONAL):
            if (element := _copied(image, keyword)) and not element.is_empty:
                shared.add(element)
        if not any(keyword.startswith("Deidentification") for keyword in shared.dir()):
            shared.pop("PatientIdentityRemoved", None)  # invalid without its method
        shared.SpecificCharacterSet = _character_set(image, [*texts, revision.reviewer or ""])
        for prefix in ("InstanceCreation", "Series", "Content"):
            setattr(shared, f"{prefix}Date", f"{created:%Y%m%d}")
            setattr(shared, f"{prefix}Time", f"{created:%H%M%S}")
        device_uid = uid("device", __version__, model)
        equipment = item(
            Manufacturer=MANUFACTURER,
            ManufacturerModelName=MANUFACTURER,
            SoftwareVersions=[__version__, model[:LONG_STRING_LENGTH]],
            DeviceSerialNumber=device_uid,
            DeviceUID=device_uid,
        )
        shared.update(equipment)
        equipment.ContributionDescription = NOTICE
        purpose = CodedConcept.from_code(codes.DCM.ProcessingEquipment)
        equipment.PurposeOfReferenceCodeSequence = [purpose]
        shared.ContributingEquipmentSequence = [equipment]
        return cls(shared, describe_source(image), revision, device_uid, seed)

    def new_object(
        self, kind: Kind, sop_class_uid: str, modality: str, name: str, instance_number: int = 1
    ) -> Dataset:
        """An instance with all but its content. `name` is short: viewers cut descriptions off."""
        revision = self.revision
        description = f"{name} rev {revision.number} ({STATUS})"
        of_series = f"{description} of series {self.source.series_number}"
        if self.source.series_number is not None and len(of_series) <= LONG_STRING_LENGTH:
            description = of_series
        dataset = item(
            SOPClassUID=sop_class_uid,
            SOPInstanceUID=uid(self.seed, revision, kind, instance_number),
            InstanceNumber=instance_number,
            Modality=modality,
            SeriesInstanceUID=uid(self.seed, revision, kind),
            SeriesNumber=FIRST_SERIES_NUMBER + 10 * revision.number + list(Kind).index(kind),
            SeriesDescription=description,
        )
        dataset.update(self.shared)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        if kind is not Kind.SR:  # which has attributes of its own for these
            self._describe_image_series(dataset, kind)
        return dataset

    def _describe_image_series(self, dataset: Dataset, kind: Kind) -> None:
        dataset.BodyPartExamined = "CHEST"
        if self.revision.reviewer:
            dataset.OperatorsName = person_name(self.revision.reviewer)
        earlier = [old for old in self.revision.predecessors if old.kind is kind]
        if earlier:
            dataset.DerivationDescription = (
                f"Revision {self.revision.number}. Replaces the series"
                f" {earlier[0].series_instance_uid}, whose first instance is"
                f" {earlier[0].sop_instance_uid}."
            )
            dataset.RelatedSeriesSequence = [
                item(
                    StudyInstanceUID=dataset.StudyInstanceUID,
                    SeriesInstanceUID=earlier[0].series_instance_uid,
                    PurposeOfReferenceCodeSequence=[],
                )
            ]


def _copied(image: Dataset, keyword: str) -> DataElement | None:
    """The source's element, with old date and time forms mended; None if absent or invalid."""
    with suppress(Exception):  # pydicom parses on first use, and fails in many ways
        element = deepcopy(image[keyword])
        if keyword in _IDENTIFIERS or element.VR == "SQ" or element.is_empty:
            return element
        if element.VR == "DA":
            element.value = str(DA(re.sub(r"[-./]", "", str(element.value))))
        elif element.VR == "TM":
            element.value = str(TM(str(element.value).replace(":", "")))
        elif keyword == "PatientSex" and element.value not in ("M", "F", "O"):
            return None
        for value in element.value if element.VM > 1 else [element.value]:
            validate_value(element.VR, str(value), config.RAISE)
        return element
    return None


def _character_set(image: Dataset, texts: Iterable[str]) -> str | list[str]:
    """The source's own, so that names match it byte for byte, unless it cannot hold our text."""
    declared = image.get("SpecificCharacterSet") or _LATIN_1
    terms = [declared] if isinstance(declared, str) else list(declared)
    if not all(term in python_encoding for term in terms):
        return _UTF_8
    try:
        "".join(texts).encode(python_encoding[terms[0]] if len(terms) == 1 else "ascii")
    except UnicodeEncodeError:
        return _UTF_8
    return terms
