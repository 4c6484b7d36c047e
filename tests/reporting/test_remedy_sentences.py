"""What the first screen and the cards make of remedies and causes."""

import numpy as np
import pandas as pd
import pytest

from ood_icu import validate
from ood_icu.reporting.answers import answers
from ood_icu.reporting.cards import site_cards
from ood_icu.results.folder import Section
from ood_icu.study.remedies import with_remedies
from tests.simulated.sites import simulate

#: Its first site is told to retrain, and its second to recalibrate.
AUDITED = validate(
    simulate(0, "degraded", "inflated", each=1, sizes=np.full(5, 2000)).predictions()
)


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


def findings(*remedies, overall=None, **tables):
    facts = {"correction_gain": overall | {"brier": 0.09}} if overall else {}
    result = with_remedies(AUDITED, pd.DataFrame(remedies)) if remedies else AUDITED
    return result.add(Section(facts, tables)).findings


def test_the_first_screen_leads_with_all_sites_and_gives_harm_beside_help():
    found = findings(
        remedy(0, "retrain", 0.05, 0.15),
        remedy(1, "retrain", -0.03, -0.01),
        remedy(0, "recalibrate", -0.02, -0.01),
        remedy(1, "recalibrate", 0.01, 0.03),
        overall=remedy(0, "recalibrate", 0.001, 0.003),
    )
    (answer,) = (each for each in answers(found) if "local data" in each.question)
    assert answer.short == (
        "The corrections improve the risks where they are given, and retraining helps at 1 site."
    )
    level, ordering = answer.sentences
    assert ordering.endswith("raising AUROC at site_0000 (+0.10), and lowering it at site_0001.")
    assert level.endswith("a gain at 1 of 2 sites (site_0001), and harm at site_0000.")


@pytest.mark.parametrize(
    ("site", "tried", "said", "step"),
    [
        (0, remedy(0, "retrain", 0.05, 0.15), "improves the ordering: AUROC +0.100", "Retrain"),
        (0, remedy(0, "retrain", -0.02, 0.01), "does not clearly change", "Look for the cause"),
        (0, remedy(0, "retrain", -0.02, 0.2), "does not clearly change", "Retrain"),
        (1, remedy(1, "retrain", 0.0005, 0.0015) | {"helps": False}, "hardly changes", "Apply"),
        (1, remedy(1, "recalibrate", -0.02, -0.01), "so none is given", "Retrain"),
        (1, remedy(1, "recalibrate", -0.02, 0.01), "Taken together", "Apply"),
    ],
)
def test_a_card_says_what_was_tested_and_has_one_next_step(site, tried, said, step):
    card = site_cards(findings(tried, overall=remedy(0, "recalibrate", 0.001, 0.003)))[site]
    assert said in card.tried[0]
    assert card.next_step.startswith(step)


def test_a_card_names_the_largest_cause_and_the_inputs_behind_it():
    parts = {"drop": 0.16, "charting": 0.1, "case_mix": -0.01, "relation": 0.07}
    ends = {
        f"{n}_{end}": v + gap
        for n, v in parts.items()
        for end, gap in [("low", -0.02), ("high", 0.02)]
    }
    causes = pd.DataFrame([{"environment": "site_0000", "largest": "charting", **parts, **ends}])
    features = pd.DataFrame(
        {"environment": "site_0000", "cause": "charting", "feature": ["fio2", "ph"]}
    )
    card = site_cards(findings(causes=causes, cause_features=features))[0]
    assert card.why == (
        "The largest part of its drop of 0.16 is from inputs being charted less often here. "
        "Sparse charting costs most in FiO2 and pH."
    )
    assert card.causes.count("<rect") == 3

    features = features.assign(cause="relation", odds_here=1.0, odds_elsewhere=2.0)
    alike = findings(causes=causes.assign(largest="relation", alike=True), cause_features=features)
    why = site_cards(alike)[0].why
    assert ("more alike, or from inputs relating" in why, "FiO2" in why) == (True, False)
