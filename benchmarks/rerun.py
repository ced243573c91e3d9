"""Time `dsm run` with unchanged inputs against the first run, through the command line."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.inputs import REFERENCE_DATA, MirroredStack
from benchmarks.surveys import make_survey_settings
from benchmarks.timing import Comparison, measure_min_durations


def compare_timings() -> Iterator[Comparison]:
    """Yield the comparison on Ebergötzen sand, or on a simulated survey if it is missing."""
    with tempfile.TemporaryDirectory() as directory:
        if REFERENCE_DATA.exists():
            settings = make_survey_settings("ebergoetzen sand")
            note = "Ebergötzen sand"
        else:
            settings = MirroredStack(8, 400).write_region(Path(directory), 2800)
            note = "simulated"
        region_path = Path(directory) / "rerun.yaml"
        region_path.write_text(json.dumps(settings))
        arguments = ["run", str(region_path), "--workspace", directory]
        command = [sys.executable, "-m", "dsm_platform", *arguments]
        run_command = partial(subprocess.run, command, check=True, capture_output=True)
        (first_run_s,) = measure_min_durations(run_command, repeat_count=1)
        (rerun_s,) = measure_min_durations(run_command)
    yield Comparison("Running again with nothing changed", first_run_s, rerun_s, 20, note)
