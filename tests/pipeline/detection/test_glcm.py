import numpy as np
import pytest
from skimage.feature import graycomatrix, graycoprops

from pipeline.detection import glcm

BINS = np.random.default_rng(0).integers(0, 6, (9, 11)).cumsum(1) % 6
ALL_FEATURES = (*glcm.TEXTURE_FEATURES, *glcm.DETECTION_FEATURES)


@pytest.mark.parametrize(
    ("feature", "name"),
    [
        (glcm.contrast, "contrast"),
        (glcm.dissimilarity, "dissimilarity"),
        (glcm.homogeneity, "homogeneity"),
        (glcm.energy, "ASM"),
        (glcm.correlation, "correlation"),
        (glcm.variance, "variance"),
        (glcm.entropy, "entropy"),
    ],
)
def test_features_agree_with_scikit_image(feature, name):
    theirs = graycomatrix(BINS, [2], [0, np.pi / 2], 6, symmetric=True, normed=True)
    ours = glcm.cooccurrence(BINS, [(0, 2), (2, 0)], 6)
    assert feature(ours) == pytest.approx(graycoprops(theirs, name)[0])


def test_other_features_match_a_matrix_worked_by_hand():
    p = np.array([[0.5, 0.25], [0.25, 0.0]])
    information = 2 * (-0.75 * np.log(0.75) - 0.25 * np.log(0.25)) - 1.5 * np.log(2)
    expected = {
        glcm.sum_average: 2.5,
        glcm.sum_variance: 0.25,
        glcm.sum_entropy: np.log(2),
        glcm.difference_variance: 0.25,
        glcm.difference_entropy: np.log(2),
        glcm.autocorrelation: 1.5,
        glcm.cluster_shade: 0,
        glcm.cluster_prominence: 0.0625,
        glcm.maximum_probability: 0.5,
        glcm.inverse_difference: 0.75,
        glcm.inverse_difference_normalized: 0.5 + 0.5 / 1.5,
        glcm.inverse_difference_moment_normalized: 0.9,
        glcm.inverse_variance: 0.5,
        glcm.information_correlation_1: -information / 0.5623351,
        glcm.information_correlation_2: np.sqrt(1 - np.exp(-2 * information)),
    }
    assert glcm.describe(p, list(expected)) == pytest.approx(list(expected.values()))


def test_only_pairs_wholly_inside_the_mask_count():
    mask = np.zeros(BINS.shape, bool)
    mask[2:7, 3:9] = True
    offsets = glcm.directions(2)
    masked = glcm.cooccurrence(BINS, offsets, 6, mask=mask)
    assert np.array_equal(masked, glcm.cooccurrence(BINS[2:7, 3:9], offsets, 6))


def test_a_volume_has_thirteen_directions():
    assert len(glcm.directions(3)) == 13


def test_flat_regions_and_offsets_past_the_edge_give_finite_features():
    matrices = glcm.cooccurrence(np.zeros((3, 3, 3), int), [(0, 0, 1), (0, -5, 5)], 4)
    assert matrices.sum((1, 2)).tolist() == [1, 0]
    assert np.isfinite(glcm.describe(matrices, ALL_FEATURES)).all()


def test_values_beyond_the_range_fall_in_the_end_bins():
    assert glcm.quantize(np.array([-50, 0, 24, 25, 100, 900]), 0, 100, 4).tolist() == [
        *(0, 0, 0),
        *(1, 3, 3),
    ]


def test_bins_beyond_the_levels_are_refused():
    with pytest.raises(ValueError, match="outside 4 levels"):
        glcm.cooccurrence(BINS, [(0, 1)], 4)
