import json
import stat

import pandas as pd
import pytest

from ood_icu.errors import UserError
from ood_icu.results.result import Result
from ood_icu.store.contents import Section

TABLE = pd.DataFrame({"site": ["=1+1", "@x", "007"], "p_rank": [-0.5, 1.0, None]})
RESULT = Result.of("train", {"seed": 0}, {}).add(Section({"stays": 3}, {"t": TABLE}))


def interrupt(folder):
    raise KeyboardInterrupt


def test_formulas_stay_text_in_csv_and_exact_in_the_folder(tmp_path):
    assert RESULT.save(tmp_path).path == tmp_path
    assert (tmp_path / "t.csv").read_text() == "site,p_rank\n'=1+1,-0.5\n'@x,1.0\n007,\n"
    opened = Result.open(tmp_path)
    pd.testing.assert_frame_equal(opened.table("t"), TABLE)
    assert (opened.facts["stays"], opened.table("other")) == (3, None)


def test_stays_are_kept_apart_from_tables_and_from_other_users(tmp_path):
    RESULT.with_predictions(stays=TABLE).save(tmp_path)
    assert list(Result.open(tmp_path).tables) == ["t"]
    assert stat.S_IMODE((tmp_path / "stays.parquet").stat().st_mode) == 0o600


def test_an_interrupted_save_is_unfinished_unless_the_folder_was_finished_before(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        RESULT.with_attachment(interrupt).save(tmp_path)
    with pytest.raises(UserError, match="did not finish"):
        Result.open(tmp_path)
    RESULT.save(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        RESULT.with_attachment(interrupt).save(tmp_path)
    assert Result.open(tmp_path).facts["finished"]


def test_another_runs_folder_is_refused(tmp_path):
    RESULT.save(tmp_path)
    with pytest.raises(UserError, match="different seed"):
        RESULT.add(config={"seed": 1}).save(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("run.json", '{"format_version": 2, "fini', "run.json is damaged"),
        ("run.json", "[]", "run.json is damaged"),
        ("run.json", '{"format_version": 2, "finished": true}', "lacks 'command'"),
        ("run.json", json.dumps({"format_version": 99}), "Upgrade"),
        ("tables/t.parquet", "", "t.parquet is damaged"),
        ("tables/t.parquet", None, "t.parquet is missing"),
    ],
)
def test_folders_that_cannot_be_opened_say_why(tmp_path, file, content, message):
    RESULT.save(tmp_path)
    (tmp_path / file).unlink()
    if content is not None:
        (tmp_path / file).write_text(content)
    with pytest.raises(UserError, match=message):
        Result.open(tmp_path)
