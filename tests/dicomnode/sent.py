"""Tiny CT series, in the many forms that sites send."""

from copy import deepcopy

import gdcm
import numpy as np
from pydicom import Dataset, uid

from dicomnode.reading import Header, Instance
from dicomnode.synthetic import ct_datasets
from pipeline.volume import Grid, Volume


def small_scan(slices=12, *, step_mm=2.5, tilt_deg=0.0, seed=0, side=(17, 21)):
    """Noise, so that any flip, shift or swap shows."""
    tilt = np.radians(tilt_deg)
    steps = np.array([[0, 0, step_mm], [0, 0.9 * np.cos(tilt), -0.9 * np.sin(tilt)], [0.8, 0, 0]])
    grid = Grid((slices, *side), np.array([-8.0, -7.0, -100.0]), steps)
    hu = np.random.default_rng(seed).integers(-1000, 1000, grid.shape, dtype=np.int16)
    return Volume(hu, grid)


def series(scan=None, *, seed="ct", **attributes):
    """Images of one study and frame of reference; `seed` makes it another series."""
    images = ct_datasets(small_scan() if scan is None else scan)
    for number, image in enumerate(images):
        image.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[seed])
        image.SOPInstanceUID = uid.generate_uid(entropy_srcs=[seed, str(number)])
    return edit(images, **attributes)


def edit(images, **attributes):
    """None removes an attribute."""
    for image in images:
        for keyword, value in attributes.items():
            if value is None:
                image.pop(keyword, None)
            else:
                setattr(image, keyword, value)
    return images


def instances(images):
    return [Instance(f"{image.SOPInstanceUID}.dcm", Header.of(image)) for image in images]


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{image.SOPInstanceUID}.dcm" for image in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def stored(image):
    return np.frombuffer(image.PixelData, "<u2").reshape(image.Rows, image.Columns)


def save_as(images, folder, syntax):
    if syntax in (uid.RLELossless, uid.JPEGLSLossless):
        for image in images:
            image.compress(syntax, generate_instance_uid=False)
    elif not syntax.is_compressed:
        for image in images:
            image.file_meta.TransferSyntaxUID = syntax
            if not syntax.is_little_endian:
                image.PixelData = stored(image).byteswap().tobytes()
    paths = save(images, folder)
    if images[0].file_meta.TransferSyntaxUID != syntax:
        for path in paths:
            _transcode(str(path), syntax)
    return paths


def _transcode(path, syntax):
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(path)
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(path)
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def item(**attributes):
    return edit([Dataset()], **attributes)[0]


def enhanced(images):
    """The slices as the frames of one Enhanced CT image."""
    first = images[0]
    whole = deepcopy(first)
    whole.SOPClassUID = uid.EnhancedCTImageStorage
    whole.NumberOfFrames = len(images)
    whole.PixelData = b"".join(image.PixelData for image in images)
    whole.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=first.ImageOrientationPatient)],
            PixelMeasuresSequence=[
                item(PixelSpacing=first.PixelSpacing, SliceThickness=first.SliceThickness)
            ],
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)],
            FrameContentSequence=[item(FrameAcquisitionNumber=int(image.AcquisitionNumber))],
            PixelValueTransformationSequence=[
                item(RescaleSlope=image.RescaleSlope, RescaleIntercept=image.RescaleIntercept)
            ],
        )
        for image in images
    ]
    moved = "ImagePositionPatient ImageOrientationPatient PixelSpacing SliceThickness RescaleSlope"
    return edit([whole], **dict.fromkeys([*moved.split(), "RescaleIntercept"]))


def turned(images, *, rows=False, columns=False):
    """The same patient stored upside down or mirrored, as prone and feet-first scans are."""
    for image in images:
        across, down = np.reshape(image.ImageOrientationPatient, (2, 3)).astype(float)
        position, pixels = np.array(image.ImagePositionPatient, float), stored(image)
        if rows:
            position += down * image.PixelSpacing[0] * (image.Rows - 1)
            down, pixels = -down, pixels[::-1]
        if columns:
            position += across * image.PixelSpacing[1] * (image.Columns - 1)
            across, pixels = -across, pixels[:, ::-1]
        image.ImagePositionPatient = position.round(6).tolist()
        image.ImageOrientationPatient = [*across.tolist(), *down.tolist()]
        image.PixelData = pixels.tobytes()
    return images


def unevenly(images):
    """Every slice of the lower half, and every other one of the upper."""
    half = len(images) // 2
    return images[:half] + images[half::2]
