"""A table with one column damaged gives the clean table's figures, or a refusal."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulated import follow_up, hourly
from ood_icu import Cohort, UserError, validate
from ood_icu.reporting.overview import what_was_read
from ood_icu.workflows.audit import checked_keys, read_request
from ood_icu.workflows.summaries import audit_summaries, summarise

START = pd.Timestamp("2024-03-01 07:00")
FIGURES = ["environment", "stays", "events", "oe_ratio", "auroc"]


def clean(design):
    """The table, any table of events, and the keys."""
    random = np.random.default_rng(0)
    if design.startswith("hourly"):
        rows = hourly.hourly(random, np.array([250, 250])).query("hour < 40 and ~(onset < hour)")
        rows["onset"] = rows["onset"].where(rows["onset"] < 40)
        rows = rows.assign(
            stay=rows["stay"].map("{:05}".format), site=rows["site"].map({0: "A", 1: "B"})
        )
        events = rows.dropna().drop_duplicates("stay")[["site", "stay", "onset"]]
        rows, keys = rows.reset_index(drop=True), hourly.KEYS | {"threshold": 0.1}
        return (
            (rows, None, keys) if design == "hourly" else (rows.drop(columns="onset"), events, keys)
        )
    stays = follow_up.population(random, np.array([700, 700]))
    if design == "plain":
        return stays, None, {}
    stays = follow_up.followed(random, stays, np.array([0.2, 0.3]))
    return stays.assign(days=np.ceil(stays["days"])), None, follow_up.KEYS


def audited(stays, events, keys):
    """The figures, once the ledger is seen to add up."""
    with tempfile.TemporaryDirectory() as folder:
        if events is not None:
            path = Path(folder, "events.parquet")
            events.to_parquet(path)
            keys = keys | {"events": path}
        result, read = validate(stays, **keys), read_request(stays, checked_keys("audit", keys))
    ledger, judged = read.predictions.ledger, read.predictions.stays
    left_out = ledger.rows.drop(columns="rows").sum(axis=None)
    assert len(stays) == len(judged) + left_out + ledger.no_site
    events_judged = ledger.counts[:-1, -1, 1].sum()  # with a site, not left out, and with the event
    assert events_judged == (
        judged["label"].sum() if "horizon" not in keys else (stays["label"] == 1).sum()
    )
    alarms = result.table("alarms")
    figures = result.sites[FIGURES].sort_values("environment", ignore_index=True)
    return figures if alarms is None else figures.merge(alarms[["environment", "caught", "alarms"]])


@cache
def clean_figures(design):
    return audited(*clean(design))


def as_dates(hours):
    return START + pd.to_timedelta(hours, "h")


def times(change, **keys):
    """A damage to both columns of times."""
    return lambda t: t.assign(
        **{name: change(t[name]) for name in t.filter(["hour", "onset"])}
    ), keys


def onsets(change, dated=False, **keys):
    def damage(table):
        table = times(as_dates)[0](table) if dated else table
        return table.assign(onset=change(table["onset"])) if "onset" in table else table

    return damage, keys


def events_alone(change):
    return lambda table: table if "hour" in table else change(table), {}


def column(name, change, **keys):
    return lambda table: table.assign(**{name: change(table)}), keys


def every_stay_listed(events):
    stays = clean("hourly")[0].groupby(["site", "stay"], as_index=False)[["hour", "onset"]].max()
    stays = stays[stays["onset"].notna() | (stays.index % 3 == 0)]
    listed = stays.assign(
        event=stays["onset"].notna(), onset=stays["onset"].fillna(stays["hour"] + 1)
    )
    return listed.drop(columns="hour")


def split_in_two(stays):
    stays = stays.assign(patient_id=stays.index, start=stays["days"] / 2)
    return pd.concat(
        [stays.assign(days=stays["start"], start=0, label=0), stays], ignore_index=True
    )


REFUSED, READ = "refused", "read"
#: By design and name: what must come of it, the damage, and any further keys.
BOTH = {
    "minutes": (REFUSED, *times(lambda t: 60 * t)),
    "minutes, named": (READ, *times(lambda t: 60 * t, time_unit="minutes")),
    "days": (REFUSED, *times(lambda t: t / 24)),
    "days, named": (READ, *times(lambda t: t / 24, time_unit="days")),
    "durations": (READ, *times(lambda t: pd.to_timedelta(t, "h"))),
    "dates": (READ, *times(as_dates)),
    "serial numbers": (REFUSED, *times(lambda t: 45352 + t / 24)),
    "serial numbers, named": (READ, *times(lambda t: 45352 + t / 24, time_format="excel")),
    "last digits": (READ, *onsets(lambda t: t * (1 + 1e-15 * (t.index % 3)))),
    "days without their times": (REFUSED, *onsets(lambda t: t.dt.floor("D"), dated=True)),
}
DAMAGES = {
    "plain": {
        "blanks for non-events": (
            REFUSED,
            *column("label", lambda t: t["label"].replace(0, np.nan), max_dropped=0.95),
        ),
        "blanks for one site's events": (
            REFUSED,
            *column("label", lambda t: t["label"].mask((t["label"] == 1) & (t["site"] == 0))),
        ),
        "no scores for one site's events": (
            REFUSED,
            *column(
                "score",
                lambda t: t["score"].mask(
                    (t["label"] == 1) & (t["site"] == 0) & (t.index % 2 == 0)
                ),
            ),
        ),
        "no sites for events": (
            REFUSED,
            *column("site", lambda t: t["site"].mask((t["label"] == 1) & (t.index % 2 == 0))),
        ),
        "words": (
            READ,
            *column("label", lambda t: t["label"].map({0: "alive", 1: "Dead"}), event=["dead"]),
        ),
        "a word that no row has": (
            REFUSED,
            *column(
                "label",
                lambda t: (
                    t["label"]
                    .map({0: "alive", 1: "Dead"})
                    .mask((t["label"] == 1) & (t.index % 2 == 0), "Expired")
                ),
                event=["dead", "expird"],
                non_event=["alive"],
            ),
        ),
        "no event": (REFUSED, *column("label", lambda t: 0)),
        "only events": (REFUSED, *column("label", lambda t: 1)),
        "risks as log-odds": (REFUSED, *column("score", lambda t: t["score"], scale="logit")),
    },
    "censored": {
        "durations": (REFUSED, *column("days", lambda t: pd.to_timedelta(t["days"], "D"))),
        "durations, named": (
            READ,
            *column("days", lambda t: pd.to_timedelta(t["days"], "D"), time_unit="days"),
        ),
        "durations as text": (
            READ,
            *column(
                "days", lambda t: pd.to_timedelta(t["days"], "D").astype(str), time_unit="days"
            ),
        ),
        "last digits": (
            READ,
            *column("days", lambda t: t["days"] * (1 + 1e-15 * (t.index % 3 - 1))),
        ),
        "hours": (REFUSED, *column("time", lambda t: 24 * t["days"], follow_up="time")),
        "no times for survivors": (
            REFUSED,
            *column("days", lambda t: t["days"].where(t["label"] > 0), max_dropped=0.95),
        ),
        "a placeholder for events": (
            REFUSED,
            *column(
                "days", lambda t: t["days"].mask((t["label"] == 1) & (t.index % 2 == 0), 99999)
            ),
        ),
        "discharges as losses": (
            REFUSED,
            *column("days", lambda t: t["days"].mask((t["label"] == 0) & (t.index % 5 > 0), 3)),
        ),
        "competing events as 0": (REFUSED, *column("label", lambda t: t["label"].replace(2, 0))),
        "split over rows": (REFUSED, split_in_two, {}),
    },
    "hourly": BOTH
    | {
        **{
            f"{value} for no event": (REFUSED, *onsets(lambda t, value=value: t.fillna(value)))
            for value in (-1, 0, 9999)
        },
        "a listed number for no event": (READ, *onsets(lambda t: t.fillna(-1), missing=[-1])),
        "1900 for no event": (
            REFUSED,
            *onsets(lambda t: t.fillna(pd.Timestamp("1900")), dated=True),
        ),
        "a listed date for no event": (
            READ,
            *onsets(
                lambda t: t.fillna(pd.Timestamp("1900")).astype(str),
                dated=True,
                missing=["1900-01-01"],
            ),
        ),
        "one site's placeholder": (
            REFUSED,
            *column(
                "onset", lambda t: t["onset"].mask(t["onset"].isna() & (t["site"] == "A"), 9999)
            ),
        ),
        "discharge for no event": (
            REFUSED,
            *column(
                "onset", lambda t: t["onset"].fillna(t.groupby("stay")["hour"].transform("max") + 1)
            ),
        ),
    },
    "hourly with events": BOTH
    | {
        "ids without their zeros": (
            REFUSED,
            *events_alone(
                lambda t: t.assign(stay=t["stay"].mask(t["site"] == "B", t["stay"].str.lstrip("0")))
            ),
        ),
        "sites in other letters": (
            READ,
            *events_alone(lambda t: t.assign(site=t["site"].str.lower())),
        ),
        "a site by another name": (REFUSED, *events_alone(lambda t: t.replace({"B": "St B"}))),
        "events that did not happen": (REFUSED, *events_alone(every_stay_listed)),
    },
}
EVERY = [(design, name) for design, damages in DAMAGES.items() for name in damages]


def damaged(design, name):
    (stays, events, keys), (_, damage, more) = clean(design), DAMAGES[design][name]
    return damage(stays), None if events is None else damage(events), keys | more


@pytest.mark.parametrize(("design", "name"), EVERY)
def test_each_damage_is_read_rightly_or_refused(design, name):
    if DAMAGES[design][name][0] == REFUSED:
        with pytest.raises(UserError):
            audited(*damaged(design, name))
    else:
        pd.testing.assert_frame_equal(audited(*damaged(design, name)), clean_figures(design))


@pytest.mark.slow
@settings(max_examples=25)
@given(st.sampled_from(EVERY), st.integers(0, 100), st.booleans())
def test_so_it_is_in_any_order_of_rows_and_through_a_csv(choice, seed, through_csv):
    stays, events, keys = damaged(*choice)
    stays = stays.sample(frac=1, random_state=seed)
    try:
        figures = audited(stays.astype("str") if through_csv else stays, events, keys)
    except UserError:
        assert DAMAGES[choice[0]][choice[1]][0] == REFUSED
    else:
        pd.testing.assert_frame_equal(figures, clean_figures(choice[0]))


@pytest.mark.parametrize("design", ["hourly", "hourly with events"])
def test_a_patient_who_is_moved_counts_once_over_all_sites(design, tmp_path):
    rows, events, keys = clean(design)
    last = rows.groupby("stay")["hour"].transform("max")
    moved = rows.assign(site=np.where(rows["hour"] > last - 6, "icu", "ward"))
    if events is not None:  # each is listed under its stay's second site
        events.assign(site="icu").to_csv(tmp_path / "events.csv", index=False)
        keys |= {"events": tmp_path / "events.csv"}
    whole, parts = validate(moved, site=None, **keys), validate(moved, **keys)
    for name in "stays", "patients", "events":
        assert parts.facts["ranking"]["totals"][name] == whole.facts["ranking"]["totals"][name]
    counts = ["events", "caught", "alarms", "true_alarms"]
    by_site, pooled = (result.table("alarms").iloc[0] for result in (parts, whole))
    assert list(by_site[counts]) == list(pooled[counts])
    assert by_site["lead_hours"] == pytest.approx(pooled["lead_hours"], abs=1)
    assert parts.sites["unscored_events"].sum() == 0


def test_sites_that_number_their_own_stays_have_moved_no_one():
    rows, _, keys = clean("hourly")
    renumbered = rows.assign(stay=rows["stay"].astype(int) % 250)
    assert validate(renumbered, **keys).facts["ranking"]["totals"]["stays"] == 500


def test_regions_are_names_as_sites_are():
    stays = follow_up.population(
        np.random.default_rng(0), np.full(6, 2000), np.resize([0.4, 2.5], 6)
    )
    result = validate(stays.assign(area=np.where(stays["site"] % 2, "02", "NA")), within="area")
    assert set(result.table("regions")["region"]) == {"02", "NA"}
    new = result.correct(pd.DataFrame({"site": "new", "area": ["NA", "02"], "score": 0.2}))
    assert list(new["corrected_score"]) == pytest.approx([0.09, 0.38], abs=0.03)


def test_a_run_by_a_horizon_counts_the_lost_and_the_competing(tmp_path):
    stays, _, keys = clean("censored")
    lost = ((stays["label"] == 0) & (stays["days"] < 28)).sum()
    competing = (stays["label"] == 2).sum()
    sentence = f"Lost before the horizon: {lost} patients. With a competing event: {competing}."
    summarise(stays, tmp_path, **keys)
    for result in validate(stays, **keys), audit_summaries(tmp_path):
        assert sentence in " ".join(what_was_read(result.facts))
    columns = {"follow_up": "days"}
    cohort = Cohort.from_frames(stays, static=["score"], columns=columns, horizon=28, competing=[2])
    assert sentence in " ".join(cohort.record.sentences())


def test_a_cohort_has_the_same_guards():
    stays = clean("censored")[0]
    keys = {"static": ["score"], "columns": {"follow_up": "days"}, "horizon": 28, "competing": [2]}
    for name in "durations", "no times for survivors", "competing events as 0", "split over rows":
        with pytest.raises(UserError):
            Cohort.from_frames(damaged("censored", name)[0], **keys, max_dropped=0.95)
    timed = Cohort.from_frames(damaged("censored", "durations")[0], **keys, time_unit="days")
    assert list(timed.labels) == list(Cohort.from_frames(stays, **keys).labels)


def test_one_site_without_outcomes_does_not_speak_for_the_rest():
    stays = follow_up.population(np.random.default_rng(0), np.full(3, 12))
    result = validate(stays.assign(label=stays["label"].where(stays["site"] > 0)))
    assert result.facts["ranking"]["sentence"].startswith("There are too few patients to say")
