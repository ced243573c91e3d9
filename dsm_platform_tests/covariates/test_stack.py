import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from upath import UPath

from dsm_platform.catalog.stacks import open_stack
from dsm_platform.covariates.patches import compute_read_order, extract_patches, plan_patch_tasks
from dsm_platform.covariates.rasters import Band, read_grid
from dsm_platform.covariates.stack import Layer, Stack
from dsm_platform.errors import InputError
from dsm_platform_tests.surveys import read_band, write_raster


def build_stack(survey):
    """Return the values by layer name, the summary and the stack."""
    run = survey.update_settings(covariates={"grid": "elevation"}).start_run()
    run.materialize("region_inputs")
    artifact = run.materialize("covariate_stack")
    stack = open_stack(run.store, artifact, run.sources.catalogue)
    with stack.open() as reader:
        return (
            dict(zip(stack.names, reader.read(stack.grid.full_window), strict=True)),
            artifact.summary,
            stack,
        )


def test_reprojection_preserves_a_linear_field(survey):
    lon, lat = np.meshgrid(
        9.5 + 0.001 * (np.arange(200) + 0.5), 51.6 - 0.001 * (np.arange(200) + 0.5)
    )
    east = Transformer.from_crs(4326, 32632, always_xy=True).transform(lon, lat)[0] - 540_000
    write_raster(survey.root / "covariates/east.tif", east, 0.001, 9.5, 51.6, 4326)
    expected = np.broadcast_to(30 * (np.arange(80) + 0.5), (80, 80))
    np.testing.assert_allclose(build_stack(survey)[0]["east"], expected, atol=1)


def test_a_finer_layer_is_averaged_and_finer_classes_take_the_mode(survey):
    fine = np.tile(np.array([[1, 1], [1, 9]], np.uint8), (80, 80))
    for name in ("amount", "kind"):
        write_raster(survey.root / f"covariates/{name}.tif", fine, cell=15)
    layers = build_stack(survey.update_settings(covariates={"categorical": ["kind"]}))[0]
    assert (np.unique(layers["amount"]).tolist(), np.unique(layers["kind"]).tolist()) == ([3], [1])


def test_cells_beyond_a_warped_layer_are_invalid_and_not_zero(survey):
    write_raster(survey.root / "covariates/half.tif", np.full((40, 20), 7, np.int16), cell=60)
    layers, summary, _ = build_stack(survey)
    assert (layers["half"][:, :40] == 7).all()
    assert np.isnan(layers["half"][:, 40:]).all()
    assert (summary["valid_cells"], summary["costliest_layer"]) == (3200, "half")


@pytest.mark.parametrize("fill", [-9999, -3.4e38])
@pytest.mark.parametrize("cell", [30, 60])
def test_an_undeclared_fill_is_read_as_missing(survey, fill, cell):
    values = np.full((2400 // cell, 2400 // cell), 5, np.float32)
    values[:10] = fill
    write_raster(survey.root / "covariates/filled.tif", values, cell)
    actual = build_stack(survey)[0]["filled"]
    assert np.isnan(actual[:9]).all()
    np.testing.assert_allclose(actual[np.isfinite(actual)], 5, rtol=1e-6)


def test_an_excluded_layer_masks_nothing(survey):
    write_raster(survey.root / "covariates/empty.tif", np.full((80, 80), np.nan, np.float32))
    with pytest.raises(InputError, match="empty lacks 100%"):
        build_stack(survey)
    assert (
        build_stack(survey.update_settings(covariates={"exclude": ["empty"]}))[1]["valid_cells"]
        == 6400
    )


def test_a_repeated_layer_name_is_an_error(survey):
    write_raster(survey.root / "more/slope.tif", np.ones((80, 80)))
    with pytest.raises(InputError, match="2 layers are called 'slope'"):
        build_stack(
            survey.update_settings(covariates={"paths": ["../covariates/*.tif", "../more/*.tif"]})
        )


def test_the_error_for_a_truncated_raster_names_the_file(survey):
    path = write_raster(
        survey.root / "covariates/partial.tif", np.random.default_rng(0).random((80, 80))
    )
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(InputError, match=r"partial\.tif.*truncated"):
        build_stack(survey)


def test_patches_equal_one_windowed_read_for_each_point(survey):
    stack = build_stack(survey)[2]
    rows, cols = np.array([[79, 0, 40, 3], [79, 0, 41, 78]])
    order = compute_read_order(rows, cols)
    rows, cols = rows[order], cols[order]
    (task,) = plan_patch_tasks(stack, rows, cols, 5)
    patches = extract_patches(task)[stack.names.index("slope")]
    assert read_band(survey.root / "covariates/slope.tif")[0, 0] == patches[0, 2, 2]
    with rasterio.open(survey.root / "covariates/slope.tif") as raster:
        for patch, row, col in zip(patches, rows, cols, strict=True):
            window = ((row - 2, row + 3), (col - 2, col + 3))
            np.testing.assert_array_equal(patch, raster.read(1, window=window, boundless=True))


def test_the_stack_reader_applies_nodata_and_scale_from_a_pam_sidecar(tmp_path):
    path = write_raster(tmp_path / "wetness.tif", np.array([[7, 20]], np.int16))
    band = '<PAMRasterBand band="1"><NoDataValue>7</NoDataValue><Scale>0.5</Scale></PAMRasterBand>'
    (tmp_path / "wetness.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    grid = read_grid(UPath(path))
    stack = Stack(grid, (Layer("wetness", Band(UPath(path)), False),))
    with stack.open() as reader:
        np.testing.assert_array_equal(reader.read(grid.full_window), [[[np.nan, 10]]])
