import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dsm_platform.models import kriging
from dsm_platform.models.kriging import Kriging, Variogram


def simulate_field(count, range_m=300, nugget=0.2, seed=0):
    """Return the coordinates, values and weights of samples from a Gaussian random field."""
    rng = np.random.default_rng(seed)
    coordinates = np.column_stack([np.full(count, 6.378e6), rng.uniform(0, 3000, (count, 2))])
    correlation = np.exp(-cdist(coordinates, coordinates) / range_m)
    covariance = (1 - nugget) * correlation + nugget * np.eye(count)
    values = 5 + np.linalg.cholesky(covariance) @ rng.normal(size=(count, 1))
    return coordinates, values, np.ones(count)


def fit_kriging(coordinates, values, weights):
    variogram = Variogram.fit(coordinates, values, weights)
    return Kriging.from_samples(variogram, coordinates, values, weights)


def solve_ordinary_kriging(variogram, coordinates, values, queries):
    """Return the predictions of the ordinary kriging system with its Lagrange multiplier."""

    def compute_covariance(a, b):
        return (1 - variogram.nugget) * np.exp(-cdist(a, b) / variogram.range_m)

    ones = np.ones((len(coordinates), 1))
    nugget = variogram.nugget * np.eye(len(coordinates))
    system = np.block([[compute_covariance(coordinates, coordinates) + nugget, ones], [ones.T, 0]])
    right_hand_side = np.vstack([compute_covariance(coordinates, queries), np.ones(len(queries))])
    return np.linalg.solve(system, right_hand_side)[:-1].T @ values


def test_predictions_match_the_ordinary_kriging_system():
    coordinates, values, weights = simulate_field(13, 900)
    queries, *_ = simulate_field(50, seed=1)
    model = fit_kriging(coordinates, values, weights)
    expected = solve_ordinary_kriging(model.variogram, coordinates, values, queries)
    np.testing.assert_allclose(model.predict(queries), expected, atol=1e-4)
    np.testing.assert_allclose(model.predict_locally(queries), expected, atol=1e-8)


def test_known_variogram_is_recovered():
    variograms = [Variogram.fit(*simulate_field(1200, seed=seed)) for seed in range(4)]
    assert np.mean([variogram.range_m for variogram in variograms]) == pytest.approx(300, rel=0.25)
    assert np.mean([variogram.nugget for variogram in variograms]) == pytest.approx(0.2, abs=0.05)


def test_local_kriging_approximates_global_kriging(monkeypatch):
    coordinates, values, weights = simulate_field(800)
    queries, *_ = simulate_field(300, seed=1)
    model = fit_kriging(coordinates, values, weights)
    global_predictions = model.predict(queries)
    expected = solve_ordinary_kriging(model.variogram, coordinates, values, queries)
    np.testing.assert_allclose(global_predictions, expected, atol=0.02)
    monkeypatch.setattr(kriging, "MAX_GLOBAL_LOCATIONS", 100)
    assert 0 < np.std(model.predict(queries) - global_predictions) < 0.03 * global_predictions.std()


def test_duplicate_coordinates_are_equivalent_to_their_mean():
    coordinates, values, weights = simulate_field(200)
    queries, *_ = simulate_field(100, seed=1)
    expected = fit_kriging(coordinates, values, weights).predict(queries)
    repeated_values = np.r_[values - 1, values, values + 1]
    model = fit_kriging(np.tile(coordinates, (3, 1)), repeated_values, np.ones(600))
    actual = model.predict(queries)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert actual.std() > 0.3
