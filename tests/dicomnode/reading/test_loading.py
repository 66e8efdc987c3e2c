from copy import deepcopy

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread, uid

from dicomnode.reading import TRANSFER_SYNTAXES, load_series, read_series
from pipeline.reasons import Code, Refusal
from pipeline.volume import Volume
from tests.dicomnode.sent import (
    edit,
    enhanced,
    save,
    save_as,
    series,
    small_scan,
    stored,
    turned,
    unevenly,
)

SCAN = small_scan()
LOSSY = {uid.JPEGLSNearLossless, uid.JPEG2000}


def assert_same(scan, expected=SCAN):
    np.testing.assert_array_equal(scan.array, expected.array)
    np.testing.assert_allclose(scan.grid.corners_lps_mm, expected.grid.corners_lps_mm, atol=1e-4)
    assert scan.array.dtype == np.int16


def signed_with_rescale_by_slice(images):
    for index, image in enumerate(images):
        hu = stored(image).astype(np.int16) - 1024
        image.RescaleSlope, image.RescaleIntercept = 0.5 ** (index % 3), 10 * index
        image.PixelData = ((hu - 10 * index) * 2 ** (index % 3)).tobytes()
    return edit(images, PixelRepresentation=1, BitsStored=16, HighBit=15)


@pytest.mark.parametrize("syntax", [s for s in TRANSFER_SYNTAXES if s not in LOSSY], ids=str)
def test_every_lossless_syntax_gives_the_same_volume(syntax, tmp_path):
    paths = save_as(series(), tmp_path, syntax)
    assert dcmread(paths[0]).file_meta.TransferSyntaxUID == syntax
    result = read_series(tmp_path)
    assert_same(result.scan)
    assert all("PixelData" not in dataset for dataset in result.datasets)


@pytest.mark.parametrize(
    "form",
    [
        pytest.param(enhanced, id="enhanced"),
        pytest.param(lambda images: enhanced(images[::-1]), id="enhanced from the head"),
        pytest.param(lambda images: enhanced(images[:5]) + enhanced(images[5:]), id="in two"),
        pytest.param(lambda images: turned(images, rows=True, columns=True), id="prone"),
        pytest.param(lambda images: turned(images, columns=True), id="feet first"),
        pytest.param(lambda images: edit(images, InstanceNumber=1), id="one InstanceNumber"),
        pytest.param(lambda images: edit(images, SliceThickness=None, ImageType=None), id="bare"),
        pytest.param(lambda images: edit(images, PerFrameFunctionalGroupsSequence=[]), id="empty"),
        pytest.param(signed_with_rescale_by_slice, id="rescale by slice"),
        pytest.param(lambda i: enhanced(signed_with_rescale_by_slice(i)), id="rescale by frame"),
    ],
)
def test_other_encodings_give_the_same_volume(form, tmp_path):
    result = read_series(save(form(series()), tmp_path))
    assert_same(result.scan)
    assert result.warnings == ()


def test_compressed_frames_keep_their_numbers(tmp_path):
    result = read_series(save_as(enhanced(series()[::-1]), tmp_path, uid.JPEGLSLossless))
    assert_same(result.scan)
    assert [frame.number for frame in result.frames] == list(range(12, 0, -1))


def test_files_without_a_preamble_are_read(tmp_path):
    for number, image in enumerate(series()):
        del image.file_meta
        image.save_as(tmp_path / str(number), implicit_vr=True)
    assert_same(read_series(tmp_path).scan)


@pytest.mark.parametrize(("signed", "padding"), [(1, 63536), (0, 4095)])
def test_padding_becomes_air(signed, padding, tmp_path):
    images = series(PixelRepresentation=signed, BitsStored=16, HighBit=15)
    for image in images:
        pixels = stored(image).copy()
        pixels[0] = padding
        image.PixelData = pixels.tobytes()
        image.add_new("PixelPaddingValue", "US", padding)
    hu = read_series(save(images, tmp_path)).scan.array
    assert (hu[:, 0] == -1024).all()
    np.testing.assert_array_equal(hu[:, 1:], SCAN.array[:, 1:])


def test_a_padding_value_that_means_water_erases_nothing(tmp_path):
    images = series(SCAN.with_array(np.zeros_like(SCAN.array)))
    for image in images:
        image.add_new("PixelPaddingValue", "US", 1024)
    assert not read_series(save(images, tmp_path)).scan.array.any()


