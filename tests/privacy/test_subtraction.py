"""The reader of `reader.py` plays against every design, and can set no few patients apart."""

import ast
import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ood_icu
from benchmarks.simulated.questions import draw
from ood_icu import Cohort, Result, UserError, leave_one_out, validate
from ood_icu.data.table.source import Tables
from ood_icu.workflows.audit import audit, checked_keys, read_request
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.study import study
from ood_icu.workflows.summaries import summarise
from tests.privacy.reader import STUDY_TABLES, Reader, assert_safe, isolated

pytestmark = pytest.mark.filterwarnings("error")
KEYS = {"by": ["first", "second", "third"], "time": "time", "period": "quarter", "threshold": 0.3}


@st.composite
def hospitals(choose):
    """Small, lopsided, and with groups that nearly coincide with each other and with the scores."""
    random, frames = np.random.default_rng(choose(st.integers(0, 10**6))), []
    blur, copies = choose(st.sampled_from([0.005, 0.02, 0.1, 3])), choose(st.integers(1, 2))

    def near(score, cuts):
        noisy = score + random.normal(0, blur, len(score))
        return pd.Series(np.searchsorted(np.arange(1, cuts + 1) / (cuts + 1), noisy))

    sizes = [choose(st.integers(30, 250)), *choose(st.lists(st.integers(1, 40), max_size=3))]
    sizes += choose(st.sampled_from([[], [12, 15, 19, 24, 30, 36]]))  # whose cells are pooled
    for site, size in enumerate(sizes):
        score = np.sort(random.random(size)).round(choose(st.sampled_from([1, 9])))
        columns = {
            "site": f"S{site}",
            "label": random.random(size) < choose(st.sampled_from([0.02, 0.4, 0.4])),
            "score": score.clip(0.01, 0.99),
            "patient": [f"{site} {i // copies}" for i in range(size)],
            "first": ("a" + near(score, 3).astype(str)).mask(random.random(size) < 0.02),
            "second": "b" + near(score, 1).astype(str),
            "third": "c" + (near(score, 3) % 2).astype(str),
            "time": pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * near(score, 5), "D"),
        }
        frames.append(pd.DataFrame(columns))
    frame = pd.concat(frames, ignore_index=True)
    frame.loc[0, "label"] |= not frame["label"].any()  # a table with no event is refused
    return frame


def test_the_reader_finds_a_patient_whom_three_cells_give_away():
    age = np.arange(40) // 10
    medicare = (age >= 2) | (np.arange(40) == 3)
    assert isolated([age == 0, age == 1, age == 2, age == 3, medicare], np.arange(40)) == [3]
    assert isolated([age == 0, age == 1, age == 2, age == 3], np.arange(40)) == []


def plain(frame):
    return frame, {}


def weighted(frame):
    return frame.assign(w=np.where(frame["label"], 1, 2 + frame.index % 3)), {"weight": "w"}


def censored(frame):
    is_lost = ~frame["label"] & (frame.index % 5 == 3)
    days = np.where(frame["label"] | is_lost, 1 + frame.index * 7 % 26, 40)
    return frame.assign(days=days, patient=frame.index), {"follow_up": "days", "horizon": 28}


def hourly(frame):
    """Each stay has three scores, and any event two hours after the last."""
    stays = frame.assign(stay=frame.index, onset=np.where(frame["label"], 4.0, np.nan))
    rows = [stays.assign(hour=hour, score=stays["score"] ** (3 - hour)) for hour in range(3)]
    keys = {"stay": "stay", "scored_at": "hour", "event_at": "onset", "time_unit": "hours"}
    return pd.concat(rows, ignore_index=True).drop(columns="label"), keys | {
        "alarms": {"budget": 400}
    }


def regions(frame):
    region = frame["site"].str[1:].astype(int) % 3
    rival = frame["score"].sample(frac=1, random_state=0).to_numpy()
    keys = {"within": "region", "score": ["score", "rival"], "threshold": [0.3, 0.6]}
    return frame.assign(region="R" + region.astype(str), rival=rival), keys


def judged_stays(frame, keys):
    """The rows that can be judged, with their labels and weights."""
    read = read_request(frame, checked_keys("audit", keys)).predictions
    stays = pd.concat([read.stays, read.groups], axis=1).astype({"site": str})
    stays["patient"] = stays.get("patient", stays.index.to_series())
    return stays[stays.get("weight", stays["score"] * 0 + 1) > 0].reset_index(drop=True)


