"""The report and the viewer, in a headless browser and over HTTP."""

import io
import re
import threading
import urllib.request
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from socket import create_server

import numpy as np
import polars as pl
import pytest
import rasterio
import uvicorn
from PIL import Image
from playwright.sync_api import expect
from pyproj import Transformer

from dsm_platform import manage
from dsm_platform.viewer.server import create_viewer_app
from dsm_platform_tests.surveys import KEY, Survey

MARKUP = "=<img src=x onerror=console.error(1)>"
LOCAL_URL_PATTERN = re.compile(r"data:|file:|http://127\.0\.0\.1:")
EQUATOR_LENGTH_M = 40_075_016.6856


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    survey = Survey.simulate(tmp_path_factory.mktemp("viewer") / "workspace").use_forest_only()
    survey.update_target(unit=MARKUP)
    survey.update_settings(explain={"themes": {MARKUP: ["slope", "elevation"]}})
    survey.materialize("report")
    return survey


@pytest.fixture(scope="module")
def port(survey):
    server = uvicorn.Server(uvicorn.Config(create_viewer_app(survey.store), log_level="warning"))
    with create_server(("127.0.0.1", 0)) as server_socket:
        thread = threading.Thread(target=server.run, args=([server_socket],))
        thread.start()
        yield server_socket.getsockname()[1]
        server.should_exit = True
        thread.join()


@pytest.fixture
def strict_page(page):
    """Yield a page that fails the test on a script error or on a request to another host."""
    errors = []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def record_external_request(request):
        if not LOCAL_URL_PATTERN.match(request.url):
            errors.append(request.url)

    page.on("console", record_console_error)
    page.on("pageerror", errors.append)
    page.on("request", record_external_request)
    yield page
    assert errors == []


def read_band_value(survey, band, lon, lat):
    with rasterio.open(survey.get_status()["bands"][band]) as raster:
        point = Transformer.from_crs(4326, raster.crs, always_xy=True).transform(lon, lat)
        return float(next(raster.sample([point]))[0])


def get_http_status(port, path, headers=None):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path, headers=headers or {})
        return connection.getresponse().status


def test_click_displays_the_band_values_of_the_cell(survey, port, strict_page):
    page = strict_page
    page.goto(f"http://127.0.0.1:{port}/#{KEY}")
    expect(page.locator("#legend")).to_contain_text(MARKUP)
    with page.expect_response(re.compile("tiles/upper90")):
        page.select_option("#band", "upper90")
    expect(page.locator("#meaning")).to_contain_text("upper bound")
    page.check("#samples")
    expect(page.locator("#roles")).to_contain_text("test")
    page.locator("#map").click(position={"x": 560, "y": 500})
    expect(page.locator("#point")).to_contain_text("90% interval")
    lat, lon = map(float, re.findall(r"(-?[\d.]+)°", page.locator("#point").inner_text()))
    for band in ("prediction", "lower90", "upper90"):
        text = page.get_by_role("row", name=band).locator("td").last.inner_text()
        expected = read_band_value(survey, band, lon, lat)
        assert float(text.split()[0]) == pytest.approx(expected, rel=1e-3)
    assert page.locator("aside img").count() == 0
    page.goto(page.locator("#report").evaluate("link => link.href"))
    expect(page.locator("h1")).to_have_text("hills: clay")


def test_tile_pixels_align_with_raster_cells(survey, port):
    zoom = 15
    base_url = f"http://127.0.0.1:{port}/releases/{KEY}/1/tiles/(outside)/{zoom}"
    with rasterio.open(survey.get_status()["bands"]["aoa"]) as raster:
        aoa = raster.read(1)
        cells = np.vstack([np.argwhere(aoa == code)[:10] for code in (0, 1)])
        to_mercator = Transformer.from_crs(raster.crs, 3857, always_xy=True)
        x, y = to_mercator.transform(*raster.xy(*cells.T))
    assert (aoa == 0).any()
    pixels = ((np.array([x, -np.array(y)]) / EQUATOR_LENGTH_M + 0.5) * 256 * 2**zoom).astype(int)
    for cell, (pixel_x, pixel_y) in zip(cells, pixels.T.tolist(), strict=True):
        tile_url = f"{base_url}/{pixel_x // 256}/{pixel_y // 256}.png"
        with urllib.request.urlopen(tile_url) as response:
            tile = Image.open(io.BytesIO(response.read()))
        *_, alpha = tile.getpixel((pixel_x % 256, pixel_y % 256))
        assert (alpha > 0) == (aoa[*cell] == 0)


@pytest.mark.parametrize(
    "path",
    [
        "/../samples.csv",
        "/catalog.json",
        "/ledger/hills/00000001.json",
        f"/releases/{KEY}/2/about",
        "/releases/..%2F..%2Fledger/1/about",
        f"/releases/{KEY}/1/legend/..%2Fmanifest.json",
        f"/releases/{KEY}/1/tiles/sealed/1/0/0.png",
        f"/releases/{KEY}/1/tiles/di/99999/0/0.png",
        f"/releases/{KEY}/1/value?x=0&y=0&date=3",
    ],
)
def test_path_outside_the_releases_returns_404(port, path):
    assert get_http_status(port, path) == 404


def test_request_with_untrusted_host_header_returns_400(port):
    assert get_http_status(port, "/releases", {"Host": "a.test"}) == 400


def test_report_is_self_contained_and_states_the_test_score(survey, strict_page, tmp_path):
    page = strict_page
    status = survey.get_status()
    report_path = Path(status["report"])
    page.goto(report_path.copy_into(tmp_path).as_uri())
    statement = page.locator(".statement").first.inner_text()
    assert f"(RMSE) was {status['scores']['test']['rmse']:.3g} {MARKUP}" in statement
    assert min(page.evaluate("[...document.images].map(image => image.naturalWidth)")) > 300
    expect(page.get_by_role("row", name="n_estimators")).to_contain_text("settings")
    expect(page.get_by_text("Breiman, L. (2001)")).to_be_visible()
    assert len(page.pdf()) > 100_000
    importance = pl.read_csv(report_path.parent / "tables/permutation_importance.csv")
    assert f"'{MARKUP}" in importance["name"]


@pytest.mark.parametrize("with_samples", [False, True])
def test_exported_report_has_sample_maps_only_with_samples(survey, tmp_path, with_samples):
    manage.export("hills", tmp_path, survey.workspace, samples=with_samples)
    page = (tmp_path / "clay_report.html").read_text("utf-8")
    assert ("kept and rejected" in page) == with_samples
    assert ("and its fold" in page) == with_samples
