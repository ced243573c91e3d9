import numpy as np
import pytest

from dsm_platform.tuning.transforms import Smearing


def test_smearing_recovers_the_lognormal_mean_at_each_level():
    rng = np.random.default_rng(0)
    level = rng.uniform(0, 4, 200_000)
    sd = 0.9 - 0.15 * level
    smearing = Smearing.fit("log", np.exp(rng.normal(level, sd)), level)
    predicted = np.array([0.5, 2, 3.5])
    expected = np.exp(predicted + (0.9 - 0.15 * predicted) ** 2 / 2)
    np.testing.assert_allclose(smearing.inverse_transform(predicted), expected, rtol=0.02)


def test_sqrt_smearing_adds_the_residual_variance():
    level = np.full(100_000, 5.0)
    smearing = Smearing.fit("sqrt", np.random.default_rng(0).normal(level) ** 2, level)
    assert smearing.inverse_transform(level[:1]) == pytest.approx(26, rel=0.005)


def test_extrapolation_is_clipped_before_exponentiation():
    level = np.linspace(0, 4, 50)
    smearing = Smearing.fit("log", np.exp(level), level)
    assert smearing.inverse_transform(np.array([80.0])) == pytest.approx(np.e**5)
