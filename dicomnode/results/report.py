"""The TID 1500 measurement report. It reads as plain text too, the impression first."""

from collections.abc import Iterable, Iterator

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import ComprehensiveSRStorage

from dicomnode import __version__
from dicomnode.reading import Series
from dicomnode.results import concepts
from dicomnode.results.concepts import MILLIMETRE, private
from dicomnode.results.content import CONTEXT, MODIFIER, coded, container, having, number, text
from dicomnode.results.header import Envelope, item, person_name, reference
from dicomnode.results.objects import MANUFACTURER, Kind
from dicomnode.results.record import Record
from dicomnode.results.report_group import algorithm, lesion_group
from dicomnode.results.wording import NOTICE, coverage, impression, provenance
from pipeline.findings import Assessment


def build_report(
    record: Record, series: Series, seg: Dataset | None, envelope: Envelope
) -> Dataset:
    """`seg` is None when there is no lesion."""
    # OHIF fails on an Imaging Measurement Report without a line to draw, but shows the text of
    # any other title of CID 7021.
    title = codes.DCM.ImagingMeasurementReport if seg else codes.DCM.OncologyMeasurementReport
    children = [
        coded(codes.DCM.LanguageOfContentItemAndDescendants, concepts.ENGLISH, MODIFIER),
        *_observers(envelope),
        coded(codes.DCM.ProcedureReported, codes.LN.CTUnspecifiedBodyRegion, MODIFIER),
        container(concepts.QUALITATIVE_EVALUATIONS, _evaluations(record)),
    ]
    if seg:
        groups = (
            lesion_group(lesion, record, series, seg, segment_number)
            for segment_number, lesion in enumerate(record.findings.lesions, 1)
        )
        identity = algorithm(MANUFACTURER, __version__)
        children.append(container(codes.DCM.ImagingMeasurements, [*identity, *groups]))
    if record.findings.assessment:
        children.append(_sums(record.findings.assessment))
    report = envelope.new_object(Kind.SR, ComprehensiveSRStorage, "SR", "Node report")
    report.update(having(sr.ContainerContentItem(title, False, "1500"), children))
    report.update(_document_attributes(series, seg, envelope))
    return report


def _observers(envelope: Envelope) -> Iterator[sr.ContentItem]:
    if reviewer := envelope.revision.reviewer:
        yield coded(codes.DCM.ObserverType, codes.DCM.Person, CONTEXT)
        yield sr.PnameContentItem(codes.DCM.PersonObserverName, person_name(reviewer), CONTEXT)
    yield coded(codes.DCM.ObserverType, codes.DCM.Device, CONTEXT)
    yield sr.UIDRefContentItem(codes.DCM.DeviceObserverUID, envelope.device_uid, CONTEXT)
    yield text(codes.DCM.DeviceObserverName, MANUFACTURER, CONTEXT)


def _evaluations(record: Record) -> Iterator[sr.ContentItem]:
    findings = record.findings
    sentences = impression(findings)
    yield text(codes.DCM.Impression, "\r\n".join(sentences))
    if coverage(findings) not in sentences:
        yield text(private("coverage", "Coverage"), coverage(findings))
    if findings.n_category:
        category = private(findings.n_category, findings.n_category)
        yield coded(private("n-category", "N category by size (TNM 9)"), category)
    if findings.assessment and findings.assessment.response:
        response = concepts.RESPONSES[findings.assessment.response]
        yield coded(private("response", "Response of the nodes alone (RECIST 1.1)"), response)
    for warning in findings.warnings:
        yield text(private("warning", "Warning"), warning.message)
    yield text(private("provenance", "Provenance"), provenance(findings, record.revision))
    yield text(private("notice", "Notice"), NOTICE)


def _sums(assessment: Assessment) -> sr.ContentItem:
    sums = {
        private("sum", "Sum of target short axes"): assessment.sum_mm,
        private("baseline-sum", "Sum at baseline"): assessment.baseline_sum_mm,
        private("nadir-sum", "Sum at nadir"): assessment.nadir_sum_mm,
    }
    return container(
        private("sums", "RECIST 1.1 sums"),  # TID 1420 is for growth rates and indices only
        [number(name, mm, MILLIMETRE) for name, mm in sums.items() if mm is not None],
    )


def _document_attributes(series: Series, seg: Dataset | None, envelope: Envelope) -> Dataset:
    def in_study(parts: Iterable[tuple[str | None, list[Dataset]]]) -> list[Dataset]:
        listed = [item(SeriesInstanceUID=uid, ReferencedSOPSequence=each) for uid, each in parts]
        study = envelope.source.study_instance_uid
        return [item(StudyInstanceUID=study, ReferencedSeriesSequence=listed)]

    evidence = [(series.uid, [reference(image) for image in series.datasets])]
    if seg:
        evidence.append((seg.SeriesInstanceUID, [reference(seg)]))
    attributes = item(
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CurrentRequestedProcedureEvidenceSequence=in_study(evidence),
        CodingSchemeIdentificationSequence=[
            item(CodingSchemeDesignator=concepts.PRIVATE_SCHEME, CodingSchemeName=MANUFACTURER)
        ],
    )
    for old in envelope.revision.predecessors:
        if old.kind is Kind.SR:
            replaced = item(
                ReferencedSOPClassUID=old.sop_class_uid,
                ReferencedSOPInstanceUID=old.sop_instance_uid,
            )
            attributes.PredecessorDocumentsSequence = in_study(
                [(old.series_instance_uid, [replaced])]
            )
    return attributes
