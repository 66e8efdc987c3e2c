import subprocess

from dicomnode.synthetic import ct_datasets, write_series
from tests.dicomnode.sent import small_scan


def test_the_series_is_valid_dicom(program, tmp_path):
    paths = write_series(small_scan(), tmp_path)
    for command in ([program("dciodvfy"), "-new", paths[0]], [program("dcentvfy"), *paths]):
        assert "Error" not in subprocess.run(command, capture_output=True, text=True).stderr


def test_a_later_date_is_a_new_study_of_the_same_patient():
    first, again = (ct_datasets(small_scan())[0] for _ in range(2))
    later = ct_datasets(small_scan(), study_date="20010101")[0]
    assert first.SOPInstanceUID == again.SOPInstanceUID
    assert first.StudyInstanceUID != later.StudyInstanceUID
    assert first.PatientID == later.PatientID == "SYNTHETIC"
