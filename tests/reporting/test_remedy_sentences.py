"""What the first screen and the cards make of remedies and causes."""

import numpy as np
import pandas as pd
import pytest

from ood_icu import validate
from ood_icu.reporting.answers import answers
from ood_icu.reporting.cards import site_cards
from ood_icu.results.folder import Section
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


def findings(*remedies, **tables):
    return AUDITED.add(Section({}, {"remedies": pd.DataFrame(remedies), **tables})).findings


def test_the_first_screen_has_one_sentence_for_the_ordering_and_one_for_the_level():
    found = findings(
        remedy(0, "retrain", 0.05, 0.15),
        remedy(1, "retrain", -0.03, -0.01),
        remedy(0, "recalibrate", -0.01, 0.01),
        remedy(1, "recalibrate", 0.01, 0.03),
    )
    answer = answers(found)[-1]
    assert answer.short == "Local data helps at 2 of 5 sites."
    ordering, level = answer.sentences
    assert ordering.endswith("raising AUROC at site_0000 (+0.10); it lowers AUROC at site_0001.")
    assert level == "Recalibration improves the level of risk at 1 of 2 sites: site_0001."


@pytest.mark.parametrize(
    ("site", "tried", "said"),
    [
        (0, ("retrain", 0.05, 0.15), "improves the ordering: AUROC +0.100 (+0.050 to +0.150)."),
        (0, ("retrain", -0.02, 0.01), "This goes against the advice"),
        (0, ("retrain", -0.02, 0.2), "not yet proven"),
        (1, ("recalibrate", -0.02, -0.01), "This goes against the advice"),
        (1, ("retrain", 0.01, 0.05), "though the advice does not call for it"),
    ],
)
def test_a_card_says_when_the_evidence_contradicts_its_advice(site, tried, said):
    assert said in site_cards(findings(remedy(site, *tried)))[site].tried[-1]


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
