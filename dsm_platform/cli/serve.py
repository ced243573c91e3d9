"""Start the map viewer, and Dagster's webserver and daemon, for a workspace."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import uvicorn

from dsm_platform.errors import InputError
from dsm_platform.region.workspace import Workspace
from dsm_platform.store.artifacts import Store
from dsm_platform.viewer.server import create_viewer_app

LOOPBACK = "127.0.0.1"
ANY_FREE_PORT = 0


def serve_viewer(workspace: Workspace, host: str, port: int, basemap: str | None) -> None:
    """Serve the map viewer on `host` and `port` until the process is interrupted."""
    server = _create_viewer_server(workspace, basemap)
    server_socket = _bind_socket(host, [port])
    print(f"The map viewer is at http://{LOOPBACK}:{port}. Stop with Ctrl-C.", flush=True)
    server.run([server_socket])


def serve_ui(workspace: Workspace, port: int, viewer_port: int | None, basemap: str | None) -> int:
    """Serve Dagster and the map viewer until interrupted, and return the exit status."""
    from dsm_platform.defs.instance import open_instance

    open_instance(workspace).dispose()
    viewer_ports = [viewer_port] if viewer_port else [port + 1, ANY_FREE_PORT]
    viewer_socket = _bind_socket(LOOPBACK, viewer_ports)
    viewer_server = _create_viewer_server(workspace, basemap)
    threading.Thread(target=viewer_server.run, args=([viewer_socket],), daemon=True).start()
    viewer_url = f"http://{LOOPBACK}:{viewer_socket.getsockname()[1]}"
    environment = os.environ | {
        "DAGSTER_HOME": str(workspace.dagster_home),
        "DSM_WORKSPACE": str(workspace.root),
        "DSM_STORE": workspace.store_url,
        "DSM_VIEWER_URL": viewer_url,
    }
    # A background job inherits an ignored SIGINT, and Dagster shuts down through that signal.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    command = [sys.executable, "-W", "ignore", "-m", "dagster", "dev", "--log-level", "warning"]
    command += ["-m", "dsm_platform.defs.location", "--host", LOOPBACK, "--port", str(port)]
    print(f"The UI is starting at http://{LOOPBACK}:{port}, and the map viewer is at {viewer_url}.")
    print("Stop with Ctrl-C.", flush=True)
    dagster_process = subprocess.Popen(command, env=environment, cwd=workspace.dagster_home)
    try:
        return dagster_process.wait()
    except KeyboardInterrupt:
        dagster_process.terminate()
        dagster_process.wait()
        return 0


def _create_viewer_server(workspace: Workspace, basemap: str | None) -> uvicorn.Server:
    app = create_viewer_app(Store(workspace.store_url), basemap)
    return uvicorn.Server(uvicorn.Config(app, log_level="warning"))


def _bind_socket(host: str, ports: Sequence[int]) -> socket.socket:
    """Return a socket that listens on the first available of `ports`."""
    for port in ports:
        with suppress(OSError, OverflowError):
            return socket.create_server((host, port))
    raise InputError(f"Port {ports[0]} of {host} is in use, or not allowed. Choose another port.")
