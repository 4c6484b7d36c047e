"""No card or headline contradicts another, or its table, whatever the model and the sites."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from ood_icu import validate
from ood_icu.reporting.answers import answers, warnings
from ood_icu.reporting.cards import site_cards
from ood_icu.reporting.region_exhibits import region_cards

#: The advice that each use allows.
ALLOWED = {
    "no": {"retrain", "check_inputs"},
    "not_yet": {"check_inputs", "investigate"},
    "unknown": {"collect_more", "retrain", "check_inputs"},
    "ranking_only": {"holds", "collect_more", "retrain", "check_inputs"},
    "as_is": {"holds", "collect_more"},
    "corrected": {"recalibrate", "retrain"},
    "provisional": {"collect_more", "retrain", "check_inputs"},
}
USABLE = ["as_is", "ranking_only", "corrected", "provisional"]
#: A word that the next step has, for each advice.
STEPS = {
    "retrain": "Retrain",
    "check_inputs": "Check|Find out",
    "investigate": "Find out|Look for|Choose another threshold|Export|Check that",
    "recalibrate": "Apply the correction",
    "collect_more": "[Aa]udit it again|Collect more|Allow for",
    "holds": "Audit it again",
}
#: Each site's size, the slope and the level of its true risks, and how much worse women fare.
SITE = st.tuples(
    st.sampled_from([5, 30, 200, 1500, 5000]),
    st.sampled_from([1, 1, 1, 1, 0.5, 0.15, 0, -1, 40]),
    st.sampled_from([0, 0, 0, 0.3, -1, 1]),
    st.sampled_from([0, 0, 0, 1]),
)
KEYS = {"scale": st.just("points"), "within": st.just("area"), "by": st.just("sex")}


def audited(sites, keys):
    random, parts = np.random.default_rng(0), []
    for name, (size, slope, level, gap) in enumerate(sites):
        x, women = random.normal(0, 1.5, size), random.random(size) < 0.5
        label = random.random(size) < expit(slope * x - 2 + level + gap * women)
        own = {"site": f"S{name}", "area": name % 2, "sex": women, "score": expit(x - 2)}
        parts.append(pd.DataFrame(own | {"label": label}))
    return validate(pd.concat(parts), threshold=0.15, **keys)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(SITE, min_size=1, max_size=6), st.fixed_dictionaries({}, optional=KEYS))
def test_the_words_follow_the_table(sites, keys):
    result = audited(sites, keys)
    findings, table = result.findings, result.sites.set_index("environment")
    for card in (cards := site_cards(findings)):
        row = table.loc[card.site["environment"]]
        use, said = row["use"], " ".join([*card.concerns, *card.evidence])
        assert row["advice"] in ALLOWED[use]
        assert re.search(STEPS[row["advice"]], card.next_step)
        assert bool(card.correction) == (use == "corrected")
        if row["withheld"]:  # it has a new site's decision, and no figures
            continue
        if use == "not_yet":
            assert re.search(r"\. (If|Whether)", card.next_step)
        if use == "corrected" and row["calibration"] in ("no_evidence", "too_few_events"):
            assert row["chance_correction_helps"] >= 0.8
        assert bool(card.concerns) == pd.notna(row["concerns"])
        assert ("understates the risk here" in said) == (row["calibration"] == "underpredicts")
        assert ("overstates the risk here" in said) == (row["calibration"] == "overpredicts")
        if row["calibration"] in ("underpredicts", "overpredicts"):
            assert (row["oe_ratio"] > 1) == (row["calibration"] == "underpredicts")
        if use in USABLE:
            assert row["chance_ranks"] >= 0.8
            assert not row["shrunken"] <= 0.6
        if use == "as_is":
            assert (card.flags, card.concerns, row["chance_calibrated"] >= 0.8) == ([], [], True)
        if use == "no":
            assert (row["chance_ranks"] <= 0.2, row["shrunken"] >= 0.6) == (True, False)

    usable = (table["use"].isin(USABLE) & ~table["withheld"]).sum()
    sentence = result.facts["ranking"]["sentence"]
    if len(table) > 1:
        counted = re.search(r"It can be used .*?at (?:all )?(\d+)", sentence)
        assert (int(counted[1]) if counted else 0) == usable
        assert answers(findings)[0].short in sentence
    assert ("leak is likely" in sentence) == table["concerns"].str.contains("leak").any()
    said = [sentence, *(f"{a.short} {a.sentences}" for a in answers(findings)), warnings(findings)]
    said += [(c.concerns, c.evidence, c.remarks, c.correction or "", c.figures) for c in cards]
    said += [(card.evidence, card.correction or "") for card in region_cards(findings)]
    assert not re.search(r"\b(nan|inf|None)\b(?! of)", str(said))
