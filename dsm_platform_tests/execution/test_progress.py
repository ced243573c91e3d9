from dsm_platform.execution import progress


def collect_log_lines(monkeypatch, notifications):
    """Return the lines logged for `notifications`, each (time_s, label, completed, total)."""
    clock = iter([0, *(time_s for time_s, *_ in notifications)])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    lines = []
    listener = progress.make_log_listener(lines.append)
    for _, label, completed, total in notifications:
        listener(label, completed, total)
    return lines


def test_log_listener_writes_at_most_one_line_per_interval(monkeypatch):
    notifications = [(4 * completed, "Fits", completed, 10) for completed in range(11)]
    assert collect_log_lines(monkeypatch, notifications) == [
        "Fits: 3 of 10, about 28 s left",
        "Fits: 6 of 10, about 16 s left",
        "Fits: 9 of 10, about 4 s left",
    ]


def test_log_listener_skips_the_start_and_the_end(monkeypatch):
    assert collect_log_lines(monkeypatch, [(60, "Stack", 0, 1), (120, "Stack", 1, 1)]) == []


def test_log_listener_times_each_label_separately(monkeypatch):
    notifications = [(0, "Maps", 0, 2), (100, "Tiles", 0, 2000), (120, "Tiles", 1000, 2000)]
    assert collect_log_lines(monkeypatch, notifications) == [
        "Tiles: 1,000 of 2,000, about 20 s left"
    ]
