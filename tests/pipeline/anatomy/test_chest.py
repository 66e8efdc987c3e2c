import numpy as np
import pytest
from scipy import ndimage

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.structures import Structure as S
from pipeline.phantom import make_phantom
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import points_of


@pytest.fixture(scope="module")
def phantom():
    return make_phantom(spacing_mm=(2.5, 2, 2))


@pytest.fixture(scope="module")
def chest(phantom):
    return find_chest(phantom.ct)


@pytest.fixture(scope="module")
def xyz(phantom):
    return np.moveaxis(points_of(phantom.ct.grid), -1, 0)


def between(ct, low_mm, high_mm):
    return ct.crop(ct.grid.box_around([(-900, -900, low_mm), (900, 900, high_mm)]))


def airless(phantom, where):
    return phantom.ct.with_array(np.where(where & (phantom.ct.array < -100), 30, phantom.ct.array))


def around(phantom, structure):
    return ndimage.maximum_filter(phantom.labels.array == structure, 5)


def volume_ml(chest, structure):
    return (chest.labels.array == structure).sum() * chest.labels.grid.voxel_ml


def assert_same_carina(found, chest, within_mm=4):
    assert np.linalg.norm(found.carina_lps_mm - chest.carina_lps_mm) < within_mm


@pytest.mark.parametrize(
    ("structure", "least_dice"),
    [(S.RIGHT_LUNG, 0.9), (S.LEFT_LUNG, 0.9), (S.AIRWAYS, 0.7), (S.SPINE, 0.7)],
)
def test_the_threshold_structures_are_found(phantom, chest, structure, least_dice):
    true = phantom.labels.nearest(chest.labels.grid).array == structure
    found = chest.labels.array == structure
    assert 2 * (true & found).sum() / (true.sum() + found.sum()) > least_dice


def test_the_region_and_the_box_hold_the_nodes_and_no_lung(phantom, chest):
    for node in phantom.nodes:
        assert chest.region.array[tuple(chest.ct.grid.to_index(node.centre_lps_mm).astype(int))]
        assert (chest.low_lps_mm < node.centre_lps_mm).all()
        assert (chest.high_lps_mm > node.centre_lps_mm).all()
    assert not chest.labels.array[chest.region.array].any()
    assert chest.warnings == ()


def test_a_collapsed_lung_leaves_the_mediastinum_in_the_region(phantom, chest):
    lung = around(phantom, S.RIGHT_LUNG) & ~np.isin(phantom.labels.array, (S.AIRWAYS, S.LEFT_LUNG))
    found = find_chest(airless(phantom, lung))
    assert_same_carina(found, chest)
    assert volume_ml(found, S.RIGHT_LUNG) < 100 < volume_ml(found, S.LEFT_LUNG)
    vena_cava = phantom.labels.nearest(found.region.grid).array == S.SVC
    assert found.region.array[vena_cava].mean() > 0.9


def test_after_a_pneumonectomy_the_carina_is_estimated_with_a_warning(phantom, chest, xyz):
    x, _, z = xyz
    lung = around(phantom, S.LEFT_LUNG) & ~np.isin(phantom.labels.array, (S.AIRWAYS, S.RIGHT_LUNG))
    found = find_chest(airless(phantom, lung | (around(phantom, S.AIRWAYS) & (x > 6) & (z < 8))))
    assert_same_carina(found, chest, within_mm=15)
    assert [warning.code for warning in found.warnings] == [Code.UNCERTAIN_ANATOMY]


def test_the_carina_is_found_below_a_trachea_pressed_shut(phantom, chest, xyz):
    shut = around(phantom, S.AIRWAYS) & (np.abs(xyz[0]) < 20) & (xyz[2] > 20) & (xyz[2] < 40)
    assert_same_carina(find_chest(airless(phantom, shut)), chest)


def test_a_squeezed_trachea_without_a_visible_fork_still_gives_the_carina(phantom, chest, xyz):
    lumen = phantom.labels.array == S.AIRWAYS
    slit = np.zeros_like(lumen)
    for level in np.flatnonzero((lumen & (xyz[2] > 8)).any((1, 2))):
        y, x = np.argwhere(lumen[level]).mean(0).round().astype(int)
        slit[level, y - 3 : y + 3, x - 2 : x + 2] = True  # half its usual section
    squeezed = airless(phantom, ndimage.maximum_filter(lumen, 5))
    found = find_chest(squeezed.with_array(np.where(slit, -1000, squeezed.array)))
    assert_same_carina(found, chest, within_mm=15)
    assert [warning.code for warning in found.warnings] == [Code.UNCERTAIN_ANATOMY]


