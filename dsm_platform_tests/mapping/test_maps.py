import json

import numpy as np
import pytest
import rasterio
from pyproj import Transformer
from rio_cogeo import cog_validate

from dsm_platform.errors import InputError
from dsm_platform_tests.surveys import assert_same_map, read_band, write_raster


def test_every_cell_is_mapped_in_valid_cogs_near_the_truth(released):
    bands = released.read_bands()
    truth = read_band(released.root / "truth/clay.tif")
    assert list(bands) == ["prediction", "lower90", "upper90", "di", "aoa"]
    assert all(np.isfinite(band).all() for band in bands.values())
    assert np.mean((bands["prediction"] - truth) ** 2) < 0.35 * truth.var()
    assert 0.85 < np.mean((bands["lower90"] <= truth) & (truth <= bands["upper90"])) < 0.98
    assert all(
        cog_validate(path, quiet=True)[0] for path in released.get_status()["bands"].values()
    )
    assert len(released.get_status()["selection"]) == 2


@pytest.mark.parametrize("tile_px", [17, 4096])
def test_tiled_map_equals_untiled(released, tile_px):
    expected = released.read_bands()
    released.update_settings(map={"tile_px": tile_px}).materialize()
    assert_same_map(released.read_bands(), expected, atol=1e-4 * expected["prediction"].std())


def test_map_values_equal_the_scored_predictions(released):
    scored = released.read_table("test_scores", "predictions.parquet")
    for name, path in released.get_status()["bands"].items():
        with rasterio.open(path) as raster:
            mapped = np.ravel(list(raster.sample(scored.select("x", "y").rows())))
        np.testing.assert_allclose(mapped, scored[name], atol=1e-3, err_msg=name)


def test_an_extent_crops_the_map_and_changes_no_value(released):
    uncropped = released.read_bands()
    released.update_settings(map={"extent": [540_300, 5_708_500, 541_500, 5_709_400]}).materialize()
    expected = {name: band[20:50, 10:50] for name, band in uncropped.items()}
    assert_same_map(released.read_bands(), expected, atol=1e-3)
    with rasterio.open(released.get_status()["bands"]["di"]) as raster:
        assert tuple(raster.bounds) == (540_300, 5_708_500, 541_500, 5_709_400)


@pytest.mark.parametrize("suffix", ["tif", "geojson"])
def test_a_mask_limits_the_map_and_empty_tiles_are_skipped(released, suffix):
    expected = np.zeros((80, 80), bool)
    expected[:20, :40] = True
    write_raster(released.root / "mask.tif", expected[::2, ::2].astype(np.uint8), cell=60)
    corners = (
        [540_000, 541_200, 541_200, 540_000, 540_000],
        [5_710_000] * 2 + [5_709_400] * 2 + [5_710_000],
    )
    ring = np.transpose(Transformer.from_crs(32632, 4326, always_xy=True).transform(*corners))
    polygon = {"type": "Polygon", "coordinates": [ring.tolist()]}
    (released.root / "mask.geojson").write_text(json.dumps(polygon))
    released.update_settings(map={"mask": f"../mask.{suffix}"}).materialize()
    for band in released.read_bands().values():
        np.testing.assert_array_equal(np.isfinite(band), expected)
    assert released.start_run().require("map_tiles").summary["tiles"] == 2


def test_an_extent_outside_the_grid_is_refused(released):
    with pytest.raises(InputError, match="misses the grid"):
        released.update_settings(map={"extent": [9, 51, 10, 52]}).materialize()


def test_statistics_of_two_seeds_are_consistent_with_their_min_and_max(released):
    names = [f"ensemble_{name}" for name in ("min", "max", "mean", "median", "sd", "mad")]
    released.update_settings(map={"bands": names}).materialize()
    low, high, mean, median, sd, mad = map(released.read_bands().get, names)
    assert (low < high).mean() > 0.99
    for actual, expected in (
        (mean, (low + high) / 2),
        (median, mean),
        (released.read_bands()["prediction"], mean),
        (sd, (high - low) / np.sqrt(2)),
        (mad, (high - low) / 2),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_signed_target_is_not_clipped_at_zero(survey):
    survey.write_samples(survey.samples.with_columns(survey.samples["clay"] - 100))
    survey.use_forest_only().update_settings(targets={"clay": {"column": "clay"}}).materialize()
    assert survey.read_bands()["upper90"].max() < 0
