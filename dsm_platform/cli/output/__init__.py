"""The text form of each command's result. With `--json`, the result is printed instead."""
