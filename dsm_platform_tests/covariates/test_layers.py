import numpy as np
import polars as pl
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
from statsmodels.stats.outliers_influence import variance_inflation_factor

from dsm_platform.catalog.fold_plans import fit_encoder
from dsm_platform.covariates.screening import Screening
from dsm_platform.errors import InputError
from dsm_platform.region.inputs import Pruning
from dsm_platform_tests.covariates.test_stack import build_stack
from dsm_platform_tests.surveys import read_band, write_raster

RAMP = np.arange(6400, dtype=np.int16).reshape(80, 80)


def get_layer_column(summary, column):
    return {row["layer"]: row[column] for row in summary["layers"]}


@pytest.mark.parametrize(
    ("driver", "suffix"),
    [("HFA", "img"), ("AAIGrid", "asc"), ("SAGA", "sdat"), ("netCDF", "nc"), ("VRT", "vrt")],
)
def test_other_formats_give_the_same_values(survey, driver, suffix):
    (survey.root / "more").mkdir()
    rasterio.shutil.copy(
        write_raster(survey.root / "ramp.tif", RAMP),
        survey.root / f"more/ramp.{suffix}",
        driver=driver,
    )
    layers = build_stack(
        survey.update_settings(covariates={"paths": ["../covariates/*", "../more/*"]})
    )[0]
    np.testing.assert_array_equal(layers["ramp"], RAMP)


def test_each_netcdf_variable_is_a_layer(survey):
    source = write_raster(survey.root / "two.tif", np.stack([RAMP, RAMP.T]))
    rasterio.shutil.copy(source, survey.root / "covariates/climate.nc", driver="netCDF")
    layers = build_stack(survey.update_settings(covariates={"paths": ["../covariates/*"]}))[0]
    np.testing.assert_array_equal([layers["Band1"], layers["Band2"]], [RAMP, RAMP.T])


def test_named_bands_are_scaled_and_give_an_index(survey):
    path = write_raster(
        survey.root / "covariates/scene.tif", np.stack([RAMP * 0 + 2000, RAMP * 0 + 4000])
    )
    with rasterio.open(path, "r+") as raster:
        raster.descriptions = ("red", "nir")
        raster.scales = (1e-4, 1e-4)
        raster.offsets = (-0.1, -0.1)
    layers = build_stack(
        survey.update_settings(covariates={"indices": {"ndvi": ["nir", "red"]}, "exclude": ["red"]})
    )[0]
    assert "red" not in layers
    assert (layers["nir"].mean(), layers["ndvi"].mean()) == pytest.approx((0.3, 0.5))


def test_a_percentage_is_clipped_and_a_binary_layer_is_not_interpolated(survey):
    write_raster(survey.root / "covariates/trees.tif", np.clip(RAMP / 50 - 10, -0.4, 100.6))
    write_raster(
        survey.root / "covariates/peat.tif", (RAMP[:40, :40] % 3 == 0).astype(np.uint8), cell=60
    )
    layers, summary, _ = build_stack(survey)
    assert (layers["trees"].min(), layers["trees"].max(), summary["valid_cells"]) == (0, 100, 6400)
    assert np.unique(layers["peat"]).tolist() == [0, 1]
    kinds = get_layer_column(summary, "kind")
    assert [kinds[name] for name in ("trees", "peat", "slope")] == ["percent", "0/1", "continuous"]


def test_a_legend_makes_a_layer_categorical_and_names_its_classes(survey):
    (survey.root / "geology.csv").write_bytes(
        "Code;Name\r\n1;Löss\r\n2;Kalk, hart\r\n".encode("cp1252")
    )
    write_raster(survey.root / "covariates/use.tif", (RAMP % 2 + 1).astype(np.uint8))
    names = "<Category/><Category>Forest</Category><Category>Field</Category>"
    sidecar = f'<PAMDataset><PAMRasterBand band="1"><CategoryNames>{names}</CategoryNames>'
    sidecar += "</PAMRasterBand></PAMDataset>"
    (survey.root / "covariates/use.tif.aux.xml").write_text(sidecar)
    summary = build_stack(
        survey.update_settings(covariates={"categorical": None, "legends": "../geology.csv"})
    )[1]
    assert [row["label"] for row in summary["classes"]] == [
        "Löss",
        "Kalk, hart",
        "",
        "",
        "Forest",
        "Field",
    ]


def test_polygons_are_rasterised_by_attribute(survey):
    boxes = [
        shapely.box(540_000 + west, 5_707_600, 540_600 + west, 5_710_000) for west in (0, 600, 1200)
    ]
    fields = [np.array(["Loess", "granite", "loess "], object), np.array([1.5, 2.5, 3.5])]
    pyogrio.raw.write(
        survey.root / "rock.gpkg",
        shapely.to_wkb(boxes),
        fields,
        ["unit", "age"],
        geometry_type="Polygon",
        crs="EPSG:32632",
    )
    polygons = {
        "rock": {"path": "../rock.gpkg", "column": "Unit", "elsewhere": "unmapped"},
        "age": {"path": "../rock.gpkg", "column": "age"},
    }
    layers, summary, _ = build_stack(survey.update_settings(covariates={"polygons": polygons}))
    np.testing.assert_array_equal(layers["rock"][40], np.repeat([1, 2, 1, 3], 20))
    np.testing.assert_array_equal(layers["age"][40], np.repeat([1.5, 2.5, 3.5, np.nan], 20))
    assert [row["label"] for row in summary["classes"] if row["layer"] == "rock"] == [
        "Loess",
        "granite",
        "unmapped",
    ]


