"""Contour objects as other programs write them."""

import highdicom as hd
import numpy as np
from pydicom import uid
from pydicom.dataset import FileMetaDataset
from pydicom.sr.codedict import codes

from tests.dicomnode.sent import item


def two_blobs(shape=(12, 17, 21)):
    labels = np.zeros(shape, np.uint8)
    labels[2:4, 2:6, 3:9] = 1
    labels[7:10, 10:15, 13:17] = 2
    return labels


def seg(images, labels, names=("Node A", "Node B"), *, kind="BINARY", code=codes.SCT.Tissue):
    segments = [
        hd.seg.SegmentDescription(number, name, codes.SCT.Tissue, code, "MANUAL")
        for number, name in enumerate(names, 1)
    ]
    return hd.seg.Segmentation(
        images, labels, kind, segments, hd.UID(), 9, hd.UID(), 1, "Other", "Other", "1", "1"
    )


def rtstruct(images, regions):
    """`regions` gives each name its boxes: (slice, first row, last row, first column, last one)."""
    first = images[0]

    def outline(index, top, bottom, left, right):
        across, down = np.reshape(first.ImageOrientationPatient, (2, 3))
        corners = [(top, left), (top, right + 1), (bottom + 1, right + 1), (bottom + 1, left)]
        points = images[index].ImagePositionPatient + (
            (np.array(corners) - 0.5) * first.PixelSpacing @ np.array([down, across])
        )
        return item(
            ContourGeometricType="CLOSED_PLANAR", ContourData=points.round(4).ravel().tolist()
        )

    series = [item(SeriesInstanceUID=first.SeriesInstanceUID)]
    contours = item(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        StudyInstanceUID=first.StudyInstanceUID,
        PatientID=first.PatientID,
        ReferencedFrameOfReferenceSequence=[
            item(RTReferencedStudySequence=[item(RTReferencedSeriesSequence=series)])
        ],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name) for number, name in enumerate(regions, 7)
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=[outline(*box) for box in boxes])
            for number, boxes in enumerate(regions.values(), 7)
        ],
    )
    contours.file_meta = FileMetaDataset()
    contours.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return contours
