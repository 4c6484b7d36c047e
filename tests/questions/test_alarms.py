"""Repeated scores and their alarms, against a plain loop and a published table."""

import io
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import roc_auc_score

from benchmarks import simulated_hourly
from benchmarks.simulated.hourly import KEYS, by_hand, hourly
from ood_icu import UserError, validate
from ood_icu.questions.alarms import Alarms
from ood_icu.reporting.page import Page
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.reporting.reading import answer_to, card_of, in_view, records

pytestmark = pytest.mark.filterwarnings("error")
ROWS = hourly(np.random.default_rng(0), np.array([500, 400, 300, 3]))
ASKED = {"threshold": [0.15, 0.1], "alarms": {"budget": 20}}
FOUND = validate(ROWS, **KEYS, **ASKED)
STAY = st.tuples(
    st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9)), min_size=1, max_size=12),
    st.none() | st.integers(0, 70),
)


def own_rows(result, table="alarms"):
    rows = result.table(table).query("not overall")
    return rows.set_index(["environment", "threshold"]).sort_index()


@settings(max_examples=20)
@given(
    st.lists(STAY, min_size=1, max_size=8),
    st.integers(2, 8),
    st.sampled_from([0, 0.5, 3, 8]),
    st.sampled_from([0, 1, 2.5]),
)
def test_the_fast_count_is_the_plain_loops(stays, threshold, silence, lead):
    plain = [([(0, 1), (3, 9), (8, 9)], 12), ([(0, 1), (1, 9)], None)] * 5  # so that all is shown
    rows = pd.DataFrame(
        [
            (stay, half_hours / 2, onset and onset / 2, score)
            for stay, (scored, onset) in enumerate(stays + plain)
            for half_hours, score in scored
        ],
        columns=["stay", "hour", "onset", "score"],
    ).astype({"onset": float})
    rules = {"window": 6, "silence": silence, "lead": lead}
    keys = {"scale": "points", "privacy": {"min_stays": 1}, "alarms": rules}
    found = validate(rows, threshold=threshold, **KEYS, **keys).table("alarms").iloc[-1]
    expected = by_hand(rows, threshold, **rules)
    assume(expected["caught"] >= 5)
    assert dict(found[list(expected)]) == approx(expected)


def test_a_site_is_counted_in_stays_and_has_both_aurocs():
    site = FOUND.sites.set_index("environment").loc["0"]
    own = ROWS.query("site == 0 and not onset <= hour")
    label, stays = own["onset"] - own["hour"] <= 24, own.groupby("stay")[["onset", "score"]].max()
    assert tuple(site[["rows", "stays", "events"]]) == (len(own), 500, stays["onset"].count())
    assert site["auroc"] == approx(roc_auc_score(label, own["score"]))
    assert site["auroc_by_stay"] == approx(roc_auc_score(stays["onset"].notna(), stays["score"]))
    assert site["events"] / site["expected_events"] == approx(label.sum() / own["score"].sum())
    assert 1000 <= site["stays_needed"] < 10_000
    assert FOUND.facts["ranking"]["totals"]["stays"] == FOUND.facts["read"]["stays"] == 1200


def as_dates(hours, zone):
    return (pd.Timestamp("2024-03-30", tz="UTC") + pd.to_timedelta(hours, "h")).dt.tz_convert(zone)


@pytest.mark.parametrize("form", ["shuffled", "dates", "one row", "events", "summaries"])
def test_every_form_of_the_same_scores_gives_the_same_result(form, tmp_path):
    rows, keys = ROWS.sample(frac=1, random_state=0), KEYS | ASKED
    if form == "dates":  # across a change of the clocks, and in two zones
        rows["hour"] = as_dates(rows["hour"], "Europe/Warsaw").astype("str")
        rows["onset"] = as_dates(rows["onset"], "America/Chicago")
    if form == "one row":
        rows["onset"] = rows["onset"].mask(rows["stay"].duplicated())
    if form == "events":
        rows[["stay", "onset"]].drop_duplicates().dropna().to_csv(tmp_path / "events.csv")
        rows, keys = rows.drop(columns="onset"), keys | {"events": tmp_path / "events.csv"}
    if form == "summaries":
        for site, own in rows.groupby("site"):
            summarise(own, tmp_path / str(site), **keys)
    found = audit_summaries(tmp_path) if form == "summaries" else validate(rows, **keys)
    for name in "alarms", "alarm_curve", "alarm_leads", "ranking":
        pd.testing.assert_frame_equal(found.table(name), FOUND.table(name), check_dtype=False)


