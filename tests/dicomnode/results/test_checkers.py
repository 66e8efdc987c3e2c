"""Other people's software reads what we write."""

import json
import subprocess
from pathlib import Path

import highdicom
import numpy as np
import pytest
import SimpleITK as sitk

from dicomnode.reading import read_series
from dicomnode.results import write_not_analysed, write_results
from pipeline.reasons import Code, Reason
from pipeline.volume import Volume
from tests.dicomnode.results.cases import GRID, make_findings, make_scan, make_series
from tests.dicomnode.sent import enhanced

PIXELMED = Path("/usr/share/java/pixelmed.jar")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    lines = (done.stdout + done.stderr).splitlines()
    assert [line for line in lines if "Error" in line or line.startswith(("E:", "F:"))] == []
    assert done.returncode == 0
    return lines


def samples(folder):
    """SEG, SR, and the first, second and last pictures: one of each kind of page."""
    pictures = sorted(folder.glob("colour-map/*.dcm"))
    return sorted({*folder.glob("*.dcm"), *pictures[:2], pictures[-1]})


def validate(program, folder, *sources):
    for path in samples(folder):
        assert run(program("dciodvfy"), "-new", path)
    run(program("dcentvfy"), *sources, *samples(folder))


@pytest.mark.parametrize("name", ["zero", "one", "many", "full"])
def test_objects_are_valid_and_agree_with_their_source(name, written, program):
    case = written(name)
    validate(program, case.folder, next(case.source.iterdir()))
    text = run(program("dsrdump"), "+Pl", case.folder / "sr.dcm")
    assert '"Impression"' in next(line for line in text if "<contains TEXT" in line)


def test_results_for_enhanced_ct_are_valid(tmp_path, program):
    series = make_series(tmp_path / "ct", make_scan(2), enhanced)
    write_results(tmp_path, make_findings(2), series)
    validate(program, tmp_path, *(tmp_path / "ct").iterdir())


def test_results_for_a_real_scan_are_valid(real_data, tmp_path, program):
    files = sorted((real_data / "scans/4dlung-113/ct").iterdir())
    series = read_series(files)
    grid = series.scan.grid.crop(
        tuple(map(slice, (50, 220, 210), np.add((50, 220, 210), GRID.shape), strict=True))
    )
    write_results(tmp_path, make_findings(3, grid=grid), series)
    validate(program, tmp_path, files[0])
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.*")) < 40e6


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_results_are_valid_though_the_source_lacks_or_garbles_attributes(tmp_path, program):
    def garble(images):
        for image in images:
            for keyword in ("PatientID", "StudyID", "AccessionNumber", "SliceThickness"):
                delattr(image, keyword)
            del image.PatientName, image.SeriesNumber, image.FrameOfReferenceUID
            image.PatientSex, image.PatientBirthDate, image.PatientAge = "U", "00000000", "55"
            image.StudyDate, image.StudyTime = "2024.05.31", "10:10:10"
            image.PatientIdentityRemoved = "YES"

    series = make_series(tmp_path / "ct", make_scan(1), garble)
    record = write_results(tmp_path, make_findings(1), series)
    validate(program, tmp_path)
    assert (record.source.study_date, record.source.patient_id) == ("2024-05-31", None)


def test_the_not_analysed_picture_is_valid(written, tmp_path, program):
    case = written("zero")
    write_not_analysed(tmp_path, case.series.datasets[0], Reason(Code.NO_CARINA, "No carina."))
    validate(program, tmp_path, next(case.source.iterdir()))


@pytest.mark.parametrize("name", ["one", "many"])
def test_dcmqi_reads_the_segmentation_voxel_for_voxel(name, written, tmp_path, program):
    case = written(name)
    seg = case.folder / "seg.dcm"
    run(program("segimage2itkimage"), "--inputDICOM", seg, "--outputDirectory", tmp_path)
    nodes = case.record.findings.maps.nodes
    for lesion in case.record.findings.lesions:
        read = Volume.from_image(sitk.ReadImage(tmp_path / f"{lesion.id}.nrrd"))
        np.testing.assert_allclose(
            read.grid.to_lps(np.argwhere(read.array)),
            nodes.grid.to_lps(np.argwhere(nodes.array == lesion.id)),
            atol=1e-3,
        )


@pytest.mark.parametrize("name", ["zero", "one", "many", "full"])
def test_dcmqi_reads_the_report_value_for_value(name, written, tmp_path, program):
    case, out = written(name), tmp_path / "report.json"
    run(program("tid1500reader"), "--inputDICOM", case.folder / "sr.dcm", "--outputMetadata", out)
    groups = json.loads(out.read_bytes())["Measurements"]
    for group, lesion in zip(groups, case.record.findings.lesions, strict=True):
        values = {m["quantity"]["CodeValue"]: float(m["value"]) for m in group["measurementItems"]}
        assert group["TrackingUniqueIdentifier"] == lesion.tracking_uid
        assert group["ReferencedSegment"] == lesion.id
        assert [values[code] for code in ("103340004", "103339001", "118565006", "112031")] == [
            lesion.short_axis_mm,
            lesion.long_axis_mm,
            lesion.volume_ml,
            lesion.mean_hu,
        ]
        assert values["111012"] == pytest.approx(100 * lesion.confidence)


def test_highdicom_reads_segments_and_groups(written):
    case = written("full")
    findings = case.record.findings
    seg = highdicom.seg.segread(case.folder / "seg.dcm")
    sources = [frame.dataset.SOPInstanceUID for frame in case.series.frames]
    pixels = seg.get_pixels_by_source_instance(
        sources, combine_segments=True, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(pixels, findings.maps.nodes.array)
    report = highdicom.sr.srread(case.folder / "sr.dcm").content
    groups = report.get_volumetric_roi_measurement_groups()
    assert [group.tracking_uid for group in groups] == [n.tracking_uid for n in findings.lesions]
    assert len(groups[0].get_measurements()[0].referenced_coordinates) == 1


@pytest.mark.parametrize("name", ["zero", "full"])
def test_pixelmed_finds_no_template_error(name, written, program):
    if not PIXELMED.exists():
        pytest.skip("libpixelmed-java is not installed")
    limits = [f"-Djdk.xml.xpath{kind}Limit=0" for kind in ("ExprOp", "ExprGrp", "TotalOp")]
    validator = ["-cp", PIXELMED, "com.pixelmed.validate.DicomSRValidator"]
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    lines = run(program("java"), *quick_start, *limits, *validator, written(name).folder / "sr.dcm")
    assert "Found Root Template TID_1500 (MeasurementReport)" in lines
    assert "Root Template Validation Complete" in lines
