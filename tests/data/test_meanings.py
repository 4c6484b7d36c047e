"""A score, an outcome or a date is taken for what its author meant, or refused."""

from importlib import resources

import numpy as np
import pandas as pd
import pytest
import yaml

from ood_icu import Cohort, UserError
from ood_icu.config import PredictionOptions
from ood_icu.data.cohort.cohort import load_cohort, save_cohort
from ood_icu.data.predictions.reader import read_predictions
from ood_icu.data.sample import sample_tables
from ood_icu.data.table.source import Tables
from ood_icu.store.files import as_json
from tests.data.test_who_is_who import audit, draw

STAYS = draw(3000)
DAYS = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(STAYS.index * 7 % 730, "D"))
DATED = {"columns": {"time": "day"}}


@pytest.mark.parametrize("stray", [1.01, -0.2, 37.5])
def test_one_stray_does_not_turn_risks_into_points(stray):
    with pytest.raises(UserError, match=f"row 5: '{stray}' is no probability"):
        audit(STAYS.assign(score=STAYS["score"].mask(STAYS.index == 5, stray)))


@pytest.mark.parametrize("digits", [0, 1])
def test_scores_that_could_be_percentages_need_a_scale(digits):
    frame = STAYS.assign(score=(100 * STAYS["score"]).round(digits))
    with pytest.raises(UserError, match="scale=percent or scale=points"):
        audit(frame)
    risks = audit(frame, scale="percent").stays["score"]
    assert risks.tolist() == STAYS["score"].round(digits + 2).tolist()


def test_fractions_are_not_divided_by_a_hundred_and_a_rival_may_be_points():
    with pytest.raises(UserError, match="every score is a fraction"):
        audit(STAYS, scale="percent")
    read = audit(STAYS.assign(old=STAYS.index % 40), columns={"score": ["score", "old"]})
    assert read.rivals["old"].max() == 39


@pytest.mark.parametrize(
    "store",
    [np.float32, lambda x: np.float32(x).astype(float), lambda x: np.float32(x).astype(str)],
)
@pytest.mark.parametrize("digits", [2, 15])
def test_a_float32_score_still_equals_the_threshold(store, digits):
    scores = np.r_[0.08, STAYS["score"][1:].round(digits)]
    read = audit(STAYS.assign(score=store(scores))).stays["score"]
    assert ((read >= 0.08) == (scores >= 0.08)).all()


def arriving(rows):
    """Deaths are known at once, and survival after 80 days."""
    is_open = rows & (STAYS["label"] == 0) & (DAYS.max() - pd.Timedelta(days=80) < DAYS)
    return STAYS.assign(label=STAYS["label"].mask(is_open), day=DAYS)


@pytest.mark.parametrize("late", ["ABCD", "B"])
def test_months_whose_outcomes_are_still_arriving_are_left_out(late):
    is_late = STAYS["site"].isin(list(late))
    frame, finished = arriving(is_late), STAYS[~is_late | (DAYS < "2024-10")]
    read = audit(frame, **DATED)
    assert read.stays["score"].tolist() == finished["score"].tolist()
    assert "still arriving from 2024-10" in " ".join(read.record.sentences())
    with pytest.raises(UserError, match=r"columns\.time=day"):
        audit(frame)

    keys = {"static": ["score"], "event": [1], "non_event": [0]}
    assert len(Cohort.from_frames(frame, columns={"date": "day"}, **keys)) == len(finished)
    with pytest.raises(UserError, match=r"data\.columns\.date=day"):
        Cohort.from_frames(frame, **keys)


@pytest.mark.parametrize(
    "blank",
    [
        STAYS.index % 9 == 0,
        DAYS.between("2024-05-01", "2024-07-31"),
        (STAYS["site"] == "A") & (STAYS.index % 3 == 0),
    ],
    ids=["anywhere", "an outage", "a site that joined late"],
)
def test_other_blanks_leave_out_only_themselves(blank):
    frame = STAYS.assign(label=STAYS["label"].mask(blank), day=DAYS)
    frame = frame[(frame["site"] != "A") | (DAYS > "2024-06")]
    assert len(audit(frame, **DATED).stays) == frame["label"].count()


@pytest.mark.parametrize("kind", [str, "datetime64[s]"])
@pytest.mark.parametrize(
    ("day", "rows"),
    [("1900-01-01", 3), ("9999-12-31", 900), ("1970-01-01", 900), ("2013-05-01", 1)],
)
def test_a_placeholder_date_is_refused_until_it_is_listed(day, rows, kind):
    frame = STAYS.assign(day=DAYS.astype(str).mask(STAYS.index < rows, day).astype(kind))
    with pytest.raises(UserError, match=rf"missing=\[{day}\]"):
        audit(frame, **DATED)
    read = audit(frame, missing=[day], **DATED).stays["time"]
    assert (read.isna().sum(), read[rows:].tolist()) == (rows, DAYS[rows:].tolist())


def test_an_older_cohort_is_no_placeholder():
    days = DAYS.mask(STAYS.index < 300, pd.Timestamp("2009-06-01"))
    assert audit(STAYS.assign(day=days), **DATED).stays["time"].tolist() == days.tolist()


