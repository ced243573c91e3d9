"""Print text, tables and progress bars. Users' names are printed as text, never as markup."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column, Table

from dsm_platform.execution.progress import listen_to_progress, make_log_listener
from dsm_platform.store.files import get_utc_timestamp

REDIRECTED_OUTPUT_WIDTH = 500
"""The line width for a file or a pipe, in characters. It is large so that tables do not wrap."""


def print_text(content: RenderableType) -> None:
    """Print a string or a Rich object to standard output, without interpreting markup."""
    console = Console(
        markup=False, highlight=False, emoji=False, soft_wrap=isinstance(content, str)
    )
    if not console.is_terminal:
        console.width = REDIRECTED_OUTPUT_WIDTH
    console.print(content)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `rows` under `header`, as an indented table without borders."""
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*row)
    print_text(table)


@contextmanager
def show_progress() -> Iterator[str]:
    """Report the block's progress on standard error, and yield its start time in UTC.

    A terminal gets progress bars. A file or a pipe gets periodic lines of text.
    """
    console = Console(stderr=True, markup=False, highlight=False)
    if console.is_terminal:
        display = _show_progress_bars(console)
    else:
        display = listen_to_progress(make_log_listener(console.print))
    with display:
        yield get_utc_timestamp()


@contextmanager
def _show_progress_bars(console: Console) -> Iterator[None]:
    bars = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        speed_estimate_period=600,
    )
    task_ids: dict[str, TaskID] = {}

    def update_bar(label: str, completed: int, total: int) -> None:
        if label not in task_ids:
            task_ids[label] = bars.add_task(label, total=total)
        bars.update(task_ids[label], completed=completed)
        if completed == total:
            bars.remove_task(task_ids.pop(label))

    with bars, listen_to_progress(update_bar):
        yield