def test_terrain_from_a_coarser_dem_is_mapped_like_any_layer(survey):
    write_raster(
        survey.root / "covariates/dem.tif",
        read_band(survey.root / "covariates/elevation.tif")[::2, ::2],
        60,
    )
    survey.use_forest_only().update_settings(
        covariates={"terrain": "dem", "exclude": ["dem_hillshade"]}
    ).materialize()
    resampling = get_layer_column(
        survey.start_run().require("covariate_stack").summary, "resampling"
    )
    assert sum(name.startswith("dem_") for name in resampling) == 19
    assert (resampling["dem_twi"], resampling["dem_aspect"]) == ("bilinear", "nearest")
    assert np.isfinite(survey.read_bands()["prediction"]).all()


def test_cells_of_an_unseen_class_are_mapped_and_outside_the_aoa(survey):
    rock = read_band(survey.root / "covariates/geology.tif")
    sampled = (
        survey.samples.select((5_710_000 - pl.col("y")) // 30, (pl.col("x") - 540_000) // 30)
        .cast(int)
        .to_numpy()
    )
    unsampled = np.ones((80, 80), bool)
    unsampled[tuple(sampled.T)] = False
    rock[unsampled & (RAMP < 400)] = 99
    write_raster(survey.root / "covariates/geology.tif", rock)
    survey.use_forest_only().materialize()
    assert np.isfinite(survey.read_bands()["prediction"]).all()
    assert not survey.read_bands()["aoa"][rock == 99].any()
    assert (
        survey.start_run().require("map_tiles").summary["cells_of_unseen_classes"]
        == (rock == 99).sum()
    )


def test_vif_equals_statsmodels_and_pruning_meets_the_threshold():
    a, b, c, sum_noise, copy_noise = np.random.default_rng(0).normal(size=(5, 300))
    values = np.array([a, b, c, a + b + 0.1 * sum_noise, c + 0.2 * copy_noise, np.ones(300)])
    screening = Screening.from_values("abcdek", values)
    expected = [variance_inflation_factor(values.T, index) for index in range(5)]
    np.testing.assert_allclose([row["vif"] for row in screening.to_rows([])], expected, rtol=1e-5)
    assert screening.select_pruned_layers(Pruning(max_correlation=0.9)) in (["c"], ["e"])
    kept = [
        i
        for i, name in enumerate("abcde")
        if name not in screening.select_pruned_layers(Pruning(max_vif=5))
    ]
    assert len(kept) == 3
    assert screening.compute_vif(np.array(kept)).max() < 5


def test_a_pruned_layer_is_not_encoded(survey):
    write_raster(
        survey.root / "covariates/feet.tif",
        read_band(survey.root / "covariates/elevation.tif") / 0.3048,
    )
    plan = survey.update_settings(covariates={"prune": {"max_vif": 100}}).materialize("fold_plan")
    encoded_layers = {
        channel.layer
        for channel in fit_encoder(plan, survey.start_run().require("patch_store"), 0)[1].channels
    }
    assert len(encoded_layers & {"feet", "elevation"}) == len(plan.summary["pruned"]) == 1


def write_empty_vrt(path, width, height, cell, band_count=1):
    """Write a VRT without data, and return the covariate settings that use it."""
    header = f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>EPSG:4326</SRS>'
    header += f"<GeoTransform>-180,{cell},0,90,0,-{cell}</GeoTransform>"
    path.write_text(header + '<VRTRasterBand dataType="Byte"/>' * band_count + "</VRTDataset>")
    return {"paths": [str(path)], "categorical": None}


def test_limits_allow_a_global_grid_and_are_checked_from_headers(survey):
    globe = write_empty_vrt(survey.root / "globe.vrt", 172_800, 86_400, 1 / 480)
    assert (
        survey.update_settings(covariates=globe).start_run().sources.catalogue.grid.width == 172_800
    )
    for settings, message in (
        ({"terrain": "globe"}, "Flow would be routed over 14,929,920,000 cells"),
        (
            {"terrain": None} | write_empty_vrt(survey.root / "a.vrt", 3_600_000, 1_800_000, 1e-4),
            "The grid has",
        ),
        (
            write_empty_vrt(survey.root / "b.vrt", 9, 9, 1, 2001),
            "2,001 layers, and the limit is 2,000",
        ),
        ({"windows": [65]}, "from 1 to 63"),
    ):
        with pytest.raises(InputError, match=message):
            survey.update_settings(covariates=settings).start_run()


def test_a_layer_of_too_many_classes_is_refused(survey):
    write_raster(survey.root / "covariates/parcel.tif", RAMP)
    with pytest.raises(
        InputError, match="parcel has at least 6,400 classes, and the limit is 1,000"
    ):
        build_stack(survey.update_settings(covariates={"categorical": ["parcel"]}))
