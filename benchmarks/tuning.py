"""Time the search among 30 CNN configurations, against fitting each on 5 folds with 3 seeds."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.running import open_run, write_simulated_region
from benchmarks.timing import Comparison
from dsm_platform.catalog.summaries import FOLD_PLAN, TUNED_CONFIGS
from dsm_platform.models.interface import Problem
from dsm_platform.scaffold.landscapes import simulate_hills
from dsm_platform.tasks.fits import Fitter
from dsm_platform.tasks.problems import describe_problem
from dsm_platform.tuning.effort import EFFORTS
from dsm_platform.tuning.search import Search
from dsm_platform.tuning.selection import select_by_one_se_rule
from dsm_platform.validation.metrics import compute_jackknife_error

EFFORT = replace(EFFORTS["standard"], trial_count=30)
SAMPLE_COUNT = 600
FAMILIES = {"patch_cnn": {"epochs": 12}}


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparison. It misses its target if the selection is over 1 SE from the best."""
    rng = np.random.default_rng(0)
    landscape = simulate_hills(160, rng)
    samples = landscape.simulate_survey(SAMPLE_COUNT, rng)
    with tempfile.TemporaryDirectory() as directory:
        settings = write_simulated_region(landscape, samples, {"column": "clay"}, Path(directory))
        with _open_search(settings) as (search, problem, _):
            start_time = time.perf_counter()
            selected = select_by_one_se_rule(search.run(FAMILIES, problem, 0)["patch_cnn"])
            platform_s = time.perf_counter() - start_time
            configs = list(search.trials)
        with _open_search(settings) as (search, _, folds):
            start_time = time.perf_counter()
            trials = search.evaluate(configs, folds, EFFORT.fold_seed_count, "All")
            baseline_s = time.perf_counter() - start_time
    best = min(trials, key=lambda trial: trial.loss)
    regret_se = (selected.loss - best.loss) / compute_jackknife_error(best.jackknife_scores)
    note = f"the selection's loss exceeds the best by {regret_se:.1f} standard errors; simulated"
    target_speedup = 4 if regret_se <= 1 else np.inf
    yield Comparison("Tuning 30 CNN configurations", baseline_s, platform_s, target_speedup, note)


@contextmanager
def _open_search(settings: dict[str, Any]) -> Iterator[tuple[Search, Problem, range]]:
    """Yield a search, its problem and its folds, in a new store so that no fit is reused."""
    with open_run(settings) as run:
        run.materialize_through(FOLD_PLAN)
        context = run.get_context(TUNED_CONFIGS)
        fitter = Fitter(context)
        plan = fitter.labelled.plan
        problem = describe_problem(context, plan, fitter.labelled.target)
        yield Search(fitter.fit, fitter.validated, "rmse", EFFORT), problem, plan.folds
