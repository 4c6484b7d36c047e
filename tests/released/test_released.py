"""What earlier releases stored still opens, and says what it said."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from ood_icu import Result, validate
from ood_icu.drawing.words import FLAGS
from ood_icu.reporting.cards import site_cards
from ood_icu.reporting.overview import answers
from ood_icu.workflows.report import report
from ood_icu.workflows.summaries import audit_summaries
from tests.reporting.reading import in_view

FORMAT_1, FORMAT_2, FORMAT_3 = (Path(__file__).with_name(f"format_{n}") for n in (1, 2, 3))
ASKED = {"score": ["score", "rival"], "by": ["sex", "age"], "time": "time", "threshold": 0.2}
#: What the changelog says has changed in meaning, and what opening adds.
REDEFINED = "advice|stays_needed|shrunken|relative_oe|corrected_threshold"
REDEFINED += "|^(use|group|chance_.*|concerns|region)$"
FOLDERS = [FORMAT_1 / "study", *(FORMAT_2 / n for n in ("audit", "audit_of_summaries", "study"))]
FOLDERS += [FORMAT_3 / name for name in ("audit", "hourly", "study")]


def assert_holds(new, old, but="^$", rtol=1e-6):
    """`new` has the rows of `old` with the same values, less the columns that match `but`."""
    old = old.drop(columns=old.filter(regex=but))
    pd.testing.assert_frame_equal(new[old.columns], old, rtol=rtol, atol=1e-9, check_dtype=False)


def assert_pooled_alike(new, old):
    """The levels are now pooled by their counts' likelihood, which moves large sites' little."""
    ours, theirs = (result.table("pooled").set_index("measure") for result in (new, old))
    assert_holds(
        ours.loc[["auroc", "calibration_slope"]], theirs.loc[["auroc", "calibration_slope"]]
    )
    assert list(ours["typical"]) == pytest.approx(list(theirs["typical"]), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name} {path.name}")
def test_a_folder_opens_whole_and_redraws(folder, tmp_path):
    opened = Result.open(folder)
    for file in (folder / "tables").iterdir():
        assert_holds(opened.table(file.stem), pd.read_parquet(file))
    page = report(folder, tmp_path).read_text("utf-8")
    drawn = pd.read_csv(tmp_path / "figures" / "sites.csv", index_col="environment", dtype="str")
    shown = opened.sites.dropna(subset="auroc")
    assert list(drawn.loc[shown["environment"], "verdict"]) == list(shown["verdict"])
    if opened.facts["format_version"] == 2:
        assert list(drawn.loc[shown["environment"], "advice"]) == list(shown["advice"])
        assert "This advice predates the current rules." in page
    if opened.facts["format_version"] == 3:
        assert list(drawn.loc[shown["environment"], "use"]) == list(shown["use"])
        assert "These decisions predate the current rules." in page
    for name in {"rivals", "subgroups", "periods", "transfer"} & set(opened.tables):
        assert f'<figure id="{name}"' in page


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name} {path.name}")
def test_a_folders_cards_have_the_advice_and_the_corrections_that_were_given(folder):
    version = json.loads((folder / "run.json").read_text())["format_version"]
    stored = pd.read_parquet(folder / "tables" / "ranking.parquet").set_index("environment")
    cards = {card.key: card for card in site_cards(Result.open(folder).findings)}
    assert set(cards) == set(stored.index)
    for site, row in stored.dropna(subset="auroc").iterrows():
        card = cards[site]
        if version == 1:
            is_flagged = row["verdict"] in FLAGS or row["calibration"] in FLAGS
            assert card.group == ("flagged" if is_flagged else "not_flagged")
        else:
            assert card.group == row["advice" if version == 2 else "use"]
        is_corrected = card.group in ("recalibrate", "corrected")
        assert ("Correction" in in_view(card)) == is_corrected
        assert bool(card.formula) == (is_corrected and "study" not in folder.name)
        if is_corrected:
            lines = pd.read_parquet(folder / "tables" / "recalibration.parquet")
            assert_card_corrects_by(card, lines.set_index("environment").loc[site])


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name} {path.name}")
def test_a_folder_claims_no_basis_for_its_decisions_even_once_saved_again(folder, tmp_path):
    opened = Result.open(folder)
    cards = site_cards(opened.findings)
    assert not any(row.basis for card in cards for row in card.rows)
    assert "How sure are we?" not in [answer.question for answer in answers(opened.findings)]
    withheld = {card.key for card in cards if card.group == "withheld"}
    assert withheld == opened.findings.withheld
    saved_again = Result.open(opened.save(tmp_path, report=False).path)
    assert saved_again.facts["ranking"] == opened.facts["ranking"]
    assert site_cards(saved_again.findings) == cards


def assert_card_corrects_by(card, line):
    def corrected(risk):
        return expit(line["intercept"] + line["slope"] * logit(risk))

    worked = re.findall(r"([\d.]+)% means ([\d.]+)%", in_view(card)["Correction"])
    assert worked
    for predicted, meant in worked:
        assert float(meant) == pytest.approx(100 * corrected(float(predicted) / 100), abs=0.51)
    if card.formula:
        by_formula = eval(card.formula, {"POWER": pow, "risk": 0.2})
        assert by_formula == pytest.approx(corrected(0.2), rel=1e-3)


def test_a_model_of_format_1_gives_its_scores(command):
    cohort = "data=table", f"data.root={FORMAT_1 / 'cohort'}"
    scored = command("predict", f"run={FORMAT_1 / 'train'}", *cohort).predictions()
    stored = pd.read_parquet(FORMAT_1 / "train" / "predictions.parquet").head(12)
    assert list(scored["stay_id"]) == list(stored["stay_id"])
    np.testing.assert_allclose(scored["score"], stored["score"], rtol=1e-5)


@pytest.mark.parametrize("kind", ["gru", "logistic", "lightgbm", "sklearn", "own_network"])
def test_a_model_of_format_2_gives_its_scores(command, monkeypatch, kind):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "own_network")
    run, cohort = FORMAT_2 / "models" / kind, f"data.root={FORMAT_2 / 'cohort'}"
    scored = command("predict", f"run={run}", "data=table", cohort, "trust=[pooled]").predictions()
    assert_holds(scored, pd.read_parquet(run / "cohort_scores.parquet"), "trained_on", 1e-5)


def test_summaries_give_the_flags_and_figures_that_they_gave():
    old, new = Result.open(FORMAT_2 / "audit_of_summaries"), audit_summaries(FORMAT_2 / "summaries")
    assert_holds(new.sites, old.sites, but=f"^(out_of_domain|ranked_)|{REDEFINED}")
    assert_pooled_alike(new, old)
    for name in ("calibration", "rivals", "drift"):
        assert_holds(new.table(name), old.table(name))
    for name, keys in ("subgroups", ["environment", "by", "group"]), ("periods", ["period"]):
        assert_holds(old.table(name)[keys].merge(new.table(name)), old.table(name))


def test_a_new_audit_has_every_column_and_the_same_figures(monkeypatch):
    # Format 2 did not cap the effect of repeated stays at what the patients show.
    monkeypatch.setattr("ood_icu.stats.stays.Stays._doubt", float("nan"))
    old = Result.open(FORMAT_2 / "audit")
    new = validate(pd.read_parquet(FORMAT_2 / "scores.parquet"), outcome="death", **ASKED)
    for name in old.tables:
        stored = list(pd.read_parquet(FORMAT_2 / "audit" / "tables" / f"{name}.parquet"))
        assert list(new.table(name))[: len(stored)] == stored
    assert_pooled_alike(new, old)
    for name in ("calibration", "rivals", "drift", "left_out"):
        assert_holds(new.table(name), old.table(name))

    # Tiny's four stays are no longer in what the others are compared with, and Cottage has too few
    # deaths for figures of its alerts.
    pooled, alerts = (
        f"in_domain|p_rank|ranked_part|{REDEFINED}",
        "alert|sensitivity|specificity|pv|net_benefit",
    )
    assert_holds(new.sites, old.sites, but=f"{pooled}|{alerts}")
    assert_holds(new.sites[:4], old.sites[:4], but=pooled)
    assert list(new.sites["in_domain"][:5]) == pytest.approx(list(old.sites["in_domain"][:5]), 0.01)
    for name, keys in ("subgroups", ["by", "group"]), ("decision_curve", ["threshold"]):
        ours, theirs = (
            result.table(name).set_index(["environment", *keys]).loc[["North", "South", "East"]]
            for result in (new, old)
        )
        assert len(ours) > 0.6 * len(theirs)
        assert_holds(ours, theirs.loc[ours.index], but="q_value")


def test_an_audit_of_format_3_keeps_its_corrections_and_says_that_they_were_inflated(command):
    given = pd.read_parquet(FORMAT_3 / "audit" / "corrected.parquet")
    stays = given.drop(columns="corrected_score")
    with pytest.warns(UserWarning, match="few events"):
        assert_holds(Result.open(FORMAT_3 / "audit").correct(stays), given, rtol=1e-12)
    stays.to_csv("new.csv", index=False)
    done = command("correct", "predictions=new.csv", f"run={FORMAT_3 / 'audit'}")
    assert "few events" in " ".join(done.stdout.split())


@pytest.mark.parametrize(("events", "is_inflated"), [(193, False), (30, True)])
def test_a_model_of_format_3_keeps_its_corrections(command, tmp_path, events, is_inflated):
    run = shutil.copytree(FORMAT_3 / "model", tmp_path / "model")
    facts = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(facts | {"events": events}))
    done = command("predict", f"run={run}", "data=table", f"data.root={FORMAT_2 / 'cohort'}")
    assert_holds(done.predictions(), pd.read_parquet(run / "cohort_scores.parquet"), "trained_on")
    assert ("few events" in " ".join(done.stdout.split())) == is_inflated


def test_a_summary_of_format_2_gives_the_decisions_that_its_rows_do():
    sent = audit_summaries(FORMAT_3 / "summaries")
    stays = pd.read_parquet(FORMAT_3 / "scores.parquet")
    whole = validate(stays, outcome="death", within="area", threshold=0.1)
    for result in sent, whole:
        assert result.sites.set_index("environment").at["South", "use"] == "corrected"
    ours, theirs = (r.table("recalibration").sort_values("environment") for r in (sent, whole))
    assert_holds(ours.reset_index(drop=True), theirs.reset_index(drop=True))
