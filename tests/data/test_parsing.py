import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_icu.config import ParseOptions
from ood_icu.data.reading import delimited
from ood_icu.data.reading.formats import Frame
from ood_icu.data.reading.input_table import parse_numbers
from ood_icu.data.reading.outcomes import Outcomes
from ood_icu.data.reading.scan import read_table
from ood_icu.data.reading.times import read_seconds, read_timestamps
from ood_icu.errors import UserError

CLEAN = "site,label,score\n007,1,0.5\nNA,0,0.125\n#3,0,1\nHôpital Nord,1,0.75\n"
VALUES = ["007", "NA", "#3", "Hôpital Nord"], [1, 0, 0, 1], [0.5, 0.125, 1, 0.75]
SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "letter case": CLEAN.replace("site,label,score", "SITE,Label, Score "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Export, by site\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "booleans": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
    "no last newline": CLEAN.strip(),
    "bare CR": CLEAN.replace("\n", "\r"),
    "yes and no": CLEAN.replace(",1,", ",Yes,").replace(",0,", ",no,"),
    "PostgreSQL": CLEAN.replace(",1,", ",t,").replace(",0,", ",f,"),
    "psql": CLEAN.replace(",", " | ").replace("score\n", "score\n---+---+---\n") + "(4 rows)\n",
    "sqlcmd": CLEAN.replace("score\n", "score\n----,-----,-----\n") + "\n(4 rows affected)\n",
    "rows that end in a separator": CLEAN.replace("\n", ",\n").replace("score,", "score"),
    "R's write.table": '"site" "label" "score"\n"1" "007" 1 0.5\n"2" "NA" 0 0.125\n'
    '"3" "#3" 0 1\n"4" "Hôpital Nord" 1 0.75\n',
}


def read(path, **keys):
    table = read_table(path, ["site", "label", "score"], ["patient"], ParseOptions(**keys))
    assert "patient" not in table
    return (
        list(table.text("site")),
        list(Outcomes(table, "label").known_labels()),
        list(table.numbers("score")),
    )


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_values(tmp_path, way):
    (tmp_path / "t.csv").write_bytes(SAVED_AS[way].encode())
    assert read(tmp_path / "t.csv") == VALUES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_once_it_is_named(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes(CLEAN.encode(encoding))
    assert read(tmp_path / "t.csv", encoding=encoding) == VALUES


def test_the_encoding_must_fit_the_columns_that_are_not_read(tmp_path):
    (tmp_path / "t.csv").write_bytes("site,label,score,note\na,1,0.5,décès\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"not UTF-8.*encoding=cp1252"):
        read(tmp_path / "t.csv")
    assert read(tmp_path / "t.csv", encoding="cp1252") == (["a"], [1], [0.5])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2)),
        ("t.dta", lambda frame, path: frame.to_stata(path, version=118)),
        ("t.sav", pyreadstat.write_sav),
        ("t.xpt", pyreadstat.write_xport),
    ],
)
def test_spreadsheets_and_statistical_packages(tmp_path, name, write):
    write(pd.DataFrame(dict(zip(("site", "label", "score"), VALUES, strict=True))), tmp_path / name)
    assert read(tmp_path / name) == VALUES
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:100])
    with pytest.raises(UserError, match="truncated or corrupt"):
        read(tmp_path / name)


def test_value_labels_name_sites_and_outcomes(tmp_path):
    frame = pd.DataFrame({"site": [1, 2], "label": [2, 1], "score": [0.5, 0.25]})
    words = {"site": {1: "North", 2: "South"}, "label": {1: "Yes", 2: "No"}}
    pyreadstat.write_sav(frame, tmp_path / "t.sav", variable_value_labels=words)
    assert read(tmp_path / "t.sav") == (["North", "South"], [0, 1], [0.5, 0.25])


def test_rows_keep_their_numbers_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 30)
    (tmp_path / "t.csv").write_text(CLEAN + " \n\na,1,0.5\n" * 10 + "a,1,high\n")
    with pytest.raises(UserError, match="row 36: 'high'"):
        read(tmp_path / "t.csv")


def column(*values, **keys):
    frame = pd.DataFrame({"x": values, "row": range(len(values))})
    return read_table(Frame(frame, "frame"), ["x", "row"], reading=ParseOptions(**keys))


def test_ids_that_passed_through_a_float_are_whole_again():
    ids = column("73.0", "73", "1e+05", "007", "7", "1.1", "1.10", "1E5").text("x")
    assert list(ids) == ["73", "73", "100000", "007", "7", "1.1", "1.10", "1E5"]


def test_limits_percentages_and_placeholders():
    numbers = column("<0.01", ">= 600", "16.6%", "-1.0", "?", "TRUE", "x", missing=[-1, "?"])
    numbers = numbers.readings("x")
    np.testing.assert_equal(numbers.values, [0.01, 600, 16.6, np.nan, np.nan, 1, np.nan])
    assert list(np.flatnonzero(numbers.censored)) == [0, 1]
    assert list(np.flatnonzero(numbers.unreadable)) == [6]


