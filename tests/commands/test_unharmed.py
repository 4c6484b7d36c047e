"""`correct` adds one column, changes nothing else, and takes only the scores that it is for."""

import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from benchmarks.simulated.sites import odds_times, simulate
from ood_icu import Result, UserError, validate
from ood_icu.workflows.correct import correct

STAYS = simulate(0, odds_times(3), each=1, sizes=np.full(2, 3000)).predictions()
CELL = st.one_of(
    st.sampled_from(
        ["", "-.53", "-1e-05", "+2", "007", "=1+1", " a ", 'say "no"', "a;b,c", "x\ny"]
    ),
    st.text(
        st.characters(min_codepoint=32, max_codepoint=0x24F, exclude_categories=["Cc"]), max_size=6
    ),
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return validate(STAYS).save(tmp_path_factory.mktemp("run"), report=False)


def corrected(path, run, **keys):
    return next(correct(path, run.path, path.parent / "out", **keys).path.glob("predictions.*"))


@pytest.mark.slow
@settings(max_examples=30)
@given(
    cells=st.lists(st.tuples(CELL, CELL, st.sampled_from(["0.2", "0.031", ""])), max_size=6),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from([[], [["Scores for March"], []]]),
)
def test_a_csv_comes_back_as_it_was(run, cells, separator, line_end, encoding, title):
    mark = "," if separator == ";" else "."
    rows = [
        [a, "site_0000", score.replace(".", mark), b] for a, b, score in [("1", "", "0.5"), *cells]
    ]
    rows = [["", "site", "score", "note"], *rows, ["left over", "", "", ""]]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows(title + rows)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "new.csv")
        path.write_bytes(text.getvalue().encode(encoding))
        keys = {"encoding": encoding} if encoding == "utf-16" else {}
        written = corrected(path, run, **keys).read_bytes().decode(encoding)
    returned = list(csv.reader(io.StringIO(written, newline=""), delimiter=separator))
    assert returned[: len(title)] == title
    assert [row[:-1] for row in returned[len(title) :]] == rows
    assert written.count("\r") == text.getvalue().count("\r")
    header, *body = returned[len(title) :]
    assert header[-1] == "corrected_score"
    line = run.findings.decisions.sites["site_0000"].correction
    for *_, score, _, new in body:
        expected = score and repr(float(line.apply(float(score.replace(mark, ".")))))
        assert new == expected.replace(".", mark)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_carriage_return_in_a_note_moves_no_score_to_another_row(run, tmp_path, encoding):
    (tmp_path / "new.csv").write_bytes(b'site,score,note\nsite_0001,0.1,"a\rb"\nsite_0001,0.2,c\n')
    written = pd.read_csv(corrected(tmp_path / "new.csv", run, encoding=encoding))
    assert written["corrected_score"].tolist() == [0.1, 0.2]


def test_line_ends_that_windows_doubled_are_kept(run, tmp_path):
    (tmp_path / "new.csv").write_bytes(b"site,score\r\r\nsite_0001,0.1\r\r\nsite_0001,0.2\r\r\n")
    assert corrected(tmp_path / "new.csv", run).read_bytes() == (
        b"site,score,corrected_score\r\r\nsite_0001,0.1,0.1\r\r\nsite_0001,0.2,0.2\r\r\n"
    )


def test_parquet_keeps_its_types_and_its_long_ids(run, tmp_path):
    columns = {
        "id": pa.array([2**62 + 1, 2**62 + 2, None, 4]),
        "site": pa.array(["site_0000", "site_0001", None, "new"]).dictionary_encode(),
        "score": pa.array([0.2, 0.2, None, 0.2], pa.float32()),
        "at": pa.array([1, 2, 3, None], pa.timestamp("ms", "Europe/Rome")),
        "codes": pa.array([[1], [], None, [2, 3]]),
    }
    pq.write_table(pa.table(columns, metadata={"made by": "ward"}), tmp_path / "new.parquet")
    returned = pq.read_table(corrected(tmp_path / "new.parquet", run))
    original = pq.read_table(tmp_path / "new.parquet")
    assert returned.drop_columns("corrected_score").equals(original, check_metadata=True)
    assert returned["corrected_score"].to_pylist()[:3] == [pytest.approx(0.08, abs=0.02), 0.2, None]


def test_a_workbook_keeps_every_column_and_its_text_stays_text(run, tmp_path):
    rows = [["", "site", "score", "be", "note"], ["a", "site_0001", 0.2, "-.53", "@SUM(A1)"]]
    pd.DataFrame(rows).to_excel(tmp_path / "new.xlsx", header=False, index=False)
    assert corrected(tmp_path / "new.xlsx", run).read_text().splitlines() == [
        ",site,score,be,note,corrected_score",
        "a,site_0001,0.2,-.53,'@SUM(A1),0.2",
    ]


RIVALS = STAYS.assign(old=STAYS["score"] ** 2)
ALONE = STAYS[STAYS["site"] == "site_0000"].drop(columns="site")


@pytest.mark.parametrize(
    ("stays", "learnt_with", "new", "keys", "message"),
    [
        (STAYS, {}, STAYS.assign(corrected_score=0.1), {}, "already has"),
        (
            STAYS.assign(score=logit(STAYS["score"])),
            {"scale": "logit"},
            STAYS[:2],
            {},
            "scale=logit",
        ),
        (RIVALS, {"score": ["score", "old"]}, RIVALS, {"score": "old"}, "another score"),
        (ALONE, {}, STAYS.rename(columns={"site": "hospital"}), {}, "several sites"),
        (ALONE, {"site": None}, STAYS, {}, "several sites"),
    ],
)
def test_scores_that_the_run_was_not_made_for_are_refused(stays, learnt_with, new, keys, message):
    with pytest.raises(UserError, match=message):
        validate(stays, **learnt_with).correct(new, **keys)


def test_the_user_can_say_that_all_rows_are_the_one_sites():
    returned = validate(ALONE).correct(STAYS.rename(columns={"site": "hospital"}), site=None)
    assert (returned["corrected_score"] < returned["score"]).all()


def test_a_run_that_stops_while_it_draws_is_not_finished(tmp_path, monkeypatch):
    def killed(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("ood_icu.reporting.export.write_report", killed)
    with pytest.raises(KeyboardInterrupt):
        validate(STAYS).save(tmp_path)
    with pytest.raises(UserError, match="did not finish"):
        Result.open(tmp_path)
