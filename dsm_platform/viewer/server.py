"""Serve the viewer's page and the releases. A request names releases and bands, never a path."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from dsm_platform.catalog.files import REPORT_FILE
from dsm_platform.catalog.ledger_view import Release
from dsm_platform.catalog.summaries import COVARIATE_STACK
from dsm_platform.covariates.grid import Grid
from dsm_platform.errors import DsmError, InputError
from dsm_platform.records.releases import find_report, list_all_releases, read_plan_table
from dsm_platform.store.artifacts import Store
from dsm_platform.viewer.maps import OUTSIDE_AOA_LAYER, ReleaseMap

MAX_ZOOM = 30
MAX_QUERY_NUMBER = 1e9
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
"""Any other `Host` would let a web page read the maps through DNS rebinding."""
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: {basemap_origin}"
)


@dataclass(frozen=True)
class OpenRelease:
    """The release that a request names, with its store and its map."""

    store: Store
    release: Release
    map: ReleaseMap


type ReleaseHandler = Callable[[OpenRelease, Request], Response]


def create_viewer_app(store: Store, basemap: str | None = None) -> Starlette:
    """Return the ASGI application for `store`. `basemap` is the URL template of XYZ tiles."""
    policy = CONTENT_SECURITY_POLICY.format(basemap_origin=_parse_basemap_origin(basemap))
    static_files = _locate_static_files()

    def serve_static_file(request: Request) -> Response:
        path = static_files[request.scope["path"]]
        return FileResponse(path, headers={"Content-Security-Policy": policy})

    def serve_release_list(_: Request) -> Response:
        releases = list_all_releases(store)
        rows = [release.label | {"time": release.entry.time} for release in releases]
        return JSONResponse({"releases": rows, "basemap": basemap})

    release_handlers: dict[str, ReleaseHandler] = {
        "about": _serve_metadata,
        "report": _serve_report,
        "samples": _serve_samples,
        "value": _serve_point_values,
        "legend/{band}": _serve_legend,
        "tiles/{band}/{zoom:int}/{column:int}/{row:int}.png": _serve_tile,
    }
    routes = [Route(path, serve_static_file) for path in static_files]
    routes.append(Route("/releases", serve_release_list))
    for path, handler in release_handlers.items():
        endpoint = _make_release_endpoint(store, handler)
        routes.append(Route("/releases/{partition}/{number:int}/" + path, endpoint))
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, ALLOWED_HOSTS)])


def _parse_basemap_origin(basemap: str | None) -> str:
    """Return the scheme, host and port of `basemap`, or an empty string if there is none."""
    if not basemap:
        return ""
    if origin := re.match(r"https?://[\w.:-]+(?=/.*\{z\})", basemap, re.IGNORECASE):
        return origin[0]
    raise InputError("--basemap must be a URL such as https://example.org/{z}/{x}/{y}.png.")


def _locate_static_files() -> dict[str, Path]:
    """Return the file to serve for each static URL path."""
    bokeh = find_spec("bokeh")  # only its script is used, and importing it takes a second
    assert bokeh
    assert bokeh.origin
    package_directory = Path(str(files(__package__)))
    return {
        "/": package_directory / "index.html",
        "/viewer.js": package_directory / "viewer.js",
        "/bokeh.js": Path(bokeh.origin).parent / "server" / "static" / "js" / "bokeh.min.js",
    }


def _make_release_endpoint(store: Store, handler: ReleaseHandler) -> Callable[[Request], Response]:
    def handle_request(request: Request) -> Response:
        parameters = request.path_params
        try:
            opened = _open_release(store, parameters["partition"], parameters["number"])
            return handler(opened, request)
        except DsmError:
            raise HTTPException(410, "The release's files are deleted or corrupt.") from None

    return handle_request


@lru_cache(maxsize=32)
def _open_release(store: Store, partition: str, number: int) -> OpenRelease:
    for release in list_all_releases(store):
        if release.partition == partition and release.number == number:
            return OpenRelease(store, release, ReleaseMap(store.get_artifact(release.key)))
    raise HTTPException(404, "There is no such release.")


def _serve_metadata(opened: OpenRelease, _: Request) -> Response:
    has_report = find_report(opened.store, opened.release) is not None
    return JSONResponse(opened.map.get_metadata() | {"report": has_report})


def _serve_report(opened: OpenRelease, _: Request) -> Response:
    if not (report := find_report(opened.store, opened.release)):
        raise HTTPException(404, "This release has no report.")
    return HTMLResponse(report.read_bytes(REPORT_FILE))


def _serve_samples(opened: OpenRelease, _: Request) -> Response:
    plan = read_plan_table(opened.store, opened.release)
    # The samples' cells index the covariates' grid, of which the map may cover only a part.
    stack = opened.store.get_artifact(opened.release.assets[COVARIATE_STACK])
    stack_grid = Grid(**stack.manifest.recipe.settings["grid"])
    lon, lat = stack_grid.get_lonlat(plan["cell_row"].to_numpy(), plan["cell_col"].to_numpy())
    x, y = opened.map.project_to_mercator(lon, lat)
    return JSONResponse(
        {"x": x.round(1).tolist(), "y": y.round(1).tolist(), "role": plan["role"].to_list()}
    )


def _serve_point_values(opened: OpenRelease, request: Request) -> Response:
    x = _parse_number(request, "x")
    y = _parse_number(request, "y")
    return JSONResponse(opened.map.read_point(x, y, _parse_date_index(opened.map, request)))


def _serve_legend(opened: OpenRelease, request: Request) -> Response:
    return JSONResponse(opened.map.get_legend(_parse_band(opened.map, request)))


def _serve_tile(opened: OpenRelease, request: Request) -> Response:
    zoom, column, row = (request.path_params[name] for name in ("zoom", "column", "row"))
    if zoom > MAX_ZOOM or max(column, row) >= 2**zoom:
        raise HTTPException(404, "There is no such tile.")
    band = _parse_band(opened.map, request, OUTSIDE_AOA_LAYER)
    date_index = _parse_date_index(opened.map, request)
    png = opened.map.render_tile(band, date_index, zoom, column, row)
    return Response(png, media_type="image/png")


def _parse_band(release_map: ReleaseMap, request: Request, *extra_layers: str) -> str:
    band = request.path_params["band"]
    if band not in (*release_map.bands, *extra_layers):
        raise HTTPException(404, "There is no such band.")
    return band


def _parse_date_index(release_map: ReleaseMap, request: Request) -> int | None:
    if "date" not in request.query_params:
        return None
    if release_map.cube:
        date_index = int(_parse_number(request, "date"))
        if 0 <= date_index < release_map.cube["time"].size:
            return date_index
    raise HTTPException(404, "There is no such date.")


def _parse_number(request: Request, name: str) -> float:
    with suppress(KeyError, ValueError):
        number = float(request.query_params[name])
        if abs(number) < MAX_QUERY_NUMBER:
            return number
    raise HTTPException(400, f"{name} must be a number of magnitude below {MAX_QUERY_NUMBER:g}.")
