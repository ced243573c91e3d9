import numpy as np
import pytest
from sklearn import metrics as reference

from dsm_platform.tuning.out_of_fold import OutOfFoldRows
from dsm_platform.tuning.response import Classes, Quantity
from dsm_platform.validation.metrics import compute_jackknife_error, compute_scores

RNG = np.random.default_rng(0)
OBSERVED = RNG.gamma(3, size=60)
PREDICTED = 0.8 * OBSERVED + RNG.normal(1, 0.5, 60)


def test_scores_agree_with_scikit_learn():
    actual = compute_scores(OBSERVED, PREDICTED)
    assert actual["rmse"] == pytest.approx(reference.root_mean_squared_error(OBSERVED, PREDICTED))
    assert actual["mae"] == pytest.approx(reference.mean_absolute_error(OBSERVED, PREDICTED))
    assert actual["r2"] == pytest.approx(reference.r2_score(OBSERVED, PREDICTED))


def test_constant_offset_gives_known_scores():
    observed = np.array([1.0, 2, 3, 4, 5])
    actual = compute_scores(observed, observed + 1)
    assert (actual["bias"], actual["ccc"], actual["rpiq"]) == pytest.approx((1, 0.8, 2))


def test_jackknife_of_equal_folds_equals_their_standard_error():
    folds = np.arange(60) % 5
    fold_maes = [np.abs(PREDICTED - OBSERVED)[folds == fold].mean() for fold in range(5)]
    out_of_fold = OutOfFoldRows(np.arange(60), folds, folds, OBSERVED, Quantity())
    actual = compute_jackknife_error(out_of_fold.compute_jackknife_scores("mae", PREDICTED))
    assert actual == pytest.approx(np.std(fold_maes, ddof=1) / np.sqrt(5))


def simulate_classes(seed, count=300):
    """Return labels and probabilities: class 4 is only mapped, 3 only observed, and 5 neither."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, count, p=[0.5, 0.3, 0.17, 0.03])
    odds = np.exp(1.5 * np.eye(6)[labels] + rng.normal(size=(count, 6)) - [0, 0, 0, 9, 0, 9])
    return labels, odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("seed", range(3))
def test_class_scores_agree_with_scikit_learn(seed):
    labels, probabilities = simulate_classes(seed)
    predictions = Classes((1,) * 6).make_class_predictions(np.eye(6)[labels], probabilities)
    mapped = probabilities.argmax(1)
    macro = reference.precision_recall_fscore_support(
        labels, mapped, average="macro", zero_division=0
    )
    assert predictions.compute_scores() == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, mapped),
            "kappa": reference.cohen_kappa_score(labels, mapped),
            **dict(zip(("macro_precision", "macro_recall", "macro_f1"), macro[:3], strict=True)),
            "log_loss": reference.log_loss(labels, probabilities, labels=range(6)),
        }
    )
    np.testing.assert_array_equal(
        predictions.confusion_matrix, reference.confusion_matrix(labels, mapped, labels=range(6))
    )
    expected = reference.precision_recall_fscore_support(
        labels, mapped, average=None, zero_division=np.nan, labels=range(6)
    )
    rows = predictions.summarize_by_class(np.arange(300) // 10)
    actual = [[row[f"{kind}_accuracy"] for row in rows] for kind in ("users", "producers")]
    np.testing.assert_allclose(np.array(actual, float), expected[:2])


def test_duplicates_within_a_block_do_not_narrow_the_accuracy_interval():
    labels, probabilities = simulate_classes(0)
    sds = [
        Classes((1,) * 6)
        .compute_subset_scores(np.eye(6)[labels[rows]], probabilities[rows], rows)["accuracy"][1:]
        .std()
        for rows in (np.arange(300), np.arange(300).repeat(4))
    ]
    accuracy = np.mean(labels == probabilities.argmax(1))
    assert sds == pytest.approx([np.sqrt(accuracy * (1 - accuracy) / 300)] * 2, rel=0.05)
