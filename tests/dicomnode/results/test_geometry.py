"""However the source is stored, segments, calipers and maps lie on the node."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from dicomnode.reading import load_series
from dicomnode.results import Kind, write_results
from pipeline.volume import Volume
from tests.dicomnode.results.cases import (
    CENTRES,
    GRID,
    NODE_HU,
    descendants,
    make_findings,
    make_scan,
    make_series,
    read_objects,
)
from tests.dicomnode.sent import enhanced, turned

COS, SIN = np.cos(0.3), np.sin(0.3)
TILTED = replace(
    GRID, steps_lps_mm=np.array([[0, 0, 4.0], [0, 1.5 * COS, -1.5 * SIN], [1.5, 0, 0]])
)
OBLONG = replace(GRID, steps_lps_mm=np.diag([4.0, 1.5, 1.1])[:, ::-1])
SOURCES = {
    "supine": (GRID, None),
    "oblong pixels": (OBLONG, None),
    "prone": (GRID, partial(turned, rows=True, columns=True)),
    "feet first": (GRID, partial(turned, columns=True)),
    "tilted": (TILTED, None),
    "enhanced": (GRID, lambda images: enhanced(images[::-1])),
}


def stored_nodes(folder):
    """Looks up where the referenced source image is bright, straight from its file."""
    images = {each.SOPInstanceUID: each for each in map(pydicom.dcmread, folder.iterdir())}

    def look_up(reference):
        pixels = images[reference.ReferencedSOPInstanceUID].pixel_array
        if pixels.ndim == 3:
            pixels = pixels[reference.ReferencedFrameNumber - 1]
        return pixels == NODE_HU + 1024

    return look_up


def frames_of(seg):
    masks = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns) > 0
    for mask, groups in zip(masks, seg.PerFrameFunctionalGroupsSequence, strict=True):
        yield mask, groups.DerivationImageSequence[0].SourceImageSequence[0]


@pytest.mark.parametrize("name", SOURCES)
def test_segments_and_calipers_lie_on_the_stored_pixels(name, tmp_path):
    grid, edit = SOURCES[name]
    series = make_series(tmp_path / "ct", make_scan(1, grid), edit)
    record = write_results(tmp_path, make_findings(1, grid=grid), series, maps=True)
    bright = stored_nodes(tmp_path / "ct")

    (seg,) = read_objects(tmp_path, record, Kind.SEG)
    assert seg.NumberOfFrames == 3
    for mask, source in frames_of(seg):
        np.testing.assert_array_equal(mask, bright(source))

    (report,) = read_objects(tmp_path, record, Kind.SR)
    for axis, along in (("Short axis", 1), ("Long axis", 0)):
        (line,) = descendants(report, axis)[0].ContentSequence
        pixels = np.argwhere(bright(line.ContentSequence[0].ReferencedSOPSequence[0]))[:, ::-1]
        ends = np.reshape(line.GraphicData, (2, 2))
        edges = [pixels[:, along].min(), pixels[:, along].max() + 1]
        np.testing.assert_allclose(sorted(ends[:, along]), edges, atol=1e-3)
        np.testing.assert_allclose(ends.mean(0), pixels.mean(0) + 0.5, atol=1e-3)

    if name != "enhanced":
        ct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "ct")))
        nodes = sitk.ReadImage(tmp_path / "nodes.nii.gz")
        np.testing.assert_array_equal(
            sitk.GetArrayFromImage(nodes), sitk.GetArrayFromImage(ct) == NODE_HU
        )
        np.testing.assert_allclose(nodes.GetOrigin(), ct.GetOrigin(), atol=1e-3)


def uneven(images):
    for index, image in enumerate(images):
        x, y, z = image.ImagePositionPatient
        image.ImagePositionPatient = [x, y, z + 1.5 * max(index - 5, 0)]


def test_an_uneven_series_gets_frames_at_its_own_positions(tmp_path):
    series = make_series(tmp_path / "ct", make_scan(1), uneven)
    findings = make_findings(1)
    nodes = series.scan.with_array((series.scan.array > 15).astype(np.uint16))
    record = write_results(
        tmp_path, replace(findings, maps=replace(findings.maps, nodes=nodes)), series
    )
    (seg,) = read_objects(tmp_path, record, Kind.SEG)
    bright = stored_nodes(tmp_path / "ct")
    positions = {each.SOPInstanceUID: each.ImagePositionPatient for each in series.datasets}
    assert seg.NumberOfFrames == 3
    for (mask, source), groups in zip(
        frames_of(seg), seg.PerFrameFunctionalGroupsSequence, strict=True
    ):
        np.testing.assert_array_equal(mask, bright(source))
        position = groups.PlanePositionSequence[0].ImagePositionPatient
        assert position == positions[source.ReferencedSOPInstanceUID]


def test_a_node_between_two_source_slices_still_gets_a_frame(tmp_path):
    series = make_series(tmp_path / "ct", make_scan(0))
    between = replace(
        GRID,
        origin_lps_mm=GRID.to_lps([0.3, 0, 0]),
        steps_lps_mm=np.diag([0.01, 1.5, 1.5])[:, ::-1],
    )
    findings = make_findings(1, grid=between)
    (seg,) = read_objects(tmp_path, write_results(tmp_path, findings, series), Kind.SEG)
    np.testing.assert_array_equal(seg.pixel_array, findings.maps.nodes.array.max(0))


def test_nifti_input_gets_maps_in_its_own_voxel_order_and_no_dicom(tmp_path):
    image = sitk.PermuteAxes(sitk.Flip(make_scan(2).to_image(), [True, True, False]), [2, 0, 1])
    sitk.WriteImage(image, tmp_path / "ct.nii.gz")
    out = tmp_path / "out"
    record = write_results(out, make_findings(2), load_series(tmp_path / "ct.nii.gz"), maps=True)
    assert record.objects == () and not list(out.rglob("*.dcm"))
    assert record.image_numbers[1] == CENTRES[0][0] + 1
    names = json.loads((out / "maps.json").read_text())
    maps = {name: sitk.ReadImage(out / f"{name}.nii.gz") for name in ("nodes", *names)}
    for each in maps.values():
        assert each.IsSameImageGeometryAs(image)
    for name, each in maps.items():
        expected = getattr(record.findings.maps, name).array
        np.testing.assert_array_equal(Volume.from_image(each).array, expected)
    assert sitk.GetArrayFromImage(maps["stations"]).max() == names["stations"]["7"]
    assert sitk.GetArrayFromImage(maps["anatomy"]).max() == names["anatomy"]["airways"]
