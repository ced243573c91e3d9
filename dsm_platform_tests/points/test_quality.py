"""Rejection reasons, sites, decimal marks and coordinate diagnostics."""

import polars as pl
import pytest

from dsm_platform.errors import InputError
from dsm_platform_tests.surveys import read_band, write_raster


def run_qc(survey):
    return pl.read_parquet(survey.materialize("qc_points").read_bytes("points.parquet"))


def test_each_row_is_kept_or_has_one_reason(survey):
    slope = read_band(survey.root / "covariates/slope.tif")
    slope[0, 1] = float("nan")
    write_raster(survey.root / "covariates/slope.tif", slope)
    expected_reasons = {
        "a,540015,5709985,20": None,
        "b,,5709985,20": "missing_coordinates",
        "c,539999,5709985,20": "outside_grid",
        "d,540045,5709985,20": "missing_covariate",
        "e,540015,5709985,NA": "missing_target",
        "f,540015,5709985,-9999": "missing_target",
        "g,540015,5709985,loam": "not_a_number",
        "h,540015,5709985,101": "out_of_bounds",
        "i,540015,5709985,0": "no_log",
    }
    (survey.root / "samples.csv").write_text("\n".join(["profile,x,y,clay", *expected_reasons]))
    survey.update_settings(
        targets={"clay": {"column": "clay", "bounds": [0, 100], "transform": "log"}}
    )
    points = run_qc(survey)
    assert points["reason"].to_list() == list(expected_reasons.values())
    assert points["row"].to_list() == list(range(2, 11))
    assert survey.get_status()["points"]["costliest_layer"] == "slope"


def test_rows_that_share_a_profile_or_cell_share_a_site(survey):
    rows = ["a,540015,5709985,1", "b,540020,5709980,2", "b,540915,5709085,3", "c,541515,5709085,4"]
    (survey.root / "samples.csv").write_text("\n".join(["profile,x,y,clay", *rows]))
    first, second, third, fourth = run_qc(survey)["site"]
    assert first == second == third != fourth


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_semicolon_and_decimal_comma_csv_matches_plain_csv(survey, encoding):
    expected = run_qc(survey).drop("row")
    body = survey.samples.rename({"clay": " Clay "}).write_csv(separator=";", decimal_comma=True)
    text = f"Böden 2024;;;\n;;;\n{body};;;\n".replace("\n", "\r\n")
    (survey.root / "samples.csv").write_bytes(text.encode(encoding))
    assert run_qc(survey).drop("row").equals(expected)


def test_ambiguous_decimal_mark_is_rejected(survey):
    (survey.root / "samples.csv").write_text('profile,x,y,clay\na,540015,5709985,"1,250"\n')
    with pytest.raises(InputError, match="row 2: '1,250' in column clay could have decimals"):
        run_qc(survey)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({"x": "y", "y": "x"}, "With x and y swapped, 300 do: set x: x, y: y"),
        ({"crs": "EPSG:4326"}, "In the rasters' CRS, 300 do: set crs: EPSG:32632"),
        ({"crs": "UTM"}, "not a known coordinate system"),
    ],
)
def test_points_outside_the_grid_are_diagnosed(survey, points, message):
    with pytest.raises(InputError, match=message):
        run_qc(survey.update_settings(points=points))


@pytest.mark.parametrize(("entry", "expected"), [("1,250", 1.25), ("1.250", 1250)])
def test_decimal_mark_is_inferred_from_other_columns(survey, entry, expected):
    (survey.root / "samples.csv").write_text(f"profile;x;y;clay\na;540015,5;5709985,25;{entry}\n")
    assert (
        run_qc(survey.update_settings(targets={"clay": {"column": "clay"}}))["value"][0] == expected
    )
