"""A stray quote in delimited text never merges rows or columns."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from dsm_platform.covariates.legends import read_legend
from dsm_platform.errors import InputError
from dsm_platform.points.tables import Table, read_table

CLAY = [str(row % 40) for row in range(2, 152)]


def read_text(directory, text) -> Table:
    (directory / "samples.csv").write_text(text)
    return read_table(UPath(directory / "samples.csv"), ["x", "y"])


def read_survey(directory, notes, notes_index=4, separator=",") -> Table:
    """Read 150 samples, with the raw `notes` by row number in the column `notes_index`."""
    rows = [["id", "x", "y", "clay"]]
    rows += [[f"p{i}", str(5000 + i), str(7000 + i), clay] for i, clay in enumerate(CLAY)]
    for number, row in enumerate(rows, 1):
        row.insert(notes_index, "notes" if number == 1 else notes.get(number, "moist"))
    return read_text(directory, "".join(separator.join(row) + "\n" for row in rows))


@pytest.mark.parametrize("notes_index", [0, 2, 4])
@pytest.mark.parametrize("rows", [(20, 100), (20, 21), (20,), (150,), (151,), (20, 21, 22)])
@pytest.mark.parametrize("separator", [",", "\t"])
def test_ditto_marks_repeat_the_entry_above(tmp_path, rows, notes_index, separator):
    table = read_survey(tmp_path, dict.fromkeys(rows, '"'), notes_index, separator)
    assert table.get_text("clay").to_list() == CLAY
    assert table.row_numbers.to_list() == list(range(2, 152))
    assert table.get_text("notes").to_list() == ["moist"] * 150


def test_two_ditto_marks_in_one_row_do_not_shift_its_columns(tmp_path):
    table = read_text(tmp_path, 'site,use,x,y\nA,crop,1,2\n",",3,4\n')
    assert table.get_text("x").to_list() == ["1", "3"]
    assert table.get_text("site").to_list() == ["A", "A"]


def test_inch_marks_are_text(tmp_path):
    table = read_survey(tmp_path, {20: '6" core', 50: '"', 100: 'to 12"'})
    assert table.get_text("clay").to_list() == CLAY
    assert table.get_text("notes").gather([18, 98]).to_list() == ['6" core', 'to 12"']


@pytest.mark.parametrize("notes_index", [0, 2, 4])
@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ({20: '"wet', 100: 'to 12"'}, "rows 20 to 100"),
        ({20: '"wet', 21: 'to 12"'}, "rows 20 to 21"),
        ({20: '"wet', 100: '"dry, hard"'}, "rows 20 to 100"),
        ({20: '"to 6""', 21: '"dry"'}, "rows 20 to 21"),
        ({151: '"wet'}, "row 151: a quote is never closed"),
    ],
)
def test_unpaired_quote_error_names_the_rows(tmp_path, notes, message, notes_index):
    with pytest.raises(InputError, match=message):
        read_survey(tmp_path, notes, notes_index)


def test_ditto_mark_is_read_in_a_file_larger_than_the_csv_field_limit(tmp_path):
    table = read_text(tmp_path, 'x,y,notes\n1,2,a\n1,2,"\n' + "500000,700000,moist\n" * 10_000)
    assert len(table.row_numbers) == 10_002


@pytest.mark.parametrize("notes_index", [0, 2, 4])
@pytest.mark.parametrize(
    "note", ["wet\ndry", "a\nb\nc", "\nwet\n", "roots,\nworms, stones, clay, silt, sand\n0-5, 7"]
)
def test_quoted_note_may_span_lines(tmp_path, note, notes_index):
    table = read_survey(tmp_path, dict.fromkeys((2, 20, 151), f'"{note}"'), notes_index)
    assert table.get_text("clay").to_list() == CLAY
    assert table.get_text("notes")[-1] == note.strip()


def is_unambiguous(note) -> bool:
    """Return False for a multiline note whose two quotes would each be alone in a cell."""
    return not ("\n" in note and re.fullmatch(r" *[,\n].*[,\n] *", note, re.DOTALL))


NOTES = st.text('ab ,"\n', max_size=12).filter(is_unambiguous)


def test_quoted_note_that_is_also_two_rows_of_ditto_marks_is_refused(tmp_path):
    with pytest.raises(InputError, match="rows 2 to 3"):
        read_text(tmp_path, 'x,notes,y\n0,",\n,",0\n')


@given(st.lists(NOTES, min_size=1, max_size=6), st.integers(0, 2))
def test_valid_csv_with_text_notes_round_trips(tmp_path_factory, notes, notes_index):
    rows = [["x", "y"], *([str(i), str(2 * i)] for i in range(len(notes)))]
    for row, note in zip(rows, ["notes", *notes], strict=True):
        row.insert(notes_index, note)
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(rows)
    table = read_text(tmp_path_factory.mktemp("csv"), stream.getvalue())
    assert table.get_text("y").to_list() == [str(2 * i) for i in range(len(notes))]


def test_header_cell_may_span_lines(tmp_path):
    table = read_text(tmp_path, 'x,y,"clay\n(%)",ph\n1,2,30,6\n')
    assert table.get_text("clay (%)").to_list() == ["30"]


def test_legend_keeps_the_codes_between_stray_quotes(tmp_path):
    path = UPath(tmp_path / "use.csv")
    path.write_text('code,label\n1,Crop\n2,"\n3,Bog\n4,"\n5,"Wood,\nmixed, old"\n')
    assert read_legend(path) == {1: "Crop", 2: "Crop", 3: "Bog", 4: "Bog", 5: "Wood, mixed, old"}
    path.write_text('1;Crop\n2;"Grass\n3;Bog\n4;Wood"\n')
    with pytest.raises(InputError, match=r"use\.csv, rows 2 to 4"):
        read_legend(path)
