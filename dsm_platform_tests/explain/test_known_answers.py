"""Each explanation method, on functions with analytical answers."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from dsm_platform.errors import InputError
from dsm_platform.explain import effects, permutation, shapley
from dsm_platform.explain.ranking import rank_importances
from dsm_platform.explain.swapping import (
    ExplanationInput,
    list_variables,
    resolve_themes,
    swap_variables,
)
from dsm_platform.models.history import History
from dsm_platform.models.inputs import Samples

ROW_COUNT = 1500
LAYERS = ("a", "b", "noise", "rock")
CLASSES = [("rock", 0), ("rock", 1)]
PATCHES = np.random.default_rng(0).normal(size=(4, ROW_COUNT, 9, 9)).astype(np.float32)
PATCHES[3] = PATCHES[3] > 0


def make_samples(patches):
    return Samples.from_patches(
        LAYERS, patches, 5, (5, 9), CLASSES, np.zeros((patches.shape[1], 3)), (9,)
    )


def make_inputs(function, patches=PATCHES, row_count=ROW_COUNT):
    pool = make_samples(patches)
    rows = np.arange(row_count)

    def predict(samples):
        return function(samples).astype(float)[:, None]

    return ExplanationInput(predict, pool, rows, predict(pool[rows]), np.eye(5, dtype=bool))


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_swap_replaces_a_layers_patches_means_and_class_fractions_together(rng):
    donors = rng.permutation(ROW_COUNT)
    is_swapped = np.array([True, False, False, True, False])[:, None]
    actual = swap_variables(make_samples(PATCHES), np.arange(ROW_COUNT), donors, is_swapped)
    expected = make_samples(np.where(is_swapped[:4, :, None, None], PATCHES[:, donors], PATCHES))
    np.testing.assert_array_equal(actual.centre, expected.centre)
    np.testing.assert_array_equal(actual.means[9], expected.means[9])
    np.testing.assert_array_equal(actual.position(9), expected.position(9))
    np.testing.assert_array_equal(actual.patches(5), expected.patches(5))


def test_donor_series_is_aligned_to_the_rows_seasons():
    angles = 2 * np.pi * (np.arange(35)[:, None] + np.arange(12)) / 12
    seasons = np.stack([np.sin(angles), np.cos(angles)], axis=1).astype(np.float32)
    history = History(("ndvi",), seasons[:, :1] + np.arange(12, dtype=np.float32), seasons, 24)
    pool = make_samples(PATCHES[:, :12]).with_history(history)
    is_swapped = np.ones((len(list_variables(pool)), 1), bool)
    actual = swap_variables(pool, np.arange(12), np.full(12, 5), is_swapped).history
    np.testing.assert_allclose(actual.values[-24:], seasons[-24:, :1] + 5, atol=1e-5)


def test_permutation_importance_is_twice_a_terms_variance_within_strata(rng):
    inputs = make_inputs(lambda samples: 2 * samples.centre[0] + 4 * samples.centre[3])
    a_importance = 2 * (2 * PATCHES[0, :, 4, 4]).var()
    rock_importance = 2 * (4 * PATCHES[3, :, 4, 4]).var()
    for strata, expected in (
        (np.zeros(ROW_COUNT), [a_importance, 0, 0, rock_importance, 0]),
        (PATCHES[3, :, 4, 4], [a_importance, 0, 0, 0, 0]),
    ):
        donors = permutation.sample_donors(strata, inputs.rows, 8, rng)
        assert (donors != inputs.rows).all()
        np.testing.assert_allclose(
            permutation.compute_permutation_importance(inputs, donors).mean(0), expected, 0.05
        )


def test_context_importance_identifies_the_ring_that_the_model_reads(rng):
    inputs = make_inputs(lambda samples: samples.patches(5)[0, :, 0].sum(axis=1))
    zones = permutation.make_zone_masks(5, (5, 9))
    donor_patches = PATCHES[:, rng.permutation(ROW_COUNT)]
    actual = permutation.compute_context_importance(
        inputs, PATCHES, donor_patches, list(zones.values()), make_samples
    )
    expected = {"centre": 0, "ring 1": 0, "ring 2": 10, "window 5": 10, "window 9": 0}
    assert dict(zip(zones, actual.mean(0), strict=True)) == pytest.approx(expected, rel=0.1)


def test_shap_values_are_additive_and_agree_with_exact_enumeration(rng):
    def evaluate_model(a, b, _, rock):
        return a * b + np.sin(a) * rock

    inputs = make_inputs(lambda samples: evaluate_model(*samples.centre), row_count=6)
    background = np.repeat([100, 101], 400)
    values, base = shapley.compute_shap_values(inputs, background, rng)
    np.testing.assert_allclose(values.sum(axis=1) + base, inputs.observed[:, 0], atol=1e-6)
    expected = np.zeros((4, 6))
    centre = inputs.pool.centre
    for order in permutations(range(4)):
        for background_row in (100, 101):
            state = np.repeat(centre[:, [background_row]], 6, axis=1)
            for layer in order:
                before = evaluate_model(*state)
                state[layer] = centre[layer, :6]
                expected[layer] += (evaluate_model(*state) - before) / 48
    np.testing.assert_allclose(values[:, :4], expected.T, atol=0.1)
    assert not values[:, [2, 4]].any()


def test_sage_splits_importance_between_duplicated_layers(rng):
    patches = PATCHES.copy()
    patches[1] = patches[0]
    inputs = make_inputs(
        lambda samples: samples.centre[0] + samples.centre[1] + 2 * samples.centre[2], patches
    )
    actual = shapley.compute_sage_values(inputs, np.arange(200), rng).mean(axis=0)
    np.testing.assert_allclose(actual, [2, 2, 4, 0, 0], rtol=0.2)


def test_ale_recovers_a_curve_despite_a_correlated_layer():
    patches = PATCHES.copy()
    patches[1] = patches[0] + 0.3 * patches[1]
    inputs = make_inputs(
        lambda samples: np.sin(2 * samples.centre[0]) + 3 * samples.centre[1], patches
    )
    edges = effects.compute_bin_edges(inputs.pool, ["rock"])
    assert "rock" not in edges
    row_effects = effects.compute_local_effects(inputs, "a", edges["a"])
    curve, _ = effects.accumulate_effects(inputs.pool.centre[0], edges["a"], row_effects)
    assert np.ptp(curve[:, 0] - np.sin(2 * edges["a"])) < 1e-3
    neighbourhood_inputs = replace(
        inputs, predict=lambda samples: samples.mean(9)[:1].T + samples.patches(3)[0, :, 0, :1]
    )
    row_effects = effects.compute_local_effects(neighbourhood_inputs, "a", np.array([-9.0, 9]))
    np.testing.assert_allclose(row_effects, 36, atol=1e-4)


def test_standard_errors_are_clustered_by_block(rng):
    block_values = rng.normal(size=(30, 1))
    (actual,) = rank_importances(["a"], block_values.repeat(20, axis=0), np.arange(30).repeat(20))
    assert actual["standard_error"] == pytest.approx(block_values.std(ddof=1) / 30**0.5)


@pytest.mark.parametrize(
    ("themes", "message"),
    [({"x": ["rok"]}, "Did you mean 'rock'"), ({"x": ["a"], "y": ["?"]}, "a is in another theme")],
)
def test_invalid_themes_raise(themes, message):
    with pytest.raises(InputError, match=message):
        resolve_themes(LAYERS, themes)
