"""Cohorts from DataFrames, and flat tables."""

import numpy as np
import pandas as pd
import pytest

from ood_icu.data.cohort.cohort import Cohort, load_cohort, save_cohort
from ood_icu.data.table.source import Tables
from ood_icu.errors import UserError

STAYS = pd.DataFrame(
    {
        "stay_id": [3, 1, 2],
        "site": ["North", "north", "South"],
        "label": [True, False, True],
        "age": [300, 51, -4],
        "smoker": ["Yes", "YES", None],
        "nihss": [4, None, 17],
    }
)
ROWS = pd.DataFrame({"stay_id": [1.0, 2, 3, None], "hour": 0.5, "lactate": [1.5, 2, 9, 1]})
STATIC = ["age", "smoker", "nihss"]


def test_frames_give_what_their_files_give(tmp_path, monkeypatch, assert_same_cohort):
    monkeypatch.chdir(tmp_path)
    keys = {"static": STATIC, "hourly": ["lactate"], "hours": 72}
    cohort = Cohort.from_frames(STAYS.set_index("stay_id"), ROWS, **keys)
    assert not list(tmp_path.iterdir())
    STAYS.to_csv("stays.csv")
    ROWS.to_excel("measurements.xlsx")
    assert_same_cohort(cohort, Tables(tmp_path, **keys).read("mortality", {}))
    assert cohort.hours.shape == (3, 72, 1)
    assert cohort.hours[:, 0, 0].tolist() == [1.5, 2, 9]


def test_a_flat_table_needs_no_ids_and_its_text_is_a_category():
    cohort = Cohort.from_frames(STAYS.drop(columns="stay_id"), static=STATIC, outcome="stroke")
    assert (cohort.hours.shape, cohort.outcome) == ((3, 0, 0), "stroke")
    assert [feature.categorical for feature in cohort.static] == [False, True, False]
    np.testing.assert_equal(cohort.stays["age"].to_numpy(), [90, 51, np.nan])
    assert cohort.stays[["site", "smoker"]].nunique().tolist() == [2, 1]


def test_a_flat_table_is_read_stored_and_read_again(tmp_path, assert_same_cohort):
    STAYS.rename(columns={"label": "relapse"}).to_csv(tmp_path / "stays.csv")
    cohort = Tables(tmp_path, static=STATIC).read("relapse", {})
    (folder := tmp_path / "prepared").mkdir()
    save_cohort(cohort, folder)
    for again in load_cohort(folder), Tables(folder).read("relapse", {}):
        assert_same_cohort(again, cohort)
        assert again.outcome == "relapse"


def test_measurements_under_another_name_do_not_pass_for_none(tmp_path):
    STAYS.to_csv(tmp_path / "stays.csv")
    ROWS.to_csv(tmp_path / "vitals.csv")
    with pytest.raises(UserError, match=r"data\.measurements.*vitals\.csv.*data\.hourly=\[\]"):
        Tables(tmp_path).files()
    assert Tables(tmp_path, hourly=[]).read("mortality", {}).hourly == ()


@pytest.mark.parametrize(
    ("stays", "keys", "message"),
    [
        (STAYS.assign(label=[1, np.nan, 0]), {}, "`stays`, column 'label', row 1.*missing"),
        (STAYS.assign(label=[1, 0.5, 0]), {}, "'0.5' is not 0 or 1"),
        (STAYS.assign(stay_id=1), {}, "is a duplicate"),
        (STAYS.drop(columns="age"), {}, r"data\.static \(not used: nihss, smoker\)"),
        (STAYS, {"statics": STATIC}, "Did you mean static"),
        (STAYS, {"site": "hospital"}, 'columns={"site"'),
        (STAYS, {"hourly": ["lactate"]}, "needs a table of measurements"),
        (STAYS, {"task": "nihss", "static": STATIC}, "reads the label"),
        (STAYS.to_numpy(), {}, "must be a table of pandas"),
    ],
)
def test_frames_are_checked_as_files_are(stays, keys, message):
    with pytest.raises(UserError, match=message):
        Cohort.from_frames(stays, **keys)


def test_outcomes_that_are_in_neither_list_are_unknown(dropped):
    stays = STAYS.assign(label=["Expired", "ALIVE", None])
    cohort = Cohort.from_frames(stays, event=["expired"], non_event=["alive"])
    assert (list(cohort.labels), dropped(cohort)["Known outcome"]) == ([0, 1], 1)