@pytest.mark.parametrize(
    "spelled",
    [
        "2024-03-14 14:30:00 UTC",
        "2024-03-14 14:30:00.000+00",
        "20240314T153000+0100",
        "20240314T143000Z",
    ],
)
def test_every_spelling_of_a_zone_is_seen(spelled):
    times = read_timestamps(column(spelled, "NA", "NaT"), "x")
    np.testing.assert_equal(times, ([1710426600, np.nan, np.nan], True))


@pytest.mark.parametrize("spelled", ["14/03/2024 14:30", "3/14/2024 14:30", "14 Mar 2024 14:30"])
def test_a_date_that_can_be_read_in_one_way_only_needs_no_format(spelled):
    np.testing.assert_equal(read_timestamps(column(spelled), "x"), ([1710426600], False))


def test_r_writes_midnight_as_a_date_alone():
    times = read_timestamps(column("2024-03-14", "2024-03-14 01:00", "2024-03-14 02:00"), "x")
    assert list(np.diff(times.seconds)) == [3600, 3600]
    with pytest.raises(UserError, match="is not a date and time"):
        read_timestamps(column("2024-03-14", "2024-03-15", "2024-03-14 02:00"), "x")


def test_lengths_of_time_as_pandas_and_postgresql_write_them():
    spelled = "0 days 01:30:00", "1 day 00:00:10", "26:30", "-1 days +23:00:00", "2 days", "NULL"
    seconds = read_seconds(column(*spelled), "x", None)
    np.testing.assert_equal(seconds, [5400, 86410, 95400, -3600, 172800, np.nan])


def test_parquet_types_become_text_labels_and_numbers(tmp_path):
    frame = pd.DataFrame({"Site": [12345678901234.0, 2], "label": [True, False], "score": [1, 0]})
    frame.to_parquet(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == (["12345678901234", "2"], [1, 0], [1, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\n \na,1,0.5,9\n", "row 8: too many fields"),
        (CLEAN + "a,1\n", "row 6: too few fields"),
        (CLEAN + "\n \na,2,0.5\n", "'label', row 8: '2' is not 0 or 1"),
        (CLEAN + "a,1,\n", "'score', row 6: the value is missing"),
        (CLEAN + "a,1,NaN\n", "'score', row 6: the value is missing"),
        (CLEAN + "a,1,high\n", "'high' is not a number"),
        (CLEAN + "a,1,1e999\n", "'1e999' is not a number"),
        (CLEAN + ",1,0.5\n", "'site', row 6: the value is missing"),
        (CLEAN + 'a,1,"1,234"\n', "'1,234' could hold a decimal mark"),
        (CLEAN.replace("score", "risk"), "no column 'score'. Its columns are: site, label, risk"),
        ("site,label,score,Score\na,1,1,1\n", "two columns named 'Score'"),
        ('site,label,score,note\na,1,1,"x\nb,0,0,y\n', "a quote in column 'note'"),
        ("site,label,score\n", "no rows"),
        ("site,label,score\n1,0,0,5\n2,1,0,7\n3,1,0,7\n", "row 2: too many fields"),
        (CLEAN + "NULL,1,0.5\n", "'site', row 6: the value is missing"),
        ("site,label,score", "no rows"),
        ("", "no column 'site'"),
        (CLEAN.encode("latin-1"), "not UTF-8.*encoding=cp1252"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("site,label,score\na,1,1\nZürich,1\n".encode("latin-1"), "not UTF-8"),
        (b"PAR1 and no more", "is truncated or corrupt"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read(tmp_path / "t.csv")


def test_gzip_is_read_whole_or_refused(tmp_path):
    path, packed = tmp_path / "t.csv.gz", gzip.compress(CLEAN.encode())
    path.write_bytes(packed)
    assert len(read(path)[0]) == 4
    for damaged in packed[:-10], packed[:-8] + bytes(4) + packed[-4:]:
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="is truncated or corrupt"):
            read(path)


@pytest.mark.parametrize(
    ("column", "neighbour", "first"),
    [
        (["7,401", "7,35"], [], 7.401),
        (["7,401"], ["36,6"], 7.401),
        (["7.401"], [], 7.401),
        (["1,234.5"], [], 1234.5),
        (["1.234,5"], [], 1234.5),
        (["1 234"], [], 1234),
        (["90+"], [], 90),
        (["\uff17\uff0e\uff14"], [], 7.4),
        (["\N{MINUS SIGN}1,5e-2"], [], -0.015),
        (["7,401"], [], None),
        (["1.234", "0,5"], [], None),
        (["1.234"], ["0,5"], None),
    ],
)
def test_a_mark_before_three_digits_needs_evidence(column, neighbour, first):
    parsed = parse_numbers(pd.Series(column), [pd.Series(neighbour, dtype="str")])
    assert parsed.ambiguous[0] == (first is None)
    np.testing.assert_equal(parsed.values[0], np.nan if first is None else first)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from(".,"))
def test_numbers_read_back_exactly(values, mark):
    text = pd.Series([repr(value).replace(".", mark) for value in [*values, 0.5]])
    assert list(parse_numbers(text).values) == [*values, 0.5]
