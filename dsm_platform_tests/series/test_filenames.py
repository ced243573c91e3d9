"""Observation dates and variable names in the file names of real products."""

import numpy as np
import pytest
from upath import UPath

from dsm_platform.errors import InputError
from dsm_platform.series.planes import list_planes
from dsm_platform_tests.surveys import write_raster


def read_plane(directory, stem):
    (plane,) = list_planes(
        write_raster(UPath(directory) / f"{stem}.tif", np.ones((2, 2), np.int16))
    )
    return plane


@pytest.mark.parametrize(
    ("stem", "day", "name"),
    [
        ("2020_02_09_NDVI", "2020-02-09", "NDVI"),
        ("2020-02-09ndvi", "2020-02-09", "ndvi"),
        ("ndvi_2020_0209", "2020-02-09", "ndvi"),
        ("rain 2020-02", "2020-02-29", "rain"),
        ("202002_pr", "2020-02-29", "pr"),
        ("ndvi_2021-03_10m", "2021-03-31", "ndvi_10m"),
        ("ndvi_2021_03_30m", "2021-03-31", "ndvi_30m"),
        ("ndvi-2021-03-20m", "2021-03-31", "ndvi_20m"),
        ("ndvi_202103_10m", "2021-03-31", "ndvi_10m"),
        ("ndvi_2021_03_25KM", "2021-03-31", "ndvi_25KM"),
        ("ndvi_2021_03_12.5m", "2021-03-31", "ndvi_12_5m"),
        ("ndvi_2021_03_16day", "2021-03-31", "ndvi_16day"),
        ("ndvi_2021_03_1km", "2021-03-31", "ndvi_1km"),
        ("ndvi_2021_03_250m", "2021-03-31", "ndvi_250m"),
        ("ndvi_2021_03_v2", "2021-03-31", "ndvi_v2"),
        ("ndvi_2021-03_02", "2021-03-31", "ndvi_02"),
        ("ndvi_2021-03_21LXH", "2021-03-31", "ndvi_21LXH"),
        ("ndvi_2021_03_10N_020E", "2021-03-31", "ndvi_10N_020E"),
        ("ndvi_2021-03-10_10m", "2021-03-10", "ndvi_10m"),
        ("ndvi_2021-03_20230105", "2021-03-31", "ndvi"),
        ("2021-03_ndvi_2021-03-25", "2021-03-25", "ndvi"),
        ("chirps-v2.0.2021.03.25", "2021-03-25", "chirps_v2_0"),
        (
            "LC08_L2SP_063046_20200101_20200823_02_T1_SR_B4",
            "2020-01-01",
            "LC08_L2SP_063046_02_T1_SR_B4",
        ),
        (
            "LC08_L2SP_201012_20200101_20200823_02_T1_SR_B4",
            "2020-01-01",
            "LC08_L2SP_201012_02_T1_SR_B4",
        ),
        ("LC80440342014077LGN00_B4", "2014-03-18", "LC8044034_LGN00_B4"),
        ("T32UNC_20210325T102021_B04", "2021-03-25", "T32UNC_T102021_B04"),
        (
            "S2A_MSIL2A_20210325T102021_N0500_R065_T32UNC_20230512T141516",
            "2021-03-25",
            "S2A_MSIL2A_T102021_N0500_R065_T32UNC_T141516",
        ),
        ("MOD13Q1.A2013257.h12v10", "2013-09-14", "MOD13Q1_h12v10"),
        ("MOD13Q1.A2013257.h12v10.061.2021238021541", "2013-09-14", "MOD13Q1_h12v10_061"),
        ("MOD13Q1.A2013257.h12v10_20230105", "2013-09-14", "MOD13Q1_h12v10"),
        ("NDVI_doy2021081000000_aid0001", "2021-03-22", "NDVI_aid0001"),
        ("HLS.S30.T06VUN.2021084T201012.v2.0.B04", "2021-03-25", "HLS_S30_T06VUN_T201012_v2_0_B04"),
        ("HLS.L30.T32UNC.2021084.v1.4", "2021-03-25", "HLS_L30_T32UNC_v1_4"),
    ],
)
def test_date_and_name_are_parsed(tmp_path, stem, day, name):
    plane = read_plane(tmp_path, stem)
    assert (str(np.datetime64(plane.day, "D")), plane.name) == (day, name)


@pytest.mark.parametrize("stem", ["ndvi_2021_10m", "ndvi_2021-02-30", "MOD13Q1.A2021366"])
def test_name_without_a_valid_date_is_rejected(tmp_path, stem):
    with pytest.raises(InputError, match="contains a date"):
        read_plane(tmp_path, stem)
