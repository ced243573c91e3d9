import os
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from dsm_platform_tests.surveys import Survey

# Tests must not use the network or the developer's workspace.
os.environ |= {
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DSM_WORKERS": "1",
    "OMP_NUM_THREADS": "1",  # parallel test workers already use every core
    "OPENBLAS_NUM_THREADS": "1",
}
for name in ("DSM_WORKSPACE", "DSM_STORE", "DSM_SCHEDULER", "DAGSTER_HOME", "AWS_PROFILE"):
    os.environ.pop(name, None)

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
BROWSER_TIMEOUT_MS = 120_000

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def _fast_figure_rendering():
    """Skip the layout of figures, which dominates a small run. Subprocesses render in full."""
    from dsm_platform.report.canvas import Canvas
    from dsm_platform_tests.figures import render_png_without_layout

    with patch.object(Canvas, "render_png", render_png_without_layout):
        yield


@pytest.fixture(scope="session")
def reference_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("DSM_REFERENCE_DATA", default)).resolve()
    if not directory.is_dir():
        pytest.skip(f"the real surveys are not in {directory}; set DSM_REFERENCE_DATA")
    return directory


@pytest.fixture
def survey(tmp_path):
    """Return a small simulated region that has not been run."""
    return Survey.simulate(tmp_path / "workspace")


@pytest.fixture(scope="session")
def _released_template(tmp_path_factory):
    survey = Survey.simulate(tmp_path_factory.mktemp("released") / "workspace")
    survey.materialize("report")
    return survey


@pytest.fixture
def released(_released_template, tmp_path):
    """Return a copy of the simulated region, released with a forest and a network."""
    return Survey(shutil.copytree(_released_template.root, tmp_path / "moved"))


@pytest.fixture(scope="session")
def forest_map(tmp_path_factory):
    """Return the simulated region's bands from an uninterrupted local run of a forest."""
    survey = Survey.simulate(tmp_path_factory.mktemp("local") / "workspace").use_forest_only()
    survey.materialize()
    return survey.read_bands()


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    if not (browser_path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=OFFLINE_FLAGS)
        page = browser.new_page(viewport={"width": 1600, "height": 1200})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.set_default_timeout(BROWSER_TIMEOUT_MS)
        expect.set_options(timeout=BROWSER_TIMEOUT_MS)
        yield page
        browser.close()