def read_all(reader, frame, keys, folder):
    """An audit's tables as they were stored, and the summary of the same stays."""
    result = Result.open(validate(frame, **keys).save(folder / "audit", report=False).path)
    summary = summarise(frame, folder / "sent", **keys).path / "summary.json"
    reader.result(result)
    reader.summary(json.loads(summary.read_text()), KEYS["threshold"], result.table("periods"))


@pytest.mark.slow
@pytest.mark.parametrize("design", [plain, weighted, censored, hourly, regions])
@settings(max_examples=15)
@given(frame=hospitals())
def test_an_audit_and_its_summary_set_no_few_patients_apart(tmp_path_factory, design, frame):
    frame, keys = design(frame)
    reader = Reader(judged_stays(frame, KEYS | keys))
    read_all(reader, frame, KEYS | keys, tmp_path_factory.mktemp("folder"))
    reader.assert_safe()


@pytest.mark.slow
@settings(max_examples=15)
@given(hospitals(), st.integers(0, 10**6), st.integers(2, 4))
def test_successive_months_together_set_no_few_patients_apart(
    tmp_path_factory, frame, seed, months
):
    month = np.random.default_rng(seed).choice(months, len(frame), p=_falling(months))
    ends = pd.date_range("2020-01-01", periods=months, freq="ME")
    frame = frame.assign(time=ends[month])
    reader = Reader(judged_stays(frame, KEYS))
    for end in ends:
        try:
            so_far = frame[frame["time"] <= end]
            read_all(reader, so_far, KEYS | {"monitor": 12}, tmp_path_factory.mktemp("month"))
        except UserError:  # no site has had a look yet, or an event
            assume(end != ends[-1])
    reader.assert_safe()


def _falling(months):
    """Each month's share of the stays: many at first, and then a few."""
    shares = 0.4 ** np.arange(months)
    return shares / shares.sum()


def test_a_large_site_keeps_its_groups_and_its_threshold_under_monitor():
    stays = draw(np.random.default_rng(0), np.array([14_000]), False, False)
    stays = stays[stays["time"] < "2020-07-01"]
    result = validate(stays, time="time", by="sex", threshold=0.2, monitor=12)
    assert result.sites["sensitivity"].notna().all()
    assert (result.table("subgroups")["unlisted_stays"] == 0).all()
    assert result.sites["brier"].isna().all()


def test_the_reader_refuses_a_table_or_an_entry_that_it_does_not_know(tmp_path):
    stays = draw(np.random.default_rng(0), np.array([100]), False, False)
    reader, result = Reader(judged_stays(stays, {})), validate(stays)
    with pytest.raises(AssertionError, match="does not know the table wards"):
        reader.result(replace(result, tables=result.tables | {"wards": result.sites}))
    summary = json.loads((summarise(stays, tmp_path).path / "summary.json").read_text())
    summary["sites"][0]["wards"] = []
    with pytest.raises(AssertionError, match="does not know the entry wards"):
        reader.summary(summary, None, None)


def test_only_the_privacy_package_compares_a_count_with_the_threshold():
    package = Path(ood_icu.__file__).parent
    comparing = {
        path.relative_to(package).parts[0]
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare)
        and any(name in ast.unparse(node).lower() for name in ("min_patients", "min_stays"))
        and "rule.min_stays" not in ast.unparse(node)  # that is environment.min_stays
    }
    assert comparing == {"privacy"}


def test_a_group_too_small_at_every_site_still_counts_over_all_of_them():
    frame = draw(np.random.default_rng(0), np.full(30, 200), False, False)
    frame["rare"] = np.where(frame.index % 50 == 0, "yes", "no")
    table = validate(frame, by="rare").table("subgroups").query("group == 'yes'")
    assert table.loc[~table["overall"], "withheld"].all()
    (overall,) = table[table["overall"]].itertuples()
    assert (overall.stays, overall.events) == (120, frame["label"][::50].sum())


def flat_stays(seed, sizes):
    random = np.random.default_rng(seed)
    drawn = draw(random, np.array(sizes), uneven=False, planted=False)
    stays = drawn.assign(site="S" + drawn["site"].astype(str), gender=drawn["sex"])
    stays["label"] = random.random(len(stays)) < 0.2 + 0.5 * drawn["score"]
    stays = stays.assign(stay_id=[f"{i:05}" for i in stays.index], age=drawn["age"].clip(18, 89))
    return stays[["stay_id", "site", "label", "age", "gender", "score"]].rename(
        columns={"score": "x"}
    )


