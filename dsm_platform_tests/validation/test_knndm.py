import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from dsm_platform.validation import knndm
from dsm_platform.validation.knndm import assign_matched_folds


def embed_in_3d(xy):
    return np.column_stack([xy, np.zeros(len(xy))])


def compute_statistic(coordinates, domain, fold):
    """Return kNNDM's W: the Wasserstein distance between validation and map distances."""
    distances = np.where(fold[:, None] != fold, cdist(coordinates, coordinates), np.inf)
    return wasserstein_distance(distances.min(axis=1), cdist(domain, coordinates).min(axis=1))


@pytest.fixture
def cast(reference_data):
    """A reader of the R package CAST's reference coordinates, and its published results."""

    def read_coordinates(name):
        path = reference_data / "cast_reference" / "knndm" / f"{name}.csv"
        return embed_in_3d(np.loadtxt(path, delimiter=",", skiprows=1))

    return read_coordinates, json.loads(
        (reference_data / "cast_reference" / "expected.json").read_text()
    )


def test_statistic_equals_cast_reference(cast):
    read_coordinates, expected = cast
    coordinates, domain = read_coordinates("small_train"), read_coordinates("small_prediction")
    fold = assign_matched_folds(coordinates, domain, 2, 0, max_fold_fraction=0.8)
    assert compute_statistic(coordinates, domain, fold) == pytest.approx(
        expected["knndm_small"]["W"], abs=5e-7
    )


def test_clustered_statistic_is_within_ten_percent_of_cast(cast):
    read_coordinates, expected = cast
    coordinates, domain = (
        read_coordinates("clustered_train"),
        read_coordinates("clustered_prediction"),
    )
    reference = expected["knndm_clustered"]
    for fold_count, published in zip(reference["k"], reference["W"], strict=True):
        fold = assign_matched_folds(
            coordinates, domain, fold_count, 0, max_fold_fraction=1 / fold_count + 0.1
        )
        assert compute_statistic(coordinates, domain, fold) < 1.1 * published


def test_unclustered_samples_get_random_folds(cast):
    read_coordinates, _ = cast
    coordinates, domain = read_coordinates("random_train"), read_coordinates("small_prediction")
    assert assign_matched_folds(coordinates, domain, 2, 0) is None


def test_subsampled_clustering_approximates_the_exact_match(monkeypatch):
    rng = np.random.default_rng(0)
    coordinates = embed_in_3d(
        rng.uniform(0, 100, (30, 2)).repeat(40, axis=0) + rng.normal(0, 1.5, (1200, 2))
    )
    domain = embed_in_3d(rng.uniform(0, 100, (1000, 2)))
    exact = compute_statistic(coordinates, domain, assign_matched_folds(coordinates, domain, 5, 0))
    monkeypatch.setattr(knndm, "MAX_CLUSTERED_SAMPLES", 200)
    monkeypatch.setattr(knndm, "MAX_MEASURED_SAMPLES", 500)
    approximate = compute_statistic(
        coordinates, domain, assign_matched_folds(coordinates, domain, 5, 0)
    )
    assert (
        approximate < 1.5 * exact < compute_statistic(coordinates, domain, np.arange(1200) % 5) / 2
    )
