"""What comes of doing what each site is told."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit, logit

from benchmarks.simulated import hourly
from benchmarks.simulated.sites import Kind, odds_times, simulate
from benchmarks.simulated.worlds import World
from ood_icu import validate
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.reporting.reading import card_of, in_view, problems, records

pytestmark = pytest.mark.filterwarnings("error")


def by_site(result):
    return result.sites.set_index("environment")


@pytest.mark.slow
@pytest.mark.parametrize(("mean", "stays"), [(-6.7, 110), (-5.3, 110), (-3, 15), (3, 15)])
def test_a_true_model_is_left_alone_where_sites_have_an_event_or_two(mean, stays):
    figures = []
    for seed in range(8):
        table = simulate(seed, sizes=np.full(100, stays), rest=Kind(mean=mean)).predictions()
        found = validate(table)
        followed = found.correct(table)["corrected_score"].sum() / table["score"].sum()
        typical = found.facts["ranking"]["typical"]["oe_ratio"]
        overall = table["label"].sum() / table["score"].sum()
        figures.append([(found.sites["use"] == "corrected").mean(), followed, typical / overall])
    assert np.mean(figures, axis=0) == approx([0, 1, 1], abs=0.05)


@pytest.mark.slow
def test_small_sites_of_a_true_model_are_seldom_corrected_for_their_luck():
    sizes, kind = np.full(12, 40), Kind(mean=-0.5)
    audits = [validate(simulate(seed, sizes=sizes, rest=kind).predictions()) for seed in range(100)]
    assert sum((audit.sites["use"] == "corrected").any() for audit in audits) <= 4


@pytest.mark.parametrize("design", ["plain", "sampled controls", "censored", "hourly"])
def test_a_rare_outcome_is_corrected_to_its_true_rate(design):
    """Most sites have an event or two, and the true odds are twice the model's."""
    ones = np.ones(400)
    world = World(design, 0.01, 100 * ones.astype(int), None, -5.6 * ones, 1.5, 0.7 * ones, ones)
    stays = world.stays(np.random.default_rng(0))
    found = validate(stays, **world.keys(stays))
    followed = found.correct(world.new_stays())
    assert followed["corrected_score"].sum() == approx(followed["risk"].sum(), rel=0.1)


@pytest.mark.parametrize("scale", ["probability", "points"])
@pytest.mark.parametrize("outcome", [False, True])
def test_a_site_with_one_outcome_for_everyone_is_stopped_and_sways_no_other(outcome, scale):
    stays = simulate(0, sizes=np.array([420] * 8 + [12])).predictions()
    stays["label"] = stays["label"].mask(stays["site"] == "site_0000", outcome)
    stays["label"] &= stays["site"] != "site_0008"  # with 12 stays, none is ordinary luck
    found = validate(stays, scale=scale)
    assert by_site(found)["concerns"].dropna().to_dict() == {"site_0000": "outcomes"}
    assert by_site(found).at["site_0000", "use"] == "not_yet"
    if scale == "probability":
        followed = found.correct(stays)
        assert list(followed["corrected_score"].isna()) == list(stays["site"] == "site_0000")
        others = validate(stays[stays["site"] != "site_0000"])
        ours, theirs = (by_site(r)["chance_correction_helps"] for r in (found, others))
        assert list(ours[theirs.index]) == approx(list(theirs), abs=0.02)


def test_a_site_that_is_unlike_the_others_borrows_nothing():
    stays = simulate(0, sizes=np.array([40] + [150] * 40), rest=Kind(mean=0)).predictions()
    stays.loc[:39, "score"] = np.linspace(0.1, 0.9, 40)
    stays.loc[:39, "label"] = np.resize([True, False, False, True], 40)  # an AUROC of a half
    found = validate(stays)
    assert by_site(found).at["site_0000", "use"] == "no"
    assert found.findings.decisions.sites["site_0000"].auroc_rests_on_own_stays
    alone = validate(stays[:40]).sites["chance_ranks"].item()
    assert by_site(found).at["site_0000", "chance_ranks"] == approx(alone, abs=0.05)


def test_small_new_and_unlabelled_sites_are_scored_as_their_region_is():
    sizes = np.array([*[400] * 8, 6, 300, *[400] * 8])
    stays = simulate(0, odds_times(1 / 3), each=10, sizes=sizes).predictions()
    stays["area"] = np.where(stays["site"] < "site_0010", "north", "south")
    stays["label"] = stays["label"].astype(float).mask(stays["site"] == "site_0009")
    found = validate(stays, within="area")
    assert list(by_site(found).loc[["site_0008", "site_0009"], "use"]) == ["corrected", "unknown"]
    new = pd.DataFrame({"site": ["site_0008", "site_0009", "new"], "area": "north", "score": 0.1})
    assert list(found.correct(new)["corrected_score"]) == [approx(0.25, abs=0.04)] * 3
    assert found.correct(new)["corrected_score"].nunique() == 1
    assert found.correct(new.assign(area="south"))["corrected_score"].iloc[-1] == 0.1


