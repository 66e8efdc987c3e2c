"""The paper's claim, with each rival set to leave as nearly the same noise as it can."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle

from pipeline.characterization.diffusion import diffuse, estimate_noise

NOISE = 0.2
Y, X = np.indices((96, 96))
DISCS = [(25, 25, 14), (25, 52, 10), (66, 30, 6), (66, 50, 4), (70, 75, 12), (25, 80, 3)]
INSIDE = np.any([np.hypot(Y - y, X - x) < radius for y, x, radius in DISCS], axis=0)
INNER_RIM = INSIDE & ~ndimage.binary_erosion(INSIDE, iterations=2)
OUTER_RIM = ndimage.binary_dilation(INSIDE, iterations=2) & ~INSIDE
RIM = INNER_RIM | OUTER_RIM
CLEAN = ndimage.gaussian_filter(INSIDE.astype(float), 0.8)
GRAIN = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=CLEAN.shape), 0.6)
NOISY = CLEAN + NOISE * GRAIN / GRAIN.std()


def perona_malik(steps):
    image = NOISY
    for _ in range(steps):
        padded = np.pad(image, 1, "edge")
        sides = padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]
        slopes = np.array(sides) - image
        image = image + 0.2 * (slopes / (1 + (slopes / (NOISE / 2)) ** 2)).sum(0)
    return image


RIVALS = {
    "perona_malik": lambda strength: perona_malik(4 * strength),
    "tv": lambda strength: denoise_tv_chambolle(NOISY, weight=0.025 * strength, eps=1e-5),
    "median": lambda strength: ndimage.median_filter(NOISY, 2 * strength + 1),
}


def error(image, where):
    return np.sqrt(np.mean((image - CLEAN)[where] ** 2))


def step_kept(image):
    """The step in grey across the edges, as a share of the true one."""
    return np.divide(*(each[INNER_RIM].mean() - each[OUTER_RIM].mean() for each in (image, CLEAN)))


@cache
def smoothed_alike(rival):
    limit = error(diffuse(NOISY, NOISE), ~RIM)
    images = [RIVALS[rival](strength) for strength in range(1, 5 if rival == "median" else 13)]
    return min(images, key=lambda image: abs(error(image, ~RIM) - limit))


def test_most_noise_goes_and_the_edges_stay():
    smooth = diffuse(NOISY, NOISE)
    assert error(smooth, ~RIM) < 0.3 * NOISE
    assert step_kept(smooth) > 0.9


@pytest.mark.parametrize("rival", ["tv", "median"])
def test_the_step_across_edges_is_truer_than_a_rivals(rival):
    assert abs(step_kept(diffuse(NOISY, NOISE)) - 1) < abs(step_kept(smoothed_alike(rival)) - 1)


def test_perona_malik_keeps_the_step_better_but_leaves_rougher_edges():
    smooth, rival = diffuse(NOISY, NOISE), smoothed_alike("perona_malik")
    assert step_kept(smooth) < step_kept(rival) < 1
    assert error(smooth, RIM) < error(rival, RIM)


def test_the_result_does_not_depend_on_the_unit_of_grey():
    in_hu = diffuse(100 * NOISY - 80, 100 * NOISE)
    np.testing.assert_allclose((in_hu + 80) / 100, diffuse(NOISY, NOISE), atol=1e-3)


def test_the_slices_of_a_stack_do_not_mix():
    stack = diffuse(np.stack([NOISY, -NOISY]), NOISE)
    np.testing.assert_allclose(stack[0], diffuse(NOISY, NOISE), atol=1e-5)


def test_noise_is_estimated_despite_the_edges():
    assert estimate_noise(NOISY) == pytest.approx(NOISE, rel=0.15)


def test_an_image_without_noise_is_left_alone():
    np.testing.assert_array_equal(diffuse(INSIDE, estimate_noise(INSIDE)), INSIDE)
