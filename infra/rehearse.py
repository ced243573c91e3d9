"""Run the Compose stack's services as local processes on loopback, and map a region with them.

    python -m infra.rehearse

It requires PostgreSQL's server programs and SeaweedFS's `weed` on PATH, and the extras `dask` and
`postgres`. All data is in a temporary directory, and the passwords are random.
"""

import os
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import fsspec
import numpy as np
from ruamel.yaml import YAML

from dsm_platform.defs.instance import open_instance
from dsm_platform.region.workspace import Workspace
from dsm_platform_tests.surveys import KEY, Survey, find_free_port, read_band, run_in_background

INFRA_DIRECTORY = Path(__file__).parent
LOOPBACK = "127.0.0.1"
SERVICES = YAML(typ="safe").load(INFRA_DIRECTORY / "compose.yaml")["services"]
TIMEOUT_S = 300
POLL_INTERVAL_S = 0.5


def wait_until(condition: Callable[[], bool], description: str) -> None:
    """Poll until `condition` is true, ignoring `OSError`, and exit after `TIMEOUT_S`."""
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(POLL_INTERVAL_S)
    raise SystemExit(f"Timed out after {TIMEOUT_S} s waiting for {description}.")


def wait_for_port(port: int) -> None:
    """Wait until `port` on loopback accepts a connection."""

    def try_connection() -> bool:
        socket.create_connection((LOOPBACK, port)).close()
        return True

    wait_until(try_connection, f"port {port}")


def start_postgres(exit_stack: ExitStack, directory: Path) -> None:
    """Start PostgreSQL in `directory`, and create the database `dagster`."""
    home = directory / "postgres"
    home.mkdir()
    password = os.environ["POSTGRES_PASSWORD"]
    (home / "password").write_text(password)
    prefix = []
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        directory.chmod(0o711)
        shutil.chown(home, "postgres")
        prefix = ["setpriv", "--reuid", "postgres", "--regid", "postgres", "--init-groups"]
    data_options = ["-D", str(home / "data")]
    user_options = ["-U", "dagster"]
    auth_options = ["-A", "scram-sha-256", "--pwfile", str(home / "password")]
    init_command = [*prefix, "initdb", *data_options, *user_options, *auth_options]
    start_command = [*prefix, "postgres", *data_options, "-h", LOOPBACK, "-k", str(home)]
    stop_command = [*prefix, "pg_ctl", *data_options, "-m", "fast", "stop"]
    subprocess.run(init_command, check=True, cwd=home)
    exit_stack.enter_context(run_in_background(start_command))
    exit_stack.callback(subprocess.run, stop_command, cwd=home)
    wait_until(lambda: subprocess.run(["pg_isready", "-q"]).returncode == 0, "PostgreSQL")
    environment = os.environ | {"PGPASSWORD": password}
    subprocess.run(["createdb", *user_options, "dagster"], check=True, env=environment)


def start_seaweedfs(exit_stack: ExitStack, directory: Path, s3_port: int) -> None:
    """Start SeaweedFS in `directory`, and create the bucket."""
    data_directory = directory / "objects"
    data_directory.mkdir()
    command = ["weed", *shlex.split(SERVICES["s3"]["command"])]
    command += [f"-ip={LOOPBACK}", f"-dir={data_directory}"]
    command += [
        f"-{component}.port{suffix}={find_free_port()}"
        for component in ("master", "volume", "filer")
        for suffix in ("", ".grpc")
    ]
    command += [f"-s3.port={s3_port}", f"-s3.port.grpc={find_free_port()}", "-s3.port.iceberg=0"]
    exit_stack.enter_context(run_in_background(command))
    wait_for_port(s3_port)
    subprocess.run(SERVICES["bucket"]["command"], check=True)


def start_dask_and_dagster(exit_stack: ExitStack, scheduler_port: int) -> None:
    """Start the Dask scheduler, two workers, and Dagster's webserver and daemon."""
    ui_port = find_free_port()
    dask_options = f"--host {LOOPBACK} --dashboard-address {LOOPBACK}:0"
    extra_options = {"scheduler": f"{dask_options} --port {scheduler_port}", "worker": dask_options}
    for name in ("scheduler", "worker", "worker", "webserver", "daemon"):
        # The options are appended last, since a free port's number may contain "3000".
        command = SERVICES[name]["command"].replace("0.0.0.0", LOOPBACK)
        command = command.replace("3000", str(ui_port))
        command = command.replace("tcp://scheduler:8786", os.environ["DSM_SCHEDULER"])
        arguments = shlex.split(f"{command} {extra_options.get(name, '')}")
        exit_stack.enter_context(run_in_background(arguments))
    wait_for_port(ui_port)


def start_services(exit_stack: ExitStack, directory: Path, survey: Survey) -> None:
    """Set this process's environment for the stack, and start every service."""
    s3_port = find_free_port()
    scheduler_port = find_free_port()
    os.environ |= {
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{s3_port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "DAGSTER_HOME": str(survey.workspace.dagster_home),
        "DSM_WORKSPACE": str(survey.root),
        "DSM_STORE": SERVICES["daemon"]["environment"]["DSM_STORE"],
        "DSM_SCHEDULER": f"tcp://{LOOPBACK}:{scheduler_port}",
        "PGHOST": LOOPBACK,
        "PGPORT": str(find_free_port()),
        "POSTGRES_PASSWORD": secrets.token_hex(16),
    }
    survey.workspace.dagster_home.mkdir()
    shutil.copy(INFRA_DIRECTORY / "dagster.yaml", survey.workspace.dagster_home)
    start_postgres(exit_stack, directory)
    start_seaweedfs(exit_stack, directory, s3_port)
    start_dask_and_dagster(exit_stack, scheduler_port)


def verify_stack(exit_stack: ExitStack, directory: Path) -> None:
    """Check that the stack reproduces a local run's map, and that its daemon remaps."""
    local_survey = Survey.simulate(directory / "local").use_forest_only()
    local_survey.materialize()
    expected = local_survey.read_bands()["prediction"]
    survey = Survey.simulate(directory / "workspace").use_forest_only()
    start_services(exit_stack, directory, survey)

    fsspec.filesystem("s3").put(str(survey.root / "covariates"), "soil/covariates", recursive=True)
    survey.update_settings(covariates={"paths": ["s3://soil/covariates/*.tif"]})
    output_directory = directory / "export"
    subprocess.run(survey.make_command("run", "hills"), check=True)
    subprocess.run(survey.make_command("export", "hills", str(output_directory)), check=True)
    np.testing.assert_array_equal(read_band(output_directory / "clay_mean.tif"), expected)

    survey.add_samples()
    survey.update_settings(remap={"cron": "* * * * *"})
    instance = exit_stack.enter_context(open_instance(Workspace.open()))
    wait_until(lambda: sum(run.is_success for run in instance.get_runs()) > 1, "the daemon's remap")
    subprocess.run(survey.make_command("releases", KEY), check=True)
    subprocess.run(survey.make_command("audit"), check=True)
    print(f"Passed, with runs in {type(instance.run_storage).__name__}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as services:
        verify_stack(services, Path(temporary_directory))
