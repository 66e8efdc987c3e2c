"""A volume as a valid CT series of a patient who plainly does not exist."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid

from pipeline.volume import AIR_HU, Volume

__all__ = ["ct_datasets", "write_series"]

_BITS_STORED = 12
_TIME = "120000"


def ct_datasets(
    scan: Volume,
    *,
    seed: str = "phantom",
    study_date: str = "20000101",
    patient_id: str = "SYNTHETIC",
) -> list[Dataset]:
    """One image for each slice. The UIDs follow from the arguments, but not from the voxels."""

    def uid(name: str) -> UID:
        return generate_uid(entropy_srcs=[f"{seed}/{study_date}/{patient_id}/{name}"])

    grid = scan.grid
    _, down, across = grid.steps_lps_mm / grid.spacing_mm[:, None]
    thickness_mm = abs(grid.steps_lps_mm[0] @ np.cross(across, down))
    images = []
    for index, hu in enumerate(scan.array):
        image = _patient_and_study(patient_id, study_date)
        image.StudyInstanceUID = uid("study")
        image.SeriesInstanceUID = uid("series")
        image.FrameOfReferenceUID = uid("frame of reference")
        image.SOPInstanceUID = uid(f"image {index}")
        image.InstanceNumber = len(scan.array) - index  # from the head, as scanners count
        image.ImagePositionPatient = _decimals(grid.to_lps([index, 0, 0]))
        image.ImageOrientationPatient = _decimals([*across, *down])
        image.PixelSpacing = _decimals(grid.spacing_mm[1:])
        image.SliceThickness = _decimals(thickness_mm)[0]
        _describe_acquisition(image)
        _set_pixels(image, hu)
        image.file_meta = FileMetaDataset()
        image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        images.append(image)
    return images


def write_series(
    scan: Volume,
    folder: Path,
    *,
    seed: str = "phantom",
    study_date: str = "20000101",
    patient_id: str = "SYNTHETIC",
) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    images = ct_datasets(scan, seed=seed, study_date=study_date, patient_id=patient_id)
    paths = [folder / f"{image.SOPInstanceUID}.dcm" for image in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def _decimals(values: ArrayLike) -> list[str]:
    """Ten digits, which fit the 16 characters of a decimal string."""
    return [f"{value:.10g}" for value in np.round(np.atleast_1d(values), 9)]


def _patient_and_study(patient_id: str, study_date: str) -> Dataset:
    image = Dataset()
    image.SpecificCharacterSet = "ISO_IR 192"
    image.PatientName = "SYNTHETIC^PHANTOM"
    image.PatientID = patient_id
    image.IssuerOfPatientID = "SYNTHETIC"
    image.PatientBirthDate = ""
    image.PatientSex = "O"
    image.StudyDate = image.SeriesDate = image.AcquisitionDate = image.ContentDate = study_date
    image.StudyTime = image.SeriesTime = image.AcquisitionTime = image.ContentTime = _TIME
    image.StudyID = "1"
    image.StudyDescription = "Synthetic chest CT, not a patient"
    image.AccessionNumber = ""
    image.ReferringPhysicianName = ""
    return image


def _describe_acquisition(image: Dataset) -> None:
    image.SOPClassUID = CTImageStorage
    image.Modality = "CT"
    image.Manufacturer = "Synthetic"
    image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    image.SeriesNumber = 2
    image.SeriesDescription = "Synthetic chest"
    image.BodyPartExamined = "CHEST"
    image.PatientPosition = "HFS"
    image.PositionReferenceIndicator = ""
    image.AcquisitionNumber = 1
    image.KVP = 120
    image.ConvolutionKernel = "STANDARD"


def _set_pixels(image: Dataset, hu: np.ndarray) -> None:
    stored = np.rint(hu.astype(np.float32) - AIR_HU).clip(0, 2**_BITS_STORED - 1)
    image.Rows, image.Columns = hu.shape
    image.SamplesPerPixel = 1
    image.PhotometricInterpretation = "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit = 16, _BITS_STORED, _BITS_STORED - 1
    image.PixelRepresentation = 0
    image.RescaleIntercept, image.RescaleSlope = AIR_HU, 1
    image.WindowCenter, image.WindowWidth = 40, 400
    image.add_new("PixelData", "OW", stored.astype("<u2").tobytes())
