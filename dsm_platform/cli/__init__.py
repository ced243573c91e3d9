"""The `dsm` command.

Each command is one call to `api` or `manage`. Those modules and `output` are imported inside the
commands, so that `dsm --help` loads no scientific library.
"""
