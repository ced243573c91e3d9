"""The commands and their options, grouped by purpose. A docstring is the command's help."""
