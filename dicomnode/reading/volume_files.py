"""NIfTI and NRRD files."""

import gzip
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicomnode.reading.files import refusing
from dicomnode.reading.limits import MAX_VOXELS
from dicomnode.reading.stack import why_too_sparse, why_wrong_size
from pipeline.reasons import Code, Refusal
from pipeline.volume import AIR_HU, Grid, Volume

MAX_HU = 3071  # the top of the 12-bit scale, so that extended scales give the same findings
_REFORMAT_RATIO = 2.0  # rows or columns this much coarser than the slices: not an axial scan


def to_hounsfield_range(hu: np.ndarray) -> np.ndarray:
    """Whole HU as int16, changing its argument. Padding below air becomes air."""
    if hu.dtype.kind == "f":
        np.rint(np.fmax(hu, AIR_HU, out=hu), out=hu)
    elif hu.dtype.kind == "u" or hu.itemsize == 1:
        hu = hu.astype(np.int32)
    return hu.clip(AIR_HU, MAX_HU, out=hu).astype(np.int16, copy=False)


def read_ct(path: Path) -> Volume:
    volume = read_volume(path, Code.UNREADABLE)
    grid = volume.in_patient_order().grid
    step_mm, *pixel_mm = grid.spacing_mm.tolist()
    if reason := why_wrong_size(grid.shape) or why_too_sparse(step_mm, step_mm, step_mm):
        raise Refusal.of(reason)
    if max(pixel_mm) > _REFORMAT_RATIO * max(step_mm, min(pixel_mm)):
        raise Refusal(Code.NOT_AXIAL, "The volume is a coronal or sagittal reformat.")
    return volume.with_array(to_hounsfield_range(volume.array))


def read_volume(path: Path, code: Code) -> Volume:
    """Any 3D scalar image, in stored order. `code` is the refusal for one that is not."""
    reader = sitk.ImageFileReader()
    nifti = path.suffix.lower() != ".nrrd"
    reader.SetImageIO("NiftiImageIO" if nifti else "NrrdImageIO")
    reader.SetFileName(str(path))
    with refusing(code, "The file is damaged, or is not NIfTI or NRRD"):
        reader.ReadImageInformation()
        size = reader.GetSize()
        if len(size) < 3 or math.prod(size[3:]) * reader.GetNumberOfComponents() > 1:
            raise Refusal(code, f"The image must be 3D with one value a voxel; its size is {size}.")
        if math.prod(size) > MAX_VOXELS:
            raise Refusal(Code.TOO_LARGE, f"The image has more than {MAX_VOXELS:,} voxels.")
        if not _is_oriented(reader):
            raise Refusal(code, "The file states no orientation, so left and right are unknown.")
        with ThreadPoolExecutor(1) as beside:
            whole = beside.submit(_holds, path, _nifti_bytes(reader)) if nifti else None
            image = reader.Execute()
        if whole and not whole.result():
            raise Refusal(code, "The file is cut short.")
        if size[3:]:
            image = image[(..., *[0] * len(size[3:]))]
        return Volume(sitk.GetArrayFromImage(image), Grid.of_image(image))


def _nifti_bytes(reader: sitk.ImageFileReader) -> int:
    offset, bits = (int(float(reader.GetMetaData(key))) for key in ("vox_offset", "bitpix"))
    return offset + math.prod(reader.GetSize()) * bits // 8


def _holds(path: Path, size: int) -> bool:
    """ITK fills what a NIfTI file lacks with zeros, without a word."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        file.seek(size - 1)
        return bool(file.read(2))  # past the end, where gzip verifies its checksum


def _is_oriented(reader: sitk.ImageFileReader) -> bool:
    if reader.HasMetaDataKey("qform_code"):
        return any(reader.GetMetaData(key) != "0" for key in ("qform_code", "sform_code"))
    return bool(reader.HasMetaDataKey("NRRD_space"))
