"""Survey file formats, dates, filters and weights give the expected points, or a clear error."""

from datetime import date

import numpy as np
import polars as pl
import pyogrio
import pytest
import shapely
import xlsxwriter
from pyproj import Transformer
from upath import UPath

from dsm_platform import limits
from dsm_platform.errors import InputError
from dsm_platform.points.dates import parse_dates
from dsm_platform.points.tables import read_table
from dsm_platform_tests.surveys import SETTINGS

VECTOR_SUFFIXES = ["gpkg", "shp", "geojson"]
COMPARED_COLUMNS = ["id", "cell_row", "cell_col", "value", "site", "reason"]
NO_COORDINATES = {"x": None, "y": None, "crs": None}


def run_qc(survey, **points):
    return pl.read_parquet(
        survey.update_settings(points=points).materialize("qc_points").read_bytes("points.parquet")
    )


def write_features(path, table, crs=4326, **options):
    x, y = Transformer.from_crs(32632, crs, always_xy=True).transform(table["x"], table["y"])
    columns = table.drop("x", "y")
    fields = [column.to_numpy() for column in columns]
    wkb = shapely.to_wkb(shapely.points(x, y))
    pyogrio.raw.write(
        path, wkb, fields, columns.columns, geometry_type="Point", crs=f"EPSG:{crs}", **options
    )


def write_workbook(path, table, sheets=("Data",)):
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Read me").write(0, 0, "Collected in spring")
        for name in sheets:
            sheet = workbook.add_worksheet(name)
            sheet.write(1, 1, "Soil survey")
            for index, row in enumerate([table.columns, *table.rows()]):
                sheet.write_row(3 + index, 1, row)


def write_table(path, table):
    if path.suffix == ".tsv":
        table.write_csv(path, separator="\t")
    elif path.suffix == ".parquet":
        table.write_parquet(path)
    elif path.suffix == ".xlsx":
        write_workbook(path, table)
    else:
        write_features(path, table)


@pytest.mark.parametrize("suffix", ["tsv", "parquet", "xlsx", *VECTOR_SUFFIXES])
def test_every_format_gives_the_same_points(survey, suffix):
    expected = run_qc(survey)
    path = survey.root / f"other.{suffix}"
    write_table(path, survey.samples)
    coordinate_settings = NO_COORDINATES if suffix in VECTOR_SUFFIXES else {}
    actual = run_qc(survey, path=str(path), **coordinate_settings)
    assert actual.select(COMPARED_COLUMNS).equals(expected.select(COMPARED_COLUMNS))
    assert actual["row"][0] == {"tsv": 2, "xlsx": 5}.get(suffix, 1)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "gpkg"])
def test_truncated_file_is_named_in_the_error(survey, suffix):
    path = survey.root / f"cut.{suffix}"
    write_table(path, survey.samples)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=rf"cut\.{suffix}.*truncated"):
        run_qc(survey, path=str(path))