def test_a_bent_curve_does_not_hold():
    random = np.random.default_rng(0)
    log_odds = random.normal(-2.2, 1.5, 40_000)
    true = np.where(log_odds < np.quantile(log_odds, 0.1), log_odds + 1, log_odds)
    stays = pd.DataFrame({"site": np.arange(40_000) % 2, "score": expit(log_odds)})
    luck = random.random(len(stays))
    assert set(validate(stays.assign(label=luck < stays["score"])).sites["advice"]) == {"holds"}
    bent = validate(stays.assign(label=luck < expit(true)))
    assert set(bent.sites["advice"]) == {"retrain"}
    assert problems(card_of(bent, "0"))["One band of risks"].startswith("A predicted ")


def test_scores_that_freeze_stop_their_site_also_from_its_summary(tmp_path):
    stays = simulate(0, sizes=np.full(2, 3000)).predictions()
    stays["score"] = stays["score"].round(2).clip(0.01)  # ties are no sign of it
    stays["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(stays.index % 730, "D")
    is_frozen = (stays["site"] == "site_0001") & (stays["time"] >= "2025-10-10")
    stays["score"] = stays["score"].mask(is_frozen, 0.11)
    summarise(stays, tmp_path, time="time")
    for found in validate(stays, time="time"), audit_summaries(tmp_path):
        assert by_site(found)["concerns"].dropna().to_dict() == {"site_0001": "drift"}
        assert by_site(found).at["site_0001", "use"] == "not_yet"
        assert problems(card_of(found, "site_0001"))["Scores"].endswith("since October 2025")


def test_log_odds_that_are_far_too_large_get_their_own_slope_and_risks():
    stays = simulate(0, sizes=np.full(2, 4000)).predictions()
    stays["score"] = 40 * (logit(stays["score"]) + 2)
    found = validate(stays, scale="logit")
    for name, own in found.correct(stays).groupby("site"):
        fit = sm.Logit(own["label"], sm.add_constant(own["score"])).fit(disp=False)
        assert by_site(found).at[name, "calibration_slope"] == approx(fit.params["score"], rel=1e-5)
        assert list(own["corrected_score"]) == approx(list(fit.predict()), abs=0.03)


def test_a_cards_correction_and_its_threshold_together_give_its_alarms():
    rows = hourly.hourly(np.random.default_rng(0), np.array([900, 900]))
    rows["score"] = (rows["score"] * np.where(rows["site"] == 1, 0.35, 1)).round(3)
    found = validate(rows, alarms={"budget": 20}, **hourly.KEYS)
    card, ward = card_of(found, "1"), rows[rows["site"] == 1]
    (chosen,) = records(in_view(card)["Alarms"])
    threshold = float(chosen["Once corrected"])
    risks = eval(card.formula, {"POWER": np.power, "risk": ward["score"]})
    promised = found.table("alarms").set_index("environment").loc["1"]
    corrected = found.correct(ward)["corrected_score"]
    for scores, cut in (risks, threshold), (corrected, promised["corrected_threshold"]):
        alarms = hourly.by_hand(ward.assign(score=scores), cut)
        assert (alarms["alarms"], alarms["caught"]) == (promised["alarms"], promised["caught"])
        assert alarms["false_alarms_per_100_days"] <= 20
    assert by_site(found).at["1", "corrected_threshold"] == promised["corrected_threshold"]


def test_the_corrected_threshold_alerts_for_the_same_stays():
    stays = simulate(0, odds_times(3), each=1, sizes=np.full(3, 5000)).predictions()
    stays["score"] = stays["score"].round(2)
    found = validate(stays, threshold=0.3)
    assert list(by_site(found)["corrected_threshold"].dropna().index) == ["site_0000"]
    own = found.correct(stays[stays["site"] == "site_0000"])
    alerts = own["corrected_score"] >= by_site(found).at["site_0000", "corrected_threshold"]
    assert list(alerts) == list(own["score"] >= 0.3)
    scales = in_view(card_of(found, "site_0000"))["Alerts from"]
    percent = scales.removeprefix("30% as issued, which is ").removesuffix("% once corrected")
    assert list(own["corrected_score"] >= float(percent) / 100) == list(alerts)
