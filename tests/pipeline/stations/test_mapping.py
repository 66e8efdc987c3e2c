import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from dicomnode.reading.case_folder import load_case
from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.plausibility import check_anatomy
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.anatomy.structures import Structure as S
from pipeline.phantom import DEFAULT_NODES, make_phantom
from pipeline.reasons import Code
from pipeline.stations import assign, map_stations
from pipeline.stations.table import STATIONS
from pipeline.volume import Grid
from tests.pipeline.shapes import ellipsoid

SPACING_MM = (2.5, 1.5, 1.5)


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(spacing_mm=SPACING_MM)


@pytest.fixture(scope="module")
def chest(phantom):
    return find_chest(phantom.ct)


@pytest.fixture(scope="module")
def mapped(phantom, chest):
    return map_stations(chest, phantom.labels)


def points(mapped, name):
    return mapped.labels.grid.to_lps(np.argwhere(mapped.labels.array == STATIONS[name].value))


def station_at(mapped, centre, diameter_mm=8):
    grid = Grid.covering(np.subtract(centre, 10), np.add(centre, 10), 1)
    return assign(mapped.labels, ellipsoid(grid, diameter_mm, centre)).station


def stations_of_nodes(phantom, mapped):
    labels, values = phantom.labels, FIRST_NODE + np.arange(len(phantom.nodes))
    return [assign(mapped.labels, labels.with_array(labels.array == v)).station for v in values]


def test_the_phantoms_nodes_lie_in_their_stations(phantom, mapped):
    assert stations_of_nodes(phantom, mapped) == [node.station for node in phantom.nodes]
    assert (mapped.not_assessed, mapped.warnings) == ((), ())


def test_large_nodes_that_push_the_vessels_aside_keep_their_stations():
    large = make_phantom(
        [replace(n, short_axis_mm=26) for n in DEFAULT_NODES], spacing_mm=SPACING_MM
    )
    mapped = map_stations(find_chest(large.ct), large.labels)
    assert stations_of_nodes(large, mapped) == [node.station for node in large.nodes]


def test_nodes_that_were_taken_for_vessels_keep_their_stations(phantom, chest):
    table = np.arange(256, dtype=np.uint8)
    table[FIRST_NODE : FIRST_NODE + 3] = S.SVC, S.ESOPHAGUS, S.PULMONARY_TRUNK
    mapped = map_stations(chest, phantom.labels.with_array(table[phantom.labels.array]))
    assert stations_of_nodes(phantom, mapped) == [node.station for node in phantom.nodes]


def test_each_pair_of_stations_is_drawn_with_the_right_one_on_the_right(mapped):
    for number in ("1", "2", "4", "8", "9", "10", "11"):
        right, left = (points(mapped, number + side)[:, 0].mean() for side in "RL")
        assert right < left - 5, number


@pytest.mark.parametrize("column", ["1R 2R 4R 10R 11R 9R", "1L 2L 4L 10L 11L 9L", "6 5 7 8L"])
def test_the_stations_follow_each_other_from_head_to_foot(mapped, column):
    heights_mm = [np.median(points(mapped, name)[:, 2]) for name in column.split()]
    assert heights_mm == sorted(heights_mm, reverse=True)


def test_the_soft_tissue_around_the_airways_has_no_holes(phantom, chest, mapped):
    grid = mapped.labels.grid
    around = ndimage.binary_dilation(chest.labels.nearest(grid).array == S.AIRWAYS, iterations=3)
    tissue = (phantom.labels.nearest(grid).array == 0) & (chest.ct.nearest(grid).array > -150)
    tissue &= chest.labels.nearest(grid).array == 0
    box = grid.box_around([(-35, -90, -30), (45, 90, 70)])
    assert (mapped.labels.array[box][(around & tissue)[box]] > 0).mean() > 0.99


def test_organs_are_left_out_of_the_map(phantom, mapped):
    anatomy = phantom.labels.nearest(mapped.labels.grid).array
    within = ndimage.binary_erosion((anatomy >= S.HEART) & (anatomy <= S.THYROID))
    assert not mapped.labels.array[within].any()


