"""Handing corrections over: to a frame, to a file, and with a final model."""

import sqlite3

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, logit

from ood_icu import Cohort, Result, UserError, leave_one_out, validate
from ood_icu.reporting.cards import site_cards
from tests.audit.test_use import nested

STAYS = nested().rename(columns={"site": "hospital", "score": "risk"})
LEARNT = validate(STAYS, site="hospital", score="risk", within="area")


def by(line, risk):
    return expit(line["intercept"] + line["slope"] * logit(risk))


def test_a_row_gets_its_sites_correction_or_its_regions_or_the_common_one():
    new = pd.DataFrame(
        {
            "hospital": ["SITE_0003", None, "new", "site_0023", "newer", "site_0003"],
            "area": ["north", None, "North", None, "south", "north"],
            "risk": [0.2, None, 0.2, 0.2, 0.2, 0.0],
        },
        index=list("abcdef"),
    )
    sites, regions = (LEARNT.table(name) for name in ("recalibration", "regions"))
    sites, regions = sites.set_index("environment"), regions.set_index("region")
    common = dict(zip(("intercept", "slope"), LEARNT.findings.decisions.common.line, strict=True))
    lines = sites.loc["site_0003"], regions.loc["north"], regions.loc["west"], common
    found = LEARNT.correct(new)
    pd.testing.assert_frame_equal(found.drop(columns="corrected_score"), new)
    assert list(found.loc[list("acde"), "corrected_score"]) == approx([by(x, 0.2) for x in lines])
    assert (np.isnan(found.loc["b", "corrected_score"]), found.loc["f"].iloc[-1]) == (True, 0)


def test_a_cards_formula_is_the_correction_in_sql():
    card = next(card for card in site_cards(LEARNT.findings) if card.formula)
    assert card.formula.count("POWER(1E0 ") == card.formula.count("POWER(") == 3
    rows = pd.DataFrame({"hospital": card.key, "risk": [0, 0.01, 0.3, 0.9, 1]})
    with sqlite3.connect(":memory:") as database:
        database.create_function("POWER", 2, pow)
        rows.to_sql("stays", database)
        found = [row[0] for row in database.execute(f"SELECT {card.formula} FROM stays")]
    database.close()
    assert found == approx(list(LEARNT.correct(rows)["corrected_score"]), rel=1e-9)


def test_an_unfit_model_gets_no_corrected_score_and_a_reference_site_its_own():
    backwards = STAYS["hospital"] == "site_0010"
    stays = STAYS.assign(risk=STAYS["risk"].mask(backwards, 1 - STAYS["risk"]))
    north = sorted({*stays.loc[stays["area"] == "north", "hospital"]})
    found = validate(stays, site="hospital", score="risk", reference=north).correct(stays)
    assert list(found["corrected_score"].isna()) == list(backwards)
    own = found[found["area"] == "north"]
    assert own["corrected_score"].sum() == approx(own["label"].sum(), rel=0.05)


def test_the_command_reads_a_file_as_the_run_did_and_keeps_its_cells(command):
    percent = STAYS.assign(risk=100 * STAYS["risk"])
    run = validate(percent, site="hospital", score="risk", scale="percent").save(
        "run", report=False
    )
    new = {
        "id": ["007", "008"],
        "Hospital": ["site_0001", "X"],
        "be": ["-2.50", "=1+1"],
        "risk": 20,
    }
    pd.DataFrame(new).to_csv("new.csv", sep=";", index=False)
    done = command("correct", "predictions=new.csv", "run=run")
    written = pd.read_csv(done.out / "predictions.csv", sep=";", dtype=str)
    assert (list(written["id"]), list(written["be"])) == (new["id"], new["be"])
    line = run.table("recalibration").set_index("environment").loc["site_0001"]
    assert float(written["corrected_score"][0]) == approx(by(line, 0.2))
    assert "the run has no site X" in " ".join(done.stdout.split())
    assert (done.out / "predictions.csv").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("learnt", "frame", "message"),
    [
        (LEARNT, STAYS[["risk"]], "no column 'hospital'"),
        (LEARNT, STAYS.assign(risk=logit(STAYS["risk"])), "scale"),
        (validate(STAYS, site="hospital", score="risk", scale="points"), STAYS, "not risks"),
        (Result.of("train", {}, {}), STAYS, "holds no corrections"),
    ],
)
def test_what_cannot_be_corrected_is_refused(learnt, frame, message):
    with pytest.raises(UserError, match=message):
        learnt.correct(frame)


def habits(seed):
    """One site has more events, and a habit of its own by which a model can tell it."""
    random = np.random.default_rng(seed)
    site = np.repeat(list("ABCD"), 2500)
    x, habit = random.normal(size=len(site)), random.normal(1.5 * (site == "A"))
    label = random.random(len(site)) < expit(1.5 * x - 1.5 + 1.2 * (site == "A"))
    ids = {"stay_id": seed * 10**6 + np.arange(len(site)), "site": site}
    return pd.DataFrame(ids | {"x": x, "habit": habit, "label": label})


def test_a_folds_corrections_are_refused_for_any_other_model():
    folds = leave_one_out(Cohort.from_frames(habits(0), static=["x", "habit"]), "logistic")
    with pytest.raises(UserError, match="scenario=final"):
        folds.correct(pd.DataFrame({"site": ["A"], "score": [0.2]}))
    own = folds.correct(folds.predictions["loho_predictions"]).dropna(subset="corrected_score")
    assert len(own) == 10_000
    totals = own.groupby("site")[["corrected_score", "label"]].sum()
    assert list(totals["corrected_score"]) == approx(list(totals["label"]), rel=0.03)


@pytest.mark.slow
def test_a_final_model_is_corrected_by_what_it_has_not_learnt(command, tmp_path):
    for seed in 0, 1:
        (tmp_path / f"half{seed}").mkdir()
        habits(seed).to_csv(tmp_path / f"half{seed}" / "stays.csv", index=False)
    data = "data=table", "data.static=[x,habit]"
    run = command("train", *data, "data.root=half0", "model=logistic", "scenario=final").out
    scored = command("predict", f"run={run}", *data, "data.root=half1").predictions()
    before, after = (
        validate(scored, score=name).sites.set_index("environment")["intercept"]
        for name in ("score", "corrected_score")
    )
    assert 0.3 < before["A"] < 0.8  # of 1.2: the model has learnt the rest from the habit
    assert after.abs().max() < np.log(1.25)
