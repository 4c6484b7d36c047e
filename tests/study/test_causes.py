"""Causes, remedies and transfer, with real models on a flat table whose sites differ as planned."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ood_icu import Cohort, leave_one_out

SITES = ["sound 1", "sound 2", "sound 3", "sound 4", "no lab", "other relation", "low rate"]


def frame(each=1200):
    """`other relation` also lacks `idle`, which no outcome depends on."""
    rng, site = np.random.default_rng(0), np.repeat(SITES, each)
    stays = pd.DataFrame(rng.normal(size=(len(site), 3)), columns=["lab", "pulse", "idle"])
    pulse = np.where(site == "other relation", -0.6, 0.9) * stays["pulse"]
    risk = expit(1.3 * stays["lab"] + pulse - 1.8 - 1.2 * (site == "low rate"))
    stays.loc[site == "no lab", "lab"] = stays.loc[site == "other relation", "idle"] = np.nan
    return stays.assign(site=site, label=rng.random(len(site)) < risk)


@pytest.fixture(scope="module")
def result():
    cohort = Cohort.from_frames(frame(), static=["lab", "pulse", "idle"])
    return leave_one_out(cohort, "logistic", remedies=True)


@pytest.mark.slow
def test_a_site_is_blamed_on_a_missing_input_only_if_that_input_matters(result):
    sites = result.sites.set_index("environment")
    assert tuple(sites.loc["no lab", ["verdict", "missing_features"]]) == ("missing_inputs", "lab")
    assert sites.loc["other relation", "verdict"] == "worse_discrimination"


@pytest.mark.slow
def test_a_site_that_lacks_an_input_checks_it_though_only_its_level_is_flagged():
    stays = frame(600).query("site.str.startswith('sound')")
    sick = stays[stays["lab"] > 0.8].assign(site="no feed", lab=np.nan)[:90]
    cohort = Cohort.from_frames(pd.concat([stays.drop(sick.index), sick]), static=["lab", "pulse"])
    site = leave_one_out(cohort, "logistic").sites.set_index("environment").loc["no feed"]
    assert tuple(site[["verdict", "calibration"]]) == ("no_evidence", "underpredicts")
    assert tuple(site[["use", "advice"]]) == ("not_yet", "check_inputs")


def test_causes_add_up_to_the_rankings_drop_and_name_their_inputs(result):
    causes, sites = (
        result.table("causes").set_index("environment"),
        result.sites.set_index("environment"),
    )
    assert causes["largest"].to_dict() == {"no lab": "charting", "other relation": "relation"}
    drops = (sites["typical_auroc"] - sites["auroc"])[causes.index]
    np.testing.assert_allclose(causes["drop"], drops)
    np.testing.assert_allclose(causes[["charting", "case_mix", "relation"]].sum(axis=1), drops)
    named = result.table("cause_features").groupby(["environment", "cause"])["feature"].first()
    assert (named["no lab", "charting"], named["other relation", "relation"]) == ("lab", "pulse")


def test_each_remedy_helps_where_it_can(result):
    remedies = result.table("remedies")
    sites = {remedy: rows.set_index("environment") for remedy, rows in remedies.groupby("remedy")}
    assert set(sites["recalibrate"].index) == set(
        result.sites.query("use == 'corrected'")["environment"]
    )
    assert "no lab" not in sites["recalibrate"].index  # it may not use the model yet
    assert (remedies["stays"] == 1200).all()
    assert (sites["recalibrate"]["delta_auroc"] == 0).all()
    assert sites["recalibrate"].loc["low rate", "helps"]
    assert result.facts["correction_gain"]["helps"]
    assert result.facts["correction_gain"]["stays"] == 1200 * len(sites["recalibrate"])
    assert not remedies.loc[remedies["environment"].str.startswith("sound"), "helps"].any()
    flagged = result.findings.sites.query("flagged")["environment"]
    assert set(sites["retrain"].index) == set(flagged) >= {"no lab", "low rate"}
    assert list(sites["retrain"].query("helps").index) == ["other relation"]


@pytest.mark.slow
def test_retraining_cannot_learn_labels_that_are_noise():
    """A forest would reach an AUROC near 1 on any stay that it had trained on."""
    stays = frame(300).query("site in ['sound 1', 'sound 2']")
    stays["label"] = np.random.default_rng(1).random(600) < 0.3
    forest = {"name": "sklearn", "n_estimators": 5}
    result = leave_one_out(
        Cohort.from_frames(stays, static=["lab", "pulse"]), forest, remedies=True
    )
    retrained = result.table("remedies").query("remedy == 'retrain'")
    assert len(retrained) == 2
    assert (retrained["delta_auroc"].abs() < 0.12).all()


@pytest.mark.slow
def test_transfer_and_a_named_holdout(command, tmp_path):
    stays = frame(500).assign(stay_id=range(3500))
    stays.to_csv(tmp_path / "stays.csv", index=False)
    data = "data=table", f"data.root={tmp_path}", "data.static=[lab,pulse,idle]", "model=logistic"
    quick = "study.seeds=[0]", "study.scenarios=[erm]", "study.samplings=[imbalanced]"
    done = command("study", *data, *quick, "study.transfer=true", "holdout='sound 1'")
    assert "sound 1" in set(done.csv("remedies").query("remedy == 'retrain'")["environment"])

    transfer = done.csv("transfer").set_index(["trained_on", "tested_on"])
    assert len(transfer) == 49
    own, other = (transfer.loc[name, "other relation"] for name in ("other relation", "sound 1"))
    assert (own["stays"] < 150, other["stays"]) == (True, 500)
    there = stays[stays["site"] == "sound 2"]
    best = roc_auc_score(there["label"], 1.3 * there["lab"] + 0.9 * there["pulse"])
    assert transfer.loc[("sound 1", "sound 2"), "auroc"] == pytest.approx(best, abs=0.02)
    assert transfer.loc[("other relation", "sound 2"), "auroc"] < best - 0.05
    assert transfer.loc[("sound 1", "low rate"), "oe_ratio"] < 0.65
    curve = done.csv("transfer_curve")
    assert list(curve["sites"]) == [1, 2, 4, 6]
    assert curve["train_stays"].is_monotonic_increasing


def test_the_summary_lists_each_site_under_the_advice_of_its_row(result):
    listed = {site: a for a, sites in result.facts["ranking"]["advice"].items() for site in sites}
    assert listed == result.sites.set_index("environment")["advice"].to_dict()
