"""One lesion in the SR: a TID 1411 group whose axes carry their lines.

The lines extend the template, as TID 1501 has them. A separate TID 1501 group for the axes fails
PixelMed's validator, and would list each node twice in 3D Slicer and in plain text.
"""

from collections.abc import Iterator

import numpy as np
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicomnode.reading import Series
from dicomnode.results import concepts
from dicomnode.results.concepts import HOUNSFIELD, MILLILITRE, MILLIMETRE, PERCENT, private
from dicomnode.results.content import (
    CONTAINS,
    CONTEXT,
    MODIFIER,
    coded,
    container,
    having,
    number,
    text,
)
from dicomnode.results.record import Record
from dicomnode.results.wording import FLAGS, remarks, size_class, title
from pipeline.characterization.codes import CODED_FEATURES
from pipeline.findings import Mass, Node, Point, stations_of


def lesion_group(
    lesion: Node | Mass, record: Record, series: Series, seg: Dataset, segment_number: int
) -> sr.ContentItem:
    """OHIF labels the lines with the comment and then the first four plain numbers: keep order."""
    items = [
        text(codes.DCM.TrackingIdentifier, title(lesion), CONTEXT),
        sr.UIDRefContentItem(codes.DCM.TrackingUniqueIdentifier, str(lesion.tracking_uid), CONTEXT),
        coded(codes.DCM.Finding, concepts.finding(lesion)),
        sr.ImageContentItem(
            codes.DCM.ReferencedSegment,
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            referenced_segment_numbers=segment_number,
            relationship_type=CONTAINS,
        ),
        sr.UIDRefContentItem(codes.DCM.SourceSeriesForSegmentation, str(series.uid), CONTAINS),
        coded(codes.SCT.MeasurementMethod, codes.DCM.RECIST1Point1, MODIFIER),
        _site(lesion),
        _axis(codes.SCT.ShortAxis, lesion.short_axis_mm, lesion.short_axis_lps_mm, series),
        _axis(codes.SCT.LongAxis, lesion.long_axis_mm, lesion.long_axis_lps_mm, series),
        *_measures(lesion, record.findings.malignancy_model),
        *_evaluations(lesion),
        text(
            private("image", "Measured on"),
            record.source.image_name(record.image_numbers[lesion.id]),
        ),
        text(codes.DCM.Comment, f"{title(lesion)} ({size_class(lesion)})"),
    ]
    if notes := remarks(lesion, record.findings):
        items.append(text(private("remarks", "Remarks"), "; ".join(notes)))
    return container(codes.DCM.MeasurementGroup, items, "1411")


def algorithm(name: str, version: str) -> list[sr.ContentItem]:
    """TID 4019."""
    return [
        text(codes.DCM.AlgorithmName, name, MODIFIER),
        text(codes.DCM.AlgorithmVersion, version, MODIFIER),
    ]


def _site(lesion: Node | Mass) -> sr.ContentItem:
    site = coded(codes.SCT.FindingSite, concepts.site(lesion), MODIFIER)
    if isinstance(lesion, Node) and lesion.side:
        having(site, [coded(codes.SCT.Laterality, concepts.SIDES[lesion.side], MODIFIER)])
    return site


def _axis(
    name: Code, length_mm: float, ends_lps_mm: tuple[Point, Point], series: Series
) -> sr.ContentItem:
    places = [series.locate(end) for end in ends_lps_mm]
    frame = series.frames[places[0][0]]
    # SCOORD counts from the first pixel's corner, not its centre, and ends at the image's edge.
    points = np.clip([place[1:] for place in places] + np.array(0.5), 0, frame.grid.shape[:0:-1])
    image = sr.ImageContentItem(
        codes.DCM.SourceOfMeasurement,
        frame.dataset.SOPClassUID,
        frame.dataset.SOPInstanceUID,
        referenced_frame_numbers=frame.number,
        relationship_type=sr.RelationshipTypeValues.SELECTED_FROM,
    )
    line = sr.ScoordContentItem(
        codes.DCM.SourceOfMeasurement,
        sr.GraphicTypeValues.POLYLINE,
        points,
        relationship_type=sr.RelationshipTypeValues.INFERRED_FROM,
    )
    return having(number(name, length_mm, MILLIMETRE), [having(line, [image])])


def _measures(lesion: Node | Mass, malignancy_model: str | None) -> Iterator[sr.ContentItem]:
    yield number(codes.SCT.Volume, lesion.volume_ml, MILLILITRE)
    yield having(
        number(codes.DCM.AttenuationCoefficient, lesion.mean_hu, HOUNSFIELD),
        [coded(codes.DCM.Derivation, codes.SCT.Mean, MODIFIER)],
    )
    if lesion.prior_short_axis_mm is not None and lesion.change_mm is not None:
        yield number(private("change", "Change in short axis"), lesion.change_mm, MILLIMETRE)
        yield number(private("prior", "Prior short axis"), lesion.prior_short_axis_mm, MILLIMETRE)
    yield number(codes.DCM.CertaintyOfFinding, _percent(lesion.confidence), PERCENT)
    if isinstance(lesion, Mass):
        return
    if malignancy_model and lesion.malignancy_probability is not None:
        yield having(
            number(codes.DCM.ProbabilityOfCancer, _percent(lesion.malignancy_probability), PERCENT),
            algorithm("Site-trained malignancy model", malignancy_model),
        )
    for feature in CODED_FEATURES:
        if lesion.features and feature.name in lesion.features:
            yield number(
                Code(feature.value, feature.scheme, feature.meaning),
                lesion.features[feature.name],
                concepts.unit(feature.unit, feature.unit_meaning),
            )


def _evaluations(lesion: Node | Mass) -> Iterator[sr.ContentItem]:
    for name in stations_of(lesion):
        yield coded(private("station", "IASLC station"), concepts.station(name))
    if isinstance(lesion, Node):
        if lesion.runner_up:
            yield coded(
                private("runner-up", "Runner-up station"), concepts.station(lesion.runner_up)
            )
        if lesion.largest_in_station:
            yield coded(private("largest", "Largest in its station"), codes.SCT.Yes)
        by_size = private("recist-class", "RECIST class by size")
        yield coded(by_size, concepts.RECIST_CLASSES[lesion.recist])
    for flag in lesion.flags:
        yield coded(private("flag", "Appearance"), private(flag.value, FLAGS[flag].capitalize()))


def _percent(fraction: float) -> float:
    return round(100 * fraction, 4)
