"""The manual's examples run, and the names, signatures and messages in it match the code."""

import ast
import inspect
import json
import re
import shlex
import shutil
import tomllib
from annotationlib import Format
from pathlib import Path
from typing import get_args

import polars as pl
import pytest
import typer
from ruamel.yaml import YAML
from typer.testing import CliRunner

from dsm_platform import api, manage, results
from dsm_platform.cli.main import app
from dsm_platform.models.interface import Problem
from dsm_platform.region.schema import RegionFile
from dsm_platform.region.section import Section
from dsm_platform.stages.registry import GRAPH
from dsm_platform.tuning.proposals import expand_family_sets, make_initial_config
from dsm_platform.workflows.status_schema import PartitionStatus
from dsm_platform_tests.engine import toy_stage
from dsm_platform_tests.surveys import FOREST, KEY, Survey

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text("utf-8")
    for path in (
        *(ROOT / directory / "README.md" for directory in (".", "data", "infra")),
        *sorted(ROOT.glob("docs/*.md")),
    )
}
MANUAL = "\n".join(PAGES.values())
COMMANDS = typer.main.get_command(app).commands
load_yaml = YAML(typ="safe", pure=True).load


def get_page(name):
    return PAGES[ROOT / "docs" / f"{name}.md"]


def get_section(page_name, heading):
    """Return the text from a second-level `heading` to the next one."""
    return get_page(page_name).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def find_code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def remove_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.S)


def find_code_spans(text):
    return re.findall(r"`([^`\n]+)`", remove_code_blocks(text))


def find_table_rows(text):
    """Return the first two cells of each table row that starts with a code span."""
    return re.findall(r"^\| (`.*?) \|(.*?)\|", text, re.M)


