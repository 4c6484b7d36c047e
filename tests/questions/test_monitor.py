"""Monitoring: against a plain loop, and over later runs."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated.months import draw_months
from benchmarks.simulated_monitoring import TRUE_MODELS, watch
from ood_icu import UserError, validate
from ood_icu.questions.monitor_cusum import limits
from ood_icu.reporting.page import Page
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.reporting.reading import answer_to, card_of, in_view, problems, records

pytestmark = pytest.mark.filterwarnings("error")
KEYS = {"time": "time", "monitor": 24, "outcome": "death"}
MONTH = np.arange(24)
#: By site: right, doubled from 2022, steadily too low, lower for half a year, small and far off.
ODDS = [
    np.ones(24),
    np.where(MONTH >= 12, 2, 1),
    np.full(24, 1.8),
    np.where((MONTH >= 9) & (MONTH < 15), 0.4, 1),
    np.where(MONTH >= 6, 8, 1),
]
STAYS = draw_months(np.random.default_rng(0), np.c_[[200, 200, 200, 300, 5]], ODDS, shape=(5, 24))
SIGNALS = ["environment", "period", "signal", "since"]


@pytest.fixture(scope="module")
def result():
    return validate(STAYS, **KEYS)


def signals(result):
    return result.table("monitor").dropna(subset="signal")[SIGNALS].to_numpy().tolist()


def plain_signals(site, stays, months, sites):
    """One site, a month at a time, with the patients in a set."""
    month = stays["time"].dt.to_period("M")
    looks, waiting = {}, []
    for period in pd.period_range(month.min(), month.max()):
        waiting += stays[month == period].to_dict("records")
        has_ended = stays["time"].max() >= period.end_time.normalize()
        if has_ended and len({stay["patient"] for stay in waiting}) >= 10:
            looks[period], waiting = waiting, []
    for kind, odds in ("more_events", 1.5), ("fewer_events", 1 / 1.5):
        height, since, seen, spreads = 0, min(looks), [], np.zeros((1, months))
        for period, own in looks.items():
            if (at := (period - min(looks)).n) >= months:
                break
            before, copies = seen, [stay["patient"] for stay in own]
            seen = before + copies
            effect = sum(seen.count(p) ** 2 - before.count(p) ** 2 for p in set(copies)) / len(own)
            for stay in own:
                risk, other = stay["score"], odds / (odds - 1 + 1 / stay["score"])
                height += (
                    np.log(other / risk if stay["label"] else (1 - other) / (1 - risk)) / effect
                )
            variance = sum(stay["score"] * (1 - stay["score"]) for stay in own) / effect
            spreads[0, at] = np.log(1.5) * variance**0.5
            if over := height > limits(spreads, 0.025 / sites)[0, at]:
                yield [str(site), str(period), kind, str(since)]
            if over or height <= 0:
                height, since = 0, period + 1


@pytest.mark.slow
def test_the_signals_are_those_of_a_plain_loop():
    random = np.random.default_rng(1)
    odds = np.exp(2.5 * np.sin(MONTH / 3 + np.c_[:4]))
    stays = draw_months(random, np.c_[[8, 14, 25, 50]], odds, mix=3, shape=(4, 24))
    stays["patient"] = stays["site"] * 10**6 + random.integers(
        5 * stays["site"].map(stays["site"].value_counts())
    )
    found = validate(stays, time="time", patient="patient", monitor=20, monitor_sites=4)
    plain = [s for site, own in stays.groupby("site") for s in plain_signals(site, own, 20, 4)]
    assert sorted(signals(found)) == sorted(plain)
    assert len({(site, kind) for site, _, kind, _ in plain}) >= 5
    assert "The watch of 20 months has ended at 4 sites." in " ".join(
        found.facts["ranking"]["notes"]
    )
    assert in_view(card_of(found, "3"))["Watch ended"] == "Stays after August 2022 are not checked"


@pytest.mark.parametrize("spread", [0.3, 1.7])
def test_a_limit_is_passed_about_as_often_as_it_says(spread):
    random, limit = np.random.default_rng(0), limits(np.full((1, 36), spread), 0.02)[0]
    height, passed = np.zeros(100_000), False
    for month in range(36):
        height = np.maximum(height + random.normal(-(spread**2) / 2, spread, len(height)), 0)
        passed |= height > limit[month]
    assert (0.015 if spread > 1 else 0.002) < passed.mean() < 0.021


def test_a_change_reaches_the_advice_and_a_steady_error_gets_its_correction(result):
    sites = result.sites.set_index("environment").sort_index()
    watched = sites["concerns"].str.contains("monitor")
    assert list(watched) == [False, True, False, True, True]
    assert set(sites.loc[watched, "advice"]) == {"investigate"}
    assert sites.loc["2", "advice"] == "recalibrate"
    first = result.table("monitor").dropna(subset="signal").groupby("environment").first()
    assert list(first["signal"].str[:4]) == ["more", "more", "fewe", "more"]
    assert "2021-10" <= first.loc["1", "since"] <= "2022-03"  # within a quarter
    assert answer_to(result, "monthly check").headline == "Yes: 3 sites changed."
    assert problems(card_of(result, "3"))["Level of risk"].startswith("Overstated since ")
    assert "watch" not in " ".join(result.facts["ranking"]["notes"])


def test_a_change_is_given_with_the_sites_own_figures_since_then(result):
    since = result.table("monitor").query("environment == '1'")["since"].dropna().iloc[0]
    own = STAYS[STAYS["site"] == 1]
    later, earlier = own[own["time"] >= since], own[own["time"] < since]
    month = f"{pd.Timestamp(since):%B %Y}"
    deaths, predicted = f"{later['label'].sum()}", f"{later['score'].sum():.0f}"
    rows = in_view(card_of(result, "1"))
    assert rows["Level of risk"] == (
        f"Understated since {month}: {deaths} deaths, where {predicted} were predicted"
    )
    assert rows[f"Level before {month}"].startswith(f"{earlier['label'].sum()} deaths")
    line = {"Site": "1", "Since about": month, "Deaths": deaths, "Predicted": predicted}
    assert line in records(answer_to(result, "monthly check").table)


def test_only_a_site_that_changed_is_shaded_and_drawn_on_its_own(result):
    page = Page.draw(result.findings)
    (changed,), (steady,) = page.charts["1"].values(), page.charts["2"].values()
    for site, chart in ("1", changed), ("2", steady):
        assert chart.count("<circle") == sum(name == site for name, *_ in signals(result)) > 0
    shading = re.compile(r'<path d="([^"]*)" fill="[^"]*" opacity')
    assert shading.search(changed)[1] != ""
    assert shading.search(steady)[1] == ""
    assert in_view(card_of(result, "2"))["Monthly check"].startswith("Steadily off")
    assert len(result.figures["changes"].panels) == 3


@pytest.mark.slow
def test_a_later_run_never_moves_an_earlier_signal():
    hours = pd.to_timedelta(np.random.default_rng(0).integers(1, 24, len(STAYS)), "h")
    stays = STAYS.assign(time=STAYS["time"] + hours)
    final = validate(stays, **KEYS).table("monitor")[SIGNALS]
    for end in "2021-12-31 12:00", "2022-02-20", "2022-03-01 09:00", "2022-09-15":
        # Sites 0 and 2 join afterwards, and bring their past with them.
        known = stays[(stays["time"] < end) & ~stays["site"].isin([0, 2])]
        early = validate(known, **KEYS).table("monitor")[SIGNALS]
        assert early["signal"].notna().any()
        until = final["environment"].map(early.groupby("environment")["period"].max())
        assert early.equals(final[final["period"] <= until].reset_index(drop=True))


def test_a_month_is_judged_once_it_has_ended():
    def months(end):
        stays = STAYS[(STAYS["time"] <= end) & (STAYS["site"] == 3)]
        return validate(stays, **KEYS)

    with pytest.raises(UserError, match="monitor can check nothing yet"):
        months("2021-01-30")
    assert months("2021-01-31").facts["monitor"].startswith("No signal up to January 2021")


@pytest.mark.slow
def test_summaries_give_the_rows_result_and_a_changed_one_is_refused(result, tmp_path):
    for site, stays in STAYS.groupby("site"):
        summarise(stays, tmp_path / str(site), **KEYS, period="month")
    pd.testing.assert_frame_equal(
        audit_summaries(tmp_path).table("monitor"), result.table("monitor")
    )

    summary = json.loads((path := tmp_path / "1" / "summary.json").read_text())
    looks = summary["sites"][0]["monitor"]["looks"]
    for change in {"events": 999}, {"signal": "more_events"}, {"period": looks[1]["period"]}:
        summary["sites"][0]["monitor"]["looks"] = [looks[0] | change, *looks[1:]]
        path.write_text(json.dumps(summary))
        with pytest.raises(UserError, match="impossible"):
            audit_summaries(tmp_path)


def test_more_sites_than_were_planned_are_refused(tmp_path):
    keys, refusal = KEYS | {"monitor_sites": 1}, "has 2 sites to watch.*Set monitor_sites"
    with pytest.raises(UserError, match=refusal):
        validate(STAYS.query("site < 2"), **keys)
    for site in 0, 1:
        summarise(STAYS[STAYS["site"] == site], tmp_path / str(site), **keys)
    with pytest.raises(UserError, match=refusal):
        audit_summaries(tmp_path)


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"monitor": 36}, "columns.time"),
        (KEYS | {"scale": "points"}, "not risks"),
        ({"monitor_sites": 5}, "monitor=36"),
    ],
)
def test_what_cannot_be_monitored_is_refused(keys, refusal):
    with pytest.raises(UserError, match=refusal):
        validate(STAYS, **keys)


def test_repeated_scores_are_refused():
    rows = STAYS[:600].assign(id=lambda s: s.index // 3, hour=lambda s: s.index % 3)
    rows = rows.assign(onset=np.where(rows["id"] % 5 == 0, 9, np.nan)).drop(columns="label")
    with pytest.raises(UserError, match="monitor needs one score for each stay"):
        validate(rows, stay="id", scored_at="hour", event_at="onset", time_unit="hours", **KEYS)


@pytest.mark.slow
def test_copies_of_a_stay_add_no_evidence():
    once = TRUE_MODELS["200 stays a month"](np.random.default_rng(0)).assign(
        score=lambda s: s["score"] * 0.7
    )
    once["patient"] = once.index
    assert watch(pd.concat([once] * 3)).signals(10) == watch(once).signals(10) != []


def test_a_group_that_is_withheld_in_some_months_changes_no_look():
    stays = STAYS[(STAYS["site"] == 1) & (STAYS["time"] < "2022-05-01")]
    # A group that is one month and three more stays would give those three away.
    is_in_group = (stays["time"] < "2021-02-01") | stays.index.isin(stays.index[-3:])
    whole = validate(stays, **KEYS)
    grouped = validate(stays.assign(ward=np.where(is_in_group, "a", "b")), **KEYS, by=["ward"])
    pd.testing.assert_frame_equal(grouped.table("monitor"), whole.table("monitor"))
    assert (grouped.table("subgroups")["unlisted_stays"] > 0).all()
