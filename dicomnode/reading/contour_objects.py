"""What a SEG or RTSTRUCT refers to, and which of its regions are lymph nodes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydicom import Dataset, uid

from dicomnode.reading.files import read_dataset, refusing
from dicomnode.reading.stack import Stack
from pipeline.reasons import Code, Refusal

LABEL_MAP_CLASS = "1.2.840.10008.5.1.4.1.1.66.7"
CONTOUR_CLASSES = frozenset({uid.SegmentationStorage, LABEL_MAP_CLASS, uid.RTStructureSetStorage})
DAMAGED = "The contour file is damaged"

_NODE_CODES = {"59441001", "62683002", "T-C4000", "T-C4360"}  # SNOMED: lymph node; mediastinal one
_NODE_NAME = re.compile(
    r"LYMPH|ADENOPATHY|STATION|(?<![A-Z])(NODES?|NODAL|LNS?|LK|GTV[ _-]?L?N)(?![A-Z])"
    r"|^(\d\d?[RLAP]|[5-9])(?![A-Z\d])"
)
_MARGIN_NAME = re.compile(r"[CIP]TV")  # a radiotherapy volume with a margin, far larger than a node
_UNNAMED = re.compile(r"(SEGMENT(ATION)?|ROI|LABEL|MASK|REGION|STRUCTURE|LESION|TISSUE|)[\d _-]*")


@dataclass(frozen=True)
class References:
    patient_id: str
    series_uids: frozenset[str]
    image_uids: frozenset[str]
    frame_of_reference_uids: frozenset[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.of(read_dataset(path))
        except Refusal as refusal:
            raise Refusal(Code.BAD_CONTOURS, refusal.reason.message) from None

    @classmethod
    def of(cls, contours: Dataset) -> Self:
        with refusing(Code.BAD_CONTOURS, DAMAGED):
            if contours.get("SOPClassUID") not in CONTOUR_CLASSES:
                raise Refusal(Code.BAD_CONTOURS, "Contours must be SEG, RTSTRUCT, NIfTI or NRRD.")
            frames = [contours, *contours.get("ReferencedFrameOfReferenceSequence", ())]
            series = list(contours.get("ReferencedSeriesSequence", ()))
            for frame in frames:
                for study in frame.get("RTReferencedStudySequence", ()):
                    series += study.get("RTReferencedSeriesSequence", ())
            images = [
                image
                for item in series
                for keyword in ("ReferencedInstanceSequence", "ContourImageSequence")
                for image in item.get(keyword, ())
            ]
            return cls(
                str(contours.get("PatientID") or "").strip(),
                _values(series, "SeriesInstanceUID"),
                _values(images, "ReferencedSOPInstanceUID"),
                _values(frames, "FrameOfReferenceUID"),
            )

    def mismatch(self, stack: Stack) -> str | None:
        """Why these contours were not drawn on that stack."""
        header = stack.header
        if self.patient_id and header.patient_id and self.patient_id != header.patient_id:
            return "The contours are another patient's."
        if not self.series_uids:
            if header.frame_of_reference_uid not in self.frame_of_reference_uids:
                return "The contours name no series, and not this scan's frame of reference."
        elif header.series_uid not in self.series_uids:
            return "The contours were drawn on another series."
        own_images = {image.header.sop_instance_uid for image in stack.slices}
        if stack.part and self.image_uids and self.image_uids.isdisjoint(own_images):
            return "The contours were drawn on another acquisition of this series."
        return None


def node_regions(contours: Dataset) -> dict[int, str]:
    """Number and name of the segments or ROIs that say they are nodes, or else of unnamed ones."""
    names, coded = {}, set()
    for segment in contours.get("SegmentSequence", ()):
        number = int(segment.SegmentNumber)
        names[number] = str(segment.get("SegmentLabel") or "")
        for code in segment.get("SegmentedPropertyTypeCodeSequence", ()):
            if code.get("CodeValue") in _NODE_CODES or "lymph node" in code.CodeMeaning.lower():
                coded.add(number)
    for region in contours.get("StructureSetROISequence", ()):
        names[int(region.ROINumber)] = str(region.get("ROIName") or "")
    if contours.SOPClassUID == LABEL_MAP_CLASS:
        names.pop(0, None)  # the background
    upper = {number: name.strip().upper() for number, name in names.items()}
    numbers = [
        number
        for number, name in upper.items()
        if number in coded or (_NODE_NAME.search(name) and not _MARGIN_NAME.search(name))
    ] or [number for number, name in upper.items() if _UNNAMED.fullmatch(name)]
    if not numbers:
        raise Refusal(
            Code.BAD_CONTOURS,
            f"No region is coded or named as a lymph node: {', '.join(map(repr, names.values()))}. "
            "Put 'node' or 'LN' in the names of those that are.",
        )
    return {number: names[number] for number in numbers}


def _values(items: list[Dataset], keyword: str) -> frozenset[str]:
    return frozenset(str(value) for item in items if (value := item.get(keyword)))
