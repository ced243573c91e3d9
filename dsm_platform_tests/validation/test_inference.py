import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dsm_platform.errors import InputError
from dsm_platform.tuning.response import Quantity
from dsm_platform.validation.metrics import compute_scores
from dsm_platform.validation.residuals import compute_morans_i, summarize_by_quintile
from dsm_platform.validation.survey import SurveyDesign, estimate_accuracy


def test_blocks_control_the_false_positive_rate_under_correlated_errors():
    rng = np.random.default_rng(0)
    blocks = np.arange(600) // 15

    def measure_false_positive_rate(units):
        pairs = (
            rng.normal(size=(2, 40))[:, blocks] + rng.normal(0, 0.3, (2, 600)) for _ in range(40)
        )
        results = [Quantity().compare_predictions(np.zeros(600), *pair, units) for pair in pairs]
        return np.mean([not result["rmse_low"] < 0 < result["rmse_high"] for result in results])

    assert measure_false_positive_rate(blocks) <= 0.15
    assert measure_false_positive_rate(np.arange(600)) > 0.4


def test_paired_difference_detects_a_small_gain_despite_large_shared_errors():
    errors = np.random.default_rng(0).normal(0, 10, 200)
    actual = Quantity().compare_predictions(
        np.zeros(200), 0.99 * errors, errors, np.arange(200) // 5
    )
    assert actual["rmse"] == pytest.approx(-0.01 * np.sqrt(np.mean(errors**2)))
    assert actual["rmse_low"] < actual["rmse"] < actual["rmse_high"] < 0


def test_morans_i_equals_its_definition():
    rng = np.random.default_rng(0)
    coordinates = rng.random((150, 3)) * (1, 1, 0)
    trend = coordinates[:, 0] + rng.normal(0, 0.3, 150)
    rank = cdist(coordinates, coordinates).argsort(axis=1).argsort(axis=1)
    weights = (rank >= 1) & (rank <= 8)
    centred = trend - trend.mean()
    expected = 150 / weights.sum() * (centred @ weights @ centred) / (centred @ centred)
    assert compute_morans_i(trend, coordinates) == {"i": pytest.approx(expected), "p": 0.005}
    null_p_values = [compute_morans_i(rng.normal(size=150), coordinates)["p"] for _ in range(40)]
    assert 0.35 < np.mean(null_p_values) < 0.65


def test_oversmoothed_predictions_are_biased_in_the_outer_quintiles():
    observed = np.linspace(-1, 1, 100)
    biases = [row["bias"] for row in summarize_by_quintile(observed, observed / 2)]
    assert biases == pytest.approx([0.4, 0.2, 0, -0.2, -0.4], abs=0.01)


def test_stratified_estimates_and_their_standard_errors_are_unbiased():
    rng = np.random.default_rng(0)
    stratum = np.repeat(["plain", "hills"], [90_000, 10_000])
    predicted = rng.normal(0, 3, 100_000)
    observed = predicted + np.where(
        stratum == "plain", rng.normal(0, 1, 100_000), rng.normal(2, 3, 100_000)
    )
    expected = compute_scores(observed, predicted)
    expected["coverage90"] = np.mean(np.abs(observed - predicted) <= 2)
    design = SurveyDesign(
        np.repeat([900.0, 100.0], 100), np.repeat(["plain", "hills"], 100), np.arange(200)
    )
    rows = []
    for _ in range(600):
        sample = np.r_[rng.integers(90_000, size=100), rng.integers(90_000, 100_000, 100)]
        centre = predicted[sample]
        rows += estimate_accuracy(design, observed[sample], centre, centre - 2, centre + 2)
    for metric in ("rmse", "mae", "bias", "r2", "coverage90"):
        estimates, errors = np.transpose(
            [(row["estimate"], row["standard_error"]) for row in rows if row["metric"] == metric]
        )
        assert estimates.mean() == pytest.approx(expected[metric], abs=0.2 * estimates.std())
        assert errors.mean() == pytest.approx(estimates.std(), rel=0.1)


def test_stratum_with_a_single_unit_raises():
    design = SurveyDesign(np.ones(3), np.array(["a", "a", "bog"]), np.arange(3))
    with pytest.raises(InputError, match="Stratum 'bog' has a single"):
        design.compute_standard_error(np.ones(3))
