import numpy as np
import pytest
from scipy import ndimage

from pipeline.characterization.section import Section
from pipeline.characterization.synthesis import synthesize
from pipeline.characterization.texture import noisy_variogram, semivariogram

LAGS = np.arange(1, 11)


def field(size, sigma):
    """Unit variance, and a covariance of exp(-h^2 / 4 sigma^2)."""
    smooth = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(size, size)), sigma)
    return smooth / smooth.std()


def test_a_ramp_has_a_parabola_for_its_semivariogram():
    ramp = 3.0 * np.indices((30, 30))[1]
    np.testing.assert_allclose(semivariogram(ramp, 10), (3 * LAGS) ** 2 / 4)


def test_a_gaussian_field_has_the_gaussian_model():
    expected = 1 - np.exp(-(LAGS**2) / 16)
    np.testing.assert_allclose(semivariogram(field(400, 2), 10), expected, rtol=0.05)


def test_added_noise_lifts_the_semivariogram_by_its_variance():
    flat = np.full((200, 200), 100.0)
    lifted = noisy_variogram(Section(flat, flat > 0, 1.0))
    np.testing.assert_allclose(list(lifted.values()), 0.02, rtol=0.03)


@pytest.mark.parametrize("sigma", [0.0, 1.0])
def test_synthesis_keeps_the_semivariogram_at_short_lags(sigma):
    sample = 0.5 + 0.1 * field(32, sigma)
    enlarged = synthesize(sample, 250, np.random.default_rng(0))
    assert enlarged.shape == (250, 250)
    np.testing.assert_allclose(semivariogram(enlarged, 3), semivariogram(sample, 3), rtol=0.25)


def test_synthesis_uses_only_the_samples_grey_levels_and_follows_its_seed():
    sample = np.rint(128 + 5 * field(16, 1)) * 2 % 256 / 255
    first, again, other = (synthesize(sample, 50, np.random.default_rng(s)) for s in (0, 0, 1))
    assert np.isin(first, sample).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
