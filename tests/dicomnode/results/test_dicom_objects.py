from dataclasses import replace

import numpy as np
import pydicom
import pytest
from highdicom.color import CIELabColor
from PIL import Image

from dicomnode.reading import Header, why_ineligible
from dicomnode.results import Kind, Revision, write_not_analysed, write_results
from dicomnode.results.concepts import site
from dicomnode.results.header import person_name
from pipeline.reasons import Code, Reason
from pipeline.stations.table import STATIONS
from tests.dicomnode.results.cases import (
    descendants,
    make_findings,
    make_scan,
    make_series,
    read_objects,
    value_of,
)
from tests.dicomnode.sent import edit

NAMES = {
    "Latin-1": ("ISO_IR 100", "Müller^Jürgen"),
    "UTF-8": ("ISO_IR 192", "Wang^XiaoDong=王^小東"),
    "ISO 2022": (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
}


def named_series(folder, charset, name):
    def rename(images):
        return edit(images, SpecificCharacterSet=charset, PatientName=name)

    return make_series(folder, make_scan(1), rename)


def objects_of(case, kind=None):
    return read_objects(case.folder, case.record, kind)


@pytest.mark.parametrize("encoding", NAMES)
def test_names_match_the_source_byte_for_byte(encoding, tmp_path):
    series = named_series(tmp_path / "ct", *NAMES[encoding])
    record = write_results(tmp_path, make_findings(1), series)
    source = pydicom.dcmread(tmp_path / "ct/000.dcm")
    for result in read_objects(tmp_path, record)[:3]:
        assert result.get_item("PatientName").value == source.get_item("PatientName").value
        assert result.PatientName == NAMES[encoding][1]
        assert result.IssuerOfPatientID == source.IssuerOfPatientID


@pytest.mark.parametrize("encoding", ["Latin-1", "ISO 2022"])
def test_a_reviewer_outside_the_character_set_garbles_no_name(encoding, tmp_path):
    series = named_series(tmp_path / "ct", *NAMES[encoding])
    record = write_results(tmp_path, make_findings(1), series, revision=Revision(2, (), "Łukasz"))
    seg, report, picture = read_objects(tmp_path, record)[:3]
    assert {str(each.PatientName) for each in (seg, report, picture)} == {NAMES[encoding][1]}
    assert seg.ContentCreatorName == value_of(report, "Person Observer Name") == "Łukasz^"


def test_any_login_makes_a_valid_person_name():
    assert person_name("DOMAIN\\a=b^c\n") == "DOMAIN a b c^"
    assert len(person_name("é" * 99).encode()) <= 64


def test_every_object_is_marked_and_is_known_as_our_own(written):
    case = written("full")
    for listed, result in zip(case.record.objects, objects_of(case), strict=True):
        assert "rev 2 (research, unverified)" in result.SeriesDescription
        assert (listed.sop_instance_uid, listed.sop_class_uid, listed.series_instance_uid) == (
            result.SOPInstanceUID,
            result.SOPClassUID,
            result.SeriesInstanceUID,
        )
        assert "0123456789ab" in result.ContributingEquipmentSequence[0].SoftwareVersions[1]
        assert why_ineligible(Header.of(result)).code is Code.OWN_RESULT


def test_a_revision_names_its_predecessors_and_its_reviewer(written):
    case = written("full")
    earlier = {old.kind: old for old in case.record.revision.predecessors}
    seg, report, picture = objects_of(case)[:3]
    (replaced,) = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert (
        replaced.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == earlier["sr"].sop_instance_uid
    )
    assert value_of(report, "Person Observer Name") == "Ana Núñez^"
    assert report.VerificationFlag == "UNVERIFIED"
    for result, kind in ((seg, Kind.SEG), (picture, Kind.COLOUR_MAP)):
        (related,) = result.RelatedSeriesSequence
        assert (
            related.SeriesInstanceUID
            == earlier[kind].series_instance_uid
            != result.SeriesInstanceUID
        )
        assert result.OperatorsName == "Ana Núñez^"
    assert picture.BurnedInAnnotation == "YES"


def test_the_same_findings_get_the_same_uids_and_others_get_others(written, tmp_path):
    case = written("one")
    again = write_results(tmp_path, make_findings(1, timings_s={"anatomy": 9.0}), case.series)
    assert again.objects == case.record.objects
    assert again.findings.nodes == case.record.findings.nodes
    other = write_results(tmp_path, make_findings(1, model_id="another"), case.series)
    assert not {o.sop_instance_uid for o in other.objects} & {
        o.sop_instance_uid for o in again.objects
    }


def test_a_revision_keeps_tracking_uids(written, tmp_path):
    case = written("one")
    revised = write_results(
        tmp_path, case.record.findings, case.series, revision=case.record.next_revision("ana")
    )
    (seg,) = read_objects(tmp_path, revised, Kind.SEG)
    assert seg.SegmentSequence[0].TrackingUID == case.record.findings.nodes[0].tracking_uid
    assert seg.SOPInstanceUID != case.record.objects[0].sop_instance_uid


def test_segments_are_named_and_coloured_by_station(written):
    (seg,) = objects_of(written("many"), Kind.SEG)
    first, outside, mass = (seg.SegmentSequence[index] for index in (0, 4, 61))
    assert first.SegmentLabel == first.TrackingID == "Node 1, station 4R"
    colour = CIELabColor.from_dicom_value(first.RecommendedDisplayCIELabValue).to_rgb()
    np.testing.assert_allclose(colour, STATIONS["4R"].rgb, atol=1)
    assert outside.SegmentLabel == "Node 5, outside the IASLC map"
    assert mass.SegmentedPropertyTypeCodeSequence[0].CodeMeaning == "Mass"
    assert len({segment.TrackingUID for segment in seg.SegmentSequence}) == 62


def test_every_station_has_a_standard_site():
    node = make_findings(1).nodes[0]
    for name, station in STATIONS.items():
        assert site(replace(node, station=name)).value == (station.sct_code or "62683002")


def test_the_report_holds_stations_follow_up_features_and_malignancy(written):
    case = written("full")
    (report,) = objects_of(case, Kind.SR)
    first, second, _, mass = descendants(report, "Measurement Group")
    expected = {
        "Finding Site": "127932007",
        "Laterality": "24028007",
        "IASLC station": "4R",
        "Runner-up station": "10R",
        "RECIST class by size": "112074",
        "Change in short axis": 5.5,
        "Prior short axis": 11.0,
        "Contrast of GLCM": 1.25,
        "Probability of cancer": 62.5,
        "Algorithm Version": "logistic-3fa91c07b2de",
        "Largest in its station": "373066001",
    }
    assert {name: value_of(first, name) for name in expected} == expected
    assert not descendants(second, "Laterality")
    assert len(descendants(second, "Appearance")) == 2
    assert "possibly new" in value_of(second, "Remarks")
    assert len(descendants(mass, "IASLC station")) == 5
    assert value_of(report, "N category by size (TNM 9)") == "N2b"
    assert value_of(report, "Response of the nodes alone (RECIST 1.1)") == "112043"
    assert value_of(report, "Sum at nadir") == 11.0
    (study,) = report.CurrentRequestedProcedureEvidenceSequence
    assert [len(each.ReferencedSOPSequence) for each in study.ReferencedSeriesSequence] == [14, 1]


def test_zero_nodes_gives_a_report_and_pictures_but_no_segmentation(written):
    case = written("zero")
    assert {each.kind for each in case.record.objects} == {Kind.SR, Kind.COLOUR_MAP}
    assert "none detected" in value_of(objects_of(case, Kind.SR)[0], "Impression")


def test_the_colour_map_runs_summary_then_key_images_then_slices_from_the_head(written):
    case = written("one")
    summary, key, *slices = objects_of(case, Kind.COLOUR_MAP)
    np.testing.assert_array_equal(summary.pixel_array, Image.open(case.folder / "summary.png"))
    np.testing.assert_array_equal(key.pixel_array, Image.open(case.folder / "key-images/1.png"))
    numbers = {each.SOPInstanceUID: each.InstanceNumber for each in case.series.datasets}
    shown = [numbers[p.SourceImageSequence[0].ReferencedSOPInstanceUID] for p in (key, *slices)]
    assert shown == [case.record.image_numbers[1], *range(1, 15)]


def test_new_results_leave_nothing_of_the_old(written, tmp_path):
    series = written("one").series
    write_results(tmp_path, make_findings(2), series, maps=True)
    (tmp_path / "notes.txt").write_text("not ours")
    picture = write_not_analysed(tmp_path, series.datasets[0], Reason(Code.SLICE_GAP, "A gap."))
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert files == {"notes.txt", "summary.png", picture.path}
    result = pydicom.dcmread(tmp_path / picture.path)
    assert result.SeriesDescription.startswith("NOT ANALYSED")
    assert result.ImageComments == "Not analysed (slice_gap): A gap."
