"""Hospitals that send summaries in place of rows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulated.questions import draw
from benchmarks.simulated.sites import site_sizes
from ood_icu import UserError, validate
from ood_icu.results.summary_file import read_summaries
from ood_icu.workflows.summaries import audit_summaries, summarise

pytestmark = pytest.mark.filterwarnings("error")

#: The paper's ranking pools every other site's stays, which summaries cannot.
NEED_ROWS = "^(in_domain|p_rank|candidate)"
ASKED = {"score": ["score", "rival"], "by": ["sex", "age"], "time": "time", "threshold": 0.2}
STAYS = draw(np.random.default_rng(0), np.array([900, 1500, 700, 4]), uneven=True, planted=True)


def send(frame, folder, site="site", **keys):
    for name, rows in frame.groupby(site):
        summarise(rows, folder / str(name), site=site, **keys)
    return folder


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    return send(STAYS, tmp_path_factory.mktemp("sent"), **ASKED)


def assert_same(first, second, name):
    tables = (result.table(name) for result in (first, second))
    first, second = (
        table.drop(columns=table.filter(regex=NEED_ROWS)).sort_values(
            table.columns[0], kind="stable", ignore_index=True
        )
        for table in tables
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-6, atol=1e-12, check_dtype=False)


@pytest.mark.slow
def test_the_stroke_trials_countries_give_what_its_rows_do(stroke_trial, tmp_path):
    keys = {"site": "COUNTRY", "score": ["EXPDD", "EXPD6"]}
    sent = audit_summaries(send(stroke_trial, tmp_path, **keys))
    assert len(sent.sites) == 36
    assert sent.sites["advice"].nunique() >= 3
    for name in ("ranking", "pooled", "recalibration", "calibration", "rivals", "funnel"):
        assert_same(sent, validate(stroke_trial, **keys), name)


@pytest.mark.slow
def test_the_commands_give_the_whole_report(command, tmp_path):
    keys = "columns.score=[score,rival]", "by=[sex,age]", "columns.time=time", "threshold=0.2"
    for name, rows in STAYS.groupby("site"):
        rows.to_parquet(tmp_path / "own.parquet")
        done = command("summarise", "predictions=own.parquet", *keys, out=f"sent/{name}")
    assert "Too small for any figure: 3" in done.stdout
    (tmp_path / "sent" / "0" / "summary.json").rename(tmp_path / "sent" / "North.JSON")
    page = (command("audit", "summaries=sent").out / "report.html").read_text()
    for figure in ("funnel", "forest", "decision_curve", "rivals", "subgroups", "periods"):
        assert f'<figure id="{figure}"' in page
    assert "does not take by" in command("audit", "summaries=sent", "by=[sex]", status=1).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["settings"].update(threshold=0.3), "threshold=0.3.*same keys"),
        (lambda content: content["sites"][0].update(name=" 0"), "both summarise"),
        (lambda content: content.update(format_version=99), "Upgrade"),
        (lambda content: content["sites"][0]["evidence"].update(events=1e9), "impossible"),
        (lambda content: content["sites"][0]["figures"].update(auroc="high"), "a valid number"),
        (lambda content: content["sites"][0]["figures"].update(auroc=7.5), "impossible"),
        (lambda content: content["sites"][0]["evidence"].update(auroc=7.5), "impossible"),
        (lambda content: content["sites"][0]["evidence"].update(events=50), "counts and O/E"),
        (lambda content: content["sites"][0]["bins"].pop(), "counts and bins"),
        (lambda content: content["sites"][0]["alerts"][3].update(alerts=10**6), "alerts of 1"),
        (
            lambda content: content["sites"][0]["groups"][0].update(events=10**4),
            "counts of F are impossible",
        ),
        (lambda content: content["sites"][0]["periods"][0].update(name="soon"), "damaged"),
        (lambda content: content["sites"][0]["trend"].pop("years"), "trend.years"),
        (lambda content: content["settings"].pop("min_stays"), "min_stays"),
        (lambda content: content.pop("sites"), "damaged"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(sent, tmp_path, change, message):
    path = shutil.copytree(sent, tmp_path, dirs_exist_ok=True) / "1" / "summary.json"
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        audit_summaries(tmp_path)


@pytest.mark.slow
def test_a_summary_that_lacks_any_one_number_is_refused(sent, tmp_path):
    content = json.loads((sent / "1" / "summary.json").read_text())
    (site,) = content["sites"]
    parts = site["evidence"], site["figures"], site["rivals"]["rival"], site["groups"][0]
    for part in (*parts, site["periods"][5], site["bins"][0], site["alerts"][0], site["trend"]):
        for name in [name for name in part if name != "rival_oe"]:  # format 1 has none
            value = part.pop(name)
            (tmp_path / "summary.json").write_text(json.dumps(content))
            with pytest.raises(UserError, match=name):
                read_summaries(tmp_path)
            part[name] = value


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["a file from each site", "one file of them all"])
def test_simulated_summaries_give_every_table_that_their_rows_do(tmp_path, seed, way):
    random = np.random.default_rng(seed)
    tiny = [4] if way == "a file from each site" else [7, 8, 9]  # which pass the door together
    frame = draw(random, np.append(site_sizes(random, 6), [900, 25, *tiny]), True, planted=True)
    frame["patient"] = frame.index // (1 + seed % 2)
    for column, share in ("score", 0.03), ("rival", 0.1), ("sex", 0.02), ("time", 0.02):
        frame[column] = frame[column].mask(random.random(len(frame)) < share)
    keys = ASKED | {"period": "quarter"}
    if len(tiny) == 1:
        send(frame, tmp_path, **keys)
    else:
        summarise(frame, tmp_path, **keys)
    sent, rows = audit_summaries(tmp_path), validate(frame, **keys)
    assert set(sent.tables) == set(rows.tables) > {"subgroups", "periods", "drift", "left_out"}
    # Only one who holds several sites' rows can add up the cells that each of them withholds.
    pooling = {"subgroups", "periods"} if len(tiny) == 1 else set()
    for name in rows.tables.keys() - pooling:
        assert_same(sent, rows, name)
    first, second = (result.table("subgroups").query("~overall") for result in (sent, rows))
    pd.testing.assert_frame_equal(
        first.reset_index(drop=True),
        first[["environment", "by", "group"]].merge(second),
        rtol=1e-6,
        check_dtype=False,
    )
    for result in sent, rows:
        groups, periods = (
            result.table("subgroups").query("overall and by == 'sex'"),
            result.table("periods"),
        )
        for table in groups, periods:
            total = table["stays"].sum() + table["unlisted_stays"].iloc[0]
            assert total == result.facts["ranking"]["totals"]["stays"]
    assert sent.table("periods")["stays"].sum() <= rows.table("periods")["stays"].sum()
    assert sent.facts["ranking"]["totals"] == pytest.approx(rows.facts["ranking"]["totals"])
    assert sent.facts["ranking"]["totals"]["includes_withheld"] == (len(tiny) > 1)


def test_a_sites_unscored_rows_and_its_own_spelling_reach_the_coordinator(tmp_path):
    frame = draw(np.random.default_rng(0), np.array([400, 600]), uneven=False, planted=False)
    frame.loc[:233, "score"] = np.nan
    frame.loc[:399, "sex"] = frame["sex"].str.lower()
    found = audit_summaries(send(frame, tmp_path, by="sex", max_dropped=1))
    assert "Left out: 234 rows with no score." in found.facts["ranking"]["notes"]
    assert list(found.table("left_out")["share"]) == [234 / 400, 0]
    assert set(found.table("subgroups")["group"]) == {"F", "M"}
    assert found.sites["out_of_domain"].equals(found.sites["auroc"])


def test_a_number_needs_cuts_that_every_hospital_shares(tmp_path):
    with pytest.raises(UserError, match=r"\+bands\.weight"):
        summarise(STAYS.assign(weight=STAYS["age"]), tmp_path, by="weight")


def test_a_file_holds_no_id_and_nothing_of_a_small_site(tmp_path):
    frame = STAYS.assign(patient=[f"mrn{i // 2}" for i in range(len(STAYS))], stay_id=STAYS.index)
    text = (summarise(frame, tmp_path, **ASKED).path / "summary.json").read_text()
    assert "mrn" not in text
    assert json.loads(text)["sites"][-1] == {"name": "3"}


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 4), st.booleans())
def test_with_a_few_events_only_their_ranks_reach_the_summary(tmp_path_factory, seed, events, flip):
    """So no score can be worked out: move the events to other patients, and only AUROCs change."""
    random, contents = np.random.default_rng(seed), []
    frame = STAYS[STAYS["site"] == 0].head(80).assign(sex="F", age=60, time="2020-01-01")
    for _ in range(2):
        label = (random.permutation(80) < events) != flip
        path = summarise(frame.assign(label=label), tmp_path_factory.mktemp("s"), **ASKED).path
        lines = (path / "summary.json").read_text().splitlines()
        contents.append([line for line in lines if "auroc" not in line and "auprc" not in line])
    assert contents[0] == contents[1]