def list_section_classes(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return [annotation]
    return [
        section for argument in get_args(annotation) for section in list_section_classes(argument)
    ]


def collect_setting_names(section):
    names = set(section.model_fields)
    for field in section.model_fields.values():
        for subsection in list_section_classes(field.annotation):
            names |= collect_setting_names(subsection)
    return names


def invoke_dsm(*arguments):
    result = CliRunner().invoke(app, [str(item) for item in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_the_tutorials_commands_succeed(reference_data, tmp_path, monkeypatch):
    """To save time, the test fits a small forest at the top two depths."""
    working_directory = tmp_path / "Böden am Fluß"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    shutil.copytree(reference_data / "edgeroi" / "covariates", "edgeroi/covariates")
    rows = pl.read_csv(reference_data / "edgeroi" / "points.csv", infer_schema=False)
    rows.filter(~pl.col("SOURCEID").str.ends_with("77_1")).write_csv("edgeroi/points.csv")
    tutorial = get_page("first-map")
    region_path = Path("data/regions/edgeroi.yaml")
    for line in "".join(find_code_blocks(tutorial, "sh")).splitlines():
        if line.startswith("dsm check"):
            settings = load_yaml(region_path) | load_yaml(*find_code_blocks(tutorial, "yaml"))
            assert len(RegionFile(**settings).targets["soc"].depths) == 6
            settings["targets"]["soc"]["depths"] = [[0, 5], [5, 15]]
            settings["model"] = {"effort": "quick", "families": {"random_forest": FOREST}}
            region_path.write_text(json.dumps(settings))
        if line.startswith("dsm status"):
            rows.write_csv("edgeroi/points.csv")
        output = invoke_dsm(*shlex.split(line)[1:]).output
        assert "…" not in output
        assert "not built" not in output
    first, second = manage.releases("edgeroi__soc_0-5cm")
    assert (first["state"], second["state"]) == ("superseded", "current")
    assert first["samples"] < second["samples"]
    assert "the store is intact" in output


@pytest.mark.parametrize(
    "example", [block for block in find_code_blocks(MANUAL, "yaml") if "resources:" not in block]
)
def test_each_region_file_example_is_valid(example):
    example_settings = load_yaml(example)
    horizon_settings = {"top": 0, "bottom": 30} if "depths" in example else {}
    depth_settings = {"depths": [0, 30]} if "points" in example_settings else {}
    minimal_settings = {
        "points": {"path": "samples.csv", "date": "sampled", **horizon_settings},
        "covariates": {"paths": "*.tif"},
        "targets": {"soc": {"column": "oc", **depth_settings}},
    }
    families = RegionFile(**minimal_settings | example_settings).model.families
    problem = Problem(500, 10, (3, 9), (3, 9))
    for name, fixed_values in expand_family_sets(families, problem).items():
        assert make_initial_config(name, fixed_values, problem).family_name == name


def test_every_region_file_key_is_documented():
    documented_names = set(re.findall(r"\w+", " ".join(find_code_spans(MANUAL))))
    nested_names = collect_setting_names(RegionFile) - set(RegionFile.model_fields)
    assert nested_names - documented_names == set()


@pytest.mark.parametrize("name", re.findall(r"^## (\w+)\n(?!\nSee)", get_page("region-file"), re.M))
def test_documented_region_file_keys_and_defaults_match_the_schema(name):
    (section,) = list_section_classes(RegionFile.model_fields[name].annotation)
    rows = find_table_rows(get_section("region-file", name).partition("| Effort")[0])
    assert rows
    for keys, default_cell in rows:
        literal = re.fullmatch(r" (`[^`]+`|[\d.]+|false) ", default_cell)
        for key in re.findall(r"\w+", keys):
            default = section.model_fields[key].default
            if literal and literal[1] != "`default`" and default is not None:
                assert json.loads(json.dumps(default)) == load_yaml(literal[1].strip("`"))


def list_options(command_name):
    return {option for parameter in COMMANDS[command_name].params for option in parameter.opts}


def test_every_command_is_documented_and_every_documented_option_exists():
    mentions = re.findall(r"(?:`|^)dsm ([a-z-]+)([^`\n#]*)", MANUAL, re.M)
    assert {name for name, _ in mentions} == set(COMMANDS)
    for name, arguments in mentions:
        assert set(re.findall(r"--[a-z-]+", arguments)) <= list_options(name), name


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_every_link_resolves_to_a_file_and_heading(path):
    prose = remove_code_blocks(PAGES[path])
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (path.parent / file_name).resolve() if file_name else path
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.M)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readme_links_to_every_page():
    linked_names = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[ROOT / "README.md"]))
    assert linked_names == {path.name for path in ROOT.glob("docs/*.md")}


def collect_signatures(namespace, module_name):
    """Return the signature of each public function in `namespace` that `module_name` defines."""
    signatures = {}
    for name, member in namespace.items():
        function = member.fget if isinstance(member, property) else member
        is_public_function = inspect.isfunction(function) and not name.startswith("_")
        if is_public_function and function.__module__ == module_name:
            signatures[name] = str(inspect.signature(function, annotation_format=Format.STRING))
    return signatures


def load_documented_stubs(heading):
    """Return the definitions in a section of python.md. Annotations are not evaluated."""
    (code,) = find_code_blocks(get_section("python", heading), "python")
    namespace = {"__name__": "stubs"}
    exec(code, namespace)
    return namespace


@pytest.mark.parametrize("module", [api, results, manage], ids=lambda module: module.__name__)
def test_documented_function_signatures_match_the_code(module):
    stubs = load_documented_stubs(module.__name__.removeprefix("dsm_platform."))
    expected = collect_signatures(vars(module), module.__name__)
    assert expected
    assert collect_signatures(stubs, "stubs") == expected


def test_documented_map_signatures_match_the_code():
    stub_class = load_documented_stubs("results")["Map"]
    expected = collect_signatures(vars(results.Map), results.Map.__module__)
    assert expected
    assert collect_signatures(vars(stub_class), "stubs") == expected


