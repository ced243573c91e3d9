"""The commands that build maps and report their state: `run`, `remap`, `status` and `demo`."""

from typing import Annotated

import typer

from dsm_platform.cli.options import (
    JsonOption,
    NameArgument,
    OptionalNameArgument,
    ReopenTestOption,
    RetuneOption,
    WorkersOption,
    WorkspaceOption,
    open_workspace,
    print_partition_results,
)

app = typer.Typer()


@app.command("run")
def run_region(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A region, a partition, or a region file's path.")],
    until: Annotated[str, typer.Option(help="The last asset to build.")] = "report",
    retune: RetuneOption = False,
    reopen_test: ReopenTestOption = None,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Map a region. Current assets are reused, and an interrupted run resumes."""
    from dsm_platform import api
    from dsm_platform.cli.output.status import print_run_outcome
    from dsm_platform.cli.terminal import show_progress

    with show_progress() as start_time:
        statuses = api.run(
            name,
            open_workspace(context, workspace),
            until=until,
            retune=retune,
            reopen_test=reopen_test,
            workers=workers,
        )
    for partition_key, status in statuses.items():
        print_run_outcome(partition_key, status, start_time)


@app.command("remap")
def remap_region(
    context: typer.Context,
    name: NameArgument,
    workers: WorkersOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Refit the frozen selection to new inputs, and publish the map if its gates pass."""
    from dsm_platform import api
    from dsm_platform.cli.output.status import print_run_outcome
    from dsm_platform.cli.terminal import show_progress

    with show_progress() as start_time:
        statuses = api.remap(name, open_workspace(context, workspace), workers=workers)
    for partition_key, status in statuses.items():
        print_run_outcome(partition_key, status, start_time)


@app.command("status")
def show_status(
    context: typer.Context,
    name: OptionalNameArgument = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the state of each asset, the scores, and the paths of the maps."""
    from dsm_platform import api
    from dsm_platform.cli.output.status import print_status

    statuses = api.status(name, open_workspace(context, workspace))
    if not (statuses or as_json):
        print("This workspace has no regions. Try `dsm demo`.")
    print_partition_results(statuses, as_json, print_status)


@app.command("demo")
def run_demo(
    context: typer.Context, workers: WorkersOption = None, workspace: WorkspaceOption = None
) -> None:
    """Write three simulated regions whose true values are known, and map them."""
    from dsm_platform import api
    from dsm_platform.cli.output.status import print_run_outcome
    from dsm_platform.cli.terminal import print_text, show_progress
    from dsm_platform.scaffold.demo import compare_with_truth, write_demo

    demo_workspace = open_workspace(context, workspace)
    print_text("These regions are simulated: no sample or raster in them is a real measurement.")
    for region in write_demo(demo_workspace):
        with show_progress() as start_time:
            statuses = api.run(region, demo_workspace, workers=workers)
        for partition_key, status in statuses.items():
            print_run_outcome(partition_key, status, start_time)
            print_text(f"  {compare_with_truth(demo_workspace, partition_key, status)}")
    print_text("\nSee the runs, checks and maps with `dsm ui`.")
