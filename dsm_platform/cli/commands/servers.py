"""The commands that start web servers: `ui` and `view`."""

from typing import Annotated

import typer

from dsm_platform.cli.options import WorkspaceOption, open_workspace

app = typer.Typer()
MAX_PORT = 65535
PortOption = Annotated[int, typer.Option(min=1, max=MAX_PORT, help="The port to listen on.")]
BasemapOption = Annotated[
    str | None, typer.Option(metavar="URL", help="Background tiles, with {z}, {x} and {y}.")
]


@app.command("ui")
def start_ui(
    context: typer.Context,
    port: PortOption = 3000,
    viewer_port: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_PORT, help="Default: --port plus 1, or else any free port."),
    ] = None,
    basemap: BasemapOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve the Dagster UI and the map viewer on 127.0.0.1, and run Dagster's daemon."""
    from dsm_platform.cli.serve import serve_ui

    raise typer.Exit(serve_ui(open_workspace(context, workspace), port, viewer_port, basemap))


@app.command("view")
def start_viewer(
    context: typer.Context,
    port: PortOption = 3001,
    host: Annotated[
        str,
        typer.Option(help="The address to bind, for a container. There is no authentication."),
    ] = "127.0.0.1",
    basemap: BasemapOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve the map viewer and the reports, without Dagster."""
    from dsm_platform.cli.serve import serve_viewer

    serve_viewer(open_workspace(context, workspace), host, port, basemap)