def studied(stays, folder, least=50, **grid):
    folder.mkdir()
    stays.to_parquet(folder / "stays.parquet")
    settings = Settings(
        Tables(root=folder, static=["age", "gender", "x"]),
        model="logistic",
        environment={"min_stays": least},
        threshold=0.3,
        store=folder / "store",
    )
    return study(settings, folder / "out", Grid(seeds=[0], samplings=["imbalanced"], **grid))


def with_held_out_scores(stays, predictions):
    """The stays with their own fold's scores, and with groups named as a study names them."""
    scored = predictions.astype({"stay_id": str, "fold": str, "site": str})
    held_out = scored.loc[scored["fold"] == scored["site"], ["stay_id", "score", "part"]]
    frame = stays.merge(held_out, how="left")
    frame["gender"] = frame["gender"].map({"F": "female", "M": "male"})
    names = ["under 50", "50 to under 65", "65 to under 80", "80 and over"]
    frame["age"] = pd.cut(frame["age"], [0, 50, 65, 80, 99], right=False, labels=names)
    return frame


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 70), min_size=1, max_size=3), st.booleans())
def test_a_study_sets_no_few_patients_apart(tmp_path_factory, seed, small, keeps_small):
    stays = flat_stays(seed, [260, 150, 60, *small])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ood_icu.reporting.export.write_report", lambda *_, **__: None)
        folder = tmp_path_factory.mktemp("study") / "run"
        done = studied(stays, folder, 1 if keeps_small else 50, transfer=True)
    frame = with_held_out_scores(stays, done.predictions["loho_predictions"])
    result = Result.open(done.path)
    reader = Reader(frame.assign(patient=frame["stay_id"], score=frame["score"].fillna(0)))
    reader.result(result, by_the_test=STUDY_TABLES)
    cells = reader.cells

    # The cohort's totals, each step of attrition, and each test set hold stays that are known.
    sizes = frame.groupby("site")["site"].transform("size")
    known = [reader.total, sizes >= 1, sizes >= 10, sizes >= 50]
    steps = result.table("attrition").query("unit == 'stays'")["left"]
    cells += [
        next(cell for cell in known if cell.sum() == n) for n in (*steps, result.facts["stays"])
    ]
    assert result.facts["events"] == frame["label"][cells[-1]].sum()
    tested = frame["part"] == "test"
    if "comparisons" in result.tables:
        test = result.facts["splits"]["loho"]["test"]
        some = (frame["site"].isin(s) & tested for n in (1, 2) for s in combinations(test, n))
        cells.append(
            next(c for c in some if c.sum() == result.table("comparisons")["test_stays"][0])
        )
    for row in result.table("transfer").dropna(subset="events").itertuples():
        here = frame["site"] == row.tested_on
        cells.append(here & tested if row.trained_on == row.tested_on else here)
        assert cells[-1].sum() == row.stays
    assert_safe(cells, frame["stay_id"])


def shared_files(folder):
    """All that can be shared, less the hashes of the inputs and the folder's own place."""
    facts = json.loads((folder / "run.json").read_text())
    found = {}
    for path in (
        *folder.glob("*.csv"),
        *folder.glob("figures/*.[cst]*"),
        folder / "run.json",
        folder / "report.html",
    ):
        text = (
            path.read_text()
            .replace(str(folder.parent), "")
            .replace(Result.open(folder).findings.identity, "")
        )
        for digest in facts["inputs"].values():
            text = text.replace(digest, "")
        found[path.name, path.parent.name] = text
    return found


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["auroc", "brier"])
def test_nothing_in_an_audits_folder_depends_on_a_lone_small_site(tmp_path, measure):
    frame, folders = draw(np.random.default_rng(0), np.array([6000, 6000, 7]), False, False), []
    keys = {"score": ["score", "rival"], "by": ["sex", "age"], "time": "time", "threshold": 0.2}
    other = frame[:-4].copy()
    other.loc[12_000:, ["label", "score", "sex"]] = [[True, 0.97, "X"]] * 3
    other.loc[12_000, ["score", "time"]] = np.nan, pd.Timestamp("2018-06-01")
    for name, rows in {"one": frame, "other": other}.items():
        (tmp_path / name).mkdir()
        rows.to_parquet(path := tmp_path / name / "scores.parquet")
        folders.append(
            audit(path, tmp_path / name / "out", ranking={"measure": measure}, **keys).path
        )
    assert shared_files(folders[0]) == shared_files(folders[1])


@pytest.mark.slow
def test_nothing_in_a_studys_folder_depends_on_a_lone_small_site(tmp_path):
    stays = flat_stays(0, [400, 300, 200, 7])
    other = stays[:-4].assign(label=lambda rows: rows["label"] ^ (rows["site"] == "S3"))
    one, two = (studied(rows, tmp_path / name).path for name, rows in [("a", stays), ("b", other)])
    assert shared_files(one) == shared_files(two)
    assert str(tmp_path) not in (one / "report.html").read_text()


