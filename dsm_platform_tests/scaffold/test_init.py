"""`dsm init`, `dsm check` and `dsm schema`."""

import json

import jsonschema
import polars as pl
import pytest
from ruamel.yaml import YAML

from dsm_platform import api
from dsm_platform.errors import InputError
from dsm_platform.region.workspace import Workspace


@pytest.mark.parametrize(
    ("name", "target", "columns", "categorical", "excluded"),
    [
        ("ebergoetzen", "SNDMHT_A", ("X", "Y", "ID", None), {"PRMGEO6", "LNCCOR6"}, ("HBTSOLx",)),
        (
            "edgeroi",
            "ORCDRC",
            ("LONGDA94", "LATGDA94", "SOURCEID", "UHDICM"),
            {"PMTGEO5", "LNUABS6"},
            (),
        ),
        (
            "cookfarm",
            "PHIHOX",
            ("Easting", "Northing", "SOURCEID", "UHDICM"),
            {"MUSYM", "X2011", "X2012"},
            (),
        ),
        ("carson", "CLYPPT", ("X", "Y", "SOURCEID", None), set(), ()),
    ],
)
def test_init_guesses_valid_settings_for_real_surveys(
    reference_data, tmp_path, name, target, columns, categorical, excluded
):
    workspace = Workspace.open(tmp_path)
    directory = reference_data / name
    api.init(name, directory / "points.csv", directory / "covariates", [target], workspace)
    settings = workspace.load_region(name).settings
    (points,) = settings.points
    covariates = settings.covariates
    assert (points.x, points.y, points.id, points.top) == columns
    assert (set(covariates.categorical), covariates.exclude) == (categorical, excluded)
    assert api.check(name, workspace)["problems"] == []


def test_init_quotes_special_characters_and_does_not_overwrite(survey):
    directory = (survey.root / "covariates").rename(survey.root / "Böden [2024] #1")
    survey.samples.rename({"x": "E: m", "y": "N: m", "clay": "Ton (%)"}).write_csv(
        survey.root / "a: b.csv", separator=";"
    )
    arguments = [
        "--points",
        str(survey.root / "a: b.csv"),
        "--covariates",
        str(directory),
        "--target",
        "ton (%)",
    ]
    result = survey.run_dsm("init", "new", *arguments)
    assert "E: m and N: m, in EPSG:32632, which puts 300 of 300 rows" in result.stdout
    assert "Categorical layers: geology." in result.stdout
    assert "90 m and 270 m" in (survey.root / "regions/new.yaml").read_text(encoding="utf-8")
    assert "new__ton\n  300 rows: 300 kept" in survey.run_dsm("check", "new").stdout
    with pytest.raises(InputError, match="exists already"):
        api.init("new", survey.root / "samples.csv", directory, ["clay"], survey.workspace)


def test_check_reports_every_problem_at_once_and_records_nothing(survey):
    assert api.check("hills", survey.workspace)["partitions"]["hills__clay"]["roles"]["test"] > 0
    assert (survey.ledger_view.entries, survey.list_built("fit")) == ((), set())
    survey.write_samples(survey.samples.with_columns(day=pl.lit("1/2/2020")))
    for name in ("one", "two"):
        (survey.root / f"covariates/{name}.tif").write_text("half a download")
    survey.update_settings(
        points={"id": "pedon", "date": "day"},
        targets={"ph": {"column": "ph"}},
        map={"mask": "gone.shp"},
    )
    result = survey.run_dsm("check", "hills")
    assert result.returncode == 2
    for problem in ("one.tif", "two.tif", "'pedon'", "column 'ph'", "day or its month", "gone.shp"):
        assert result.stderr.count(problem) >= 1, problem


def test_json_schema_agrees_with_the_region_loader(survey):
    schema = json.loads(survey.run_dsm("schema").stdout)
    text = """
    points: [{path: a.gpkg, columns: {oc: C_org, ph: null}, top: 0, bottom: 20, where: {lab: x}}]
    covariates: {paths: "*.tif", terrain: dem, windows: 5}
    targets: {soc: {column: oc, depths: globalsoilmap}, ph: {column: ph, depths: [[0, 30]]}}
    model: {families: [random_forest]}
    """
    (survey.root / "regions/other.yaml").write_text(text)
    assert len(survey.workspace.load_region("other").partitions) == 7
    jsonschema.validate(YAML(typ="safe").load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(YAML(typ="safe").load(text.replace("terrain", "terain")), schema)
