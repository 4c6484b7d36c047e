"""Hospitals that send summaries in place of rows."""

import json
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulated_claims import draw
from ood_icu import UserError, validate
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.analysis.sending import summaries_to_send
from ood_icu.analysis.settings import Rules
from ood_icu.workflows.summaries import audit_summaries, summarise

pytestmark = pytest.mark.filterwarnings("error")

#: The paper's ranking pools every other site's stays, which summaries cannot.
NEED_ROWS = "^(in_domain|out_of_domain|p_rank|ranked_|candidate)"
ASKED = {"score": ["score", "rival"], "by": ["sex", "age"], "time": "time", "threshold": 0.2}
STAYS = draw(np.random.default_rng(0), np.array([900, 1500, 700, 4]), uneven=True, planted=True)


def send(frame, folder, site="site", **keys):
    for name, rows in frame.groupby(site):
        summarise(rows, folder / str(name), site=site, **keys)
    return folder


def assert_same(first, second, name):
    tables = (result.table(name) for result in (first, second))
    first, second = (
        table.drop(columns=table.filter(regex=NEED_ROWS)).sort_values(
            table.columns[0], kind="stable", ignore_index=True
        )
        for table in tables
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-6, atol=1e-12, check_dtype=False)


def test_the_stroke_trials_countries_give_what_its_rows_do(stroke_trial, tmp_path):
    keys = {"site": "COUNTRY", "score": ["EXPDD", "EXPD6"]}
    sent = audit_summaries(send(stroke_trial, tmp_path, **keys))
    assert len(sent.sites) == 36
    assert sent.sites["advice"].nunique() >= 3
    for name in ("ranking", "pooled", "recalibration", "calibration", "rivals", "funnel"):
        assert_same(sent, validate(stroke_trial, **keys), name)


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


def test_trends_are_the_same_and_the_joined_decision_curve_is_near(tmp_path):
    sent, rows = audit_summaries(send(STAYS, tmp_path, **ASKED)), validate(STAYS, **ASKED)
    assert_same(sent, rows, "drift")
    ours, exact = (
        result.table("decision_curve").query("overall").set_index("threshold")["net_benefit"]
        for result in (sent, rows)
    )
    assert (ours - exact)[:0.5].abs().max() < 0.003


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["settings"].update(threshold=0.3), "threshold=0.3.*same keys"),
        (lambda content: content["sites"][0].update(name=" 0"), "both summarise"),
        (lambda content: content.update(format_version=2), "Upgrade"),
        (lambda content: content["sites"][0]["evidence"].update(events=1e9), "impossible"),
        (lambda content: content["sites"][0]["figures"].update(auroc="high"), "should be a number"),
        (lambda content: content.pop("sites"), "damaged"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(tmp_path, change, message):
    path = send(STAYS, tmp_path) / "1" / "summary.json"
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))
    with pytest.raises(UserError, match=message):
        audit_summaries(tmp_path)


def test_a_number_needs_cuts_that_every_hospital_shares(tmp_path):
    with pytest.raises(UserError, match=r"\+bands\.weight"):
        summarise(STAYS.assign(weight=STAYS["age"]), tmp_path, by="weight")


def test_a_file_holds_no_id_and_nothing_of_a_small_site(tmp_path):
    frame = STAYS.assign(patient=[f"mrn{i // 2}" for i in range(len(STAYS))], stay_id=STAYS.index)
    text = (summarise(frame, tmp_path, **ASKED).path / "summary.json").read_text()
    assert "mrn" not in text
    assert json.loads(text)["sites"][-1] == {"name": "3"}


@st.composite
def hospitals(choose):
    """Small, lopsided, and with groups that nearly coincide with each other and with the scores."""
    random = np.random.default_rng(choose(st.integers(0, 10**6)))
    size, blur = choose(st.integers(10, 160)), choose(st.sampled_from([0.01, 0.1, 3]))
    score = np.sort(random.random(size)).round(choose(st.sampled_from([1, 9])))

    def near_scores(cuts):
        return np.searchsorted(np.sort(random.random(cuts)), score + random.normal(0, blur, size))

    return pd.DataFrame(
        {
            "site": "here",
            "label": random.random(size) < choose(st.sampled_from([0.02, 0.4])),
            "score": score.clip(0.01, 0.99),
            "patient": np.arange(size) // choose(st.integers(1, 2)),
            "first": pd.Series(near_scores(2)).astype(str).mask(random.random(size) < 0.02),
            "second": pd.Series(near_scores(1)).astype(str),
            "time": pd.Timestamp("2020-01-01") + pd.to_timedelta(100 * near_scores(3), "D"),
        }
    )


def sendable(frame):
    rules = Rules(threshold=0.3)
    extras = Extras.of(rules, None, frame[["first", "second"]], frame["time"], fixed_cuts=True)
    return summaries_to_send(ScoredStays.of(frame, probabilities=True), rules, extras)[0]


@settings(max_examples=150)
@given(hospitals())
def test_no_cell_and_no_difference_of_two_has_under_ten_patients(frame):
    summary = sendable(frame)
    ends = np.cumsum([0, *(point.stays for point in summary.bins)])
    place = frame["score"].rank(method="first") - 1
    thresholds = [point.threshold for point in summary.alerts]
    thresholds += [0.3] * ("alert_rate" in summary.figures)
    cells = [
        *(place.between(*pair, inclusive="left") for pair in pairwise(ends)),
        *(frame["score"] >= threshold for threshold in thresholds),
        *(frame[cell["by"]] == cell["name"] for cell in summary.groups),
        *(frame["time"].dt.to_period("Q") == cell["name"] for cell in summary.periods),
    ]
    for by in ("first", "second"):  # what subtraction leaves of the whole
        cells.append(~frame[by].isin([c["name"] for c in summary.groups if c["by"] == by]))
    if summary.withheld:
        assert frame["patient"].nunique() < 10
        return
    for one, other in combinations([frame["site"] != "here", *cells], 2):
        for difference in one ^ other, one == other:
            assert not 0 < frame.loc[difference, "patient"].nunique() < 10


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