def test_a_budget_marks_the_lowest_threshold_within_it_and_tries_that_on_other_patients():
    found = validate(ROWS, **KEYS, alarms={"budget": 20})
    chosen, curve = own_rows(found).query("chosen"), own_rows(found, "alarm_curve")
    within = curve.query("false_alarms_per_100_days <= 20").reset_index()
    assert list(chosen.index) == list(within.groupby("environment")["threshold"].min().items())

    own = ROWS.query("site == 1")
    part, thresholds = own["stay"].rank(method="dense") % 5, curve.loc["1"].index
    thresholds, caught = thresholds[(thresholds > 0.1) & (thresholds < 0.3)], 0
    for tested in (part == number for number in range(5)):
        fits = (
            t for t in thresholds if by_hand(own[~tested], t)["false_alarms_per_100_days"] <= 20
        )
        caught += by_hand(own[tested], next(fits))["caught"]
    assert chosen.loc["1", "held_out_caught"].item() == caught


def test_a_few_events_show_no_alarms_and_a_lead_curve_ends_at_what_was_caught():
    kept = ROWS["stay"].isin(ROWS.query("site == 2").dropna()["stay"].unique()[:3])
    few = ROWS.assign(onset=ROWS["onset"].where((ROWS["site"] != 2) | kept))
    found = validate(few, **KEYS, threshold=0.15)
    for name in "alarms", "alarm_curve", "alarm_leads":
        assert set(found.table(name)["environment"]) == {"all", "0", "1"}
    assert found.table("alarms").iloc[0]["events"] == own_rows(found)["events"].sum()
    at_the_event = own_rows(found, "alarm_leads").query("hours == 0")["caught_share"]
    assert list(at_the_event) == approx(list(own_rows(found)["caught_share"]))


def test_the_first_screen_says_it_as_a_ward_would():
    found = validate(ROWS.query("site == 0"), **KEYS, threshold=0.15, outcome="sepsis")
    own = by_hand(ROWS.query("site == 0"), 0.15)
    answer, caught = answer_to(found, "alarms"), f"{100 * own['caught'] / own['events']:.0f}"
    assert answer.headline == f"It warns of {caught} in 100 events."
    (row,) = records(answer.table)
    assert row["Events caught, %"] == caught
    assert row["False alarms per 100 patient-days"] == f"{own['false_alarms_per_100_days']:.1f}"
    assert found.facts["alarms"] == str(answer)


def test_a_card_has_every_threshold_the_rules_and_the_sites_own_curve():
    thresholds = [0.1, 0.15, 0.2]
    found = validate(ROWS, **KEYS, threshold=thresholds)
    rows = in_view(card_of(found, "1"))
    for threshold, row in zip(thresholds, records(rows["Alarms"]), strict=True):
        own = by_hand(ROWS.query("site == 1"), threshold)
        assert row["Threshold"] == str(threshold)
        assert row["False alarms per 100 patient-days"] == f"{own['false_alarms_per_100_days']:.1f}"
    assert rows["Window"] == "The 24 hours before the event"
    assert rows["Silence"] == "8 hours after each alarm"
    charts = Page.draw(found.findings).charts
    curves = [charts[site][Alarms.chart_caption] for site in "012"]
    assert len(set(curves)) == 3
    assert [curve.count("<circle") for curve in curves] == [3, 3, 3]


def test_a_site_too_small_to_show_is_not_said_to_miss_the_budget():
    assert in_view(card_of(FOUND, "3"))["Alarms"] == "Withheld"