@pytest.fixture(scope="module")
def twice_released(tmp_path_factory):
    survey = Survey.simulate(tmp_path_factory.mktemp("manual") / "workspace").use_forest_only()
    survey.materialize("report")
    # Only half of the later rows are added, so that the others are an independent survey.
    later_rows = pl.read_csv(survey.root / "later.csv")
    survey.write_samples(pl.concat([survey.samples, later_rows.head(20)]))
    survey.materialize("report")
    return survey


def read_json_output(survey, *arguments):
    return json.loads(invoke_dsm(*arguments, "--json", "--workspace", survey.root).stdout)


def collect_json_keys(command_name, is_optional):
    """Return the optional or the required keys that json.md lists for a command."""
    return {
        key
        for keys, type_cell in find_table_rows(get_section("json", command_name))
        for key in find_code_spans(keys)
        if ("optional" in type_cell) == is_optional
    }


def test_every_command_with_a_json_option_has_a_schema():
    headings = set(re.findall(r"^## ([a-z-]+)$", get_page("json"), re.M))
    assert headings == {name for name in COMMANDS if "--json" in list_options(name)}


@pytest.mark.parametrize(
    ("arguments", "record_key"),
    [
        ("status hills", KEY),
        ("check hills", None),
        ("compare hills --designs blocks random", KEY),
        ("score-grid hills", KEY),
        ("validate hills --points {survey}", KEY),
        ("summarize hills", KEY),
        ("explain hills", KEY),
        ("releases hills", 0),
        ("diff hills", None),
        ("lineage {band}", None),
        ("audit", None),
    ],
)
def test_json_output_has_the_documented_keys(twice_released, arguments, record_key):
    paths = {
        "survey": twice_released.root / "later.csv",
        "band": twice_released.get_status()["bands"]["prediction"],
    }
    command, *options = (argument.format_map(paths) for argument in arguments.split())
    output = read_json_output(twice_released, command, *options)
    record = output if record_key is None else output[record_key]
    assert set(record) == collect_json_keys(command, is_optional=False)


def test_documented_optional_status_keys_match_the_schema():
    assert collect_json_keys("status", is_optional=True) == PartitionStatus.__optional_keys__


def test_sql_tables_have_the_documented_columns(twice_released):
    rows = find_table_rows(get_section("json", "sql"))
    assert len(rows) == 4
    for table_cell, columns in rows:
        query = f"select * from {table_cell.strip('`')} limit 1"
        (record,) = read_json_output(twice_released, "sql", query)
        assert list(record) == find_code_spans(columns)


def collect_source_strings():
    """Return the package's string literals, with an ellipsis for each f-string field."""
    strings = []
    for path in (ROOT / "dsm_platform").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.JoinedStr):
                parts = (
                    part.value if isinstance(part, ast.Constant) else "…" for part in node.values
                )
                strings.append("".join(parts))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
    return "\n".join(strings)


def test_every_troubleshooting_symptom_is_a_message_in_the_source():
    symptoms = [cell.strip("`") for cell, _ in find_table_rows(get_page("troubleshooting"))]
    source_strings = collect_source_strings()
    assert symptoms
    assert [symptom for symptom in symptoms if symptom not in source_strings] == []


def test_the_documented_stage_is_the_tested_example():
    (example,) = find_code_blocks(get_page("contributing"), "python")
    assert example in inspect.getsource(toy_stage)


def test_the_architecture_page_has_every_asset_and_check():
    section = get_section("architecture", "Assets and checks")
    (diagram,) = find_code_blocks(section, "")
    assert set(re.findall(r"\w+", diagram)) == set(GRAPH.assets)
    check_names = {check.name for stage in GRAPH.assets.values() for check in stage.checks}
    assert {cell.strip("`") for cell, _ in find_table_rows(section)} == check_names


def test_the_documented_code_layout_matches_the_import_layers():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = pyproject["tool"]["importlinter"]["contracts"]
    (layers,) = (contract["layers"] for contract in contracts if contract["type"] == "layers")
    rows = find_table_rows(get_section("architecture", "Code layout"))
    assert [" | ".join(find_code_spans(cell)) for cell, _ in rows] == layers
