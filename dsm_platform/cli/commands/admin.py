"""The commands for data managers. Each is one call to `manage`."""

import sys
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from dsm_platform.cli.options import (
    JsonOption,
    NameArgument,
    OptionalNameArgument,
    WorkersOption,
    WorkspaceOption,
    open_workspace,
    print_result,
)
from dsm_platform.errors import CorruptionError, InputError

app = typer.Typer()
CURRENT_RELEASE_TEMPLATE = "Release {release} of {partition} is current."
REDACTION_NOTICE = (
    "Omitted, because they reveal the sample cells: the sample table, the band di and the small "
    "inside patches of aoa. Pass --samples to include them."
)
PartitionArgument = Annotated[
    str, typer.Argument(help="A partition, or a region that has one partition.")
]
ReasonOption = Annotated[str, typer.Option(help="Text to record in the ledger.")]


class LineageFormat(StrEnum):
    """The values of `dsm lineage --format`."""

    TREE = auto()
    JSON = auto()
    PROV = auto()


@app.command("releases")
def list_releases(
    context: typer.Context,
    name: OptionalNameArgument = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """List the releases, with their states and scores."""
    from dsm_platform import manage
    from dsm_platform.cli.output.records import print_releases

    print_result(manage.releases(name, open_workspace(context, workspace)), as_json, print_releases)


@app.command("diff")
def diff_releases(
    context: typer.Context,
    name: PartitionArgument,
    numbers: Annotated[
        list[int] | None,
        typer.Argument(
            help="Two release numbers. Default: the current release and the newest, or the two "
            "newest if the newest is current."
        ),
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the changes in inputs, scores and map between two releases."""
    from dsm_platform import manage
    from dsm_platform.cli.output.records import print_release_diff

    diff = manage.diff(name, *(numbers or ()), workspace=open_workspace(context, workspace))
    print_result(diff, as_json, print_release_diff)


@app.command("rollback")
def roll_back_release(
    context: typer.Context,
    name: PartitionArgument,
    to: Annotated[
        int | None, typer.Argument(help="A release number. Default: the previous release.")
    ] = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = None,
) -> None:
    """Make an earlier release current."""
    from dsm_platform import manage

    release = manage.rollback(name, to, reason, open_workspace(context, workspace))
    print(CURRENT_RELEASE_TEMPLATE.format(**release))


@app.command("promote")
def promote_release(
    context: typer.Context,
    name: PartitionArgument,
    number: Annotated[int, typer.Argument(help="The release number.")],
    reason: ReasonOption,
    workspace: WorkspaceOption = None,
) -> None:
    """Publish a release that was held or withdrawn."""
    from dsm_platform import manage

    release = manage.promote(name, number, reason, open_workspace(context, workspace))
    print(CURRENT_RELEASE_TEMPLATE.format(**release))


@app.command("export")
def export_release(
    context: typer.Context,
    name: NameArgument,
    output_directory: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="The output directory.")
    ],
    samples: Annotated[
        bool, typer.Option("--samples", help="Include the sample locations, and the band di.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier export of these maps.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write the current release as plain files, for distribution."""
    from dsm_platform import manage

    paths = manage.export(
        name,
        output_directory,
        open_workspace(context, workspace),
        samples=samples,
        overwrite=overwrite,
    )
    print(*paths, sep="\n")
    if not samples:
        print(REDACTION_NOTICE, file=sys.stderr)


@app.command("lineage")
def show_lineage(
    context: typer.Context,
    file: Annotated[
        str | None, typer.Argument(help="An exported file, or a copy of a band.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="FILE", help="List the releases that read this file.")
    ] = None,
    sample: Annotated[
        str | None, typer.Option(metavar="ID", help="List the releases that used this sample.")
    ] = None,
    output_format: Annotated[
        LineageFormat, typer.Option("--format", help="The output format. prov is W3C PROV-JSON.")
    ] = LineageFormat.TREE,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Trace a band to its models, samples, source files and software, or the reverse."""
    from dsm_platform import manage
    from dsm_platform.cli.output.records import print_lineage, print_rows

    if sum(map(bool, (file, source, sample))) != 1:
        raise InputError("Pass exactly one of: a band's file, --source FILE, --sample ID.")
    selected_workspace = open_workspace(context, workspace)
    as_json = as_json or output_format != LineageFormat.TREE
    if file:
        lineage = manage.lineage(file, selected_workspace, prov=output_format == LineageFormat.PROV)
        print_result(lineage, as_json, print_lineage)
    elif source:
        print_result(manage.releases_of_source(source, selected_workspace), as_json, print_rows)
    elif sample:
        print_result(manage.releases_of_sample(sample, selected_workspace), as_json, print_rows)


@app.command("audit")
def audit_store(
    context: typer.Context,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Rehash the store and verify its ledgers. The exit status is 1 if anything is corrupt."""
    from dsm_platform import manage
    from dsm_platform.cli.output.records import print_audit
    from dsm_platform.cli.terminal import show_progress

    with show_progress():
        result = manage.audit(open_workspace(context, workspace), workers=workers)
    print_result(result, as_json, print_audit)
    if result["damage"]:
        raise CorruptionError("\n".join(result["damage"]))


@app.command("sql")
def query_records(
    context: typer.Context,
    query: Annotated[
        str, typer.Argument(help="SQL over the tables artifacts, releases, scores and samples.")
    ],
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Query the store's records."""
    from dsm_platform import manage
    from dsm_platform.cli.output.records import print_rows

    table = manage.sql(query, open_workspace(context, workspace))
    print_result(table.to_dicts(), as_json, print_rows)


@app.command("gc")
def collect_garbage(
    context: typer.Context,
    keep: Annotated[
        int, typer.Option(min=0, help="Releases to retain per partition, besides the current one.")
    ] = 2,
    hours: Annotated[
        float, typer.Option(min=0, help="Retain every artifact younger than this many hours.")
    ] = 24,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without confirmation.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """List the artifacts that no retained release needs, and delete them after confirmation."""
    from dsm_platform import manage
    from dsm_platform.cli.output.records import print_gc_plan

    plan = manage.plan_gc(open_workspace(context, workspace), keep=keep, hours=hours)
    print_gc_plan(plan)
    if not (plan.artifacts or plan.unfinished):
        return
    if yes or (sys.stdin.isatty() and typer.confirm("Delete these files?")):
        manage.gc(plan)
        print("Deleted. Every manifest is retained.")
    else:
        print("Nothing was deleted. Pass --yes to delete these files.")
