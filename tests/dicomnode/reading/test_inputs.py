import zipfile

import pytest
import SimpleITK as sitk

from dicomnode.reading import choose, find_inputs, limits
from pipeline.reasons import Code
from tests.dicomnode.sent import save, series, small_scan


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            archive.writestr(name, data)
    return path


def codes(inputs):
    return [each.reason.code for each in inputs.skipped]


def test_a_messy_folder_gives_its_series(tmp_path):
    folder = tmp_path / "cd"
    paths = save(series(), folder / "a/b")
    paths[0].rename(folder / "IM0001")
    (folder / "DICOMDIR").write_bytes(bytes(128) + b"DICM")
    (folder / "._IM0001").write_bytes(paths[1].read_bytes()[:200])
    (folder / "readme.txt").write_text("Not an image")
    (folder / "empty").touch()
    (folder / "a/loop").symlink_to(folder)
    sitk.WriteImage(small_scan().to_image(), folder / "mask.nii.gz")
    inputs = find_inputs([folder], tmp_path / "scratch")
    assert (len(inputs.instances), inputs.volumes, inputs.skipped) == (12, [], [])


def test_the_output_folder_is_not_read_back(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("ct.nii.gz", "out/nodes.nii.gz"):
        sitk.WriteImage(small_scan().to_image(), tmp_path / name)
    inputs = find_inputs([tmp_path], tmp_path / "scratch", leave_out=tmp_path / "out")
    assert inputs.volumes == [tmp_path / "ct.nii.gz"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["../../IM", "/IM", "IM"])
def test_zip_members_stay_inside_and_never_overwrite_each_other(name, tmp_path):
    members = [(name, path.read_bytes()) for path in save(series(), tmp_path / "ct")]
    scratch = tmp_path / "a/b/scratch"
    inputs = find_inputs([zipped(tmp_path / "ct.zip", members)], scratch)
    assert len(choose(inputs.instances).stacks[0].slices) == 12
    assert all(path.resolve().is_relative_to(scratch) for path, _ in inputs.instances)


def test_a_zip_that_expands_too_far_is_refused_before_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_RATIO_FROM_BYTES", 1000)
    bomb = zipped(tmp_path / "bomb.zip", [("zeros", bytes(5_000_000))])
    assert codes(find_inputs([bomb], tmp_path / "scratch")) == [Code.TOO_LARGE]
    assert not (tmp_path / "scratch").exists()


def test_each_bad_input_gets_its_own_reason(tmp_path):
    (tmp_path / "bad.zip").write_text("not a zip")
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.dcm").write_bytes(save(series(), tmp_path / "ct")[0].read_bytes()[:300])
    paths = [tmp_path / name for name in ("bad.zip", "empty", "absent", "cut.dcm")]
    inputs = find_inputs(paths, tmp_path / "scratch")
    assert codes(inputs) == [Code.UNREADABLE, Code.NO_IMAGES, Code.NO_IMAGES, Code.UNREADABLE]
