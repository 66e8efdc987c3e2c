"""The colour map: plain RGB secondary captures, the one result that every PACS shows."""

from collections.abc import Sequence
from math import ceil

from PIL import Image
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from dicomnode.reading import Frame
from dicomnode.results.header import Envelope, item, reference
from dicomnode.results.objects import Kind
from dicomnode.results.pages import PAGE_SIZE
from dicomnode.results.slices import SliceView

# All DICOM objects of a usual scan, leaving room under 40 MB for the rest of the folder.
BUDGET_BYTES = 35_000_000
PAGE_BYTES = 3 * PAGE_SIZE[0] * PAGE_SIZE[1]
LEAST_SLICES = 16  # however many lesions there are: about one every 15 mm
FINEST_STEP_MM = 5.0  # stations change little over less


def choose_slices(view: SliceView, spent_bytes: int) -> Sequence[int]:
    """Evenly spaced slices from head to feet, as many as the budget leaves room for."""
    affordable = max((BUDGET_BYTES - spent_bytes) // PAGE_BYTES, LEAST_SLICES)
    finest = max(round(FINEST_STEP_MM / view.scan.grid.spacing_mm[0]), 1)
    step = max(ceil(len(view.slices) / affordable), finest)
    return view.slices[(len(view.slices) - 1) % step // 2 :: step][::-1]


def build_capture(
    picture: Image.Image,
    envelope: Envelope,
    instance_number: int,
    comment: str,
    *,
    name: str = "Node map",
    shows: Frame | None = None,
    identifying: bool = False,
) -> Dataset:
    """`shows` is the source image in the picture; `identifying` flags a name or a date in it."""
    capture = envelope.new_object(
        Kind.COLOUR_MAP, SecondaryCaptureImageStorage, "OT", name, instance_number
    )
    capture.update(
        item(
            ImageType=["DERIVED", "SECONDARY"],
            ConversionType="WSD",
            PatientOrientation=["L", "P"] if shows else None,
            ImageComments=comment,
            BurnedInAnnotation="YES" if identifying else "NO",
            Rows=picture.height,
            Columns=picture.width,
            SamplesPerPixel=3,
            PhotometricInterpretation="RGB",
            PlanarConfiguration=0,
            PixelRepresentation=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
        )
    )
    if shows:
        capture.SourceImageSequence = [reference(shows.dataset, shows.number)]
    capture.add_new("PixelData", "OB", picture.tobytes())
    return capture
