"""The commands that write and check a region file: `init`, `check` and `schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dsm_platform.cli.options import (
    JsonOption,
    NameArgument,
    WorkersOption,
    WorkspaceOption,
    open_workspace,
    print_result,
)
from dsm_platform.errors import InputError

app = typer.Typer()


@app.command("init")
def init_region(
    context: typer.Context,
    region: Annotated[str, typer.Argument(help="A name for the new region.")],
    points: Annotated[Path, typer.Option(metavar="FILE", help="The table of samples.")],
    covariates: Annotated[Path, typer.Option(metavar="DIR", help="The directory of rasters.")],
    target: Annotated[
        list[str], typer.Option(metavar="COLUMN", help="A column to map. It can be repeated.")
    ],
    crs: Annotated[str | None, typer.Option(help="The samples' coordinate system.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Inspect the inputs, and write a commented region file."""
    from dsm_platform import api
    from dsm_platform.cli.terminal import print_text, show_progress

    with show_progress():
        result = api.init(
            region, points, covariates, target, open_workspace(context, workspace), crs=crs
        )
    print_text(f"Wrote {result.file}, with these inferred settings:")
    for guess in result.guesses:
        print_text(f"  {guess}")
    print_text(f"Next: dsm check {region}")


@app.command("check")
def check_inputs(
    context: typer.Context,
    name: NameArgument,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Report every problem in the inputs, and the samples that a run would keep."""
    from dsm_platform import api
    from dsm_platform.cli.output.inputs import print_input_check
    from dsm_platform.cli.terminal import show_progress

    with show_progress():
        result = api.check(name, open_workspace(context, workspace), workers=workers)
    print_result(result, as_json, print_input_check)
    if result["problems"]:
        raise InputError("\n".join(result["problems"]))


@app.command("schema")
def print_schema(workspace: Annotated[Path | None, typer.Option(hidden=True)] = None) -> None:
    """Print the region file's JSON Schema, for editors."""
    from dsm_platform.region.schema import RegionFile

    print(json.dumps(RegionFile.model_json_schema(), indent=1))
