import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydicom.sr.codedict import codes
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops

from pipeline.characterization import CODED_FEATURES, characterize
from pipeline.characterization.morphology import (
    fractal_dimension,
    intensity_features,
    shape_features,
)
from pipeline.characterization.section import Section, largest_section
from pipeline.volume import Grid, Volume
from tests.pipeline.shapes import cube, ellipsoid

# From mirp 2.7.0, on the arrays of `reference`. Morphology: its defaults, on the whole mask.
# The rest: the largest slice alone, with by_slice, glcm_spatial_method "2d_slice_merge", a
# fixed_bin_size of 20 and a resegmentation_intensity_range of -200 to 400.
MIRP = {
    "solid_surface_area_mm2": 1288.658,
    "solid_sphericity": 0.8274095,
    "solid_major_axis_mm": 22.74097,
    "solid_minor_axis_mm": 15.01308,
    "solid_least_axis_mm": 13.20077,
    "solid_elongation": 0.6601777,
    "solid_flatness": 0.580484,
    "intensity_density_hu": 48.06048,
    "intensity_median_hu": 49,
    "intensity_minimum_hu": -56,
    "intensity_maximum_hu": 136,
    "intensity_range_hu": 192,
    "glcm_maximum_probability": 0.04849885,
    "glcm_variance": 3.290642,
    "glcm_entropy": 5.330848,
    "glcm_difference_variance": 0.9861895,
    "glcm_difference_entropy": 1.935395,
    "glcm_sum_average": 25.86316,
    "glcm_sum_variance": 10.71049,
    "glcm_sum_entropy": 3.678222,
    "glcm_energy": 0.03028061,
    "glcm_contrast": 2.452079,
    "glcm_dissimilarity": 1.210739,
    "glcm_inverse_difference": 0.5578866,
    "glcm_inverse_difference_normalized": 0.9361905,
    "glcm_homogeneity": 0.5134029,
    "glcm_inverse_difference_moment_normalized": 0.9917289,
    "glcm_correlation": 0.6274164,
    "glcm_autocorrelation": 169.2904,
    "glcm_cluster_shade": 1.026903,
    "glcm_cluster_prominence": 236.3971,
    "glcm_information_correlation_1": -0.133839,
    "glcm_information_correlation_2": 0.7310956,
}


@pytest.fixture(scope="module")
def reference():
    grid = Grid.covering([-15] * 3, [15] * 3, (2.5, 0.75, 0.75))
    z, y, x = np.meshgrid(*(np.linspace(-15, 15, count) for count in grid.shape), indexing="ij")
    mask = ((x + 0.4 * y) / 11) ** 2 + (y / 8) ** 2 + ((z - 0.3 * x) / 9) ** 2 < 1
    noise = np.random.RandomState(7).normal(0, 20, grid.shape)
    return Volume(np.rint(50 + 40 * np.sin(x / 2) + 2 * y + noise), grid), Volume(mask, grid)


@pytest.fixture(scope="module")
def features(reference):
    return characterize(*reference)


def shape_of(mask, pixel_mm):
    return shape_features(Section(np.zeros(mask.shape), mask, pixel_mm))


def test_features_agree_with_mirp(features):
    assert {name: features[name] for name in MIRP} == pytest.approx(MIRP, rel=1e-5)


def test_cooccurrence_of_the_box_agrees_with_scikit_image(reference, features):
    bins = np.minimum(largest_section(*reference).grey * 8, 7).astype(np.uint8)
    matrix = graycomatrix(bins, [1], [0], 8, symmetric=True, normed=True)
    for name in ("contrast", "dissimilarity", "homogeneity", "correlation", "variance"):
        assert features[f"box_glcm_{name}"] == pytest.approx(graycoprops(matrix, name).item(), 1e-5)
    assert features["box_glcm_energy"] == pytest.approx(graycoprops(matrix, "ASM").item(), 1e-5)


