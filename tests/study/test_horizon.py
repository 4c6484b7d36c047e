"""Training on, and judging, an event by a horizon when some stays are censored."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.ensemble import AdaBoostClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from benchmarks.simulated.follow_up import HORIZON, followed, population
from ood_icu import Cohort, UserError, leave_one_out, validate
from ood_icu.config import Experiment
from ood_icu.data.cohort.cohort import load_cohort, save_cohort
from ood_icu.data.reading.follow_up import judging_weights, training_weights
from ood_icu.data.table.source import Tables
from ood_icu.models.baseline import Baseline, Examples, Fit, WeightedExamples
from ood_icu.models.scikit_storage import untrusted_types
from ood_icu.stats.paired import SharedStays
from ood_icu.study.jobs import fold_job
from ood_icu.training.job import weighed
from ood_icu.training.job_runner import JobRunner
from ood_icu.workflows.command import environments_of

KEYS = {"static": ["x"], "columns": {"follow_up": "days"}, "horizon": HORIZON, "competing": [2]}
KEYS["max_dropped"] = 1  # most of these patients really are lost
FIGURES = ["stays", "events", "auroc", "auroc_low", "oe_ratio", "oe_high", "calibration_slope"]


def simulate(sizes=(900, 900, 900), lost=(0.7, 0.5, 0.7), seed=0):
    """`x` is the true log odds, and `truth` the outcome that censoring hides."""
    random = np.random.default_rng(seed)
    stays = population(random, np.array(sizes), odds=3.0)
    stays = followed(random, stays.assign(truth=stays["label"]), np.array(lost))
    return stays.assign(
        x=logit(stays.pop("score")) + np.log(3), site="S" + stays["site"].astype(str)
    )


def with_short_site(stays):
    """S0 follows nobody past day 20."""
    late = (stays["site"] == "S0") & (stays["days"] > 20)
    return stays.assign(label=stays["label"].mask(late, 0), days=stays["days"].mask(late, 20))


def fold(cohort, model="logistic", **keys):
    settings = Experiment(model=model, **keys)
    job = fold_job(settings, environments_of(cohort, settings), "S0")
    return JobRunner(cohort, settings.trainer).fit("", [job], keep_models=True)[0]


DATA = (
    *("data=table", "data.stays=stays.csv", "data.static=[x]", "data.columns.follow_up=days"),
    *(f"horizon={HORIZON}", "competing=[2]", "max_dropped=1", "model=logistic"),
)
STAYS = simulate()
COHORT = Cohort.from_frames(STAYS, **KEYS)


def test_the_label_is_the_event_by_the_horizon_and_a_blank_time_is_unknown():
    stays = pd.DataFrame({"label": [1, 1, 2, 0, 0, 1], "days": [5, 40, 5, 5, 40, None]})
    cohort = Cohort.from_frames(stays.assign(site="A", x=range(6)), **KEYS)
    assert list(cohort.labels) == [1, 0, 0, 0, 0]
    assert list(cohort.stays["ending"]) == [1, 1, 2, 0, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"horizon": None}, "needs a horizon"),
        ({"columns": {}}, "data.columns.follow_up"),
        ({"horizon": 1e6}, "no stay is followed that long"),
        ({"static": ["x", "days"]}, "reads the follow-up"),
        ({"columns": {"follow_up": "x"}, "static": ["truth"]}, "is negative"),
    ],
)
def test_follow_up_that_cannot_be_right_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        Cohort.from_frames(STAYS, **KEYS | keys)


def test_a_prepared_cohort_keeps_its_follow_up_and_cannot_pass_for_a_plain_one(tmp_path):
    save_cohort(COHORT, tmp_path)
    assert json.loads((tmp_path / "cohort.json").read_text())["format_version"] == 3
    assert "label" not in pd.read_parquet(tmp_path / "stays.parquet")
    for back in load_cohort(tmp_path), Tables(tmp_path).read("mortality", {}):
        pd.testing.assert_frame_equal(back.stays, COHORT.stays)
        assert back.horizon == HORIZON
    later = Tables(tmp_path, horizon=60, max_dropped=1).read("mortality", {})
    assert list(later.labels) == list((STAYS["label"] == 1) & (STAYS["days"] <= 60))


def test_small_sites_share_a_curve_and_a_short_one_teaches_nothing():
    stays = Cohort.from_frames(with_short_site(STAYS), **KEYS).stays
    weights = pd.Series(training_weights(stays, HORIZON)).groupby(stays["site"]).sum()
    assert list(weights) == pytest.approx([0, 900, 900])
    tiny = COHORT.stays.assign(site=COHORT.stays.index // 10)
    assert training_weights(tiny, HORIZON).sum() == pytest.approx(2700)
    assert judging_weights(stays, HORIZON, np.zeros(2700)).sum() == pytest.approx(2700)


def test_a_weighted_logistic_fit_is_scikit_learns():
    scored = fold(COHORT, {"name": "logistic", "penalties": [1e-6]})
    weight = weighed(scored.job, COHORT)[1]
    known = COHORT.stays[weight > 0]
    theirs = LogisticRegression(C=1e9, tol=1e-9).fit(
        known[["x"]], known["label"], weight[weight > 0]
    )
    expected = [theirs.coef_.item(), theirs.intercept_.item()]
    assert list(scored.coefficients()["coefficient"]) == pytest.approx(expected, abs=1e-4)


def test_the_censoring_of_stays_that_test_a_model_does_not_shape_it():
    before = fold(COHORT)
    stays = COHORT.stays.copy()
    stays.loc[before.rows[::2], ["label", "ending", "follow_up"]] = 0, 0, 1.0
    after = fold(replace(COHORT, stays=stays))
    assert np.array_equal(after.scores, before.scores)
    assert after.record.auroc != before.record.auroc


def scaled(classifier):
    return make_pipeline(StandardScaler(), classifier)


@pytest.mark.parametrize(
    "model",
    [
        "lightgbm",
        scaled(AdaBoostClassifier(n_estimators=3)),
        scaled(LGBMClassifier(early_stopping_round=3, num_leaves=3, verbose=-1)),
        VotingClassifier([("one", scaled(LogisticRegression()))], voting="soft"),
    ],
    ids=["lightgbm", "pipeline", "stopping", "voting"],
)
def test_models_learn_and_calibrate_with_the_weights(model):
    scored = fold(COHORT, model)
    truth = STAYS["truth"][scored.rows].mean()
    assert scored.scores.mean() == pytest.approx(truth, rel=0.15)
    if "AdaBoost" not in str(model):  # its own scores are no risks
        raw = 1 / (1 + np.exp(-scored.log_odds))
        assert raw.mean() == pytest.approx(truth, rel=0.15)


def test_a_weighted_search_can_be_stored():
    search = GridSearchCV(scaled(LogisticRegression()), {}, scoring="neg_log_loss", cv=2)
    assert untrusted_types(dict(fold(COHORT, search).model.weights), ()) == []


def test_a_search_scores_with_the_weights():
    seen = []

    def brier(label, score, sample_weight=None):
        seen.append(sample_weight)
        return brier_score_loss(label, score, sample_weight=sample_weight)

    scorer = make_scorer(brier, response_method="predict_proba", greater_is_better=False)
    grid = {"decisiontreeclassifier__max_depth": [2]}
    search = GridSearchCV(scaled(DecisionTreeClassifier()), grid, scoring=scorer, cv=2)
    leaves = fold(COHORT, search).model.weights.parts[0].best_estimator_[-1].tree_
    assert seen and all(weight.std() > 0 for weight in seen)
    assert not np.allclose(leaves.weighted_n_node_samples, leaves.n_node_samples)


class Rate(Baseline):
    def fit(self, train, val, seed):
        _, labels = train
        return Fit({"rate": labels.mean(keepdims=True)}, 1, 1)

    def log_odds(self, weights, summaries):
        return logit(weights["rate"]).repeat(len(summaries))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (scaled(KNeighborsClassifier()), "KNeighborsClassifier"),
        (GridSearchCV(KNeighborsClassifier(), {}), "KNeighborsClassifier"),
        (GridSearchCV(AdaBoostClassifier(), {}), "AdaBoostClassifier inside GridSearchCV"),
        (Rate, "Rate"),
        ("small", "a network"),
    ],
)
def test_a_model_that_takes_no_weights_is_refused_by_name(model, name):
    with pytest.raises(UserError, match=f"as {name} takes no case weights"):
        leave_one_out(COHORT, model)


def test_examples_still_unpack_as_a_pair():
    assert tuple(WeightedExamples.of("x", "y", np.ones(1))) == Examples("x", "y")
    assert Examples("x", "y").case_weights is None


def test_paired_figures_and_their_errors_follow_the_weights():
    random = np.random.default_rng(0)
    label, weight = random.random(2000) < 0.3, random.choice([0, 1, 5.0], 2000)
    score = 1 / (1 + np.exp(1 - label * weight / 3 - random.normal(size=2000)))
    closed, drawn = (SharedStays(label, 0 * label, np.arange(2000), n, weight) for n in (None, 500))
    assert closed.auroc(score).value == pytest.approx(
        roc_auc_score(label, score, sample_weight=weight)
    )
    assert closed.brier(score).value == pytest.approx(
        brier_score_loss(label, score, sample_weight=weight)
    )
    for figure in SharedStays.auroc, SharedStays.brier:
        error = np.linalg.norm(figure(closed, score).errors)
        assert error == pytest.approx(figure(drawn, score).errors.std(), rel=0.1)


@pytest.mark.slow
def test_a_horizon_with_no_censoring_gives_the_plain_figures():
    stays = simulate(sizes=(400, 400), lost=(0, 0))
    plain = Cohort.from_frames(stays.assign(label=stays["truth"]), static=["x"])
    found, expected = (
        leave_one_out(cohort, "logistic") for cohort in (Cohort.from_frames(stays, **KEYS), plain)
    )
    for name in "ranking", "coefficients", "calibration":
        pd.testing.assert_frame_equal(found.tables[name], expected.tables[name])


@pytest.mark.slow
def test_a_model_is_right_at_a_new_site_where_dropping_the_censored_would_overstate_its_risks():
    stays = simulate(sizes=(3000, 3000, 3000), lost=(0, 0.8, 0.8))
    sites = leave_one_out(Cohort.from_frames(stays, **KEYS), "logistic").sites
    assert list(sites["oe_ratio"]) == pytest.approx([1, 1, 1], abs=0.12)
    assert list(sites["stays"]) == [3000] * 3
    known = stays[(stays["label"] > 0) | (stays["days"] > HORIZON)]
    dropped = Cohort.from_frames(known.assign(label=known["truth"]), static=["x"])
    scored = fold(dropped)
    assert dropped.labels[scored.rows][:3000].sum() / scored.scores[:3000].sum() < 0.7


@pytest.mark.slow
def test_a_study_follows_the_weights_throughout_and_audits_to_the_same_figures(
    command, monkeypatch
):
    monkeypatch.setattr("ood_icu.reporting.export.write_report", lambda *_, **__: None)
    stays = with_short_site(simulate(sizes=(300, 4000, 4000), lost=(0.2, 0.8, 0.8)))
    stays.to_csv("stays.csv", index=False)
    study = command(
        *("study", *DATA, "study.scenarios=[erm,recalibrate]", "study.samplings=[imbalanced]"),
        *("study.seeds=[0]", "study.transfer=true", "study.local_curve=false", "holdout=S1"),
    )
    ranking = study.csv("ranking").set_index("environment")
    assert ranking.at["S0", "reason"] == "too few patients followed to the horizon"
    assert ranking.loc["S0", ["auroc", "oe_ratio"]].isna().all()
    assert list(study.csv("environments")["events"].isna()) == [True, False, False]
    assert study.json("run")["events"] == ranking["events"].sum()
    audit = validate(study.predictions("loho_predictions")).sites.set_index("environment")
    columns = [*FIGURES, "p_rank", "typical_auroc"]
    assert audit[columns].to_numpy(float, na_value=np.nan) == pytest.approx(
        ranking[columns].to_numpy(), rel=1e-4, nan_ok=True
    )
    assert audit["reason"].equals(ranking["reason"])
    # Unweighted, these would be near 0.6 with the censored, or 1.7 without them.
    for name in "comparisons", "transfer":
        assert study.csv(name)["oe_ratio"].median() == pytest.approx(1, abs=0.15)
    remedies = study.csv("remedies").groupby("environment")["brier"].first()
    assert list(remedies) == pytest.approx(list(ranking["brier"][remedies.index]), rel=1e-4)


@pytest.mark.slow
def test_train_and_predict_audit_to_the_figures_of_the_follow_up_itself(command):
    STAYS.to_csv("stays.csv", index=False)
    trained = command("train", *DATA, "holdout=S0")
    own = validate(trained.predictions()).sites.iloc[0]
    assert {name: trained.json("metrics")[name] for name in FIGURES} == pytest.approx(
        dict(own[FIGURES])
    )
    assert trained.csv("models")["auroc"].item() == pytest.approx(own["auroc"], abs=1e-4)

    new = simulate(seed=1)
    new.to_csv("new.csv", index=False)
    again = "predict", f"run={trained.out}", "data=table", "data.stays=new.csv"
    scored = command(*again).predictions()
    keys = {"follow_up": "days", "horizon": HORIZON, "competing": [2]}
    expected = validate(new.assign(score=scored["score"]), **keys).sites
    pd.testing.assert_frame_equal(validate(scored).sites, expected)
    assert "brings its own" in command(*again, "horizon=7", status=1).stderr


@pytest.mark.slow
def test_a_final_models_corrections_do_not_mistake_censoring_for_a_sites_risk(command):
    simulate(sizes=(3000, 3000, 3000), lost=(0, 0.8, 0.8)).to_csv("stays.csv", index=False)
    corrections = command("train", *DATA, "scenario=final").csv("recalibration")
    assert list(corrections["intercept"]) == pytest.approx([0, 0, 0], abs=0.2)
