"""The arguments and options that several commands share, and the functions that apply them."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from dsm_platform.region.workspace import Workspace

NameArgument = Annotated[str, typer.Argument(help="A region or a partition.")]
OptionalNameArgument = Annotated[
    str | None, typer.Argument(help="A region or a partition. Default: all regions.")
]
WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        help="The workspace directory. Default: DSM_WORKSPACE, or else ./data.",
        show_default=False,
    ),
]
WorkersOption = Annotated[
    int | None,
    typer.Option(min=1, help="Worker processes. Default: as many as cores and memory allow."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RetuneOption = Annotated[bool, typer.Option("--retune", help="Search for a new model selection.")]
ReopenTestOption = Annotated[
    str | None,
    typer.Option(metavar="REASON", help="Allow a search after the test set has been scored."),
]


def open_workspace(context: typer.Context, directory: Path | None) -> Workspace:
    """Return the workspace in `directory`, or else that of the global option, or the default."""
    from dsm_platform.region.workspace import Workspace

    return Workspace.open(directory or context.obj)


def print_result[Result](
    result: Result, as_json: bool, print_as_text: Callable[[Result], None]
) -> None:
    """Print `result` as JSON if `as_json` is true, and otherwise with `print_as_text`."""
    if as_json:
        _print_json(result)
    else:
        print_as_text(result)


def print_partition_results(
    results: Mapping[str, Any], as_json: bool, print_as_text: Callable[[str, Any], None]
) -> None:
    """Print `results` as one JSON object, or call `print_as_text` with each key and result."""
    if as_json:
        _print_json(results)
        return
    for partition_key, result in results.items():
        print_as_text(partition_key, result)


def _print_json(content: Any) -> None:
    print(json.dumps(content, indent=1, default=str))
