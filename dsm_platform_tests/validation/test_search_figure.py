import pytest
from matplotlib.axes import Axes

from dsm_platform.report.plots import draw_search_figure

COLUMNS = ("score", "standard_error", "size", "weight", "budget", "seeds", "paired_standard_error")
ROWS = [
    (2.0, 0.5, 900, None, 1, 3, 0.1),
    (2.05, 0.5, 100, 1.0, 1, 3, 0.2),
    (2.4, 0.5, 50, None, 1, 1, None),
    (3.0, 0.5, 10, None, 0.33, 1, None),
]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [(COLUMNS, {"one SE": 2.1, "baseline": 2.5}), (COLUMNS[:-1], {"baseline": 2.5})],
)
def test_search_figure_draws_thresholds_from_the_summary(columns, expected, monkeypatch):
    lines = {}
    monkeypatch.setattr(Axes, "axhline", lambda _, y, label, **style: lines.update({label: y}))
    leaderboard = [{"family": "svr"} | dict(zip(columns, row, strict=False)) for row in ROWS]
    summary = {"metric": "rmse", "baseline_cv": {"rmse": 2.5}, "leaderboard": leaderboard}

    assert draw_search_figure(summary, "%").startswith(b"\x89PNG")
    assert lines == pytest.approx(expected)
