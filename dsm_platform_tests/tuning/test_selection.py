import numpy as np
import pytest
from scipy.optimize import minimize

from dsm_platform.errors import DsmError, InputError
from dsm_platform.models.interface import Problem
from dsm_platform.tuning.blending import cross_fit_blend, fit_blend_weights, fit_convex_weights
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.effort import EFFORTS
from dsm_platform.tuning.fits import FailedFit, Fit
from dsm_platform.tuning.out_of_fold import OutOfFoldRows
from dsm_platform.tuning.proposals import make_initial_config
from dsm_platform.tuning.response import Quantity
from dsm_platform.tuning.search import Search
from dsm_platform.tuning.selection import Trial, compute_noise_floor, select_by_one_se_rule

PROBLEM = Problem(400, 5, (3, 9), (3, 9, 27))
FOLD = np.arange(400) % 4
OUT_OF_FOLD = OutOfFoldRows(np.arange(400), FOLD, FOLD, np.zeros(400), Quantity())


def make_trial(size, *errors_by_seed):
    """Return a trial with these absolute errors in the four folds, one list for each seed."""
    fits = {
        fold: [Fit("", np.full((400, 1), errors[fold]), size) for errors in errors_by_seed]
        for fold in range(4)
    }
    return Trial.from_fits(Config("any", str(size)), 1, fits, OUT_OF_FOLD, "mae")


def test_smallest_model_within_one_standard_error_is_selected():
    best = make_trial(900, [1.0, 5.4, 9.0, 3.4])
    equivalent = make_trial(300, [1.45, 5.05, 9.45, 3.05])
    always_worse = make_trial(10, [1.7, 5.7, 9.7, 3.7])
    assert select_by_one_se_rule([best, equivalent, always_worse]) is equivalent


def test_noise_floor_is_the_median_sd_across_seeds():
    seeds = [[1, 1, 1, 1], [1.1, 1.2, 1.2, 5], [1.2, 1.4, 1.4, 9]]
    assert compute_noise_floor([make_trial(1, *seeds), make_trial(2, seeds[0])]) == pytest.approx(
        0.2
    )


def test_blend_weights_agree_with_a_general_solver():
    rng = np.random.default_rng(0)
    observed = rng.normal(size=300)
    predicted = observed + rng.normal(size=(4, 300)) * [[0.5], [0.7], [1], [3]]
    predicted[3] = 2 * predicted[0] - observed
    expected = minimize(
        lambda weights: np.mean((weights @ predicted - observed) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(fit_convex_weights(predicted, observed), expected.x, atol=1e-5)


def test_member_with_negligible_gain_is_dropped():
    noise = np.random.default_rng(0).normal(size=(3, 20_000)) * [[1], [1], [30]]
    assert fit_convex_weights(noise, np.zeros(20_000))[2] > 0
    np.testing.assert_allclose(fit_blend_weights(noise, np.zeros(20_000)), [0.5, 0.5, 0], atol=0.02)


def test_cross_fitted_blend_is_independent_of_held_out_labels():
    predicted, observed = np.random.default_rng(0).normal(size=(2, 3, 400))
    altered = np.where(FOLD == 0, predicted[0], observed[0])
    before, after = (cross_fit_blend(predicted, labels, FOLD) for labels in (observed[0], altered))
    np.testing.assert_array_equal(before[FOLD == 0], after[FOLD == 0])
    assert (before[FOLD == 1] != after[FOLD == 1]).all()


def run_search(compute_error, fixed=None):
    """Return the search, its finalists and its requests. An error of None is a failed fit."""
    all_requests = []

    def run_fits(requests, label):
        all_requests.extend(requests)
        errors = [compute_error(request.config.params) for request in requests]
        return [
            Fit("", np.full((400, 1), error), 1) if error else FailedFit("diverged")
            for error in errors
        ]

    search = Search(run_fits, OUT_OF_FOLD, "rmse", EFFORTS["standard"])
    finalists = search.run({"random_forest": fixed or {}}, PROBLEM, 0)["random_forest"]
    return search, finalists, all_requests


def test_search_finds_the_optimum_and_promotes_under_half_of_the_trials():
    search, finalists, all_requests = run_search(lambda params: 1 + abs(params.max_features - 0.2))
    assert finalists[0].config.params.max_features == pytest.approx(0.2, abs=0.02)
    promoted = {request.config for request in all_requests if request.budget == 1}
    assert len(promoted) < len(search.trials) / 2


def test_fixed_value_is_not_searched():
    all_requests = run_search(lambda params: params.max_features, {"min_samples_leaf": 7})[2]
    assert {request.config.params.min_samples_leaf for request in all_requests} == {7}


def test_search_records_a_failed_fit_and_continues():
    search, finalists, _ = run_search(lambda params: None if params.means else params.max_features)
    assert set(search.failures.values()) == {"diverged"}
    assert all(not trial.config.params.means for trial in finalists)
    with pytest.raises(DsmError, match="Every fit failed"):
        run_search(lambda params: None)


@pytest.mark.parametrize(
    ("family", "fixed", "message"),
    [
        ("random_forrest", {}, "Did you mean 'random_forest'"),
        ("random_forest", {"n_estimator": 5}, "Did you mean 'n_estimators'"),
        ("random_forest", {"max_features": 3}, "a share"),
        ("patch_cnn", {"windows": [15]}, "window of 15 cells"),
    ],
)
def test_invalid_settings_raise_a_descriptive_error(family, fixed, message):
    with pytest.raises(InputError, match=message):
        make_initial_config(family, fixed, PROBLEM)
