import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from dicomnode.reading import read_contours, read_series
from pipeline.reasons import Refusal
from pipeline.volume import Grid, Volume
from tests.dicomnode.reading.drawn import rtstruct, seg, two_blobs
from tests.dicomnode.sent import edit, save, series, small_scan, turned, unevenly

BLOBS = two_blobs()
BOX = [(3, 2, 5, 3, 8)]


@pytest.fixture
def read(tmp_path):
    """Contours, as labels on the whole grid of the images."""

    def read(contours, images=None):
        scan = read_series(save(images or series(), tmp_path / "ct"))
        if isinstance(contours, Volume):
            sitk.WriteImage(contours.to_image(), path := tmp_path / "mask.nii.gz")
        else:
            (path,) = save([contours], tmp_path)
        return read_contours(path, scan).nearest(scan.scan.grid).array

    return read


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_is_read_voxel_for_voxel(kind, read):
    np.testing.assert_array_equal(read(seg(series(), BLOBS, kind=kind)), BLOBS)


def test_a_seg_on_a_prone_tilted_series(read):
    images = turned(series(small_scan(tilt_deg=15)), rows=True, columns=True)
    np.testing.assert_array_equal(read(seg(images, BLOBS[:, ::-1, ::-1]), images), BLOBS)


def test_a_seg_on_uneven_slices_has_no_holes(read):
    images = unevenly(series(small_scan(25)))
    labels = np.zeros((len(images), 17, 21), np.uint8)
    labels[14:17, 3:6, 3:6] = 1  # slices 16, 18 and 20 of the even grid
    drawn = read(seg(images, labels, ["LN"]), images).any(axis=(1, 2))
    assert np.flatnonzero(drawn).tolist() == list(range(16, 22))


def test_segments_are_chosen_by_code_whatever_their_name(read):
    contours = seg(series(), BLOBS, ["Heart", "Ganglion"], code=codes.SCT.LymphNode)
    contours.SegmentSequence[0].SegmentedPropertyTypeCodeSequence[0].update(
        {"CodeValue": "80891009", "CodeMeaning": "Heart"}
    )
    np.testing.assert_array_equal(read(contours) > 0, BLOBS == 2)


@pytest.mark.parametrize("name", ["LN_c40", "GTVn1", "4R", "Station 7", "lymph nodes", "ROI-1"])
def test_rois_are_chosen_by_name(name, read):
    others = {other: [(8, 9, 12, 9, 12)] for other in ("Lung_L", "Nodule", "CTV_LN", "GTVp")}
    expected = np.zeros_like(BLOBS)
    expected[3, 2:6, 3:9] = 1
    np.testing.assert_array_equal(read(rtstruct(series(), others | {name: BOX})), expected)


def test_an_outline_inside_another_is_a_hole(read):
    images = series(small_scan(tilt_deg=20))
    assert read(rtstruct(images, {"LN": [*BOX, (3, 3, 4, 5, 6)]}), images).sum() == 24 - 4


@pytest.mark.parametrize(
    ("contours", "message"),
    [
        (rtstruct(series(), {"Heart": BOX}), "'Heart'"),
        (rtstruct(series(seed="other"), {"LN": BOX}), "another series"),
        (rtstruct(series(PatientID="other"), {"LN": BOX}), "another patient"),
        (rtstruct(series(small_scan(30)), {"LN": [(25, 2, 5, 3, 8)]}), "slices of this scan"),
        (edit([seg(series(), BLOBS)], PixelData=b"\0\0")[0], "cut short"),
        (seg(series(seed="other"), BLOBS), "another series"),
        (series()[0], "must be SEG"),
    ],
)
def test_contours_that_are_not_this_scans_nodes_are_refused(contours, message, read):
    with pytest.raises(Refusal, match=f"bad_contours.*{message}"):
        read(contours)


def test_a_nifti_mask_may_be_whole_cropped_resampled_or_a_probability(read):
    mask = small_scan().with_array(BLOBS)
    finer = Grid.covering(*mask.grid.corners_lps_mm[[0, -1]], mask.grid.spacing_mm / 3)
    for form in (mask, mask.crop(np.s_[1:11, 2:15, 3:17]), mask.nearest(finer)):
        np.testing.assert_array_equal(read(form), BLOBS)
    np.testing.assert_array_equal(read(mask.with_array(BLOBS * 0.4)), BLOBS == 2)


def test_a_mask_from_a_converter_that_ignores_tilt_is_taken_slice_for_slice(read):
    scan = small_scan(tilt_deg=20)
    _, down, across = steps = scan.grid.steps_lps_mm.copy()
    steps[0] = np.cross(across, down) / (0.8 * 0.9) * 2.5
    mask = Volume(BLOBS, Grid(BLOBS.shape, scan.grid.origin_lps_mm, steps))
    np.testing.assert_array_equal(read(mask, series(scan)), BLOBS)


def test_a_nifti_of_another_scan_or_of_hu_is_refused(read):
    with pytest.raises(Refusal, match="another scan"):
        read(small_scan(step_mm=3.5).with_array(BLOBS))
    with pytest.raises(Refusal, match="cannot hold values"):
        read(small_scan())


@pytest.mark.parametrize(("name", "slices"), [("lnq-0140", 15), ("4dlung-113", 16)])
def test_real_contours_lie_on_soft_tissue(name, slices, real_data):
    scan = read_series(real_data / "scans" / name / "ct")
    nodes = read_contours(real_data / "scans" / name / "human-nodes.dcm", scan)
    assert 0 < np.median(scan.scan.nearest(nodes.grid).array[nodes.array > 0]) < 120
    assert len(scan.to_frames(nodes)) == slices
