"""Cheap work in place of the analysis. Light to import, since worker processes do."""

import json
from io import BytesIO

from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from dicomnode.job import Outcome, Status
from dicomnode.results import MANUFACTURER, Kind

SOP_CLASSES = {
    Kind.SEG: uid.SegmentationStorage,
    Kind.SR: uid.ComprehensiveSRStorage,
    Kind.COLOUR_MAP: uid.SecondaryCaptureImageStorage,
}


def encoded(dataset):
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def cheap_run(job):
    """Three small objects that say which series, slices and revision they stand for."""
    files = {kind: (_write_object(job, kind),) for kind in Kind}
    (job.out / "findings.json").write_text(json.dumps({"slices": len(job.source.slices)}))
    return Outcome(status=Status.ANALYSED, files=files, node_count=2, largest_short_axis_mm=12.5)


def cheap_fail(job, reason):
    files = {Kind.COLOUR_MAP: (_write_object(job, Kind.COLOUR_MAP),)}
    return Outcome(status=Status.FAILED, reason=reason, files=files)


def _write_object(job, kind):
    source = job.source.header
    result = Dataset()
    result.SOPClassUID = SOP_CLASSES[kind]
    result.SOPInstanceUID = uid.generate_uid()  # so that a second analysis would show
    result.SeriesInstanceUID = uid.generate_uid()
    result.StudyInstanceUID = source.study_uid
    result.PatientID = source.patient_id
    result.Manufacturer = MANUFACTURER
    result.SeriesDescription = source.series_uid
    result.InstanceNumber = job.revision
    result.ImagesInAcquisition = len(job.source.slices)
    result.file_meta = FileMetaDataset()
    result.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    job.out.mkdir(exist_ok=True)
    (path := job.out / f"{kind}.dcm").write_bytes(encoded(result))
    return path
