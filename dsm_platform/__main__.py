"""Run the `dsm` command as `python -m dsm_platform`."""

from dsm_platform.cli.main import main

main()
