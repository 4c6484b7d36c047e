"""What the first screen and the cards make of remedies and causes."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated.sites import simulate
from ood_icu import validate
from ood_icu.reporting.page import Page
from ood_icu.store.contents import Section
from ood_icu.study.remedies import with_remedies
from tests.reporting.reading import answer_to, card_of, details

#: Its first site is told to retrain, and its second to recalibrate.
AUDITED = validate(
    simulate(0, "degraded", "inflated", each=1, sizes=np.full(5, 2000)).predictions()
)


CORRECT, RETRAIN = "Apply the correction.", "Retrain it with local data."
BOTH = "Apply the correction, and retrain it with local data."


def remedy(site, name, low, high):
    gain = {"": (low + high) / 2, "_low": low, "_high": high}
    return {
        "environment": f"site_{site:04}",
        "remedy": name,
        **{f"delta_auroc{end}": value for end, value in gain.items()},
        **{"delta_brier": -gain[""], "delta_brier_low": -high, "delta_brier_high": -low},
        "helps": low > 0,
        "hurts": high < 0,
    }


def studied_with(*remedies, overall=None, **tables):
    facts = {"correction_gain": overall | {"brier": 0.09}} if overall else {}
    result = with_remedies(AUDITED, pd.DataFrame(remedies)) if remedies else AUDITED
    return result.add(Section(facts, tables))


def test_the_first_screen_leads_with_all_sites_and_gives_harm_beside_help():
    found = studied_with(
        remedy(0, "retrain", 0.05, 0.15),
        remedy(1, "retrain", -0.03, -0.01),
        remedy(0, "recalibrate", -0.02, -0.01),
        remedy(1, "recalibrate", 0.01, 0.03),
        overall=remedy(0, "recalibrate", 0.001, 0.003),
    )
    answer = answer_to(found, "local data")
    assert answer.headline == (
        "Yes. Corrections improve the risks, and retraining helps at some sites."
    )
    assert answer.table.headings[1:] == (
        "Sites tried",
        "Shown to help there",
        "Shown to harm there",
    )
    assert answer.table.rows == [["Correction", "2", "1", "1"], ["Retraining", "2", "1", "1"]]


@pytest.mark.parametrize(
    ("low", "high", "headline"),
    [
        (0.001, 0.003, "Yes. Corrections improve the risks."),
        (-0.001, 0.003, "It was not shown to help."),
        (-0.003, -0.001, "The corrections make the risks worse."),
    ],
)
def test_where_no_site_shows_a_gain_the_headline_goes_by_all_together(low, high, headline):
    unclear = remedy(1, "recalibrate", -0.02, 0.01)
    found = studied_with(unclear, overall=remedy(0, "recalibrate", low, high))
    assert answer_to(found, "local data").headline == headline


@pytest.mark.parametrize(
    ("site", "tried", "said", "step"),
    [
        (0, remedy(0, "retrain", 0.05, 0.15), "Helps: AUROC +0.100", BOTH),
        (0, remedy(0, "retrain", -0.02, 0.01), "No clear gain", "Look for the cause"),
        (0, remedy(0, "retrain", -0.02, 0.2), "No clear gain", BOTH),
        (1, remedy(1, "retrain", 0.0005, 0.0015) | {"helps": False}, "No clear gain", CORRECT),
        (1, remedy(1, "recalibrate", -0.02, -0.01), "Harms: Brier score +0.0150", RETRAIN),
        (1, remedy(1, "recalibrate", -0.02, 0.01), "No clear gain: Brier score", CORRECT),
    ],
)
def test_a_card_says_what_was_tested_and_has_one_next_step(site, tried, said, step):
    found = studied_with(tried, overall=remedy(0, "recalibrate", 0.001, 0.003))
    card = card_of(found, f"site_{site:04}")
    label = "Retraining, tested" if tried["remedy"] == "retrain" else "Correction, tested"
    assert details(card)[label].startswith(said)
    if said.startswith("Harms"):
        assert card.formula == ""
    assert card.next_step.startswith(step)


def test_a_card_names_the_largest_cause_and_the_inputs_behind_it():
    parts = {"drop": 0.16, "charting": 0.1, "case_mix": -0.01, "relation": 0.07}
    ends = {
        f"{n}_{end}": v + gap
        for n, v in parts.items()
        for end, gap in [("low", -0.02), ("high", 0.02)]
    }
    causes = pd.DataFrame([{"environment": "site_0000", "largest": "charting", **parts, **ends}])
    causes["alike"] = False
    features = pd.DataFrame(
        {"environment": "site_0000", "cause": "charting", "feature": ["fio2", "ph"]}
    )
    found = studied_with(causes=causes, cause_features=features)
    rows = details(card_of(found, "site_0000"))
    assert rows["Main cause"] == "Inputs are charted less often here"
    assert rows["Charted less often"] == "FiO2, pH"
    charts = Page.draw(found.findings).charts["site_0000"]
    assert charts["The parts of the drop in AUROC."].count("<rect") == 3

    features = features.assign(cause="relation", odds_here=1.0, odds_elsewhere=2.0)
    alike = causes.assign(largest="relation", alike=True)
    rows = details(card_of(studied_with(causes=alike, cause_features=features), "site_0000"))
    assert "more alike, or inputs relate differently" in rows["Possible cause"]
    assert "FiO2" not in str(rows)


@pytest.mark.slow
def test_the_figure_of_the_remedies_has_the_gain_over_all_sites(studied):
    figure, gain = studied.figures["remedies"], studied.facts["correction_gain"]
    change = f"{gain['delta_brier']:+.4f}".replace("-", "\N{MINUS SIGN}")
    assert f"together, the Brier score changes by {change} (" in figure.caption
    assert ">Together<" in figure.svg()
