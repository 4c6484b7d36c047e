import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_icu.data.numerals import parse_numbers
from ood_icu.data.tabular import read_table
from ood_icu.errors import UserError

CLEAN = "site,label,score\n007,1,0.5\nNA,0,0.125\n#3,0,1\nHôpital Nord,1,0.75\n"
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
}


def read(path):
    table = read_table(path, ["site", "label", "score"], ["patient"])
    assert "patient" not in table
    return list(table.text("site")), list(table.labels("label")), list(table.numbers("score"))


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_values(tmp_path, way):
    (tmp_path / "t.csv").write_bytes(SAVED_AS[way].encode())
    assert read(tmp_path / "t.csv") == (
        ["007", "NA", "#3", "Hôpital Nord"],
        [1, 0, 0, 1],
        [0.5, 0.125, 1, 0.75],
    )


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
        ("site,label,score", "no rows"),
        ("", "no column 'site'"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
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
