"""The Dagster UI, served by `dsm ui` and driven by a headless browser."""

import re
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from dsm_platform_tests.surveys import KEY, find_free_port

pytestmark = pytest.mark.slow


@pytest.fixture
def ui_url(released):
    assert released.run_dsm("run", "hills").returncode == 0
    port = find_free_port()
    url = f"http://127.0.0.1:{port}"
    server = subprocess.Popen(released.make_command("ui", "--port", str(port)))
    try:
        while server.poll() is None:
            with suppress(OSError), urllib.request.urlopen(f"{url}/server_info"):
                break
            time.sleep(0.3)
        yield url
    finally:
        server.terminate()
        assert server.wait(60) == 0


def test_a_command_line_run_is_displayed_in_the_ui_and_can_be_rerun_there(released, ui_url, page):
    for asset in ("map_release", "tuned_configs", "test_scores"):
        page.goto(f"{ui_url}/assets/{asset}?view=partitions&partition={KEY}")
        page.get_by_text("[Show Markdown]").first.click()
        figure = page.get_by_role("dialog").get_by_alt_text("figure")
        expect(figure).to_be_visible()
        assert figure.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
    page.goto(f"{ui_url}/assets/report?view=partitions&partition={KEY}")
    expect(page.get_by_role("link", name=f"/#{KEY}").first).to_be_visible()
    page.goto(f"{ui_url}/assets/probe?view=checks")
    expect(page.get_by_text("probe_agrees").first).to_be_visible()
    expect(page.get_by_text("Passed", exact=True)).to_be_visible()

    released.update_settings(map={"bands": ["ensemble_sd"]})
    page.goto(f"{ui_url}/locations/dsm_platform.defs.location/jobs/make_map")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("All", exact=True).click()
    dialog.get_by_role("button", name=re.compile("^Launch")).click()
    expect(dialog).to_be_hidden()
    page.goto(f"{ui_url}/runs")
    expect(page.get_by_text("Success", exact=True)).to_have_count(2)
    assert set(released.get_states().values()) == {"current"}
    assert "ensemble_sd" in released.read_bands()
