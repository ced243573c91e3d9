"""CSV export of tables, safe to open in a spreadsheet."""

import polars as pl

FORMULA_PATTERN = r"^(\s*[=@]|\s*[+-].*[^0-9.]|[\t\r])"


def encode_csv(table: pl.DataFrame) -> bytes:
    """Return `table` as UTF-8 CSV with a byte order mark, and with lists joined by "; ".

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    table = table.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join("; "))
    text = pl.col(pl.String)
    escaped = pl.when(text.str.contains(FORMULA_PATTERN)).then("'" + text).otherwise(text)
    return table.with_columns(escaped.name.keep()).write_csv(include_bom=True).encode()
