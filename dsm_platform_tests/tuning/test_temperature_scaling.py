import numpy as np
import pytest
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from dsm_platform.tuning.temperature_scaling import TemperatureScaling

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(size=(8000, 4)) + np.array([1, 0, 0, -1])
OBSERVED = np.eye(4)[(LOGITS + RNG.gumbel(size=LOGITS.shape)).argmax(axis=1)]


@pytest.mark.parametrize(("power", "prior_shift"), [(0.5, 0), (1.6, 0), (1, [-1, 0, 0.5, 1.5])])
def test_scaling_recovers_true_probabilities(power, prior_shift):
    predicted = softmax(power * LOGITS + prior_shift, axis=1)
    expected = softmax(LOGITS, axis=1)
    scaling = TemperatureScaling.fit(OBSERVED, predicted, has_prior_shift=np.any(prior_shift))
    actual = scaling.inverse_transform(predicted)
    assert np.abs(actual - expected).mean() < 0.01 < np.abs(predicted - expected).mean() / 4


def test_floor_preserves_the_argmax_and_limits_inflation_of_rare_classes():
    rng = np.random.default_rng(1)
    expected = softmax(rng.normal(size=(8000, 8)) + np.repeat([0, -7], 4), axis=1)
    observed = rng.multinomial(1, expected).astype(float)
    votes = rng.multinomial(20, expected) / 20
    actual = TemperatureScaling.fit(observed, votes, has_prior_shift=False).inverse_transform(votes)
    assert (votes[np.arange(8000), actual.argmax(axis=1)] == votes.max(axis=1)).all()
    assert actual.min() > 0
    # With 20 votes the power is below 1, which doubles them. A common floor gives a factor of 19.
    assert actual[:, 4:].sum() < 2.5 * expected[:, 4:].sum()


def test_classes_below_the_floor_keep_their_order():
    scaling = TemperatureScaling(power=1, floor=(0.3, 0.3, 0.3), shifts=(0, 0, 0))
    actual = scaling.inverse_transform(np.array([[0.9, 0.09, 0.01], [0.9, 0.01, 0.09]]))
    np.testing.assert_allclose(
        actual * 1.67778, [[1, 0.37, 0.30778], [1, 0.30778, 0.37]], rtol=1e-4
    )


def test_fit_is_independent_of_thread_count():
    rng = np.random.default_rng(0)
    predicted = rng.dirichlet(np.ones(13), 3000)
    indicators = rng.multinomial(1, predicted).astype(float)
    fits = set()
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            fits.add(TemperatureScaling.fit(indicators, predicted, has_prior_shift=True))
    assert len(fits) == 1
