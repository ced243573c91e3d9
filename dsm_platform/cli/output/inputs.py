"""Print the result of `check`."""

from dsm_platform.catalog.summaries import StackSummary
from dsm_platform.cli.terminal import print_table, print_text
from dsm_platform.errors import format_counts
from dsm_platform.report.labels import format_number, format_point_counts
from dsm_platform.workflows.validate_inputs import InputReport


def print_input_check(result: InputReport) -> None:
    """Print the grid, the series, each partition's sample counts and the warnings."""
    if stack := result["stack"]:
        _print_stack(stack)
    if series := result["series"]:
        rows = [list(map(str, row.values())) for row in series]
        print_table(["Variable", "Dates", "First", "Last"], rows)
    for partition_key, partition in result["partitions"].items():
        print_text(f"\n{partition_key}\n  {format_point_counts(partition['points'])}")
        if partition["roles"]:
            print_text(f"  Roles: {format_counts(partition['roles'])}")
    for warning in result["warnings"]:
        print_text(f"Warning: {warning}")
    if not result["problems"]:
        print_text("\nNo problems: the region is ready to run.")


def _print_stack(stack: StackSummary) -> None:
    size = f"{stack['rows']:,} × {stack['columns']:,} cells of {stack['cell_m']:,g} m"
    print_text(f"Grid: {size}, of which {stack['valid_cells']:,} have data in every layer")
    rows = [
        [
            layer["layer"],
            layer["kind"],
            format_number(layer["min"]),
            format_number(layer["max"]),
            layer["resampling"],
            format_number(layer["missing_cells"]),
        ]
        for layer in stack["layers"]
    ]
    print_table(["Layer", "Kind", "Min", "Max", "Resampling", "Missing cells"], rows)