def test_an_ellipse_has_its_closed_forms():
    y, x = (np.indices((201, 201)) - 100) * 0.2
    turned = (x + 1j * y) * np.exp(-1j * np.radians(30))
    found = shape_of((turned.real / 15) ** 2 + (turned.imag / 9) ** 2 <= 1, 0.2)
    box_mm2 = 4 * np.sqrt((15**2 * 0.75 + 9**2 * 0.25) * (15**2 * 0.25 + 9**2 * 0.75))
    assert found.pop("fractal_dimension") == pytest.approx(1, abs=0.03)
    assert found == pytest.approx(
        {
            "area_mm2": np.pi * 135,
            "major_axis_mm": 30,
            "minor_axis_mm": 18,
            "eccentricity": 0.8,
            "orientation_deg": -30,  # y runs down the picture
            "convex_area_mm2": np.pi * 135,
            "filled_area_mm2": box_mm2,
            "euler_number": 1,
            "equivalent_diameter_mm": 2 * np.sqrt(135),
            "solidity": 1,
            "extent": np.pi * 135 / box_mm2,
            "perimeter_mm": np.pi * (3 * 24 - np.sqrt(54 * 42)),  # Ramanujan's
        },
        rel=0.02,
    )


def test_a_hole_lowers_the_euler_number_and_the_solidity():
    frame = np.ones((20, 20), bool)
    frame[5:15, 5:15] = False
    found = shape_of(frame, 1.0)
    assert (found["euler_number"], found["solidity"]) == (0, 0.75)


def test_the_koch_snowflake_has_its_dimension():
    corners = 240 * np.exp(2j * np.pi * np.arange(3) / 3)
    for _ in range(5):
        third = (np.roll(corners, -1) - corners)[:, None] / 3
        corners = (corners[:, None] + third * [0, 1, 1 + np.exp(-1j * np.pi / 3), 2]).ravel()
    picture = Image.new("1", (500, 500))
    ImageDraw.Draw(picture).polygon([(z.real + 250, z.imag + 250) for z in corners], fill=1)
    mask = np.array(picture)
    assert fractal_dimension(mask) == pytest.approx(np.log(4) / np.log(3), abs=0.05)


def test_heterogeneity_is_the_share_of_pixels_a_tenth_off_the_mean_grey():
    hu = np.array([[50, 50, 50, 50, 74, 26, 76, 24]], float)  # a mean grey of 250, so 25 HU
    assert intensity_features(Section(hu, hu > 0, 1.0))["heterogeneity"] == 0.25


def test_oblong_pixels_give_true_sizes():
    grid = cube(20, (2.0, 1.0, 0.5))
    node = ellipsoid(grid, (24, 16, 10))
    found = characterize(node.with_array(50 * node.array), node)
    assert (found["shape_major_axis_mm"], found["shape_minor_axis_mm"]) == pytest.approx(
        (24, 16), rel=0.03
    )


def test_a_node_gets_the_same_values_wherever_it_lies_and_however_it_is_cropped(
    reference, features
):
    scan, mask = reference
    moved = Grid(scan.grid.shape, np.array([91.3, -240.7, 1003.1]), scan.grid.steps_lps_mm)
    (box,) = ndimage.find_objects(mask.array.astype(int))
    membership = Volume(np.where(mask.array, 0.9, 0.2), moved).crop(box)
    assert characterize(Volume(scan.array, moved), membership) == features


@pytest.mark.parametrize(
    "box", [np.s_[4, 4, 4], np.s_[0, 0, :9], np.s_[2, 5:12, 5:12], np.s_[:, 3, 3], np.s_[:]]
)
def test_odd_nodes_get_every_feature_as_a_finite_number(box, features):
    grid = cube(40, (10, 0.7, 0.7))
    mask = np.zeros(grid.shape, bool)
    mask[box] = True
    found = characterize(Volume(np.full(grid.shape, 40, np.int16), grid), Volume(mask, grid))
    assert list(found) == list(features)
    assert all(type(value) is float and np.isfinite(value) for value in found.values())


def test_an_empty_membership_is_an_error(reference):
    scan, mask = reference
    with pytest.raises(ValueError, match="contour level"):
        characterize(scan, mask.with_array(0.4 * mask.array))


def test_coded_features_exist_and_are_worded_as_in_the_standard(features):
    groups = (codes.cid7468, codes.cid7470, codes.cid7471, codes.cid7477)
    standard = {tuple(code[:3]) for group in groups for code in group.concepts.values()}
    for coded in CODED_FEATURES:
        assert coded.name in features
        assert (coded.value, coded.scheme, coded.meaning) in standard
