"""Rivals, subgroups, time and decision curves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score

from benchmarks.simulated.questions import draw
from benchmarks.simulated_claims import rates
from ood_icu import UserError, validate
from tests.reporting.reading import answer_to, card_of, in_view, problems, records

pytestmark = pytest.mark.filterwarnings("error")

EVERYTHING = {"score": ["score", "rival"], "by": ["sex", "age"], "time": "time", "threshold": 0.2}


def stays(*sizes, uneven=False, planted=False):
    return draw(np.random.default_rng(0), np.array(sizes), uneven, planted)


def overall(result, name):
    table = result.table(name)
    return table[table["overall"]]


@pytest.fixture(scope="module")
def planted():
    frame = stays(*[6000] * 4, planted=True)
    return frame, validate(frame, **EVERYTHING)


def test_what_is_planted_is_found_and_said(planted):
    rivals = answer_to(planted[1], "Which model")
    assert rivals.headline == "score ranks patients best."
    (rival,) = records(rivals.table)
    assert rival["AUROC against score"].startswith("Slightly worse: \N{MINUS SIGN}0.01")
    assert rival["Sites where it is better"] == "0"
    where, patients, problem = answer_to(planted[1], "some patients").table.rows[0]
    assert (where, patients) == ("All sites", "sex F")
    assert problem.startswith("Risk understated")
    drift = answer_to(planted[1], "over time")
    assert drift.table.rows[0] == ["All sites", "More events at the same score"]
    groups = overall(planted[1], "subgroups").set_index("group")
    assert groups.loc["F", "flag"] == "underpredicts"
    assert groups.loc["F", "odds_ratio_low"] > 1
    assert groups["flag"][2:].isna().all()


@pytest.mark.slow
def test_case_mix_and_the_mix_of_sites_are_not_taken_for_faults():
    found = validate(stays(*[8000] * 6, uneven=True), **EVERYTHING)
    periods, groups = found.table("periods"), overall(found, "subgroups").set_index("group")
    assert groups.loc["80 and over", "auroc"] < groups.loc["80 and over", "auroc_of_rest"] - 0.05
    assert periods["adjusted_oe"][4:].std() < periods["oe_ratio"][4:].std()
    assert found.facts["subgroups"].startswith("No group was shown to do worse")
    assert found.facts["drift"] == "No change was shown."


@pytest.mark.slow
@pytest.mark.simulation
def test_false_claims_are_rare():
    assert all(finding.met for finding in rates("one site of 3,000", True, False, studies=100))


def test_a_rivals_differences_are_paired_on_the_stays_that_both_scored(planted):
    frame = planted[0].assign(rival=planted[0]["rival"].mask(planted[0].index % 7 == 0))
    row = validate(frame, **EVERYTHING).table("rivals").set_index("environment").loc["2"]
    label, *scores = (
        frame[frame["site"] == 2].dropna()[["label", "score", "rival"]].to_numpy(float).T
    )
    for column, figure in ("delta_auroc", roc_auc_score), ("delta_brier", brier_score_loss):
        assert row[column] == approx(figure(label, scores[0]) - figure(label, scores[1]))
    ours, theirs = ((label - 0.2) @ (score >= 0.2) / 0.8 / len(label) for score in scores)
    assert row["delta_net_benefit"] == approx(ours - theirs)


@pytest.mark.slow
def test_copies_of_a_stay_make_no_claim_surer(planted):
    once = planted[0][planted[0]["site"] == 0].assign(patient=lambda rows: rows.index)
    found = [validate(frame, **EVERYTHING) for frame in (once, pd.concat([once] * 3))]
    for name, column in ("rivals", "delta_auroc_low"), ("subgroups", "odds_ratio_low"):
        assert list(found[1].table(name)[column]) == approx(
            list(found[0].table(name)[column]), 0.01
        )


def test_groups_and_trends_agree_with_logistic_regression_within_sites(planted):
    frame, result = planted
    x, sites = logit(frame["score"]), pd.get_dummies(frame["site"], dtype=float)
    curves = pd.concat([sites.mul(x**power, axis=0) for power in range(3)], axis=1).to_numpy()
    years = frame["time"].dt.year + (frame["time"].dt.quarter - 1) / 4
    for covariate, row, name in (
        (frame["sex"] == "F", overall(result, "subgroups").iloc[0], "odds_ratio"),
        (years - 2020, overall(result, "drift").iloc[0], "odds_per_year"),
    ):
        fit = sm.Logit(frame["label"], np.column_stack([covariate, curves])).fit(disp=False)
        reference = np.exp([fit.params.iloc[0], *fit.conf_int().iloc[0]])
        assert list(row[[name, f"{name}_low", f"{name}_high"]]) == approx(reference, 0.01)


def test_a_group_that_is_ranked_worse_is_flagged_for_that():
    frame = stays(*[4000] * 3)
    old = frame.index[frame["age"] >= 80]
    frame.loc[old, "score"] = frame.loc[old, "score"].sample(frac=1, random_state=0).to_numpy()
    flags = overall(validate(frame, by="age"), "subgroups").set_index("group")["flag"]
    assert flags.dropna().to_dict() == {"80 and over": "worse_discrimination"}


def test_each_flagged_group_is_given_with_its_own_site_and_one_order(stroke_trial):
    found = validate(stroke_trial, site="COUNTRY", score="EXPDD", by=["SEX", "AGE"])
    rows = records(answer_to(found, "some patients").table)
    assert {(row["Site"], row["Patients"]) for row in rows} == {
        ("BRAS", "SEX F"),
        ("BRAS", "SEX M"),
        ("UK", "AGE 50 to under 65"),
    }
    card = card_of(found, "UK")
    assert card.order == "Do not use it here yet."
    assert card.next_step == "Find out why it fails those patients."
    assert list(problems(card)) == ["AGE 50 to under 65", "Level of risk"]
    assert "If no cause is found" not in in_view(card)


def test_a_number_is_cut_into_bands_and_a_code_is_not():
    frame = stays(3000).assign(bmi=np.linspace(15, 45, 3000), ward=np.arange(3000) % 3)
    found = overall(validate(frame, by=["age", "bmi", "ward"], bands={"age": [70]}), "subgroups")
    assert list(found["group"]) == [
        *("under 70", "70 and over"),
        *("under 22", "22 to under 30", "30 to under 38", "38 and over"),
        *("0", "1", "2"),
    ]


def test_a_small_group_is_neither_named_nor_left_to_subtraction():
    frame = stays(600, 600).assign(kind="usual")
    frame.loc[:299, "kind"], frame.loc[600:899, "kind"] = "other", "other"
    frame.loc[:2, "kind"] = "a rare disease"
    table = validate(frame, by="kind").table("subgroups")
    assert "a rare disease" not in set(table["group"])
    for where, total in ("0", 600), ("all", 1200):
        assert not 0 < total - table.loc[table["environment"] == where, "stays"].sum() < 10


@pytest.mark.parametrize(
    ("period", "first"), [("month", "2020-01"), (None, "2020Q1"), ("year", "2020")]
)
def test_periods_are_in_time_order_and_hold_their_own_stays(planted, period, first):
    frame = planted[0].sample(frac=1, random_state=0)
    table = validate(frame, time="time", period=period).table("periods")
    sums = frame.groupby(frame["time"].dt.to_period(pd.Period(first).freq))[
        ["label", "score"]
    ].sum()
    assert list(table["period"]) == list(sums.index.astype(str))
    assert list(table["oe_ratio"]) == approx(list(sums["label"] / sums["score"]))


def test_a_card_says_whether_alerts_beat_everyone_and_no_one():
    frame = stays(4000, 4000, 60)
    frame.loc[frame["site"] == 1, "score"] = expit(logit(frame["score"]) + 4)
    found = validate(frame, threshold=0.2)
    sites = found.sites.set_index("environment")
    assert list(sites.loc[["0", "1", "2"], "alerts"]) == ["better", "worse", "unclear"]
    said = [in_view(card_of(found, site))["Worth it?"] for site in "01"]
    assert said[0].startswith("Yes: ")
    assert said[1].startswith("No: ")


def test_the_stroke_trial_agrees_with_proc_and_dcurves(stroke_trial):
    """The references are what `python -m benchmarks.references` prints."""
    found = validate(stroke_trial, site=None, score=["EXPDD", "EXPD6"])
    row = overall(found, "rivals").iloc[0]
    ends = row[["delta_auroc", "delta_auroc_low", "delta_auroc_high"]]
    assert list(ends) == approx([0.009052, 0.006724, 0.011380], abs=2e-6)
    curve = overall(found, "decision_curve").set_index("threshold")
    assert list(curve.loc[[0.2, 0.5, 0.8], "net_benefit"]) == approx(
        [0.537153, 0.354680, 0.153020], abs=1e-6
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": "name"}, "limit is 50"),
        ({"by": "sex", "bands": {"sex": [1]}}, "no column of numbers"),
        ({"by": "age", "bands": {"age": [80, 50]}}, "rising numbers"),
        ({"period": "year"}, "columns.time"),
        ({"time": "time", "period": "week"}, "month, quarter, year"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        validate(stays(200).assign(name=[f"n{i}" for i in range(200)]), **keys)


def test_nothing_unasked_takes_room_on_the_page(planted):
    assert set(validate(planted[0]).figures) == {
        "funnel",
        "observed_expected",
        "calibration_curve",
        "forest",
        "calibration",
    }
    assert {"decision_curve", "rivals", "subgroups", "periods"} <= set(planted[1].figures)


@pytest.mark.parametrize("sizes", [(5,), (12, 30), (40, 3, 300)])
@pytest.mark.parametrize("scale", [1, 50])
def test_little_data_gives_a_page_and_no_claim(sizes, scale, tmp_path):
    frame = stays(*sizes).eval("score = score * @scale")
    keys = {"threshold": scale / 20, "scale": "points" if scale > 1 else None}
    found = validate(frame, **EVERYTHING | keys)
    assert "nan" not in found.save(tmp_path).path.joinpath("report.html").read_text().split()


def test_codes_of_seven_digits_are_groups_of_their_own():
    frame = draw(np.random.default_rng(0), np.array([900]), uneven=False, planted=False)
    found = validate(frame.assign(code=38003563 + frame.index % 2), by=["code"])
    assert set(found.table("subgroups")["group"]) == {"38003563", "38003564"}


def test_a_column_of_floats_with_an_infinite_one_is_not_cut_into_groups():
    frame = draw(np.random.default_rng(0), np.array([600]), uneven=False, planted=False)
    frame["bmi"] = np.append(np.linspace(18, 40, 599), np.inf)
    with pytest.raises(UserError, match="bmi, which has 600 values"):
        validate(frame, by=["bmi"])