def test_nodes_of_the_chest_wall_diaphragm_and_lung_get_no_station(chest, mapped):
    x, _, z = chest.carina_lps_mm
    front = points(mapped, "3A")
    behind_sternum = front[np.abs(front[:, 2] - z) < 3, 1].min()
    outside = {
        "internal mammary": (x + 36, behind_sternum + 2, z),
        "cardiophrenic": (x - 30, behind_sternum, z - 110),
        "axillary": (x - 110, 0, z + 50),
        "lung periphery": (x - 85, 30, z - 30),
    }
    assert {name: station_at(mapped, centre) for name, centre in outside.items()} == dict.fromkeys(
        outside
    )


def test_stray_islands_move_no_border(phantom, chest, mapped):
    labels = phantom.labels.with_array(phantom.labels.array.copy())
    for structure, centre in ((S.AORTIC_ARCH, (60, 20, 70)), (S.AZYGOS_ARCH, (-60, 20, -40))):
        labels.array[labels.grid.box_around(centre, 1.5)] = structure
    assert np.array_equal(map_stations(chest, labels).labels.array, mapped.labels.array)


def test_a_missing_landmark_is_estimated_and_named(phantom, chest):
    lost = np.isin(phantom.labels.array, (S.AZYGOS_ARCH, S.LEFT_BRACHIOCEPHALIC_VEIN))
    mapped = map_stations(chest, phantom.labels.with_array(np.where(lost, 0, phantom.labels.array)))
    (warning,) = mapped.warnings
    assert warning.code is Code.UNCERTAIN_ANATOMY
    assert "left brachiocephalic vein, azygos arch" in warning.message
    assert stations_of_nodes(phantom, mapped) == [node.station for node in phantom.nodes]


def test_a_map_is_drawn_from_the_airways_alone(phantom, chest):
    mapped = map_stations(chest, phantom.labels.with_array(0 * phantom.labels.array))
    assert station_at(mapped, DEFAULT_NODES[1].centre_lps_mm) == "7"
    assert "ascending aorta" in mapped.warnings[-1].message


@pytest.mark.parametrize(
    ("low", "high", "missed"),
    [
        ((-900, -900, -900), (900, 900, 52), "1R 1L 2R 2L 3A 3P"),
        ((-900, -900, -75), (900, 900, 900), "8R 8L 9R 9L"),
        ((-900, -900, -15), (900, 900, 900), "7 8R 8L 9R 9L 10R 10L 11R 11L 12-14R 12-14L"),
        ((-900, -900, -900), (48, 900, 900), "11L 12-14L"),
    ],
    ids=["no apex", "no base", "no hila", "narrow view"],
)
def test_stations_that_the_scan_cuts_are_not_assessed(phantom, low, high, missed):
    chest = find_chest(phantom.ct.crop(phantom.ct.grid.box_around([low, high])))
    mapped = map_stations(chest, phantom.labels)
    assert mapped.not_assessed == tuple(missed.split())
    assert mapped.warnings[0].code is Code.PARTIAL_COVERAGE


def test_real_nodes_and_probes_get_their_stations(real_data, tmp_path):
    right = []
    for name in ("4dlung-113", "lnq-0140", "qin-LSC-0003"):
        folder = shutil.copytree(real_data / "labels" / name, tmp_path / name)
        shutil.copytree(real_data / "scans" / name / "ct", folder / "ct")
        scan = load_case(folder, partial=False)
        chest = find_chest(scan.ct)
        assert check_anatomy(chest, scan.labels) == ()
        mapped = map_stations(chest, scan.labels)
        right += [station_at(mapped, probe.lps_mm, 3) == probe.station for probe in scan.probes]
        boxes = ndimage.find_objects(scan.labels.array)
        for node in (node for node in scan.nodes if node.sure):
            part = scan.labels.crop(boxes[node.label - 1])
            found = assign(mapped.labels, part.with_array(part.array == node.label))
            right.append(found.station == node.station)
    assert len(right) > 50
    assert np.mean(right) > 0.9
