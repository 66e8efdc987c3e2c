from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from pipeline.anatomy.network_io import COARSE_SPACING_MM
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.network.growth import Growth, Kind, make_room
from pipeline.learning.network.painting import paint
from pipeline.learning.network.patches import FIRST_SIMULATED, random_patch
from pipeline.learning.network.prepared import UNKNOWN, PreparedScan, prepare, prepared_grid
from pipeline.learning.network.simulated_scan import with_simulated_nodes
from pipeline.learning.network.warp import Warp, voxel_centres_mm
from pipeline.stations import map_stations
from pipeline.stations.table import STATIONS

SHAPE = (24, 40, 40)


def tissue_at_node(prepared, scan, chest, label):
    centre = scan.labels.grid.to_lps(ndimage.center_of_mass(scan.labels.array == label))
    return prepared.tissue[tuple(prepared_grid(chest).to_index(centre).round().astype(int))]


def test_unsure_nodes_stay_out_of_the_loss(phantom_scan, prepared_folder):
    prepared = PreparedScan.load(prepared_folder)
    found = [tissue_at_node(prepared, *phantom_scan, FIRST_NODE + i) for i in range(3)]
    assert found == [FIRST_NODE, FIRST_NODE + 1, UNKNOWN]


def test_partial_labels_never_teach_an_unlabelled_node_as_background(phantom_scan):
    scan, chest = phantom_scan
    without = scan.labels.with_array(scan.labels.array * (scan.labels.array != FIRST_NODE))
    prepared = prepare(replace(scan, labels=without, all_nodes_labelled=False), chest)
    assert tissue_at_node(prepared, scan, chest, FIRST_NODE) == UNKNOWN


@pytest.mark.parametrize("seed", range(20))
def test_a_warp_never_mirrors(seed):
    warp = Warp.random(np.random.default_rng(seed), SHAPE, np.zeros(3))
    jacobian = np.stack([np.stack(np.gradient(along), -1) for along in warp.source_mm], -2)
    assert (np.linalg.det(jacobian) > 0).all()


def test_a_node_pushes_a_vessel_aside_whole():
    z, y, x = np.meshgrid(*voxel_centres_mm(SHAPE, COARSE_SPACING_MM), indexing="ij")

    def vessel(y_mm, x_mm):
        return np.hypot(y_mm - 40, x_mm - 50) < 8

    growth = Growth(Kind.NODE, np.array([30.0, 40, 40]), np.eye(3) * 11, nestles=False)
    tissue = vessel(y, x) * np.uint8(Structure.SVC)
    shift = np.mean([make_room(np.random.default_rng(i), [growth], tissue) for i in range(9)], 0)
    pushed = vessel(y - shift[1], x - shift[2])
    level = abs(z - 30) < 3
    assert x[pushed & level].mean() > 50 + 2
    assert pushed[level].sum() == pytest.approx(vessel(y, x)[level].sum(), rel=0.25)


def test_with_room_around_it_a_node_spreads_untraced_muscle_and_keeps_its_volume():
    z, y, x = np.meshgrid(*voxel_centres_mm(SHAPE, COARSE_SPACING_MM), indexing="ij")

    def muscle(z_mm, y_mm, x_mm):
        return np.sqrt((z_mm - 30) ** 2 + (y_mm - 40) ** 2 + (x_mm - 52) ** 2) < 9

    growth = Growth(Kind.NODE, np.array([30.0, 40, 40]), np.eye(3) * 15, nestles=False)
    shift = make_room(np.random.default_rng(0), [growth], np.zeros(SHAPE, np.uint8))
    moved = muscle(z - shift[0], y - shift[1], x - shift[2])
    assert x[moved].mean() > 52 + 1
    assert moved.sum() == pytest.approx(muscle(z, y, x).sum(), rel=0.15)


def test_nodes_grow_in_the_neck_without_a_probe_or_a_labelled_node(phantom_scan, prepared_folder):
    scan, chest = phantom_scan
    stations = map_stations(chest, scan.labels).labels.nearest(prepared_grid(chest)).array
    sites = PreparedScan.load(prepared_folder).sites
    for name in ("1R", "1L"):
        assert sites[stations == STATIONS[name].value].sum() > 0.015 * sites.sum()