def test_ambiguous_sheet_or_layer_must_be_specified(survey):
    write_workbook(survey.root / "two.xlsx", survey.samples, ("2019", "2020"))
    with pytest.raises(InputError, match="sheets 2019, 2020 all have the columns"):
        run_qc(survey, path="../two.xlsx")
    assert len(run_qc(survey, sheet=2020)) == 300
    for layer, row_count in (("a", 300), ("b", 40)):
        write_features(survey.root / "two.gpkg", survey.samples.head(row_count), layer=layer)
    with pytest.raises(InputError, match="several layers: a, b"):
        run_qc(survey, path="../two.gpkg", sheet=None, **NO_COORDINATES)
    assert len(run_qc(survey, layer="b")) == 40
    with pytest.raises(InputError, match=r"declares WGS 84, but points\.crs is EPSG:32632"):
        run_qc(survey, crs="EPSG:32632")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "profile,x,y,clay\na,540015,5709985,12,5\n",
            "row 2: it has 5 entries and the header has 4",
        ),
        (
            'profile,x,y,clay\n"a,540015,5709985,1\nb,540015,5709985,2\n',
            "row 2: a quote is never closed",
        ),
        ("", "no rows"),
    ],
)
def test_malformed_csv_is_rejected(survey, text, message):
    (survey.root / "samples.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        run_qc(survey)


def test_row_limit_is_checked_before_parsing(survey):
    (survey.root / "samples.csv").write_bytes(b"x,y\n" + b"\xff\n" * (limits.MAX_ROWS + 100))
    with pytest.raises(InputError, match="the limit is 5,000,000"):
        run_qc(survey)


@pytest.mark.parametrize(
    ("censored", "values"), [("half", [0.05, 0.1, 80]), ("limit", [0.1, 0.2, 80]), ("reject", [])]
)
def test_censored_values_are_converted_and_counted(survey, censored, values):
    entries = ["<0,1", "< 0,2", ">80", "<LOD", "12,5"]
    rows = [f"{i};540015;5709985;{entry}" for i, entry in enumerate(entries)]
    (survey.root / "samples.csv").write_text("\n".join(["profile;x;y;clay", *rows]))
    points = run_qc(
        survey.update_settings(targets={"clay": {"column": "clay", "censored": censored}})
    )
    assert points.filter(pl.col("reason").is_null())["value"].to_list() == [*values, 12.5]
    counts = survey.get_status()["points"]
    assert (counts["censored"], counts["rejected"]) == (len(values), {"censored": 4 - len(values)})


def parse_entries(directory, *entries, date_format=None):
    path = UPath(directory / "dates.csv")
    path.write_text("\n".join(["id;when", *(f"1;{entry}" for entry in entries)]))
    return parse_dates(read_table(path, ["when"]), "when", date_format).to_list()


@pytest.mark.parametrize(
    "entries",
    [
        ("2021-03-04", "2021/3/25"),
        ("2021-03-04T10:00:00Z", "2021-03-25 08:30"),
        ("04/03/2021", "25/03/2021"),
        ("3/4/21", "3/25/21"),
        ("4.3.2021", "25.03.2021"),
        ("4 March 2021", "25-Mar-21"),
        ("Mar 4, 2021", "March 25, 2021"),
        ("20210304", "44280"),
    ],
)
def test_common_date_formats_are_parsed(tmp_path, entries):
    assert parse_entries(tmp_path, *entries, "NA") == [date(2021, 3, 4), date(2021, 3, 25), None]


def test_ambiguous_or_invalid_date_requires_date_format(tmp_path):
    with pytest.raises(InputError, match="row 2: '04/03/2021' in column when could have its day"):
        parse_entries(tmp_path, "04/03/2021")
    assert parse_entries(tmp_path, "04/03/2021", date_format="%m/%d/%Y") == [date(2021, 4, 3)]
    assert parse_entries(tmp_path, "1998") == [date(1998, 7, 1)]
    with pytest.raises(InputError, match="'spring' in column when is not a date"):
        parse_entries(tmp_path, "spring")


@pytest.mark.parametrize(
    "where", ["Source = 'Lab' AND clay < 1000", {"source": ["lab"]}, "day >= '2020-01-01'"]
)
def test_filtered_rows_have_the_reason_filtered_out(survey, where):
    source = ["LAB ", "field", "lab"] * 100
    day = ["31.12.2020", "31.12.2019", "1.1.2020"] * 100
    survey.write_samples(survey.samples.with_columns(source=pl.Series(source), day=pl.Series(day)))
    points = run_qc(survey, where=where, date="day")
    assert points["reason"].to_list() == [None, "filtered_out", None] * 100


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("clay >", "cannot be evaluated"),
        ("cley > 3", "Did you mean 'clay'"),
        ("clay > 500", "no row meets"),
    ],
)
def test_invalid_filter_error_names_the_cause(survey, where, message):
    with pytest.raises(InputError, match=message):
        run_qc(survey, where=where)


def test_surveys_are_merged_in_region_units_and_scored_separately(survey):
    later = pl.read_csv(survey.root / "later.csv")
    write_features(survey.root / "second.gpkg", later.select("x", "y", ton=pl.col("clay") * 10))
    second = {"path": "../second.gpkg", "columns": {"clay": {"column": "TON", "factor": 0.1}}}
    survey.use_forest_only().update_settings(points=[SETTINGS["points"], second]).materialize(
        "test_scores"
    )
    points = survey.read_table("qc_points", "points.parquet")
    np.testing.assert_allclose(points.filter(survey="second")["value"], later["clay"])
    scores = survey.get_status()["by_survey"]["cv"]
    assert [row["group"] for row in scores] == ["samples", "second"]
    assert sum(row["n"] for row in scores) == survey.get_status()["scores"]["cv"]["n"]


@pytest.mark.parametrize("key", ["weight", "error_sd"])
def test_downweighting_noisy_rows_reduces_the_error_on_clean_rows(survey, key):
    is_noisy = np.arange(300) % 2 == 0
    noise = np.random.default_rng(0).normal(0, 25, 300) * is_noisy
    table = survey.samples.with_columns(
        clay=pl.col("clay") + noise,
        weight=np.where(is_noisy, 0.01, 1),
        error_sd=np.where(is_noisy, 25, 1),
    )
    survey.write_samples(table)

    def compute_clean_row_error(**target):
        survey.use_forest_only().update_settings(targets={"clay": {"column": "clay", **target}})
        ensemble = survey.materialize("final_ensemble")
        predictions = pl.read_parquet(ensemble.read_bytes("out_of_fold.parquet"))
        clean_rows = predictions.filter(pl.col("row") % 2 == 1)
        return (clean_rows["observed"] - clean_rows["prediction"]).std()

    assert compute_clean_row_error(**{key: key}) < 0.95 * compute_clean_row_error()


def test_three_sigma_rule_neither_rejects_nor_uses_test_rows(survey):
    plan = pl.read_parquet(survey.materialize("fold_plan").read_bytes("plan.parquet"))
    extremes = {plan.filter(role="train")["id"][0]: 300.0, plan.filter(role="test")["id"][0]: 1e6}
    clay = pl.col("profile").replace_strict(extremes, default=pl.col("clay"))
    survey.write_samples(survey.samples.with_columns(clay=clay))
    survey.update_settings(targets={"clay": {"column": "clay", "outliers": "three_sigma"}})
    artifact = survey.materialize("fold_plan")
    roles = dict(pl.read_parquet(artifact.read_bytes("plan.parquet")).select("id", "role").rows())
    assert [roles[sample_id] for sample_id in extremes] == ["outlier", "test"]
    assert survey.get_status()["points"]["rejected"] == {"outlier": 1}
    assert artifact.summary["target"]["max"] == 300
