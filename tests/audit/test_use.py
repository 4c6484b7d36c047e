"""Whether each site may use the model, in worlds where the answer is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks.simulated.questions import draw
from benchmarks.simulated.sites import Kind, narrower, odds_times, simulate, true_auroc
from ood_icu import UserError, validate
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.reporting.reading import answer_to

pytestmark = pytest.mark.filterwarnings("error")
SOUND = simulate(0, sizes=np.full(4, 6000)).predictions()


def outcomes(result, *columns):
    return set(result.sites[["use", "advice", *columns]].itertuples(index=False, name=None))


def test_a_useless_model_is_refused_though_it_is_calibrated_and_alike_everywhere():
    stays = simulate(0, sizes=np.full(4, 20_000), rest=narrower(true_auroc() - 0.56)).predictions()
    found = validate(stays)
    assert outcomes(found, "verdict") == {("no", "retrain", "poor_discrimination")}
    assert found.table("recalibration")["slope"].isna().all()
    assert "no" not in set(validate(stays, tolerance={"min_auroc": 0.52}).sites["use"])


@pytest.mark.parametrize("scale", ["probability", "points"])
def test_one_site_with_reversed_scores_checks_its_inputs(scale):
    backwards = SOUND["site"] == "site_0002"
    stays = SOUND.assign(score=SOUND["score"].mask(backwards, 1 - SOUND["score"]))
    found = validate(stays, scale=scale)
    use = "ranking_only" if scale == "points" else "as_is"
    assert outcomes(found, "verdict") == {
        ("no", "check_inputs", "reversed"),
        (use, "holds", "no_evidence"),
    }
    assert found.facts["ranking"]["sentence"].startswith("The scores are reversed at site_0002.")


@pytest.mark.parametrize(
    ("changed", "concern", "said"),
    [
        ({"label": SOUND["score"] > 0.3}, "leak", "A leak is likely."),
        ({"score": 1 * (SOUND["score"] > 0.1)}, "classes", "The scores are predicted classes"),
    ],
)
def test_suspect_scores_are_named_first_and_never_hold(changed, concern, said):
    found = validate(SOUND.assign(**changed))
    assert outcomes(found, "concerns") == {("not_yet", "investigate", concern)}
    assert found.facts["ranking"]["sentence"].startswith(said)


def test_a_flag_of_any_question_stops_its_site_and_one_over_all_sites_only_withholds_holds():
    random = np.random.default_rng(0)
    stays = draw(random, np.full(6, 7000), uneven=False, planted=False)
    women, years = stays["sex"] == "F", stays["time"].dt.year - 2021.5

    def judged(amiss):
        label = random.random(len(stays)) < expit(logit(stays["score"]) + amiss)
        return validate(stays.assign(label=label), by="sex", time="time")

    local = judged(0.6 * (women & (stays["site"] == 0)) + 0.3 * years * (stays["site"] == 1))
    concerns = local.sites.set_index("environment").query("advice == 'investigate'")
    assert concerns["concerns"].to_dict() == {"0": "subgroups", "1": "drift"}
    assert set(concerns["use"]) == {"not_yet"}
    shared = judged(0.27 * (women - 0.5))
    assert shared.facts["ranking"]["shared_flags"] == ["subgroups"]
    assert outcomes(shared) - {("not_yet", "investigate")} == {("as_is", "collect_more")}


def test_alerts_stop_a_site_only_if_a_correction_would_not_save_them():
    inflated = validate(
        simulate(0, odds_times(12), each=1, sizes=np.full(3, 4000)).predictions(), threshold=0.4
    ).sites.set_index("environment")
    assert tuple(inflated.loc["site_0000", ["alerts", "use"]]) == ("worse", "corrected")
    # The risk falls again among the highest scores, which no line can mend.
    random = np.random.default_rng(0)
    score = random.uniform(0.01, 0.7, 20_000)
    label = random.random(20_000) < np.where(score > 0.6, 0.35, score)
    bent = validate(pd.DataFrame({"label": label, "score": score}), threshold=0.52)
    assert outcomes(bent, "concerns") == {("not_yet", "investigate", "alerts")}


def test_a_few_events_in_all_settle_nothing():
    stays = pd.DataFrame({"label": np.arange(30) > 26, "score": np.linspace(0.01, 0.5, 30)})
    assert outcomes(validate(stays)) == {("unknown", "collect_more")}


def nested(seed=0):
    """The odds are three times the model's throughout the north."""
    sizes = np.array([*[300] * 23, 6])
    stays = simulate(seed, odds_times(1 / 3), each=8, sizes=sizes, rest=Kind()).predictions()
    site = stays["site"].str[-2:].astype(int)
    return stays.assign(area=np.select([site < 8, site % 2 == 0], ["north", "east"], "west"))


def test_sites_borrow_from_their_own_region():
    stays = nested()
    flat, found = validate(stays), validate(stays, within="area")
    true = np.log(3) * (np.arange(23) < 8)

    def error(result):
        lines = result.table("recalibration").dropna().sort_values("environment")
        return np.abs(lines["intercept"] + (lines["slope"] - 1) * -1.5 - true).mean()

    assert error(found) < 0.7 * error(flat)
    regions = found.table("regions").set_index("region")
    assert regions["calibration"].to_dict() == {
        "north": "underpredicts",
        "east": "no_evidence",
        "west": "no_evidence",
    }
    north = stays[stays["area"] == "north"]
    assert tuple(regions.loc["north", ["sites", "events"]]) == (8, north["label"].sum())
    assert regions.loc["west", "stays"] == 7 * 300  # less the site that is withheld
    assert 1.2 < regions.loc["north", "oe_new_low"] < regions.loc["north", "oe_ratio"]
    assert found.facts["ranking"]["regional_share"]["level"] > 0.85
    regional = answer_to(found, "Does area matter?")
    assert regional.headline.endswith(
        "of the difference in level of risk between sites goes by area."
    )
    per_hundred = f"{100 * north['label'].sum() / north['score'].sum():.0f}"
    assert regional.table.rows == [["north", "8", per_hundred]]


def test_summaries_carry_their_regions(tmp_path):
    stays = nested()
    for area, rows in stays.groupby("area"):
        for half, own in rows.groupby(rows["site"] < "site_0004"):
            spelled = (
                own.rename(columns={"area": "trust"}).assign(trust=area.upper()) if half else own
            )
            summarise(spelled, tmp_path / f"{area}{half}", within=spelled.columns[-1])
    sent, whole = audit_summaries(tmp_path), validate(stays, within="area")
    columns = ["use", "chance_ranks", "chance_calibrated"]
    ours, theirs = (r.sites.set_index("environment").sort_index()[columns] for r in (sent, whole))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)
    assert len(sent.table("regions")) == 3


def test_a_site_in_two_regions_is_refused():
    with pytest.raises(UserError, match=r"differs between the stays of site_0000.*use by"):
        validate(SOUND.assign(sex=SOUND.index % 2), within="sex")
