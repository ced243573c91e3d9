from itertools import combinations

import hypothesis
import numpy as np
import pytest
import scikit_posthocs
import shapely
from hypothesis import strategies as st
from rasterio.windows import Window
from scipy import stats
from statsmodels.tsa.seasonal import seasonal_decompose

from dsm_platform.analysis.statistics import (
    assign_group_letters,
    compare_groups,
    run_dunn_test,
    run_paired_test,
)
from dsm_platform.analysis.trajectories import NOT_DETECTABLE, Changes, remove_seasonality
from dsm_platform.analysis.zones import Zones
from dsm_platform.covariates.polygons import Polygons

RNG = np.random.default_rng(0)
GROUPS = {
    name: RNG.normal(mean, 1, size).round(1)
    for name, mean, size in zip("abcd", (0, 0.3, 1, 3), (20, 9, 30, 5), strict=True)
}


@pytest.mark.parametrize(("skew", "test"), [(0, stats.ttest_rel), (4, stats.wilcoxon)])
def test_paired_test_equals_the_scipy_test_that_shapiro_wilk_selects(skew, test):
    before, shift = np.random.default_rng(1).normal(size=(2, 40))
    after = before + 0.2 + shift + skew * shift**2
    actual = run_paired_test(after - before)
    assert actual["p"] == pytest.approx(test(after, before).pvalue)
    assert actual["cohens_d"] == pytest.approx(
        stats.ttest_rel(after, before).statistic / np.sqrt(40)
    )


def test_dunn_p_values_equal_scikit_posthocs_with_ties():
    expected = scikit_posthocs.posthoc_dunn(list(GROUPS.values()), p_adjust="fdr_bh").to_numpy()
    np.testing.assert_allclose(
        list(run_dunn_test(GROUPS).values()), expected[np.triu_indices(4, 1)]
    )


def test_groups_smaller_than_three_are_excluded_from_kruskal_wallis():
    actual = compare_groups(GROUPS | {"few": np.array([9.0, 9])})
    assert set(actual) == set(GROUPS)
    assert actual["a"]["kruskal_p"] == pytest.approx(stats.kruskal(*GROUPS.values()).pvalue)


@hypothesis.given(st.sets(st.sampled_from(list(combinations("abcde", 2)))))
def test_groups_share_a_letter_exactly_where_they_do_not_differ(different):
    letters = assign_group_letters(list("abcde"), sorted(different))
    for a, b in combinations("abcde", 2):
        assert bool(set(letters[a]) & set(letters[b])) == ((a, b) not in different)


def test_seasonal_adjustment_equals_statsmodels():
    values = np.random.default_rng(0).normal(size=(2, 55)).cumsum(axis=1)
    expected = values - seasonal_decompose(values.T, period=12).seasonal.T
    np.testing.assert_allclose(remove_seasonality(values, (np.arange(55) + 4) % 12), expected)


def test_more_polygons_do_not_narrow_an_interval_that_comes_from_one_model():
    yearly = np.array([[5.0, 4.9, 4.8]])
    fold_changes = np.array([[-0.1, -0.3, -0.15, -0.25]])
    one, many = (
        Changes(
            [1, 2, 3], yearly.repeat(n, 0), (1, 3), fold_changes.repeat(n, 0)
        ).estimate_mean_change(np.arange(n))
        for n in (1, 500)
    )
    assert many == pytest.approx(one)
    assert one["verdict"] == NOT_DETECTABLE


def test_adjacent_polygons_share_no_cell_and_overlapping_polygons_do():
    boxes = shapely.box([0, 2.5, 1, 7.1], 0, [2.5, 6, 4, 7.3], [2, 2, 2, 0.2])
    zones = Zones.from_polygons(Polygons(shapely.STRtree(boxes)))
    assert np.bincount(zones.find_cells(Window(0, 0, 8, 8)).polygon_indices).tolist() == [
        4,
        8,
        6,
        1,
    ]
    assert zones.is_subcell.tolist() == [False, False, False, True]


@pytest.mark.parametrize("count", [4, 6, 12, 20])
def test_an_outlying_last_year_is_not_detected_as_change_but_an_equal_trend_is(count):
    years = list(range(2000, 2000 + count))
    fold_changes = np.full((1, 5), -1.0)
    drought = np.r_[np.zeros(count - 1), -1]
    steady = np.linspace(0, -1, count)
    verdicts = [
        Changes(years, yearly[None], (years[0], years[-1]), fold_changes).estimate_mean_change([0])[
            "verdict"
        ]
        for yearly in (drought, steady)
    ]
    assert verdicts == ["not detectable", "decrease"]