@pytest.mark.parametrize(
    ("day", "keys"),
    [
        ("2024-03-01T00:30:00+02:00", {}),
        (pd.Timestamp("2024-03-01 00:30", tz="Asia/Tokyo"), {}),
        ("01/03/2024 00:30 +0200", {"time_format": "%d/%m/%Y %H:%M %z"}),
    ],
)
def test_a_date_with_an_offset_stays_in_its_month(day, keys):
    read = audit(STAYS.assign(day=day), **DATED, **keys)
    assert set(read.stays["time"]) == {pd.Timestamp("2024-03-01 00:30")}


@pytest.mark.parametrize(
    "way", ["%d%b%Y", "%d%b%Y:%H:%M:%S", "%d%b%Y %H:%M", "%d-%b-%y", "%m/%d/%Y %I:%M:%S %p"]
)
def test_dates_as_sas_stata_oracle_and_excel_spell_them(way):
    times = DAYS + pd.Timedelta("20:24:00") if "%M" in way else DAYS
    frame = STAYS.assign(day=times.dt.strftime(way).str.upper())
    assert audit(frame, **DATED).stays["time"].tolist() == times.tolist()


def test_excels_serial_numbers_are_named_and_then_read():
    frame = STAYS.assign(day=44927 + (DAYS - DAYS.min()).dt.days)
    with pytest.raises(UserError, match=r"Excel's serial numbers.*time_format=excel"):
        audit(frame, **DATED)
    assert audit(frame, time_format="excel", **DATED).stays["time"].tolist() == DAYS.tolist()


@pytest.mark.parametrize(
    "read",
    [
        lambda frame, **keys: audit(frame, **keys).stays,
        lambda frame, **keys: Cohort.from_frames(frame, static=["score"], **keys),
    ],
)
def test_a_run_that_drops_most_rows_stops_unless_asked(read):
    frame, keys = STAYS.assign(label=STAYS.index % 50), {"event": [1, 2], "non_event": [3]}
    with pytest.raises(UserError, match=r"2,820 of 3,000 rows.*max_dropped=1"):
        read(frame, **keys)
    assert len(read(frame, max_dropped=1, **keys)) == 180


def test_the_stroke_trials_codes_belong_to_its_default_task_alone(tmp_path):
    config = yaml.safe_load((resources.files("ood_icu.conf") / "data/ist.yaml").read_bytes())
    frame = STAYS.assign(OCCODE=STAYS.index % 5, DIED=STAYS["label"], TD=STAYS.index % 99)
    frame.to_csv(tmp_path / "trial.csv")
    keys = {key: config.get(key, []) for key in ("event", "non_event")}
    keys |= {"stays": tmp_path / "trial.csv", "static": ["score"], "tasks": config["data"]["tasks"]}
    assert np.bincount(Tables(**keys).read(config["task"], {}).labels).tolist() == [1200, 1200]
    assert Tables(**keys).read("DIED", {}).labels.tolist() == STAYS["label"].tolist()
    with pytest.raises(UserError, match=r"'TD'.*is not 0 or 1"):
        Tables(**keys).read("TD", {})


@pytest.mark.parametrize("share", [1, 0.3])
def test_a_site_that_writes_zero_for_not_measured_is_refused(share):
    values = np.random.default_rng(0).normal(240, 45, 3000).round()
    is_zero = (STAYS["site"] == "C") & (STAYS.index < 3000 * share)
    frame = STAYS.assign(chol=np.where(is_zero, 0, values), dose=values * (STAYS.index % 3))
    with pytest.raises(UserError, match=r"site C have a chol of 0.*data.drop=\[\[chol,C\]\]"):
        Cohort.from_frames(frame, static=["chol"])
    cohort = Cohort.from_frames(frame, static=["chol", "dose"], drop=[["chol", "C"]])
    assert (cohort.stays["chol"].count(), cohort.stays["dose"].min()) == (2250, 0)


def test_an_audit_says_what_it_read():
    frame = STAYS.assign(mrn=STAYS.index // 8 * 4 + STAYS.index % 4, day=DAYS, note="Mrs Jansen")
    frame = frame.assign(label=np.where(frame["label"], "Yes", "No"), score=100 * frame["score"])
    record = audit(frame, scale="percent", **DATED).record
    assert type(record).from_json(as_json(record)) == record
    assert record.sentences() == [
        "Read 3,000 rows: 3,000 stays of 1,500 patients at 4 sites.",
        "Sites are in 'site'. Patients are in 'mrn'.",
        "The event is yes in 'label'. The scores in 'score' are risks in percent.",
        "The dates run from 2023-01 to 2024-12.",
        "Columns not read: note.",
    ]


def test_a_stored_cohort_says_what_it_read(tmp_path):
    frame = STAYS.assign(label=STAYS.index % 3, note="Mrs Jansen")
    save_cohort(Cohort.from_frames(frame, static=["score"], event=[2], non_event=[1]), tmp_path)
    assert load_cohort(tmp_path).record.sentences() == [
        "Read 3,000 rows: 2,000 stays of 2,000 patients at 4 sites.",
        "Sites are in 'site'. Each row counts as another patient.",
        "The event is 2 in 'label'.",
        "Columns not read: note.",
    ]


def test_the_record_of_predictions_with_follow_up_can_be_put_in_words():
    options = PredictionOptions(horizon=28, competing=[2], columns={"follow_up": "days"})
    followed = sample_tables()["followed"]
    lost = ((followed["label"] == 0) & (followed["days"] < 28)).sum()
    sentences = read_predictions(followed, options).record.sentences()
    assert f"Lost before the horizon: {lost:,} patients." in " ".join(sentences)
