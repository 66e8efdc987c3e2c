"""What is kept of an instance: enough to sort, choose and check a series without its files."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pydicom import Dataset, uid
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from dicomnode.reading.files import read_dataset, refusing
from dicomnode.reading.limits import MAX_SLICES
from dicomnode.results.objects import MANUFACTURER
from pipeline.reasons import Code, Refusal

MULTI_FRAME_CLASSES = frozenset(
    {uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage}
)
CT_CLASSES = MULTI_FRAME_CLASSES | {uid.CTImageStorage}

_FORMAT = 1  # of the JSON; fields added later need defaults
_MAX_VALUE_BYTES, _MAX_VALUES = 256, 16
_UID = re.compile(r"[0-9][0-9.]{0,63}")  # laxer than PS3.5 9.1, as senders are; safe as a file name
_TIME = re.compile(r"(\d\d):?(\d\d):?(\d\d)")
_FRAME_MACROS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)


@dataclass(frozen=True, kw_only=True)
class Plane:
    """One frame. Geometry that the file lacks is an empty tuple."""

    position_lps_mm: tuple[float, ...]
    orientation: tuple[float, ...]  # along a row, then down a column
    pixel_spacing_mm: tuple[float, ...]  # between rows, then between columns
    thickness_mm: float | None = None
    image_type: tuple[str, ...] = ()
    kernel: str = ""
    acquisition: int | None = None
    phase: int | None = None
    time_of_day_s: int | None = None
    slope: float = 1.0
    intercept: float = 0.0
    rescale_type: str = ""


@dataclass(frozen=True, kw_only=True)
class Header:
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    frame_of_reference_uid: str = ""
    transfer_syntax_uid: str = ""
    modality: str = ""
    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    birth_date: str = ""
    accession: str = ""
    study_date: str = ""
    study_time: str = ""
    series_description: str = ""
    series_number: int | None = None
    instance_number: int | None = None
    contrast_agent: bool = False
    rows: int = 0
    columns: int = 0
    colour: bool = False
    own_result: bool = False
    planes: tuple[Plane, ...] = ()  # one for each frame of a CT image

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        with refusing(Code.UNREADABLE, "The DICOM header is damaged"):
            values = _Values(dataset)
            sop_class = values.uid("SOPClassUID")
            makers = values.text("Manufacturer"), values.text("ManufacturerModelName")
            meta = _Values(getattr(dataset, "file_meta", Dataset()))
            return cls(
                sop_class_uid=sop_class,
                sop_instance_uid=values.uid("SOPInstanceUID"),
                series_uid=values.uid("SeriesInstanceUID"),
                study_uid=values.uid("StudyInstanceUID"),
                frame_of_reference_uid=values.text("FrameOfReferenceUID"),
                transfer_syntax_uid=meta.text("TransferSyntaxUID"),
                modality=values.text("Modality"),
                patient_id=values.text("PatientID"),
                issuer=values.text("IssuerOfPatientID"),
                patient_name=values.text("PatientName"),
                birth_date=values.text("PatientBirthDate"),
                accession=values.text("AccessionNumber"),
                study_date=values.text("StudyDate"),
                study_time=values.text("StudyTime"),
                series_description=values.text("SeriesDescription"),
                series_number=values.integer("SeriesNumber"),
                instance_number=values.integer("InstanceNumber"),
                contrast_agent=bool(values.text("ContrastBolusAgent")),
                rows=values.integer("Rows") or 0,
                columns=values.integer("Columns") or 0,
                colour=(values.integer("SamplesPerPixel") or 1) > 1,
                own_result=MANUFACTURER.casefold() in map(str.casefold, makers),
                planes=planes_of(dataset) if sop_class in CT_CLASSES else (),
            )

    def to_json(self) -> str:
        return json.dumps({"format": _FORMAT, **asdict(self)}, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        del fields["format"]
        planes = [
            {name: tuple(value) if isinstance(value, list) else value for name, value in p.items()}
            for p in fields["planes"]
        ]
        return replace(cls(**fields), planes=tuple(Plane(**plane) for plane in planes))  # type: ignore[arg-type]


class Instance(NamedTuple):
    path: Path
    header: Header

    @classmethod
    def read(cls, path: Path) -> Instance:
        return cls(path, Header.of(read_dataset(path)))


def planes_of(dataset: Dataset) -> tuple[Plane, ...]:
    """The SOP class says where geometry is: classic files can carry empty per-frame sequences."""
    if dataset.SOPClassUID == uid.CTImageStorage:
        return (_plane(_Values(dataset)),)
    count = int(dataset.NumberOfFrames)
    if count > MAX_SLICES:
        raise Refusal(Code.TOO_LARGE, f"An image has {count} frames; the limit is {MAX_SLICES}.")
    frames = dataset.PerFrameFunctionalGroupsSequence
    if len(frames) != count:
        raise Refusal(Code.UNREADABLE, f"An image of {count} frames describes {len(frames)}.")
    shared = [
        m for group in dataset.get("SharedFunctionalGroupsSequence", ()) for m in _macros(group)
    ]
    return tuple(_plane(_Values(*_macros(frame), *shared, dataset)) for frame in frames)


def _macros(group: Dataset) -> Iterator[Dataset]:
    for keyword in _FRAME_MACROS:
        yield from group.get(keyword) or ()


class _Values:
    """Attributes from the first dataset that has them. A malformed number counts as absent."""

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets = datasets

    def texts(self, keyword: str) -> tuple[str, ...]:
        for dataset in self._datasets:
            element = dataset.get_item(_tag(keyword))
            if isinstance(element, RawDataElement) and element.length <= _MAX_VALUE_BYTES:
                charset = dataset.original_character_set
                encodings = (charset,) if isinstance(charset, str) else tuple(charset)
                texts = _converted(element._replace(value_tell=0), encodings)
            else:
                texts = () if element is None else _texts(dataset[element.tag])
            if texts:
                return texts
        return ()

    def text(self, keyword: str) -> str:
        return "\\".join(self.texts(keyword))

    def uid(self, keyword: str) -> str:
        if not _UID.fullmatch(value := self.text(keyword)):
            raise Refusal(Code.UNREADABLE, f"{keyword} is missing or is not a UID.")
        return value

    def numbers(self, keyword: str, count: int) -> tuple[float, ...]:
        try:
            numbers = tuple(map(float, self.texts(keyword)))
        except ValueError, OverflowError:
            return ()
        return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else ()

    def number(self, keyword: str) -> float | None:
        return next(iter(self.numbers(keyword, 1)), None)

    def integer(self, keyword: str) -> int | None:
        number = self.number(keyword)
        return int(number) if number is not None and abs(number) < 2**31 else None

    def rescale(self, keyword: str, default: float) -> float:
        """Unlike the others, a damaged one must not pass for absent: every HU would be wrong."""
        value = float(self.text(keyword) or default)
        if not math.isfinite(value):
            raise Refusal(Code.UNREADABLE, f"{keyword} is not a number.")
        return value


_tag = cache(Tag)


@lru_cache(maxsize=4096)
def _converted(element: RawDataElement, encodings: tuple[str, ...]) -> tuple[str, ...]:
    """Most values are the same bytes in every image, and converting them is most of the work."""
    return _texts(convert_raw_data_element(element, encoding=list(encodings)))


def _texts(element: DataElement) -> tuple[str, ...]:
    """Cut to a length that no valid value reaches, since headers are kept in the ledger."""
    if element.is_empty:
        return ()
    parts = element.value if isinstance(element.value, MultiValue | list) else [element.value]
    return tuple(str(part).strip()[:_MAX_VALUE_BYTES] for part in parts[:_MAX_VALUES])


def _plane(values: _Values) -> Plane:
    time = _TIME.match(
        values.text("FrameAcquisitionDateTime")[8:] or values.text("AcquisitionTime")
    )
    thickness_mm = values.number("SliceThickness")
    return Plane(
        position_lps_mm=values.numbers("ImagePositionPatient", 3),
        orientation=values.numbers("ImageOrientationPatient", 6),
        pixel_spacing_mm=values.numbers("PixelSpacing", 2),
        thickness_mm=thickness_mm if thickness_mm and thickness_mm > 0 else None,
        image_type=tuple(map(str.upper, values.texts("FrameType") or values.texts("ImageType"))),
        kernel=values.text("ConvolutionKernel"),
        acquisition=values.integer("FrameAcquisitionNumber") or values.integer("AcquisitionNumber"),
        phase=values.integer("TemporalPositionIndex"),
        time_of_day_s=int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3]) if time else None,
        slope=values.rescale("RescaleSlope", 1),
        intercept=values.rescale("RescaleIntercept", 0),
        rescale_type=values.text("RescaleType").upper(),
    )
