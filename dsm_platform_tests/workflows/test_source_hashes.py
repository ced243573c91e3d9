"""A source's hash changes with every file that it is read from, and not on viewing it."""

import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import s3fs
import shapely
from moto.server import ThreadedMotoServer
from upath import UPath

from dsm_platform.covariates.layers import describe_raster
from dsm_platform.engine.sources import Sources
from dsm_platform.errors import GuardError, InputError
from dsm_platform.region.series import DatedRasters
from dsm_platform.series.archive import Scene
from dsm_platform.series.planes import list_planes
from dsm_platform.series.sensors import Conversion
from dsm_platform.store.artifacts import Store
from dsm_platform.workflows.remap_policy import hash_source_fingerprints
from dsm_platform_tests.surveys import write_raster

PAM_FORMATS = [
    ("GTiff", "tif"),
    ("ENVI", "dat"),
    ("SAGA", "sdat"),
    ("AAIGrid", "asc"),
    ("HFA", "img"),
]
DATED = "ndvi_2021-03-25"


def create_sources(directory):
    return Sources(Store(str(directory / "store")), None)


@pytest.fixture
def hash_dataset(tmp_path):
    return lambda path: create_sources(tmp_path).hash_dataset(UPath(path))


@pytest.fixture(params=["dataset", "covariate", "scene"])
def hash_raster(request, tmp_path, hash_dataset):
    """Return a function that hashes a raster as a dataset, a covariate or a scene."""

    def hash_covariate(path):
        return create_sources(tmp_path).hash_layer(describe_raster(UPath(path))[0])

    def hash_scene(path):
        conversion = Conversion.from_sensor(DatedRasters(paths=["*"]), "ndvi", {})
        scene = Scene(0, "ndvi", list_planes(UPath(path))[0], None, conversion)
        return create_sources(tmp_path).hash_scenes([scene])

    return {"dataset": hash_dataset, "covariate": hash_covariate, "scene": hash_scene}[
        request.param
    ]


def write_constant(path, value=1, driver="GTiff"):
    values = np.full((4, 4), value, np.int16)
    values[0, 0] = 0
    if driver == "GTiff":
        return write_raster(path, values)
    source = write_raster(path.parent / "source" / "source.tif", values, nodata=-1)
    rasterio.shutil.copy(source, path, driver=driver)
    return path


