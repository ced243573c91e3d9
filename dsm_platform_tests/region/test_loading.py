import pytest

from dsm_platform.errors import InputError
from dsm_platform.region.loading import Region, load_region
from dsm_platform.region.workspace import Workspace

MINIMAL_REGION = """\
points: {path: samples.csv, x: x, y: y, crs: EPSG:4326}
covariates: {paths: rasters/*.tif}
targets:
  soc: {column: oc, model: {effort: quick}}
  ph: {column: ph}
model: {metric: ccc}
"""


def write_and_load_region(tmp_path, text, encoding="utf-8") -> Region:
    (tmp_path / "north.yaml").write_text(text, encoding=encoding)
    return load_region("north", tmp_path / "north.yaml")


def test_target_overrides_only_its_explicit_model_settings(tmp_path):
    partitions = write_and_load_region(tmp_path, MINIMAL_REGION).partitions
    actual = {
        key: (partition.model.effort, partition.model.metric)
        for key, partition in partitions.items()
    }
    assert actual == {"north__soc": ("quick", "ccc"), "north__ph": ("standard", "ccc")}


def test_relative_paths_resolve_against_the_region_file_directory(tmp_path):
    region = write_and_load_region(tmp_path, MINIMAL_REGION)
    assert region.resolve_path("a\\b.csv").path == str(tmp_path / "a" / "b.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_region_file_is_decoded_from_windows_encodings(tmp_path, encoding):
    text = MINIMAL_REGION.replace("column: oc", "column: 'Böden [[]24] #1/*'")
    region = write_and_load_region(tmp_path, text, encoding)
    assert region.settings.targets["soc"].column == "Böden [[]24] #1/*"


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("model: {metric", "modle: {metric", "unknown key 'modle'. Did you mean 'model'"),
        ("{column: ph}", "{colum: ph}", "targets.ph: unknown key 'colum'. Did you mean 'column'"),
        ("{column: ph}", "{column: ph, bounds: [14, 0]}", "lower bound 14 must be below"),
        ("*.tif}", "*.tif, windows: [4]}", "4 is not an odd width"),
        ("  ph:", "  ../ph:", "is not a valid name"),
        ("  ph:", "  soc:", "line 5.*duplicate key"),
        ("{column: ph}", "{column: ph, unit: %}", "line 5.*single quotes"),
    ],
)
def test_invalid_setting_error_names_its_cause_and_location(
    tmp_path, valid_text, invalid_text, message
):
    with pytest.raises(InputError, match=message):
        write_and_load_region(tmp_path, MINIMAL_REGION.replace(valid_text, invalid_text))


def test_linked_region_keeps_its_original_path(tmp_path):
    original = write_and_load_region(tmp_path, MINIMAL_REGION)
    workspace = Workspace.open(tmp_path / "workspace")
    assert workspace.load_region(workspace.link_region_file(original.file)).file == original.file
    with pytest.raises(InputError, match="Did you mean 'north__soc'"):
        workspace.select_partitions("north__sco")
