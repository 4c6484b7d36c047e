"""No card or headline contradicts another, or its table, whatever the model and the sites."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from ood_icu import validate
from ood_icu.drawing.words import USES
from ood_icu.reporting import overview
from ood_icu.reporting.cards import region_cards, site_cards
from ood_icu.reporting.overview import answers
from tests.reporting.reading import in_view, problems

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
    "retrain": "[Rr]etrain",
    "check_inputs": "Check|Find out",
    "investigate": "Find out|Look for|Choose another threshold|Export|Check that",
    "recalibrate": "Apply the correction",
    "collect_more": "[Aa]udit it again|Collect more|Allow for",
    "holds": "Audit it again",
}
#: How the label of each concern's row begins.
CONCERNS = {
    "leak": "Likely leak",
    "outcomes": "Outcomes",
    "subgroups": "Sex ",
    "alerts": "Alerts worth it?",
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


def assert_order_follows(card, site):
    assert card.order == USES[site["use"]].meaning
    assert site["advice"] in ALLOWED[site["use"]]
    assert re.search(STEPS[site["advice"]], card.next_step)
    is_corrected = site["use"] == "corrected"
    assert bool(card.formula) == ("Correction" in in_view(card)) == is_corrected
    assert ("Alerts from" in in_view(card)) == (site["use"] in USABLE)
    assert card.needs_action == (site["advice"] not in ("holds", "collect_more"))
    assert card.problems or not card.needs_action


def assert_rows_agree(card):
    """A verdict goes the way of the counts beside it, and of the correction beneath it."""
    level = in_view(card).get("Level of risk", "")
    way = ("understated" in level.lower()) - ("overstated" in level.lower())
    if way and (counts := re.search(r"([\d,]+) events?, where ([\d,.]+) were predicted", level)):
        events, predicted = (float(count.replace(",", "")) for count in counts.groups())
        assert np.sign(events - predicted) == way
    if way and level.startswith("Probably"):
        worked = re.findall(r"([\d.]+)% means ([\d.]+)%", in_view(card)["Correction"])
        assert worked
        assert all(way * (float(meant) - float(risk)) >= 0 for risk, meant in worked)
    ranking = in_view(card).get("Ranks patients", "")
    if ranking.startswith(("Poorly", "Backwards")):
        assert card.group == "no"
    if ranking.startswith("Well enough"):
        assert card.group in USABLE


def assert_evidence_follows(card, site):
    use, level = site["use"], in_view(card).get("Level of risk", "")
    if use == "not_yet":
        assert "If no cause is found" in [row.label for row in card.details]
    if use == "corrected" and site["calibration"] in ("no_evidence", "too_few_events"):
        assert site["chance_correction_helps"] >= 0.8
    concerns = site["concerns"].split(", ") if pd.notna(site["concerns"]) else []
    for concern, label in CONCERNS.items():
        assert any(each.startswith(label) for each in problems(card)) == (concern in concerns)
    if use != "no":  # there the level is among the details, with no verdict
        assert level.startswith("Understated") == (site["calibration"] == "underpredicts")
        assert level.startswith("Overstated") == (site["calibration"] == "overpredicts")
    if site["calibration"] in ("underpredicts", "overpredicts"):
        assert (site["oe_ratio"] > 1) == (site["calibration"] == "underpredicts")
    if use in USABLE:
        assert site["chance_ranks"] >= 0.8
        assert not site["shrunken"] <= 0.6
    if use == "as_is":
        assert card.problems == []
        assert site["chance_calibrated"] >= 0.8
    if use == "no":
        assert site["chance_ranks"] <= 0.2
        assert not site["shrunken"] >= 0.6


def assert_first_screen_follows(result):
    findings, sites = result.findings, result.sites
    sentence = result.facts["ranking"]["sentence"]
    assert overview.counts_by_use(findings) == sites["use"].value_counts().to_dict()
    assert sum(overview.counts_by_use(findings).values()) == len(sites)
    assert overview.headline(findings) in sentence
    if len(sites) > 1:
        counted = re.search(r"It can be used at (?:all )?(\d+)", sentence)
        assert (int(counted[1]) if counted else 0) == sites["use"].isin(USABLE).sum()
        (sure,) = (each for each in answers(findings) if each.question == "How sure are we?")
        assert sum(int(count) for _, count in sure.table.rows) == len(sites)
    assert ("leak is likely" in sentence) == sites["concerns"].str.contains("leak").any()


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(SITE, min_size=1, max_size=6), st.fixed_dictionaries({}, optional=KEYS))
def test_the_words_follow_the_table(sites, keys):
    result = audited(sites, keys)
    findings, table = result.findings, result.sites.set_index("environment")
    cards = site_cards(findings)
    for card in cards:
        site = table.loc[card.key]
        assert_order_follows(card, site)
        assert_rows_agree(card)
        if not site["withheld"]:  # such a one has a new site's decision, and no figures
            assert_evidence_follows(card, site)
    assert_first_screen_follows(result)

    said = [result.facts["ranking"]["sentence"], *answers(findings), *overview.warnings(findings)]
    for card in [*cards, *region_cards(findings)]:
        said += [card.next_step, card.formula]
        said += [f"{row.label} {row.value}" for row in [*card.rows, *card.details]]
    assert not re.search(r"\b(nan|inf|None)\b(?! of)", " ".join(map(str, said)))


def test_no_card_of_the_stroke_trial_contradicts_itself(hospitals):
    table = hospitals.sites.set_index("environment")
    for card in site_cards(hospitals.findings):
        assert card.order == USES[table.at[card.key, "use"]].meaning
        assert card.problems or not card.needs_action
        assert_rows_agree(card)
    assert_first_screen_follows(hospitals)
