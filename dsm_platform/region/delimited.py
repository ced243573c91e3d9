"""Splits delimited text into rows, without letting a stray quote merge rows or columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from dsm_platform.errors import InputError

DITTO_MARK = '"'
SAMPLE_ROW_COUNT = 1000
NUMBER_PATTERN = re.compile(r'[\s"]*[-+<>]?\d[\d.,]*[\s"]*')


def split_rows(
    lines: Sequence[str], separator: str, file_name: str, first_row: int = 1
) -> list[list[str]]:
    """Return the cells of each row. `first_row` is the number of `lines[0]` in error messages.

    A quoted cell may span lines, unless those lines are themselves shaped like rows. Then a quote
    that is alone in its cell is returned as `DITTO_MARK`, and any other raises `InputError`.
    """
    if not any('"' in line for line in lines):
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return _RowSplitter(lines, separator, file_name, first_row).split_rows()


def split_line(line: str, separator: str) -> list[str]:
    """Return the cells of a single `line`, with every unpaired quote taken as text."""
    escaped = re.escape(separator)
    end = rf"(?={escaped}|$)"
    pattern = rf'(?:^|{escaped}) *(?:(") *{end}|"((?:[^"]|"")*)" *{end}|([^{escaped}]*))'
    matches = re.findall(pattern, " " + line.rstrip("\n"))
    return [ditto or quoted.replace('""', '"') or plain for ditto, quoted, plain in matches]


class _RowSplitter:
    """A CSV parser that uses the shape of the table's first rows to detect stray quotes."""

    def __init__(
        self, lines: Sequence[str], separator: str, file_name: str, first_row: int
    ) -> None:
        # Only a quote that is never closed joins the appended empty line to a row.
        self.lines = [*lines, "\n"]
        self.separator = separator
        self.file_name = file_name
        self.first_row = first_row

    def split_rows(self) -> list[list[str]]:
        """Return the cells of each row."""
        rows: list[list[str]] = []
        start = 0
        line_count = len(self.lines) - 1
        records = self._read_records(start)
        column_count = self._column_count
        while start < line_count:
            cells, end = next(records)
            if end > start + 1 and (end > line_count or self._merges_rows(start, end)):
                cells = self._split_ditto_line(start, end, self.first_row + len(rows))
                end = start + 1
                records = self._read_records(end)
            elif len(cells) < column_count and '"' in self.lines[start] and end == start + 1:
                # Two ditto marks in one row would quote the separators between them.
                literal_cells = self._split_line(start)
                if literal_cells.count(DITTO_MARK) > 1:
                    cells = literal_cells
            rows.append(cells)
            start = end
        return rows

    def _read_records(self, start: int) -> Iterator[tuple[list[str], int]]:
        """Yield each CSV record from line index `start`, with the index of the line after it."""
        lines = map(self.lines.__getitem__, range(start, len(self.lines)))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        with suppress(csv.Error):
            for cells in reader:
                yield cells, start + reader.line_num
            return
        yield [], len(self.lines)  # a cell past the csv module's size limit counts as unclosed

    def _split_line(self, index: int) -> list[str]:
        return split_line(self.lines[index], self.separator)

    @cached_property
    def _sample_rows(self) -> list[list[str]]:
        records = islice(self._read_records(0), SAMPLE_ROW_COUNT)
        return [cells for cells, _ in records if any(cells)]

    @cached_property
    def _modal_cell_count(self) -> int:
        counts = Counter(map(len, self._sample_rows))
        return max(counts, key=lambda count: (counts[count], count), default=1)

    @property
    def _column_count(self) -> int:
        return max(self._modal_cell_count, len(self._sample_rows[0]) if self._sample_rows else 0)

    @cached_property
    def _numeric_columns(self) -> set[int]:
        counts = Counter(
            index for cells in self._sample_rows for index in _find_numeric_cells(cells)
        )
        return {index for index, count in counts.items() if 2 * count >= len(self._sample_rows)}

    def _is_row(self, index: int) -> bool:
        """Return whether a line has the modal cell count, and numbers in the numeric columns."""
        cells = self._split_line(index)
        number_count = len(self._numeric_columns.intersection(_find_numeric_cells(cells)))
        has_numbers = 2 * number_count >= len(self._numeric_columns)
        return has_numbers and len(cells) >= self._modal_cell_count

    def _are_similar(self, cells: list[str], other_cells: list[str]) -> bool:
        """Return whether two lines have numbers in one column or, without numbers, equal length."""
        if self._numeric_columns:
            return bool(_find_numeric_cells(cells) & _find_numeric_cells(other_cells))
        return len(cells) == len(other_cells)

    def _merges_rows(self, start: int, end: int) -> bool:
        """Return whether the record on lines `start` to `end` (exclusive) holds several rows."""
        if any(map(self._is_row, range(start + 1, end - 1))):
            return True
        first_cells, last_cells = self._split_line(start), self._split_line(end - 1)
        if self._numeric_columns and not self._are_similar(first_cells, last_cells):
            # The two ends of one row hold different columns, and so have no numbers in common.
            # Neither have two rows of which one is blank, but their ditto marks are aligned.
            is_ditto_pair = (DITTO_MARK, DITTO_MARK) in zip(first_cells, last_cells, strict=False)
            return is_ditto_pair and len(first_cells) == len(last_cells) >= self._column_count
        quote_index = next((i for i, cell in enumerate(first_cells) if cell.startswith('"')), 0)
        is_aligned = 0 < quote_index < len(last_cells) and last_cells[quote_index].endswith('"')
        if is_aligned and self._numeric_columns:
            return True  # the quote closes in the column where it opened, whatever the row lengths
        return self._is_row(start) and self._is_row(end - 1)

    def _split_ditto_line(self, start: int, end: int, row: int) -> list[str]:
        """Return the cells of a line whose open quote is a ditto mark, or raise `InputError`."""
        cells = self._split_line(start)
        indices = range(start + 1, min(end, len(self.lines) - 1))
        following_rows = (row for row in map(self._split_line, indices) if any(row))
        has_other_quote = any(cell.startswith('"') and cell != DITTO_MARK for cell in cells)
        if DITTO_MARK in cells and not has_other_quote:
            # A note that begins with a line break continues with text, not with a similar row.
            next_cells = next(following_rows, None)
            if next_cells is None or self._are_similar(cells, next_cells):
                return cells
        if end == len(self.lines):
            raise InputError(
                f"{self.file_name}, row {row}: a quote is never closed. Close or delete it."
            )
        last_row = row + end - start - 1
        raise InputError(
            f"{self.file_name}, rows {row} to {last_row}: a quote opens in row {row} and closes in "
            f"row {last_row}, which would merge these rows into one. Delete the stray quotes or, "
            "if this is a single entry, its line breaks."
        )


def _find_numeric_cells(cells: Sequence[str]) -> set[int]:
    """Return the indices of the `cells` that hold a number."""
    return {index for index, cell in enumerate(cells) if NUMBER_PATTERN.fullmatch(cell)}
