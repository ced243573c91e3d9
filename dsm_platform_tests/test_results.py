import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
from pyproj import Transformer

from dsm_platform import results
from dsm_platform.errors import InputError
from dsm_platform_tests.surveys import KEY


def test_the_manuals_example_agrees_with_the_status_and_the_rasters(released):
    manual = (Path(__file__).parents[1] / "docs" / "python.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", manual, re.S)[1]
    namespace = {}
    exec(code.replace('"data"', repr(str(released.root))), namespace)
    status = released.get_status()
    (cv_rmse,) = namespace["scores"].filter(scored="cv")["rmse"]
    assert cv_rmse == status["scores"]["cv"]["rmse"]
    assert (namespace["errors"] ** 2).mean() ** 0.5 == pytest.approx(cv_rmse)
    to_map = Transformer.from_crs(4326, 32632, always_xy=True)
    x, y = to_map.transform(*namespace["pits"].select("x", "y").to_numpy().T)
    for band, path in status["bands"].items():
        with rasterio.open(path) as raster:
            expected = np.ravel(list(raster.sample(zip(x, y, strict=True))))
        assert np.isfinite(expected).all()
        np.testing.assert_array_equal(namespace["pits"][band], expected)
    nearest = namespace["release"].read("prediction").sel(x=x[0], y=y[0], method="nearest")
    assert nearest == namespace["pits"]["prediction"][0]
    assert namespace["clay"].count() == released.read_bands()["aoa"].sum()


def test_a_window_of_a_band_keeps_its_coordinates(released):
    release = results.load_release(KEY, workspace=released.workspace)
    band = release.read("di")
    window = release.read("di", (band.x[3], band.y[20], band.x[9], band.y[11]))
    assert window.equals(band[11:21, 3:10])


def test_a_point_outside_the_map_is_nan(released):
    release = results.load_release(KEY, workspace=released.workspace)
    assert np.isnan(release.at([0, np.nan], [0, 1]).drop("x", "y").to_numpy()).all()
    with pytest.raises(InputError, match="no coordinate system"):
        release.at(0, 0, "WGS 48")


@pytest.mark.parametrize("read_result", [results.scores, results.out_of_fold, results.load_release])
def test_reading_a_result_before_a_run_raises(survey, read_result):
    with pytest.raises(InputError, match="first"):
        read_result(KEY, workspace=survey.workspace)
