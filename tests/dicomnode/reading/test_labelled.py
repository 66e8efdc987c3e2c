import json

import numpy as np
import pytest
import SimpleITK as sitk

from dicomnode.reading.labelled import find_cases, write_case
from pipeline.anatomy.structures import Structure
from pipeline.learning.dataset import LabelledNode, LabelledScan, Probe
from pipeline.reasons import Refusal
from tests.dicomnode.reading.drawn import rtstruct, seg, two_blobs
from tests.dicomnode.sent import edit, save, series, small_scan

BLOBS = two_blobs()


def labelled(tilt_deg=0):
    scan = small_scan(tilt_deg=tilt_deg)
    return LabelledScan(
        ct=scan,
        labels=scan.with_array(np.array([0, Structure.SVC, 101], np.uint8)[BLOBS]),
        nodes=(LabelledNode(label=101, short_axis_mm=3.2, station="4R", human=True),),
        probes=(Probe("7", (1.0, 2.0, -90.0)),),
        all_nodes_labelled=False,
    )


def write_volume(array, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(small_scan().with_array(array).to_image(), path)


@pytest.mark.parametrize("tilt_deg", [0, 20])
def test_a_written_case_reads_back(tilt_deg, tmp_path):
    written = labelled(tilt_deg)
    write_case(tmp_path / "one", written, patient="P123")
    (case,) = find_cases(tmp_path)
    scan = case.load()
    np.testing.assert_array_equal(scan.ct.array, written.ct.array)
    np.testing.assert_array_equal(scan.labels.array, written.labels.array)
    assert scan.ct.grid.corners_lps_mm == pytest.approx(written.ct.grid.corners_lps_mm, abs=1e-4)
    assert (case.name, scan.nodes, scan.probes) == ("one", written.nodes, written.probes)
    assert (scan.has_anatomy, scan.all_nodes_labelled) == (True, False)
    assert "P123" not in (tmp_path / "one/labels.json").read_text()


def test_a_patients_scans_share_a_fold(tmp_path):
    for patient in range(6):
        for visit in "ab":
            write_case(tmp_path / f"{patient}{visit}", labelled(), patient=str(patient))
    folds = [case.fold for case in find_cases(tmp_path)]
    assert folds[::2] == folds[1::2]
    assert len(set(folds)) > 1
    (tmp_path / "scans.tsv").write_text("name\tfold\n0a\t0\n0b\t1\n")
    with pytest.raises(Refusal, match="different folds"):
        find_cases(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "name\tfold\tcontrast\none\t7\tyes\n",
        "\ufeffScans\r\nContrast;Name;FOLD\r\n;;\r\nYes; ONE;7",
    ],
)
def test_the_table_gives_fold_and_contrast(text, tmp_path):
    write_case(tmp_path / "one", labelled())
    (tmp_path / "scans.tsv").write_text(text)
    (case,) = find_cases(tmp_path)
    assert (case.fold, case.contrast) == (7, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"structures": {"liver": 8}}, "structures.liver"),
        ({"structures": {}}, "does not name value 8"),
        ({"nodes": [{"label": 101}, {"label": 102}]}, "lacks node 102"),
        ({"nodes": [{"label": 101, "station": "4X"}]}, "nodes.0.station"),
    ],
)
def test_a_legend_that_does_not_fit_its_map_is_refused(change, message, tmp_path):
    write_case(tmp_path / "one", labelled())
    path = tmp_path / "one/labels.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(Refusal, match=message):
        find_cases(tmp_path)[0].load()


def test_human_nodes_take_the_place_of_a_mass_that_they_cover(tmp_path):
    images = series()
    save(images, tmp_path / "ct")
    write_volume((BLOBS > 0).astype(np.uint8), tmp_path / "labels.nii.gz")
    (tmp_path / "labels.json").write_text('{"structures": {"mass": 1}, "nodes": []}')
    seg(images, BLOBS == 1, ["Node"]).save_as(tmp_path / "human-nodes.dcm")
    scan = find_cases(tmp_path)[0].load()
    np.testing.assert_array_equal(scan.labels.array, np.array([0, 101, Structure.MASS])[BLOBS])
    assert [(node.label, node.human) for node in scan.nodes] == [(101, True)]


def test_contours_find_their_series_anywhere_in_the_tree(tmp_path):
    first, second, bare = (series(seed=name, PatientID=name) for name in "abc")
    save(first + bare, tmp_path / "x/images")
    save(second, tmp_path / "y")
    full = edit([seg(first, BLOBS, ["LN 4R", "Node"])], SeriesDescription="Fully Annotated")
    own = edit([seg(bare, BLOBS)], Manufacturer="Mediastinode")
    edit(own[0].SegmentSequence, SegmentAlgorithmType="AUTOMATIC")
    box = [(3, 2, 5, 3, 8)]
    save([*full, *own, rtstruct(bare, {"Lung": box})], tmp_path / "y")
    save([rtstruct(second, {"LN": box}) for _ in range(2)], tmp_path / "x")
    scans = {case.name: case.load() for case in find_cases(tmp_path, partial=True)}
    assert len(scans) == 2
    one, two = scans[first[0].SeriesInstanceUID], scans[second[0].SeriesInstanceUID]
    np.testing.assert_array_equal(one.labels.array, np.array([0, 101, 102])[BLOBS])
    assert [node.station for node in one.nodes] == ["4R", None]
    assert (one.all_nodes_labelled, one.has_anatomy) == (True, False)
    assert (two.all_nodes_labelled, len(two.nodes)) == (False, 1)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("imagesTr/case_{}_0000.nii.gz", "labelsTr/case_{}.nii.gz"),
        ("lnq-train-{}-ct.nrrd", "lnq-train-{}-seg.nrrd"),
        ("{}/ct.nii.gz", "{}/mask.nii.gz"),
        ("{0}/{0}_data.nii.gz", "{0}/{0}_labels_LymphNodes.nii.gz"),
        ("images/p{}.nii", "masks/p{}.nii"),
    ],
)
def test_nifti_labels_find_their_scan_by_name_or_folder(image, mask, tmp_path):
    for number in (1, 2):
        write_volume(np.full(BLOBS.shape, number, np.int16), tmp_path / image.format(number))
        write_volume(BLOBS * (number == BLOBS), tmp_path / mask.format(number))
    for number, case in enumerate(find_cases(tmp_path), 1):
        scan = case.load()
        assert scan.ct.array[0, 0, 0] == number
        np.testing.assert_array_equal(scan.labels.array > 0, number == BLOBS)
    assert number == 2


def test_a_nifti_mask_finds_dicom_by_patient_id_and_may_be_empty(tmp_path):
    for name in ("MED_001", "MED_002"):
        save(series(seed=name, PatientID=name), tmp_path / "dicom")
    write_volume(BLOBS * 0, tmp_path / "masks/MED_002_mask.nii.gz")
    (case,) = find_cases(tmp_path)
    assert (case.name, case.load().nodes) == (series(seed="MED_002")[0].SeriesInstanceUID, ())


def test_labels_without_their_scan_are_an_error(tmp_path):
    save([*series(), seg(series(seed="lost"), BLOBS)], tmp_path)
    with pytest.raises(Refusal, match="belong to no scan"):
        find_cases(tmp_path)


def test_the_public_collection_says_which_scans_are_partly_annotated(real_data):
    (case,) = find_cases(real_data / "scans/lnq-0622")
    scan = case.load()
    assert (len(scan.nodes), scan.nodes[0].human, scan.all_nodes_labelled) == (1, True, False)
