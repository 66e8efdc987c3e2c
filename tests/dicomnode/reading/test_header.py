from io import BytesIO

import pytest
from pydicom import uid

from dicomnode.reading import Header, files, read_dataset, why_ineligible
from pipeline.reasons import Code, Refusal
from tests.dicomnode.sent import enhanced, item, series


def encoded(image):
    stream = BytesIO()
    image.save_as(stream, enforce_file_format=True)
    return stream.getvalue()


@pytest.mark.parametrize("images", [series(), enhanced(series())], ids=["classic", "enhanced"])
def test_a_header_read_from_bytes_survives_the_ledger(images):
    header = Header.of(read_dataset(encoded(images[0])))
    assert header.planes[0].position_lps_mm == (-8, -7, -100)
    assert Header.from_json(header.to_json()) == header


@pytest.mark.parametrize(
    ("charset", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 192", "王^小東"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
    ],
)
def test_names_are_decoded(charset, name):
    image = series(SpecificCharacterSet=charset, PatientName=name)[0]
    assert Header.of(read_dataset(encoded(image))).patient_name == name


@pytest.mark.parametrize("value", ["../../etc", "..", "1.2/3", "1.2\\3.4", "1" * 65, None])
def test_a_uid_that_could_escape_a_folder_is_refused(value):
    with pytest.raises(Refusal, match="SeriesInstanceUID"):
        Header.of(series(SeriesInstanceUID=value)[0])


@pytest.mark.parametrize(
    ("attributes", "code"),
    [
        ({}, None),
        ({"ImageType": None}, None),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"]}, None),
        ({"PerFrameFunctionalGroupsSequence": []}, None),
        ({"PerFrameFunctionalGroupsSequence": [item()]}, None),
        ({"SeriesDescription": "Chest, protocol with MIP"}, None),
        ({"Manufacturer": "Mediastinode"}, Code.OWN_RESULT),
        ({"SOPClassUID": uid.MRImageStorage, "Modality": "MR"}, Code.NOT_CT),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, Code.NOT_CT),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, Code.LOCALIZER),
        ({"ImageType": ["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]}, Code.DERIVED_IMAGE),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]}, Code.DERIVED_IMAGE),
        (
            {"ImageType": ["DERIVED", "SECONDARY"], "SeriesDescription": "ax mip"},
            Code.DERIVED_IMAGE,
        ),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, Code.NOT_AXIAL),
        ({"ImageOrientationPatient": [0] * 6}, Code.INCONSISTENT_GEOMETRY),
        ({"ImagePositionPatient": None}, Code.INCONSISTENT_GEOMETRY),
        ({"PixelSpacing": [0, 0]}, Code.INCONSISTENT_GEOMETRY),
        ({"RescaleType": "MGML"}, Code.NOT_HOUNSFIELD),
        ({"Rows": 60_000}, Code.TOO_LARGE),
    ],
)
def test_what_is_eligible(attributes, code):
    reason = why_ineligible(Header.of(series(**attributes)[0]))
    assert (reason and reason.code) == code


def test_a_deflated_instance_is_measured_before_it_is_inflated(monkeypatch):
    image = series(PixelData=bytes(2_000_000))[0]
    image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    data = encoded(image)
    monkeypatch.setattr(files, "DEFLATE_RATIO_FROM_BYTES", 1000)
    with pytest.raises(Refusal, match="too_large"):
        read_dataset(data)


def test_a_claim_of_millions_of_frames_is_refused():
    (image,) = enhanced(series())
    image.NumberOfFrames = 50_000_000
    with pytest.raises(Refusal, match="too_large"):
        Header.of(image)
