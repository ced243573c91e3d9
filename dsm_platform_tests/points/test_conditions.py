"""`points.where` selects the intended rows, or raises an error that gives the remedy."""

import pytest
from upath import UPath

from dsm_platform.errors import InputError
from dsm_platform.points.surveys import Survey
from dsm_platform.region.inputs import Points

TABLE = """\
id;depth;zone;plot;ph;flag;soc;layer;day;analysed;valid;erosion;bulk density
001;5;1;1;5,5;bad;<0,1;0-5;31.12.2019;31.12.2019;true;none;1,0
002;15;2;2;6;;<0,1;5-15;1.1.2020;15.01.2021;false;rill;1,2
003;25;3;1;5;ok;<0,2;15-30;30.6.2020;02.02.2020;true;;1,4
004;100;;2;7;OK;9;30;1.1.2021;30.06.2018;;none;1,6
005;-9999;2;2;6,5;;12;60;;;false;sheet;
"""


def select_ids(directory, where):
    path = UPath(directory / "samples.csv")
    path.write_text(TABLE)
    survey = Survey(path, Points(path=str(path), id="id", date="day", where=where))
    return [int(text) for text in survey.get_text("id").filter(survey.evaluate_filter())]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("10 < depth < 30", [2, 3]),
        ("25 >= depth > 5", [2, 3]),
        ("not (10 < depth < 30)", [1, 4]),
        ("zone = 1 or (10 <= depth <= 20 and ph > 5)", [1, 2]),
        ("zone == plot == 2", [2, 5]),
        ("zone == 2 & ph > 6", [5]),
        ("zone == 1 | zone == 3", [1, 3]),
        ("depth < 30", [1, 2, 3]),
        ("depth < '30'", [1, 2, 3]),
        ("depth is null", [5]),
        ("ph > '5,5'", [2, 4, 5]),
        ("soc < 10", [1, 2, 3, 4]),
        ("id = '002'", [2]),
        ("id like '%3'", [3]),
        ("flag != 'bad'", [2, 3, 4, 5]),
        ("not flag = 'bad'", [2, 3, 4, 5]),
        ("flag not in ('bad', 'poor')", [2, 3, 4, 5]),
        ("flag not like 'b%'", [2, 3, 4, 5]),
        ("zone <> 2", [1, 3, 4]),
        ("flag = ''", [2, 5]),
        ("erosion = 'none'", [1, 4]),
        ("upper(flag) = 'OK'", [3, 4]),
        ("valid", [1, 3]),
        ("day <= 2020", [1, 2, 3]),
        ("day <= '2020'", [1, 2, 3]),
        ("day <= '2020-06'", [1, 2, 3]),
        ("day > 2020-01-01", [3, 4]),
        ("analysed >= '2020-01-01'", [2, 3]),
        ({"erosion": ["none"]}, [1, 4]),
        ({"ph": [5.5, 7]}, [1, 4]),
    ],
)
def test_condition_selects_the_intended_rows(tmp_path, where, expected):
    assert select_ids(tmp_path, where) == expected


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("depth between 10 and 30 and zone = 2", [2]),
        ("depth not between 10 and 30 and depth > 0", [1, 4]),
        ("zone in (1,3)", [1, 3]),
        ("ph in (5, 5)", [3]),
        ("(zone = 1) | (zone = 3)", [1, 3]),
        ("(depth + 5) / 2 = 10", [2]),
        ("abs(ph - 6) < 0.6 and depth > -1e1", [1, 2]),
        ('"Bulk Density" > 1.3', [3, 4]),
        ("zone > plot", [3]),
        ("flag != ''", [1, 3, 4]),
        ("flag is not null", [1, 3, 4]),
        ("depth != -9999", [1, 2, 3, 4]),
        ("depth = -9999", [5]),
        ("coalesce(flag, 'ok') = 'ok'", [2, 3, 4, 5]),
        ("length(erosion) = 5", [5]),
        ("layer = '0-5' or flag = 'this and that'", [1]),
        ("valid = 'true'", [1, 3]),
        ("case when zone = 1 and ph > 5 then 1 else 0 end = 1", [1]),
        ("day between '2020-01-01' and '2020-12-31'", [2, 3]),
        ("day like '2020%'", [2, 3]),
    ],
)
def test_standard_sql_semantics_are_preserved(tmp_path, where, expected):
    assert select_ids(tmp_path, where) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("zone = 1 or 2", r"2 is not true or false.*zone in \(1, 2\)"),
        ("flag = 'ok' or 'bad'", "'bad' is not true or false"),
        ("depth", "depth is not true or false"),
        ("zone = 1 or not depth", "depth is not true or false"),
        ("10 < depth > 30", "Join single comparisons"),
        ("zone = 1 || zone = 2", "Join single comparisons"),
        ("zone != 1 or zone != 2", "zone not in"),
        ("ph > 5,5", "decimals with a point"),
        ("ph in (5,5)", "could be one number or two"),
        ("depth < 30 mm", "Leave out units"),
        ("zone = 1 or flag = null", "is null"),
        ("depth > 10-30", "between 0 and 30"),
        ("layer < '30'", "row 2: '0-5' in column layer is not a number"),
        ("day > '1.1.2020'", "'2015-06-30'"),
        ("analysed > '1.1.2020'", "'2015-06-30'"),
    ],
)
def test_ambiguous_condition_is_rejected_with_a_remedy(tmp_path, where, message):
    with pytest.raises(InputError, match=message):
        select_ids(tmp_path, where)
