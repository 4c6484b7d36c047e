"""The workflow and its command: where it writes, and runs with little to show."""

import copy
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated.sites import Kind, odds_times, simulate, slope_of, stays
from ood_icu.data.sample import sample_tables
from ood_icu.errors import UserError
from ood_icu.questions.findings import Findings
from ood_icu.reporting import overview
from ood_icu.reporting.cards import region_cards, site_cards
from ood_icu.results.result import Result
from ood_icu.store.contents import Section
from ood_icu.workflows.audit import audit, validate
from ood_icu.workflows.report import report
from tests.reporting.reading import answer_to, card_of, details, in_view, problems


def predictions(*sizes):
    label, score = stays(sum(sizes), np.random.default_rng(0))
    site = np.repeat([f"S{i}" for i in range(len(sizes))], sizes)
    return pd.DataFrame({"site": site, "label": label.astype(int), "score": score})


def audited_into(folder, table, **options):
    folder.mkdir(exist_ok=True)
    table.to_parquet(folder / "scores.parquet")
    return audit(folder / "scores.parquet", folder / "out", **options).path


def words(page):
    body = page.read_text().partition("<body>")[2].partition("<script>")[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


@pytest.fixture
def run(tmp_path):
    """A finished folder whose report has been deleted."""
    out = audited_into(tmp_path, predictions(300))
    (out / "report.html").unlink()
    shutil.rmtree(out / "figures")
    return out


@pytest.mark.slow
def test_the_command_redraws_in_place_without_torch(command, run):
    (run / "figures").mkdir()
    (run / "figures" / "mine.txt").write_text("kept")
    done = command("-X", "importtime", "-m", "ood_icu.report", f"run={run}")
    assert done.stdout.split() == [str(run / "report.html")]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "vl_convert" in imported
    assert not imported & {"torch", "wandb"}
    assert (run / "figures" / "sites.csv").exists()
    # The command draws in a second process, and the function in this one.
    assert report(run, run.parent / "here").read_bytes() == (run / "report.html").read_bytes()
    assert (run / "figures" / "mine.txt").read_text() == "kept"


@pytest.mark.slow
def test_the_page_comes_from_the_aggregates_alone(studied, tmp_path):
    shutil.copytree(studied.path / "tables", tmp_path / "tables")
    shutil.copy(studied.path / "run.json", tmp_path)
    page = report(tmp_path).read_text()
    assert page == (studied.path / "report.html").read_text()
    assert "stay-0" not in page


@pytest.mark.slow
def test_out_takes_this_run_again_and_no_other(run, tmp_path):
    other = audited_into(tmp_path / "other", predictions(200))
    for _ in range(2):
        page = report(run, tmp_path / "share")
    before = page.read_bytes()
    assert not (run / "report.html").exists()
    with pytest.raises(UserError, match=r"already holds report\.html"):
        report(other, tmp_path / "share")
    with pytest.raises(UserError, match="results of another run"):
        report(run, other)
    assert page.read_bytes() == before


@pytest.mark.parametrize("name", ["report.html", "figures/sites.csv"])
def test_a_users_own_file_is_not_overwritten(run, tmp_path, name):
    (tmp_path / "paper" / "figures").mkdir(parents=True)
    (tmp_path / "paper" / name).write_text("mine")
    with pytest.raises(UserError, match=name):
        report(run, tmp_path / "paper")
    assert (tmp_path / "paper" / name).read_text() == "mine"


def test_a_folder_with_no_ranking_is_refused(tmp_path):
    Result.of("train", {}, {}).save(tmp_path)
    with pytest.raises(UserError, match="no ranking"):
        report(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options", "said", "unsaid"),
    [
        (
            predictions(300),
            {},
            "Can the model be used at S0?",
            "typical site",
        ),
        (predictions(12, 12, 12), {}, "too small to tell", "Is a low AUROC real"),
        (
            predictions(40, 40).assign(label=0).eval("score = score / 10"),
            {},
            "Stays 40, with 0 events",
            "Is a low AUROC real",
        ),
        (
            predictions(900, 900),
            {"reference": ["S0"]},
            "compared with them: S0",
            "Do not use",
        ),
        (predictions(300, 300).assign(score=0.1), {}, "Every score is 0.1", "can be used"),
        (predictions(5, 5), {}, "2 sites of fewer than 10 patients", "AUROC is 0"),
        (
            predictions(40, 40).assign(label=1).eval("score = 1 - score / 10"),
            {"outcome": "death"},
            "No survivors",
            "few events",
        ),
        (
            predictions(400, 400).eval("score = score * 90"),
            {"threshold": 20, "scale": "points"},
            "not probabilities",
            "Is the level of risk right",
        ),
        (predictions(300, 300).replace({"S0": "a\x07b"}), {}, "a b", "\x07"),
    ],
    ids=[
        "one site",
        "tiny",
        "no events",
        "reference",
        "constant",
        "withheld",
        "no survivors",
        "points",
        "control sign",
    ],
)
def test_a_run_with_little_to_show_says_so(tmp_path, table, options, said, unsaid):
    text = words(report(audited_into(tmp_path, table, **options)))
    assert said in text
    assert unsaid not in text
    assert not re.search(r"\b(nan|inf|None)\b(?! of)", text)


@pytest.mark.slow
def test_failed_folds_are_named_on_the_first_screen(studied, tmp_path):
    result = Result.open(studied.path)
    ranking = result.sites
    lost = ranking["environment"] == "007"
    row = ranking.loc[lost, ["environment", "stays", "events"]]
    row = row.assign(candidate=False, reason="Its fold failed. Its loss turned NaN.")
    tables = {"ranking": pd.concat([ranking[~lost], row], ignore_index=True)}
    decisions = copy.deepcopy(result.facts["decisions"])
    del decisions["sites"]["007"]
    facts = {
        "decisions": decisions,
        "failures": {"fold 007": "Its loss turned NaN."},
        "source": "table",
        "simulated": False,
    }
    text = words(result.add(Section(facts, tables)).save(tmp_path).path / "report.html")
    assert "1 model failed, so results are missing: fold 007" in text[: text.index("Site by site")]
    order = "The model that left this site out did not train."
    assert f"007 Print {order} Training Its fold failed. Its loss turned NaN." in text
    assert "Published" not in text


@pytest.mark.parametrize(
    ("rest", "headline"),
    [
        (slope_of(0.4), "The spread of its risks is too wide."),
        (odds_times(2), "It overstates the risk."),
        (Kind(), "Its risks are about right."),
        (Kind(level_sd=1), "Its risks are right only on average."),
    ],
)
def test_the_page_opens_with_what_is_wrong_at_a_typical_site(rest, headline):
    result = validate(simulate(0, sizes=np.full(6, 3000), rest=rest).predictions())
    assert answer_to(result, "typical site").headline == headline


def test_a_card_gives_the_counts_and_the_q_behind_its_advice():
    table = simulate(0, odds_times(0.4), each=1, sizes=np.full(4, 600)).predictions()
    result, own = validate(table, outcome="death"), table[table["site"] == "site_0000"]
    card = site_cards(result.findings)[0]
    counts = f"{own['label'].sum()} deaths, where {own['score'].sum():.0f} were predicted"
    assert problems(card) == {"Level of risk": f"Understated: {counts}"}
    assert card.next_step == "Apply the correction."
    site = result.findings.by_use.iloc[0]
    assert site["flag_q"] == site["calibration_q"] < 0.001 < 0.05 < site["q_value"]
    assert details(card)["q of its flag"] == "<0.001"


def test_a_card_says_what_is_borrowed_from_whom_and_why(hospitals):
    said = {row.label: (row.value, row.basis) for row in card_of(hospitals, "200").rows}
    assert said["Level of risk"] == ("Probably understated", "mostly other sites")
    assert said["Counted here"] == ("44 events, where 44 were predicted", "own stays")
    assert said["Sites in UK"][0] == "119 events per 100 predicted"
    assert said["Correction"][1] == "mostly other sites"
    said = {row.label: (row.value, row.basis) for row in card_of(hospitals, "336").rows}
    assert said["Level of risk"] == ("Overstated: 2 events, where 11 were predicted", "own stays")
    assert said["Ranks patients"] == ("Well enough: AUROC about 0.82", "mostly other sites")


def test_how_sure_we_are_adds_up_to_the_sites(hospitals):
    counts = dict(answer_to(hospitals, "How sure").table.rows)
    assert sum(map(int, counts.values())) == len(hospitals.sites) == 464
    assert counts["Other sites alone: too small to show"] == "118"


def test_a_site_that_is_too_small_to_show_gets_its_regions_decision(hospitals):
    small = hospitals.sites.query("withheld and region == 'UK'")["environment"].iloc[0]
    card = card_of(hospitals, small)
    (region,) = (each for each in region_cards(hospitals.findings) if each.key == "UK")
    assert card.order == region.order == "Use it with a correction."
    assert card.next_step == "Apply the correction."
    assert card.formula == region.formula != ""
    assert in_view(card)["Decided as for"] == "A new site in UK"


def test_the_sites_that_a_study_left_out_are_counted_with_the_reason(studied):
    facts = copy.deepcopy(studied.facts)
    assert list(overview.left_out(studied.findings)) == []
    facts["read"]["sites"] += 346
    facts["config"]["environment"]["min_stays"] = 50
    said = overview.left_out(Findings(facts, studied.tables))
    assert list(said) == ["Left out: 346 sites with fewer than 50 stays."]


def test_a_model_that_cannot_be_deployed_has_no_formula(studied):
    corrected = [card for card in site_cards(studied.findings) if card.group == "corrected"]
    assert corrected
    assert all("Correction" in in_view(card) and not card.formula for card in corrected)


@pytest.mark.slow
def test_a_released_folder_keeps_its_verdicts_and_loses_its_small_sites(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released" / "format_1" / "study", tmp_path / "old")
    ranking = pd.read_parquet(path := tmp_path / "old" / "tables" / "ranking.parquet")
    ranking.loc[0, ["stays", "ranked_stays", "oe_ratio"]] = 3, 3, 7.654321
    ranking.loc[1, ["calibration", "oe_ratio"]] = "underpredicts", 0.77
    ranking.to_parquet(path)
    page = report(tmp_path / "old", tmp_path / "new")
    assert "These verdicts predate the current rules." in words(page)
    assert "Understated, compared with the other sites" in words(page)
    assert "7.65" not in words(page)
    shown = pd.read_csv(tmp_path / "new" / "figures" / "sites.csv", index_col="environment")
    shown = shown.loc[ranking["environment"]]
    assert shown.iloc[0][["stays", "events", "auroc", "oe_ratio"]].isna().all()
    for column in ("verdict", "calibration"):
        assert list(shown[column]) == list(ranking[column])


@pytest.mark.slow
def test_redrawing_a_released_audit_removes_the_figures_that_showed_its_small_sites(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "released" / "format_1" / "study", tmp_path / "old")
    facts = json.loads((path := tmp_path / "old" / "run.json").read_text())
    path.write_text(json.dumps(facts | {"command": "audit"}))
    outdated = report(tmp_path / "old").with_name("figures") / "suppl4_ranking.svg"
    outdated.write_text("as the earlier release drew it")
    report(tmp_path / "old")
    assert not outdated.exists()


def test_the_title_has_the_outcome_with_its_horizon_and_unit():
    rows = sample_tables()["followed"]
    result = validate(rows, follow_up="days", horizon=28, competing=[2], outcome="death")
    title = "Can the model for death by day 28 be used at each site?"
    assert overview.title(result.findings) == title