@pytest.mark.parametrize("opening", ["padding", "stoma"])
def test_a_trachea_that_opens_into_room_air(phantom, chest, xyz, opening):
    x, y, z = xyz
    middle = points_of(phantom.ct.grid)[(phantom.labels.array == S.AIRWAYS) & (z > 85)].mean(0)
    stoma = (np.hypot(x - middle[0], z - middle[2]) < 7) & (y < middle[1])
    air = stoma if opening == "stoma" else z > 95 + x / 20
    found = find_chest(phantom.ct.with_array(np.where(air, -1024, phantom.ct.array)))
    assert_same_carina(found, chest)
    assert found.warnings == ()


def test_emphysema_is_still_lung(phantom, chest):
    lung = np.isin(phantom.labels.array, (S.RIGHT_LUNG, S.LEFT_LUNG)) & (phantom.ct.array < -750)
    ct = phantom.ct.with_array(np.where(lung, -975, phantom.ct.array))
    assert_same_carina(find_chest(ct), chest)


def test_thick_noisy_slices(chest):
    ct = make_phantom(spacing_mm=(5, 2, 2), contrast=False).ct
    noise = np.random.default_rng(0).normal(0, 50, ct.grid.shape).astype(np.int16)
    assert_same_carina(find_chest(ct.with_array(ct.array + noise)), chest, within_mm=6)


def test_a_field_of_view_that_cuts_the_lungs_open(phantom, chest, xyz):
    padded = np.where(np.hypot(xyz[0] - 10, xyz[1] + 15) > 100, -1024, phantom.ct.array)
    found = find_chest(phantom.ct.with_array(padded))
    assert_same_carina(found, chest)
    assert min(volume_ml(found, S.RIGHT_LUNG), volume_ml(found, S.LEFT_LUNG)) > 300


def test_a_long_scan_with_bowel_gas_is_cut_to_the_chest(phantom, chest, xyz):
    ct, slices = phantom.ct, 160
    belly = np.where(ndimage.binary_fill_holes(ct.array[0] > -400), 30, -1000).astype(np.int16)
    abdomen = np.repeat(belly[None], slices, axis=0)
    abdomen[20:120, np.hypot(xyz[0, 0] - 40, xyz[1, 0] + 20) < 14] = -990
    array = np.vstack([abdomen, ct.array])
    origin = ct.grid.to_lps([-slices, 0, 0])
    found = find_chest(Volume(array, Grid(array.shape, origin, ct.grid.steps_lps_mm)))
    assert_same_carina(found, chest)
    assert len(found.ct.array) < len(chest.ct.array) + 10


@pytest.mark.parametrize("heights_mm", [(-900, -60), (20, 900)], ids=["abdomen", "neck"])
def test_the_ends_of_the_lungs_are_no_chest(phantom, heights_mm):
    with pytest.raises(Refusal) as refusal:
        find_chest(between(phantom.ct, *heights_mm))
    assert refusal.value.reason.code is Code.NOT_CHEST


@pytest.mark.parametrize("content", ["air", "water", "noise", "head", "one slice"])
def test_a_scan_without_lungs_is_no_chest(content):
    grid = Grid.covering([-120] * 3, [120, 120, -120 if content == "one slice" else 120], 4)
    radius_mm = np.linalg.norm(points_of(grid), axis=-1)
    hu = {
        "water": np.zeros(grid.shape),
        "noise": np.random.default_rng(0).uniform(-1000, 1000, grid.shape),
        "head": np.select([radius_mm < 20, radius_mm < 80, radius_mm < 88], [-990, 30, 900], -1000),
    }.get(content, np.full(grid.shape, -1000))
    with pytest.raises(Refusal) as refusal:
        find_chest(Volume(hu.astype(np.int16), grid))
    assert refusal.value.reason.code is Code.NOT_CHEST


def test_lungs_without_a_trachea_have_no_carina(phantom):
    with pytest.raises(Refusal) as refusal:
        find_chest(airless(phantom, around(phantom, S.AIRWAYS)))
    assert refusal.value.reason.code is Code.NO_CARINA


def test_stored_values_without_their_intercept_are_refused(phantom):
    with pytest.raises(Refusal, match="rescale") as refusal:
        find_chest(phantom.ct.with_array(phantom.ct.array + 1024))
    assert refusal.value.reason.code is Code.NOT_HOUNSFIELD
