"""The entry point of the `dsm` command."""

import io
import sys

import typer

from dsm_platform.cli.commands import admin, evaluation, regions, runs, servers
from dsm_platform.cli.options import WorkspaceOption
from dsm_platform.errors import DsmError

app = typer.Typer(
    help="Digital soil mapping: from samples and rasters to maps that can be defended.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for commands in (regions, runs, evaluation, servers, admin):
    app.add_typer(commands.app)


@app.callback()
def store_global_options(context: typer.Context, workspace: WorkspaceOption = None) -> None:
    """Store a `--workspace` that precedes the command's name, for `open_workspace`."""
    context.obj = workspace


def main() -> None:
    """Run the command in `sys.argv`, and print an expected error without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack characters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dsm")
    except (DsmError, OSError) as error:
        for line in str(error).splitlines():
            print(f"Error: {line}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, DsmError) else 1)