@pytest.mark.parametrize(("kind", "low_hu", "high_hu"), [("NODE", 0, 170), ("DECOY", -140, -40)])
def test_paint_spares_vessels_and_a_decoy_leaves_only_fat(prepared_folder, kind, low_hu, high_hu):
    scan = PreparedScan.load(prepared_folder)
    hu, tissue = np.full((24, 80, 80), -90, np.float32), np.zeros((24, 80, 80), np.uint8)
    hu[..., 45:], tissue[..., 45:] = 200, Structure.SVC
    growth = Growth(Kind[kind], np.array([30.0, 40, 40]), np.eye(3) * 10, nestles=False)
    rng = np.random.default_rng(1)
    paint(rng, hu, tissue, growth, value=FIRST_SIMULATED, scan=scan, donor=scan, blood_hu=200)
    assert (tissue[..., 45:] == Structure.SVC).all()
    assert (hu[..., 48:] == 200).all()
    assert (tissue == FIRST_SIMULATED).any() == (kind == "NODE")
    assert low_hu < np.median(hu[11:13, 37:43, 36:42]) < high_hu
    assert hu[11:13, 37:43, 36:42].std() > 1


@pytest.mark.parametrize(("artery_hu", "is_dented"), [(250, True), (40, False)])
def test_a_nestling_node_dents_a_pulmonary_artery_only_where_that_shows(
    prepared_folder, artery_hu, is_dented
):
    scan = PreparedScan.load(prepared_folder)
    hu, tissue = np.full((24, 80, 80), -90, np.float32), np.zeros((24, 80, 80), np.uint8)
    hu[..., 45:], tissue[..., 45:] = artery_hu, Structure.LEFT_PULMONARY_ARTERY
    growth = Growth(Kind.NODE, np.array([30.0, 40, 42]), np.eye(3) * 9, nestles=True)
    rng = np.random.default_rng(1)
    paint(rng, hu, tissue, growth, value=FIRST_SIMULATED, scan=scan, donor=scan, blood_hu=artery_hu)
    assert (tissue[..., :45] == FIRST_SIMULATED).any()
    assert (tissue[..., 45:] == FIRST_SIMULATED).any() == is_dented


def test_a_goitre_has_the_thyroids_density_and_is_no_node(prepared_folder):
    scan = PreparedScan.load(prepared_folder)
    hu, tissue = np.full((24, 80, 80), -90, np.float32), np.zeros((24, 80, 80), np.uint8)
    hu[14:, 35:45, 35:45], tissue[14:, 35:45, 35:45] = 150, Structure.THYROID
    growth = Growth(Kind.GOITRE, np.array([35.0, 40, 40]), np.eye(3) * 12, nestles=False)
    rng = np.random.default_rng(1)
    paint(rng, hu, tissue, growth, value=growth.structure, scan=scan, donor=scan, blood_hu=200)
    assert np.unique(tissue[:14]).tolist() == [0, Structure.THYROID]
    assert np.percentile(hu[:14][tissue[:14] > 0], 90) > 100  # it may hold a cyst


def test_patches_repeat_by_seed_and_hold_real_and_simulated_nodes(prepared_folder):
    def patch(seed):
        return random_patch(np.random.default_rng(seed), [prepared_folder], SHAPE)

    patches = [patch(seed) for seed in range(25)]
    assert np.array_equal(patches[3].hu, patch(3).hu)
    assert all(np.isfinite(each.hu).all() for each in patches)
    assert {FIRST_NODE, FIRST_SIMULATED} <= set(np.unique([each.tissue for each in patches]))


def test_in_a_simulated_scan_only_the_new_nodes_are_looked_for(phantom_scan):
    scan = with_simulated_nodes(np.random.default_rng(0), *phantom_scan)
    assert {node.label >= FIRST_SIMULATED for node in scan.nodes if node.sure} == {True}
    real = scan.labels.array == FIRST_NODE
    centre = scan.labels.grid.to_lps(ndimage.center_of_mass(real))
    assert centre == pytest.approx([-7, -20, 18], abs=6)