def write_vrt(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        '<VRTDataset rasterXSize="4" rasterYSize="4"><SRS>EPSG:32632</SRS>'
        "<GeoTransform>540000,30,0,5710000,0,-30</GeoTransform>"
        '<VRTRasterBand dataType="Int16" band="1"><SimpleSource>'
        f'<SourceFilename relativeToVRT="{int(not source.startswith("/"))}">{source}'
        "</SourceFilename><SourceBand>1</SourceBand></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    return path


def write_pam(path, content):
    band = f'<PAMRasterBand band="1">{content}</PAMRasterBand>'
    path.with_name(f"{path.name}.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")


def format_categories(name):
    return f"<CategoryNames><Category/><Category>{name}</Category></CategoryNames>"


def compute_statistics(path):
    with rasterio.open(path) as raster:
        raster.stats()
    assert "STATISTICS_MEAN" in path.with_name(f"{path.name}.aux.xml").read_text()


def write_polygon(path, location="a"):
    shapes = shapely.to_wkb([shapely.box(540_000, 5_709_880, 540_120, 5_710_000)])
    fields = [np.array([location], object)]
    pyogrio.raw.write(path, shapes, fields, ["location"], geometry_type="Polygon", crs="EPSG:32632")
    return path


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    s3fs.S3FileSystem.clear_instance_cache()
    path = UPath("s3://sources")
    path.fs.call_s3("create_bucket", Bucket="sources")
    yield path
    path.fs.rm(path.fs.find("sources"))
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_single_files_and_shapefiles_keep_their_released_hashes(tmp_path, hash_dataset):
    def hash_files(*names):
        hashes = [hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() for name in names]
        return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()

    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    write_constant(tmp_path / "b.tif")
    write_polygon(tmp_path / "c.gpkg")
    for name in ("a.csv", "b.tif", "c.gpkg"):
        assert hash_dataset(tmp_path / name) == hash_files(name)
    shapefile = write_polygon(tmp_path / "d.shp")
    assert hash_dataset(shapefile) == hash_files("d.shp", "d.dbf", "d.prj", "d.cpg")


def test_a_nested_vrt_is_hashed_with_its_tiles(tmp_path, hash_raster):
    tile = write_constant(tmp_path / "tile.tif")
    write_vrt(tmp_path / "inner" / "inner.vrt", "../tile.tif")
    path = write_vrt(tmp_path / f"{DATED}.vrt", "inner/inner.vrt")
    hashes = {hash_raster(path)}
    write_constant(tile, 2)
    hashes.add(hash_raster(path))
    write_pam(tile, "<NoDataValue>2</NoDataValue>")
    assert len({*hashes, hash_raster(path)}) == 3


def test_a_vrt_on_s3_is_hashed_with_its_tiles(tmp_path, hash_raster, bucket):
    write_vrt(bucket / "inner.vrt", "tile.tif")
    path = write_vrt(bucket / f"{DATED}.vrt", "inner.vrt")
    hashes = []
    for value in (1, 2, 1):
        (bucket / "tile.tif").write_bytes(write_constant(tmp_path / "t.tif", value).read_bytes())
        hashes.append(hash_raster(path))
    assert hashes[0] == hashes[2] != hashes[1]


def test_a_local_vrt_is_hashed_with_its_tiles_on_s3(tmp_path, hash_dataset, bucket):
    path = write_vrt(tmp_path / "mask.vrt", "/vsis3/sources/tile.tif")
    (bucket / "tile.tif").write_bytes(b"1")
    before = hash_dataset(path)
    (bucket / "tile.tif").write_bytes(b"2")
    assert hash_dataset(path) != before


def test_a_header_on_s3_is_hashed(tmp_path, hash_dataset, bucket):
    write_constant(tmp_path / "a.bil", driver="EHdr")
    for name in ("a.bil", "a.hdr"):
        (bucket / name).write_bytes((tmp_path / name).read_bytes())
    before = hash_dataset(bucket / "a.bil")
    (bucket / "a.hdr").write_text((tmp_path / "a.hdr").read_text() + "\n")
    assert hash_dataset(bucket / "a.bil") != before


@pytest.mark.parametrize("kind", ["archive", "subdataset", "tile index"])
def test_indirect_sources_are_hashed(tmp_path, hash_dataset, kind):
    hashes = set()
    path = tmp_path / "a.vrt"
    if kind == "tile index":
        path = write_polygon(tmp_path / "a.gti.gpkg", "tile.tif")
    for value in (1, 2):
        tile = write_constant(tmp_path / "tile.tif", value)
        if kind == "archive":
            with zipfile.ZipFile(tmp_path / "tiles.zip", "w") as archive:
                archive.write(tile, "tile.tif")
            write_vrt(path, f"/vsizip/{tmp_path}/tiles.zip/tile.tif")
        elif kind == "subdataset":
            write_constant(tmp_path / "cube.nc", value, "netCDF")
            write_vrt(path, 'NETCDF:"cube.nc":Band1')
        with rasterio.open(path) as raster:
            assert raster.read(1).max() == value
        hashes.add(hash_dataset(path))
    assert len(hashes) == 2


def test_a_source_that_cannot_be_hashed_is_refused(tmp_path, hash_dataset):
    with pytest.raises(InputError, match=r"/vsimem/tile\.tif cannot be hashed"):
        hash_dataset(write_vrt(tmp_path / "a.vrt", "/vsimem/tile.tif"))


def test_a_moved_dataset_keeps_its_hash(tmp_path, hash_dataset):
    write_pam(write_constant(tmp_path / "a" / "tile.tif"), format_categories("Podzol"))
    before = hash_dataset(write_vrt(tmp_path / "a" / "mask.vrt", "tile.tif"))
    assert hash_dataset(shutil.move(tmp_path / "a", tmp_path / "b") / "mask.vrt") == before


@pytest.mark.parametrize(
    ("driver", "suffix", "sidecar_suffix"),
    [
        *(
            ("GTiff", ".tif", suffix)
            for suffix in (".TFW", ".wld", ".tifw", ".tif.msk", ".tif.vat.dbf")
        ),
        ("ENVI", ".dat", ".hdr"),
        ("SAGA", ".sdat", ".sgrd"),
        ("AAIGrid", ".asc", ".prj"),
    ],
)
def test_raster_sidecars_are_hashed(tmp_path, hash_raster, driver, suffix, sidecar_suffix):
    path = write_constant(tmp_path / f"{DATED}{suffix}", driver=driver)
    before = hash_raster(path)
    with (tmp_path / f"{DATED}{sidecar_suffix}").open("a") as sidecar:
        sidecar.write("\n")
    assert hash_raster(path) != before


@pytest.mark.parametrize("suffix", [".DBF", ".PRJ", ".CPG"])
def test_upper_case_shapefile_parts_are_hashed(tmp_path, hash_dataset, suffix):
    path = write_polygon(tmp_path / "a.shp")
    before = hash_dataset(path)
    part = path.with_suffix(suffix.lower()).rename(path.with_suffix(suffix))
    assert hash_dataset(path) == before
    part.write_bytes(part.read_bytes() + b" ")
    assert hash_dataset(path) != before


@pytest.mark.parametrize(
    "template",
    [
        format_categories("{}"),
        "<NoDataValue>{}</NoDataValue>",
        "<Scale>{}</Scale>",
        '<GDALRasterAttributeTable><Row index="0"><F>{}</F></Row></GDALRasterAttributeTable>',
    ],
)
def test_values_in_pam_are_hashed(tmp_path, hash_dataset, template):
    path = write_constant(tmp_path / "a.tif")
    hashes = {hash_dataset(path)}
    for value in (2, 3):
        write_pam(path, template.format(value))
        hashes.add(hash_dataset(path))
    assert len(hashes) == 3


@pytest.mark.parametrize(
    ("driver", "suffix", "has_categories"),
    [
        *((*case, has_categories) for case in PAM_FORMATS for has_categories in (False, True)),
        ("netCDF", "nc", False),  # this driver deletes class names when it writes statistics
    ],
)
def test_statistics_change_no_hash(tmp_path, driver, suffix, has_categories):
    path = write_constant(tmp_path / f"a.{suffix}", driver=driver)
    (tmp_path / f"a.{suffix}.aux.xml").unlink(missing_ok=True)
    if has_categories:
        write_pam(path, format_categories("Podzol"))
    sources = create_sources(tmp_path)
    before = sources.hash_dataset(UPath(path))
    compute_statistics(path)
    assert create_sources(tmp_path).hash_dataset(UPath(path)) == before
    sources.snapshot.require_unchanged()


def test_class_names_that_change_during_a_run_stop_it(tmp_path):
    path = write_constant(tmp_path / "a.tif")
    write_pam(path, format_categories("Podzol"))
    sources = create_sources(tmp_path)
    sources.hash_dataset(UPath(path))
    write_pam(path, format_categories("Gleysol"))
    with pytest.raises(GuardError, match=r"a\.tif\.aux\.xml changed during the run"):
        sources.snapshot.require_unchanged()


def test_a_write_ahead_log_counts_once_it_holds_an_edit(tmp_path, hash_dataset):
    path = write_polygon(tmp_path / "a.gpkg")
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        database.execute("pragma journal_mode = wal")
        sources = create_sources(tmp_path)
        before = sources.hash_dataset(UPath(path))
        database.execute("select * from a").fetchall()
        assert (tmp_path / "a.gpkg-wal").stat().st_size == 0
        assert hash_dataset(path) == before
        sources.snapshot.require_unchanged()
        database.execute("update gpkg_contents set description = 'edited'")
        with pytest.raises(GuardError, match=r"a\.gpkg-wal changed"):
            sources.snapshot.require_unchanged()


def test_an_edit_that_another_program_holds_in_the_log_changes_the_hash(tmp_path, hash_dataset):
    path = write_polygon(tmp_path / "a.gpkg")
    script = (
        "import sqlite3, sys; database = sqlite3.connect(sys.argv[1], autocommit=True)\n"
        "for line in sys.stdin: database.execute(line).fetchall(); print(flush=True)"
    )
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as editor:

        def execute_sql(statement):
            editor.stdin.write(f"{statement}\n".encode())
            editor.stdin.flush()
            editor.stdout.readline()

        execute_sql("pragma journal_mode = wal")
        before = hash_dataset(path)
        content = path.read_bytes()
        execute_sql("update gpkg_contents set description = 'edited'")
        assert hash_dataset(path) != before
        assert path.read_bytes() == content
        editor.kill()
    # The killed editor leaves its write-ahead log, and a read must not count as a change.
    sources = create_sources(tmp_path)
    assert sources.hash_dataset(UPath(path)) != before
    pyogrio.raw.read(path)
    sources.snapshot.require_unchanged()


def test_a_directory_dataset_is_hashed_by_content_and_member_names(tmp_path, hash_dataset):
    path = tmp_path / "mask.zarr"
    path.mkdir()
    (path / "0.0").write_bytes(b"1")
    hashes = {hash_dataset(path)}
    (path / ".DS_Store").write_bytes(b"1")
    assert hash_dataset(path) in hashes
    (path / "0.0").write_bytes(b"2")
    hashes.add(hash_dataset(path))
    (path / "0.0").rename(path / "0.1")
    assert len({*hashes, hash_dataset(path)}) == 3


def test_an_edited_tile_of_a_mask_changes_the_key_and_the_fingerprint(survey):
    def get_key_and_fingerprint():
        run = survey.start_run()
        return run.resolver.get_key("map_area"), hash_source_fingerprints(run.store, run.region)

    write_constant(survey.root / "tile.tif")
    write_vrt(survey.root / "mask.vrt", "tile.tif")
    survey.update_settings(map={"mask": "../mask.vrt"})
    key, fingerprint = get_key_and_fingerprint()
    write_constant(survey.root / "tile.tif", 2)
    new_key, new_fingerprint = get_key_and_fingerprint()
    assert new_key != key
    assert new_fingerprint != fingerprint
