"""Sites that have scores, and no outcomes yet."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from benchmarks.simulated.questions import draw
from ood_icu import UserError, validate
from ood_icu.reporting.page import Page
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.reporting.reading import card_of, in_view, problems, records

pytestmark = pytest.mark.filterwarnings("error")
STAYS = draw(np.random.default_rng(0), np.array([900, 900, 2000, 900, 900, 6]), False, False)
STAYS = STAYS[["site", "label", "score", "time"]].assign(
    label=STAYS["label"].astype(float).where(STAYS["site"] < 2),
    score=np.select(
        [STAYS["site"] == 3, STAYS["site"] == 4], [STAYS["score"] / 30, 0.06], STAYS["score"]
    ),
)
KEYS = {"threshold": 0.2, "time": "time"}


def test_such_a_site_is_never_more_than_unknown_and_odd_scores_are_a_concern():
    found = validate(STAYS, **KEYS)
    sites, scores = (found.table(name).set_index("environment") for name in ("ranking", "scores"))
    assert list(sites.loc[list("234"), "use"]) == ["unknown", "not_yet", "not_yet"]
    assert scores["unlike"].dropna().to_dict() == {"3": "lower", "4": "narrower"}
    assert (sites.loc["5", "withheld"], "5" in scores.index) == (True, False)
    own = STAYS.loc[STAYS["site"] == 2, "score"]
    assert tuple(scores.loc["2", ["stays", "mean_score", "alert_rate", "alerts_a_day"]]) == approx(
        (2000, own.mean(), (own >= 0.2).mean(), (own >= 0.2).sum() / (4 * 365.25))
    )
    card = card_of(found, "2")
    assert card.order == "It is too soon to say."
    assert in_view(card)["Outcomes"] == "No outcomes yet"
    here = {row["Measure"]: row["Here"] for row in records(in_view(card)["Before outcomes"])}
    assert here["Stays alerted, %"] == f"{100 * (own >= 0.2).mean():.1f}"
    assert here["Alarms a day"] == f"{(own >= 0.2).sum() / (4 * 365.25):.2g}"
    assert problems(card_of(found, "3"))["Scores"].startswith("Much lower")
    labelled = validate(STAYS.dropna(), **KEYS).sites
    pd.testing.assert_frame_equal(found.sites[:2], labelled, check_dtype=False)


def test_summaries_give_the_same(tmp_path):
    for site, rows in STAYS.groupby("site"):
        summarise(rows.dropna(axis=1), tmp_path / str(site), **KEYS)
    ours, theirs = audit_summaries(tmp_path), validate(STAYS, **KEYS)
    pd.testing.assert_frame_equal(ours.table("scores"), theirs.table("scores"))
    assert list(ours.sites["use"]) == list(theirs.sites["use"])


@pytest.mark.parametrize(
    ("stays", "said"),
    [
        (STAYS.drop(columns="label"), "Without outcomes, it cannot be said at any of the 6 sites."),
        (STAYS.query("site == 2"), "<dd>No outcomes yet</dd>"),
    ],
)
def test_a_table_with_no_labels_at_all_gets_a_page(stays, said):
    found = validate(stays, **KEYS)
    assert set(found.sites["use"]) == {"unknown"}
    assert said in Page.draw(found.findings).html()


def test_an_outcome_under_another_name_is_not_taken_for_none():
    with pytest.raises(UserError, match=r"columns\.label=null"):
        validate(STAYS.dropna().rename(columns={"label": "died"}))


def test_a_list_of_thresholds_gives_the_figures_of_each():
    stays = STAYS.dropna()
    listed = validate(stays, threshold=[0.2, 0.05]).table("thresholds")
    for threshold, rows in listed.groupby("threshold"):
        alone = validate(stays, threshold=threshold).sites.set_index("environment")
        assert list(rows["ppv"]) == list(alone.loc[rows["environment"], "ppv"])
    assert len(listed) == 4
