"""Users' tables that would give a wrong result in silence, and the cures that the messages name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.errors import UserError

HOURLY = ["heart_rate", "glucose", "creatinine"]


@pytest.fixture
def tables():
    """Pure noise at three sites, charted every third hour."""
    rng = np.random.default_rng(0)
    stays = pd.DataFrame({"stay_id": range(300), "site": np.repeat(["A", "B", "St Olav"], 100)})
    stays["label"] = 1 * (rng.random(300) < 0.2)
    stays["weight"] = rng.normal(80, 16, 300).round()
    rows = stays[["stay_id", "site", "label"]].merge(
        pd.Series(range(0, 48, 3), name="hour"), "cross"
    )
    rows["heart_rate"] = rng.normal(85, 12, len(rows)).round()
    rows["glucose"] = rng.lognormal(4.9, 0.25, len(rows)).round()
    rows["creatinine"] = rng.lognormal(0, 0.5, 300).round(2)[rows["stay_id"]]
    return stays, rows


def read(stays, rows, **keys):
    return Cohort.from_frames(stays, rows, **{"hourly": HOURLY} | keys)


def scaled(table, column, factor):
    return table.assign(**{column: table[column] * np.where(table["site"] == "St Olav", factor, 1)})


@pytest.mark.parametrize(
    ("feature", "factor"), [("glucose", 1 / 18), ("creatinine", 88.4), ("weight", 2.2046)]
)
def test_one_site_in_another_unit(tables, feature, factor):
    odd = [scaled(table, feature, factor) if feature in table else table for table in tables]
    with pytest.raises(UserError, match=rf"{feature}.*St Olav.*\[\[{feature},'St Olav',FACTOR"):
        read(*odd)
    converted, clean = read(*odd, convert=[[feature, "St Olav", 1 / factor]]), read(*tables)
    np.testing.assert_allclose(converted.stay_means(), clean.stay_means(), rtol=1e-6)
    measured = read(*odd, drop=[[feature, "St Olav"]]).coverage().set_index(["feature", "site"])
    assert measured.loc[feature, "measured"].round(1).tolist() == [1, 1, 0]
    assert len(read(*odd, accept=[feature])) == 300


def test_every_wrong_feature_is_named_at_once(tables):
    with pytest.raises(UserError, match=r"(?s)weight.*glucose"):
        read(scaled(tables[0], "weight", 2.2), scaled(tables[1], "glucose", 1 / 18))


def test_a_site_that_is_truly_different_is_read(tables):
    rows = scaled(scaled(scaled(tables[1], "creatinine", 3), "heart_rate", 1.5), "glucose", 2)
    assert len(read(scaled(tables[0], "weight", 1.4), rows)) == 300


@pytest.mark.parametrize("placeholder", [-1, 9999])
def test_a_spike_of_placeholders_is_named(tables, placeholder):
    stays, rows = tables
    absent = rows.index % 7 == 0
    odd = rows.assign(creatinine=rows["creatinine"].mask(absent, placeholder))
    with pytest.raises(UserError, match=rf"'creatinine' are {placeholder}.*missing="):
        read(stays, odd)
    clean = read(stays, rows.assign(creatinine=rows["creatinine"].mask(absent)))
    np.testing.assert_array_equal(read(stays, odd, missing=[placeholder]).hours, clean.hours)


def test_minus_one_on_a_scale_is_a_value(tables):
    rows = tables[1].assign(rass=tables[1].index % 7 - 4, trend=tables[1].index % 3 - 1)
    assert (read(tables[0], rows, hourly=["rass", "trend"]).hours == -1).any((0, 1)).all()


def test_minutes_in_the_hour_column(tables):
    stays, rows = tables
    odd = rows.assign(hour=60 * rows["hour"])
    with pytest.raises(UserError, match=r"94% of the rows.*data\.time_unit=minutes"):
        read(stays, odd)
    np.testing.assert_array_equal(read(stays, odd, time_unit="minutes").hours, read(*tables).hours)
    assert read(stays, rows, hours=2).hours.shape[1] == 2


@pytest.fixture
def cut_short(tables):
    """Most deaths, and a few others, end before hour 48."""
    stays, rows = tables
    rng = np.random.default_rng(1)
    is_short = rng.random(300) < np.where(stays["label"], 0.8, 0.05)
    stays = stays.assign(left=np.where(is_short, rng.uniform(4, 44, 300), 90))
    return stays, rows[rows["hour"] < stays["left"].to_numpy()[rows["stay_id"]]]


def test_an_end_of_charting_that_gives_the_outcome_away_is_refused(cut_short):
    stays, rows = cut_short
    auroc = roc_auc_score(stays["label"], -rows.groupby("stay_id")["hour"].max())
    cures = r"data\.columns\.discharge.*data\.hours.*data\.short_stays=drop"
    with pytest.raises(UserError, match=rf"AUROC {auroc:.2f}.*{cures}"):
        read(stays, rows)
    assert len(read(stays, rows, short_stays="keep")) == len(read(stays, rows, hours=4)) == 300


@pytest.mark.parametrize("keys", [{"columns": {"discharge": "left"}}, {"short_stays": "drop"}])
def test_short_stays_are_dropped_and_counted(cut_short, dropped, keys):
    stays, rows = cut_short
    cohort, whole = read(stays, rows, **keys), stays.loc[stays["left"] >= 48, "stay_id"]
    assert sorted(cohort.stays["stay_id"].astype(int)) == list(whole)
    assert 300 - len(whole) in dropped(cohort).values()


def test_discharge_as_a_date(cut_short):
    stays, rows = cut_short
    start = pd.Timestamp("2024-03-01 07:00")
    stays = stays.assign(start=start, left=start + pd.to_timedelta(stays["left"], unit="h"))
    rows = rows.assign(hour=start + pd.to_timedelta(rows["hour"], unit="h"))
    cohort = read(stays, rows, columns={"admission": "start", "discharge": "left"})
    assert len(cohort) == (cut_short[0]["left"] >= 48).sum()


def test_a_site_that_charts_less_and_loses_more_is_no_leak(tables):
    stays, rows = tables
    stays.loc[200:280, "label"] = 1
    assert len(read(stays, rows[(rows["site"] != "St Olav") | (rows["hour"] < 30)])) == 300


def test_a_long_tables_text_is_shown_only_if_enough_patients_share_it(tables):
    stays, rows = tables
    rows = rows.melt(["stay_id", "hour"], ["heart_rate", "creatinine"], "feature")
    note = pd.DataFrame(
        {"stay_id": range(12), "hour": 1, "feature": "Called Mrs Jansen", "value": 1}
    )
    rows = pd.concat([rows, note])
    few_patients = stays.assign(patient_id=stays["stay_id"] // 2)
    told = str(read(few_patients, rows, hourly=None).attrition)
    assert "creatinine (4,800)" in told and "Jansen" not in told
    assert "Jansen" in str(read(stays, rows, hourly=None).attrition)
    with pytest.raises(UserError, match=r"It has: creatinine, heart_rate\."):
        read(few_patients, rows, hourly=["lactate"])