def test_a_site_that_sent_no_events_is_not_told_that_it_has_none():
    found = validate(
        ROWS.assign(onset=ROWS["onset"].where(ROWS["site"] != 1)), **KEYS, threshold=0.15
    )
    card = card_of(found, "1")
    rows = in_view(card)
    assert (card.group, rows["Stays with a score"]) == ("unknown", "400")
    assert "Level of risk" not in rows
    measures = {row["Measure"]: row for row in records(rows["Before outcomes"])}
    rates = measures["Alarms per 100 patient-days"]
    assert float(rates["Here"]) > 0
    assert float(rates["Sites with outcomes"]) > 0


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (ROWS.assign(onset=ROWS["hour"] + 1), {}, "not its stay's only event"),
        (ROWS.assign(onset=ROWS["onset"] * 60 + 1000), {}, "hours before an event"),
        (ROWS.assign(onset=as_dates(ROWS["onset"], "UTC")), {}, "Give both in the same way"),
        (ROWS.assign(hour=ROWS["hour"].where(ROWS.index != 7)), {}, "row 7"),
        (ROWS.assign(label=0), {"event_at": None}, "columns.event_at"),
        (ROWS, {"scored_at": None}, "both columns.stay and columns.scored_at"),
        (ROWS, {"alarms": {"lead": 24}}, "shorter than alarms.window"),
        (ROWS, dict.fromkeys(KEYS) | {"alarms": {"window": 6}}, "is for repeated scores"),
    ],
)
def test_what_cannot_be_meant_is_refused(rows, keys, message):
    with pytest.raises(UserError, match=message):
        validate(rows, **KEYS | keys)


def test_events_of_stays_numbered_at_each_site_must_name_their_site(tmp_path):
    rows = ROWS.assign(stay=ROWS.groupby("site")["stay"].rank(method="dense").astype(int))
    events = rows[["site", "stay", "onset"]].drop_duplicates().dropna()
    unscored = pd.DataFrame({"site": [0], "stay": [9999], "onset": [5]})
    pd.concat([events, unscored]).to_csv(path := tmp_path / "events.csv", index=False)
    found = validate(rows.drop(columns="onset"), **KEYS, events=path).sites
    assert list(found["events"].dropna()) == list(FOUND.sites["events"].dropna())
    assert found.set_index("environment")["unscored_events"].dropna().to_dict() == {
        "0": 1,
        "1": 0,
        "2": 0,
    }
    events.drop(columns="site").to_csv(path, index=False)
    with pytest.raises(UserError, match="must say whose each event is"):
        validate(rows.drop(columns="onset"), **KEYS, events=path)


@pytest.mark.slow
def test_intervals_are_about_as_wide_as_a_bootstraps_over_patients():
    assert all(0.95 < found.value <= 1.25 for found in simulated_hourly.widths(300, 12))


@pytest.mark.slow
def test_heart_rate_alarms_in_physionet_2019(real_data):
    """The reference is a plain loop over the definitions, written apart from this project's."""
    sites = []
    for site in "AB":
        with tarfile.open(
            real_data / "physionet2019" / f"training_set{site}.tar.gz", "r|gz"
        ) as tar:
            texts = [tar.extractfile(each).read() for each in tar if each.name.endswith(".psv")]
        whole = texts[0] + b"".join(text.partition(b"\n")[2] for text in texts[1:])
        wanted = pa.csv.ConvertOptions(include_columns=["HR", "ICULOS", "SepsisLabel"])
        rows = pa.csv.read_csv(
            io.BytesIO(whole), None, pa.csv.ParseOptions(delimiter="|"), wanted
        ).to_pandas()
        rows["stay"] = np.arange(len(texts)).repeat([text.count(b"\n") - 1 for text in texts])
        onset = rows.query("SepsisLabel == 1").groupby("stay")["ICULOS"].min() + 6
        sites.append(rows.assign(site=site, onset=rows["stay"].map(onset)).dropna(subset="HR"))
    keys = KEYS | {"scored_at": "ICULOS", "score": "HR", "scale": "points"}
    found = validate(pd.concat(sites), threshold=110, **keys)
    table = found.sites.drop(columns="events").merge(found.table("alarms")).set_index("environment")
    counts = ["rows", "stays", "events", "caught", "alarms", "true_alarms", "lead_hours"]
    assert table.loc[["A", "B"], counts].to_numpy().tolist() == [
        [722_907, 20_335, 1787, 665, 15_452, 1047, 14],
        [666_111, 19_994, 1140, 434, 14_254, 694, 12],
    ]
    assert list(table.loc[["A", "B"], "false_alarms_per_100_days"].round(2)) == [45.37, 44.56]
    aurocs = table.loc[["A", "B"], ["auroc", "auroc_by_stay"]].round(4).to_numpy().tolist()
    assert aurocs == [[0.5692, 0.5977], [0.5902, 0.6217]]