def test_a_tilted_series_keeps_its_voxels_in_their_places(tmp_path):
    tilted = small_scan(tilt_deg=20)
    result = read_series(save(series(tilted), tmp_path))
    assert_same(result.scan, tilted)
    assert [warning.code for warning in result.warnings] == [Code.GANTRY_TILT]


def test_uneven_slices_are_interpolated_to_the_finest_spacing(tmp_path):
    scan = small_scan(25)
    ramp = scan.with_array(scan.array[:1] + 10 * np.arange(25, dtype=np.int16)[:, None, None])
    result = read_series(save(unevenly(series(ramp)), tmp_path))
    assert_same(result.scan, ramp)
    assert [warning.code for warning in result.warnings] == [Code.UNEVEN_SPACING]


def test_rounded_positions_are_not_uneven(tmp_path):
    images = series(small_scan(30, step_mm=0.625))
    for image in images:
        image.ImagePositionPatient[2] = round(image.ImagePositionPatient[2], 1)
    assert read_series(save(images, tmp_path)).warnings == ()


@pytest.mark.parametrize("tilt_deg", [0, -25])
@pytest.mark.parametrize("form", [list, unevenly, lambda images: turned(images, rows=True)])
def test_voxels_and_points_go_back_to_the_stored_pixels(form, tilt_deg, tmp_path):
    images = form(series(small_scan(25, tilt_deg=tilt_deg)))
    result = read_series(save(images, tmp_path))
    frames = result.to_frames(result.scan)
    for index, image in enumerate(images):
        np.testing.assert_array_equal(frames[index] + 1024, stored(image))
        across, down = np.reshape(image.ImageOrientationPatient, (2, 3))
        point = image.ImagePositionPatient + 3.5 * 0.8 * across + 9 * 0.9 * down
        assert result.locate(point) == pytest.approx((index, 3.5, 9), abs=1e-4)
    crop = result.to_frames(result.scan.crop(np.s_[2:4, 5:8, 6:10]))
    assert {index: np.count_nonzero(array) for index, array in crop.items()} == {2: 12, 3: 12}


def test_the_source_grid_is_the_one_that_itk_reads(tmp_path):
    save(turned(series(), columns=True), tmp_path)
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    result = read_series(tmp_path)
    ours = result.scan.nearest(result.source_grid).array
    np.testing.assert_array_equal(ours, sitk.GetArrayFromImage(theirs))


def test_a_copy_under_a_new_uid_is_harmless_but_a_different_image_is_not(tmp_path):
    images = series()
    extra = edit([deepcopy(images[4])], SOPInstanceUID="1.2.3")
    assert_same(read_series(save(images + extra, tmp_path)).scan)
    with pytest.raises(Refusal, match="inconsistent_geometry: Different images"):
        read_series(save(images + edit(extra, PixelData=images[5].PixelData), tmp_path))


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd"])
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_nifti_and_nrrd_in_any_orientation(name, dtype, tmp_path):
    image = SCAN.with_array(SCAN.array.astype(dtype)).to_image()
    sitk.WriteImage(sitk.DICOMOrient(image, "SRA"), tmp_path / name)
    assert_same(load_series(tmp_path / name).scan)


@pytest.mark.parametrize("name", ["ct.nii", "ct.nii.gz", "ct.nrrd"])
def test_a_volume_file_cut_short_is_refused(name, tmp_path):
    path = tmp_path / name
    sitk.WriteImage(SCAN.to_image(), path)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(Refusal, match="unreadable"):
        load_series(path)


def test_a_nifti_without_orientation_is_refused(tmp_path):
    path = tmp_path / "ct.nii"
    sitk.WriteImage(SCAN.to_image(), path)
    data = bytearray(path.read_bytes())
    data[252:256] = bytes(4)  # qform_code and sform_code
    path.write_bytes(data)
    with pytest.raises(Refusal, match="left and right"):
        load_series(path)


def test_a_time_series_is_refused_but_a_single_time_point_is_not(tmp_path):
    image = SCAN.to_image()
    sitk.WriteImage(sitk.JoinSeries([image]), tmp_path / "one.nii")
    sitk.WriteImage(sitk.JoinSeries([image, image]), tmp_path / "two.nii")
    assert_same(load_series(tmp_path / "one.nii").scan)
    with pytest.raises(Refusal, match="must be 3D"):
        load_series(tmp_path / "two.nii")


def test_a_real_series_reads_as_itk_reads_it(real_data):
    folder = real_data / "scans/4dlung-113/ct"
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    theirs = Volume.from_image(image)
    assert_same(read_series(folder).scan, theirs.with_array(theirs.array.clip(-1024, 3071)))