def test_a_folds_counts_leave_out_a_lone_small_site_that_it_trained_on():
    stays, counts = flat_stays(0, [300, 200, 150, 8]), []
    for rows in stays, stays[:-5]:
        cohort = Cohort.from_frames(rows, static=["age", "x"])
        result = leave_one_out(cohort, "logistic", environment={"min_stays": 1})
        counts.append(result.table("models")[["train_stays", "val_stays"]])
        assert result.facts["stays"] == 650
    assert counts[0].equals(counts[1])


@pytest.mark.parametrize("measure", ["auroc", "brier"])
def test_only_the_rank_of_a_sites_lone_event_is_shown(measure):
    frame, tables = draw(np.random.default_rng(0), np.array([2000, 2000, 60]), False, False), []
    for event in 4000, 4001:
        frame.loc[4000:, "label"] = frame.index[4000:] == event
        found = validate(frame, threshold=0.2, ranking={"measure": measure})
        ranks = "auroc|auprc|shrunken|expected|p_value|q_value|detectable|unusual|stays_needed"
        ranks += "|chance_ranks|use|advice|corrected_threshold"
        ranks += "|_domain|p_rank|candidate" * (measure == "auroc")
        sites = found.sites.set_index("environment").sort_index()
        tables.append(
            (found.table("decision_curve"), sites.drop(columns=sites.filter(regex=ranks)))
        )
    for first, second in zip(*tables, strict=True):
        pd.testing.assert_frame_equal(first, second)


def test_two_columns_that_differ_in_one_patient_are_not_both_shown():
    frame = draw(np.random.default_rng(0), np.array([900]), False, False)
    frame["gender"] = frame["sex"].mask(frame.index == 0, frame["sex"].map({"F": "M", "M": "F"}))
    assert set(validate(frame, by=["sex", "gender"]).table("subgroups")["by"]) == {"sex"}


def test_a_threshold_of_zero_is_guarded_like_any_other(tmp_path):
    frame = draw(np.random.default_rng(0), np.array([900]), False, False)
    frame["score"] = np.log(frame["score"] / (1 - frame["score"]))
    frame["flagged"] = np.where((frame["score"] >= 0) ^ (frame.index == 0), "yes", "no")
    path = summarise(frame, tmp_path, by="flagged", threshold=0, scale="points").path
    (site,) = json.loads((path / "summary.json").read_text())["sites"]
    assert "alert_rate" in site["figures"]
    assert "groups" not in site


def test_a_trend_or_a_rival_that_rests_on_one_patient_is_withheld():
    frame = draw(np.random.default_rng(0), np.array([900]), False, False)
    frame = frame.assign(time=pd.Timestamp("2020-01-01"), rival=frame["score"])
    frame.loc[0, ["time", "rival"]] = pd.Timestamp("2020-09-01"), 0.9
    found = validate(frame, time="time", score=["score", "rival"])
    assert found.table("drift") is None
    assert found.table("rivals").filter(like="delta").isna().all(axis=None)


def test_a_mean_of_a_few_patients_is_no_part_of_the_others_mean():
    stays = flat_stays(0, [300, 200, 150])
    stays.loc[501:, "x"] = np.nan
    shift = leave_one_out(Cohort.from_frames(stays, static=["age", "x"]), "logistic").table(
        "feature_shift"
    )
    x = shift[shift["feature"] == "x"].set_index("environment")
    assert np.isnan(x.loc["S2", "mean"])
    assert x.loc["S0", "mean_rest"] == pytest.approx(x.loc["S1", "mean"])


def test_a_share_of_a_category_cannot_set_a_few_patients_apart():
    stays = flat_stays(0, [300, 200, 150])
    kinds = np.resize(["a", "a", "b", "c"], len(stays))
    kinds[500:] = ["a"] * 100 + ["b"] * 47 + ["c"] * 3
    cohort = Cohort.from_frames(stays.assign(kind=kinds), static=["age", "kind"])
    shift = leave_one_out(cohort, "logistic").table("feature_shift")
    shares = shift.set_index(["environment", "feature"])["mean"]
    assert list(shares["S0"][["kind=a", "kind=b", "kind=c"]]) == [0.5, 0.25, 0.25]
    assert list(shares["S2"][["kind=a", "kind=b", "kind=c"]].isna()) == [False, True, True]
