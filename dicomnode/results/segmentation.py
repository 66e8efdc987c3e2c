"""The DICOM SEG: binary, on the source's own pixels, with a segment for each lesion.

The frames are written here because highdicom's constructor wants the whole volume, evenly spaced
and untilted, and passes over all of it for each segment.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from highdicom import AlgorithmIdentificationSequence
from highdicom.color import CIELabColor
from highdicom.seg import SegmentDescription
from highdicom.sr import CodedConcept
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag
from pydicom.uid import SegmentationStorage
from pydicom.valuerep import format_number_as_ds

from dicomnode import __version__
from dicomnode.reading import Frame, Series
from dicomnode.results import concepts
from dicomnode.results.header import Envelope, item, person_name, reference, uid
from dicomnode.results.objects import MANUFACTURER, Kind
from dicomnode.results.palette import lesion_colour
from dicomnode.results.wording import STATUS, size_class, title
from pipeline.findings import Findings, Mass, Node, Origin

_DERIVATION = [CodedConcept.from_code(codes.DCM.SegmentationImageDerivation)]
_PURPOSE = [CodedConcept.from_code(codes.DCM.SourceImageForImageProcessingOperation)]


def build_segmentation(findings: Findings, series: Series, envelope: Envelope) -> Dataset:
    """Segments are numbered in the order of `findings.lesions`, which must not be empty."""
    labels = _label_frames(findings, series)
    present = {index: set(np.unique(ids[ids > 0]).tolist()) for index, ids in labels.items()}
    used = sorted(labels)
    frames = [
        (number, lesion.id, index)
        for number, lesion in enumerate(findings.lesions, 1)
        for index in used
        if lesion.id in present[index]
    ]
    seg = envelope.new_object(Kind.SEG, SegmentationStorage, "SEG", "Node outlines")
    seg.update(_image_attributes(series, envelope))
    seg.SegmentSequence = [
        _segment(number, lesion) for number, lesion in enumerate(findings.lesions, 1)
    ]
    seg.SharedFunctionalGroupsSequence = [_shared_groups(series)]
    placements = {index: _placement(series.frames[index]) for index in used}
    seg.PerFrameFunctionalGroupsSequence = [
        item(
            **placements[index],
            FrameContentSequence=[item(DimensionIndexValues=[number, used.index(index) + 1])],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
        )
        for number, _, index in frames
    ]
    seg.NumberOfFrames = len(frames)
    seg.add_new("PixelData", "OB", _packed(labels[index] == id for _, id, index in frames))
    return seg


def _label_frames(findings: Findings, series: Series) -> dict[int, np.ndarray]:
    """Lesion ids on the source's frames.

    Unevenly spaced slices are analysed on a regular grid, where a small node can fall between two
    real slices. It then goes on the nearest one, beside its calipers.
    """
    nodes = findings.maps.nodes
    labels = series.to_frames(nodes)
    seen = set().union(*(np.unique(ids[ids > 0]).tolist() for ids in labels.values()))
    for lesion in findings.lesions:
        if lesion.id not in seen:
            for point in nodes.grid.to_lps(np.argwhere(nodes.array == lesion.id)):
                index, column, row = series.locate(point)
                blank = np.zeros(series.frames[index].grid.shape[1:], nodes.array.dtype)
                labels.setdefault(index, blank)[round(row), round(column)] = lesion.id
    return labels


def _segment(number: int, lesion: Node | Mass) -> Dataset:
    automatic = lesion.origin in {Origin.DETECTED, Origin.REMEASURED}
    segment = SegmentDescription(
        segment_number=number,
        segment_label=title(lesion),
        segmented_property_category=(
            codes.SCT.MorphologicallyAbnormalStructure
            if isinstance(lesion, Mass)
            else codes.SCT.AnatomicalStructure
        ),
        segmented_property_type=concepts.finding(lesion),
        algorithm_type="AUTOMATIC" if automatic else "SEMIAUTOMATIC",
        algorithm_identification=AlgorithmIdentificationSequence(
            MANUFACTURER, codes.DCM.ArtificialIntelligence, __version__
        ),
        tracking_uid=lesion.tracking_uid,
        tracking_id=title(lesion),
        anatomic_regions=[concepts.site(lesion)],
        display_color=CIELabColor.from_rgb(*lesion_colour(lesion)),
    )
    segment.SegmentDescription = f"Short axis {lesion.short_axis_mm:.1f} mm, {size_class(lesion)}"
    if isinstance(lesion, Node) and lesion.side:
        side = CodedConcept.from_code(concepts.SIDES[lesion.side])
        segment.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [side]
    return segment


def _image_attributes(series: Series, envelope: Envelope) -> Dataset:
    image, reviewer = series.frames[0].dataset, envelope.revision.reviewer
    organization = uid(envelope.seed, "dimensions")
    return item(
        FrameOfReferenceUID=image.get("FrameOfReferenceUID") or uid(series.name, "frame"),
        PositionReferenceIndicator=image.get("PositionReferenceIndicator"),
        ImageType=["DERIVED", "PRIMARY"],
        ContentLabel="LYMPH_NODES",
        ContentDescription=f"Mediastinal lymph nodes ({STATUS})",
        ContentCreatorName=person_name(reviewer or MANUFACTURER),
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        Rows=image.Rows,
        Columns=image.Columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PixelRepresentation=0,
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        LossyImageCompression="01" if image.get("LossyImageCompression") == "01" else "00",
        DimensionOrganizationSequence=[item(DimensionOrganizationUID=organization)],
        DimensionIndexSequence=[
            item(
                DimensionOrganizationUID=organization,
                DimensionIndexPointer=Tag(attribute),
                FunctionalGroupPointer=Tag(group),
                DimensionDescriptionLabel=attribute,
            )
            for attribute, group in (
                ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
                ("ImagePositionPatient", "PlanePositionSequence"),
            )
        ],
        ReferencedSeriesSequence=[
            item(
                SeriesInstanceUID=series.uid,
                ReferencedInstanceSequence=[reference(source) for source in series.datasets],
            )
        ],
    )


def _shared_groups(series: Series) -> Dataset:
    plane = series.frames[0].plane
    normal = np.cross(plane.orientation[:3], plane.orientation[3:])
    step_mm = round(abs(float(series.scan.grid.steps_lps_mm[0] @ normal)), 6)
    measures = item(
        PixelSpacing=_decimals(plane.pixel_spacing_mm),
        SliceThickness=_decimals([plane.thickness_mm or step_mm]),
        SpacingBetweenSlices=_decimals([step_mm]),
    )
    return item(
        PixelMeasuresSequence=[measures],
        PlaneOrientationSequence=[item(ImageOrientationPatient=_decimals(plane.orientation))],
    )


def _placement(frame: Frame) -> dict[str, list[Dataset]]:
    source = reference(frame.dataset, frame.number)
    source.SpatialLocationsPreserved = "YES"
    source.PurposeOfReferenceCodeSequence = _PURPOSE
    position = item(ImagePositionPatient=_decimals(frame.plane.position_lps_mm))
    return {
        "DerivationImageSequence": [
            item(SourceImageSequence=[source], DerivationCodeSequence=_DERIVATION)
        ],
        "PlanePositionSequence": [position],
    }


def _decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]


def _packed(masks: Iterator[np.ndarray]) -> bytes:
    """Frames follow each other bit by bit, unpadded; any eight of them fill whole bytes."""
    chunks = []
    while eight := list(islice(masks, 8)):
        chunks.append(np.packbits(np.stack(eight), bitorder="little").tobytes())
    return b"".join(chunks)
