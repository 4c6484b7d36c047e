"""Case weights, sampled controls and a horizon, against scikit-learn, statsmodels and R."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from benchmarks import simulated_weights
from benchmarks.references import competing_case
from benchmarks.simulated.follow_up import HORIZON, KEYS, followed, population, sampled
from benchmarks.simulated.questions import draw
from ood_icu import UserError, validate
from ood_icu.stats.intervals import Z
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.reporting.reading import card_of

pytestmark = pytest.mark.filterwarnings("error")
RANDOM = np.random.default_rng(0)
STAYS = draw(RANDOM, np.array([1500, 1200, 900]), uneven=True, planted=True).astype({"label": int})
ASKED = {
    "score": ["score", "rival"],
    "by": "sex",
    "time": "time",
    "period": "year",
    "threshold": 0.2,
}
FOLLOWED = followed(RANDOM, STAYS, np.array([0, 0.3, 0.6]))


def by_site(result):
    return result.sites.set_index("environment")


def assert_same(ours, theirs):
    assert set(ours.tables) == set(theirs.tables)
    for name in theirs.tables:
        tables = (r.table(name) for r in (ours, theirs))
        if name == "ranking":  # the paper's columns need all the rows, and set the order
            tables = (t.sort_values("environment", ignore_index=True) for t in tables)
            tables = (t.drop(columns=t.filter(regex="in_domain|p_rank|candidate")) for t in tables)
        pd.testing.assert_frame_equal(*tables, check_dtype=False, rtol=1e-6, obj=name)


def test_weighted_figures_and_the_slopes_error_are_the_libraries():
    stays = STAYS.assign(w=RANDOM.lognormal(0, 0.5, len(STAYS)) * (3 - 2 * STAYS["label"]))
    found = by_site(validate(stays, weight="w", threshold=0.2)).loc["0"]
    label, score, w = stays.query("site == 0")[["label", "score", "w"]].to_numpy().T
    metrics = {"auroc": roc_auc_score, "auprc": average_precision_score, "brier": brier_score_loss}
    for name, metric in metrics.items():
        assert found[name] == approx(metric(label, score, sample_weight=w))
    assert found["oe_ratio"] == approx(w @ label / (w @ score))
    assert found["ppv"] == approx(np.average(label[score >= 0.2], weights=w[score >= 0.2]))
    assert tuple(found[["stays", "events"]]) == (1500, label.sum())
    others = stays.query("site > 0")
    scale = others.groupby("site")["w"].transform(lambda w: w[others["label"] == 1].mean())
    pooled = roc_auc_score(others["label"], others["score"], sample_weight=others["w"] / scale)
    assert found["in_domain"] == approx(pooled)

    model = sm.GLM(label, sm.add_constant(logit(score)), sm.families.Binomial(), var_weights=w)
    fit = model.fit(cov_type="HC0")
    assert found["calibration_slope"] == approx(fit.params[1])
    error = (found["calibration_slope_high"] - found["calibration_slope"]) / Z
    assert error == approx(fit.bse[1], rel=0.08)


def test_the_error_of_the_level_counts_the_controls_weights_where_events_are_few():
    label = np.arange(30) % 10 == 5
    stays = pd.DataFrame({"site": "A", "label": label, "score": np.linspace(0.05, 0.3, 30)})
    stays["w"] = np.where(label, 1, 20)
    site = validate(stays, weight="w").sites.iloc[0]
    model = sm.GLM(
        1 * label,
        np.ones(30),
        sm.families.Binomial(),
        logit(stays["score"]),
        var_weights=stays["w"],
    )
    error = (site["intercept_high"] - site["intercept"]) / Z
    assert error == approx(model.fit(cov_type="HC0").bse[0], rel=0.02)


@pytest.mark.parametrize("way", ["equal weights", "no censoring", "a planned end"])
def test_weights_that_say_nothing_give_the_plain_audit(way):
    later = {"no censoring": HORIZON + 5, "a planned end": HORIZON}.get(way, 0)
    stays = STAYS.assign(w=2.5, days=np.where(STAYS["label"], STAYS.index % HORIZON + 1, later))
    found = validate(stays, **ASKED, **(KEYS | {"competing": []} if later else {"weight": "w"}))
    assert_same(found, validate(STAYS, **ASKED))


@pytest.mark.parametrize(
    ("stays", "keys"), [(FOLLOWED, KEYS), (sampled(RANDOM, STAYS), {"weight": "w"})]
)
def test_summaries_give_the_rows_result(stays, keys, tmp_path):
    for site, rows in stays.groupby("site"):
        summarise(rows, tmp_path / str(site), **ASKED, **keys)
    assert_same(audit_summaries(tmp_path), validate(stays, **ASKED, **keys))


def test_summaries_name_the_horizons_unit_and_refuse_two_units(tmp_path):
    sites = [rows for _, rows in FOLLOWED.groupby("site")]
    unnamed = KEYS | {"follow_up": "followed", "time_unit": None}
    summarise(sites[0].rename(columns={"days": "followed"}), tmp_path / "no unit", **unnamed)
    summarise(sites[1], tmp_path / "days", **KEYS)
    assert audit_summaries(tmp_path).findings.horizon == f"day {HORIZON}"
    summarise(sites[2], tmp_path / "hours", **KEYS | {"time_unit": "hours"})
    with pytest.raises(UserError, match=r"in days in .* and in hours in"):
        audit_summaries(tmp_path)


def test_prevalence_gives_each_site_its_share_of_events():
    stays = sampled(RANDOM, population(RANDOM, np.full(2, 20_000))).drop(columns="w")
    assert by_site(validate(stays))["oe_ratio"].min() > 1.5
    found = validate(stays, prevalence={0: 0.11, "1": 0.2})
    bins = found.table("calibration").groupby("environment")[["events", "stays"]].sum()
    assert list(bins["events"] / bins["stays"]) == approx([0.11, 0.2], abs=0.001)
    assert list(by_site(found).loc[["0", "1"], "calibration"]) == ["no_evidence", "underpredicts"]


def test_one_prevalence_is_the_share_over_all_sites_which_keep_their_differences():
    random = np.random.default_rng(0)
    site = np.arange(6).repeat(20_000)
    score = expit(random.normal(np.linspace(-3.3, -2.6, 6)[site], 1.5))
    everyone = pd.DataFrame(
        {"site": site, "score": score, "label": random.random(len(site)) < score}
    )
    stays = sampled(random, everyone).drop(columns="w")
    sites = validate(stays, prevalence=everyone["label"].mean()).sites
    assert set(sites["calibration"]) == {"no_evidence"}
    assert list(sites["oe_ratio"]) == approx([1] * 6, abs=0.08)


def test_a_competing_event_agrees_with_risk_regression():
    """The references are what `python -m benchmarks.references` prints."""
    (found,) = validate(competing_case(), site=None, **KEYS).sites.to_dict("records")
    assert [found[name] for name in ("oe_ratio", "auroc", "brier")] == approx(
        [1.1925245, 0.8584045, 0.0839568], abs=1e-6
    )
    assert (found["auroc_high"] - found["auroc_low"]) / (2 * Z) == approx(0.0118106, rel=0.05)


def test_death_by_day_180_in_the_stroke_trial_agrees_with_risk_regression(whole_stroke_trial):
    keys = {"site": "COUNTRY", "label": "DIED", "score": "EXPD6", "follow_up": "TD", "horizon": 180}
    found = by_site(validate(whole_stroke_trial, **keys))
    references = {
        "UK": (1.039663, 0.780591, 0.158819, 0.006709),
        "ITAL": (0.889194, 0.812274, 0.120244, 0.009311),
        "SWIT": (0.789516, 0.791550, 0.144461, 0.013526),
    }
    for country, (*figures, error) in references.items():
        own = found.loc[country]
        assert list(own[["oe_ratio", "auroc", "brier"]]) == approx(figures, abs=2e-6)
        assert (own["auroc_high"] - own["auroc_low"]) / (2 * Z) == approx(error, rel=0.05)


def test_a_site_that_follows_too_few_to_the_horizon_says_so_and_gets_no_figure():
    cut = (FOLLOWED["site"] == 1) & (FOLLOWED["days"] > 20)
    found = validate(FOLLOWED.mask(cut, FOLLOWED.assign(days=20, label=0)), **KEYS)
    site = by_site(found).loc["1"]
    assert (site["use"], site["reason"]) == ("unknown", "too few patients followed to the horizon")
    assert site[["events", "auroc", "oe_ratio"]].isna().all()
    card = card_of(found, "1")
    assert card.next_step.startswith("Follow its patients for longer")


def test_a_group_is_shown_only_with_patients_enough_who_weigh_something():
    stays = FOLLOWED.query("site == 2").assign(group="rest")
    lost = stays.index[(stays["label"] == 0) & (stays["days"] < HORIZON)]
    stays.loc[[*lost[:40], *stays.index[stays["label"] == 1][:3]], "group"] = "mostly lost"
    assert validate(stays, by="group", **KEYS).table("subgroups") is None
    assert (
        validate(stays.assign(label=stays["label"] == 1), by="group").table("subgroups") is not None
    )


@pytest.mark.parametrize(
    ("stays", "keys", "message"),
    [
        (FOLLOWED, KEYS | {"horizon": None}, "both horizon and columns.follow_up"),
        (FOLLOWED, KEYS | {"competing": []}, "is not 0 or 1"),
        (FOLLOWED, KEYS | {"horizon": 24 * 365}, "no stay is followed that long"),
        (FOLLOWED.assign(days=FOLLOWED["days"] - 1), KEYS, "is negative"),
        (STAYS.assign(w=0), {"weight": "w"}, "weights are all 0"),
        (STAYS, {"prevalence": 11}, "between 0 and 1"),
        (STAYS, {"prevalence": {"0": 0.1}}, "lacks 1, 2"),
    ],
)
def test_what_cannot_be_meant_is_refused(stays, keys, message):
    with pytest.raises(UserError, match=message):
        validate(stays, **keys)


def test_a_small_sample_that_lacks_high_risk_controls_has_no_wrong_slope():
    """Its few controls happen to be of low risk, but for one, and each stands for five."""
    events, controls = np.linspace(-2, 2, 22), np.append(np.linspace(-6, -2.2, 40), -1.9)
    label = np.repeat([1, 0], [len(events), len(controls)])
    stays = pd.DataFrame({"label": label, "score": expit(np.append(events, controls))})
    site = validate(stays.assign(w=5 - 4 * label), weight="w").sites.iloc[0]
    copied = validate(stays.loc[stays.index.repeat(5 - 4 * label)], patient_ids="none")
    assert site["calibration_slope"] == approx(copied.sites["calibration_slope"].iloc[0])
    assert site["calibration_p"] > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("design", simulated_weights.DESIGNS)
def test_intervals_cover(design):
    _, *coverage = simulated_weights.true_model(design, 127, 4)
    assert all(finding.met for finding in coverage)


def test_what_was_read_counts_the_censored_and_not_the_weights():
    result = validate(FOLLOWED, **KEYS)
    assert result.facts["read"]["stays"] == len(FOLLOWED)
    assert result.facts["read"].get("patients") is None


def test_weighted_rivals_and_subgroups_are_scikit_learns():
    weight = np.random.default_rng(1).lognormal(0, 0.5, len(STAYS)) * (3 - 2 * STAYS["label"])
    stays = STAYS.assign(w=weight)
    result = validate(stays, weight="w", **ASKED)
    own = stays.query("site == 0")

    def gap(metric):
        ours, theirs = (
            metric(own["label"], own[s], sample_weight=own["w"]) for s in ASKED["score"]
        )
        return approx(ours - theirs)

    rival = result.table("rivals").query("environment == '0'").iloc[0]
    assert rival["delta_auroc"] == gap(roc_auc_score)
    assert rival["delta_brier"] == gap(brier_score_loss)
    group = result.table("subgroups").query("environment == '0' and group == 'F'").iloc[0]
    label, score, w = own.query("sex == 'F'")[["label", "score", "w"]].to_numpy().T
    assert group["auroc"] == approx(roc_auc_score(label, score, sample_weight=w))
    assert group["oe_ratio"] == approx(w @ label / (w @ score))
