"""The workflow and its command: where it writes, and runs with little to show."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated_sites import stays
from ood_icu.errors import UserError
from ood_icu.results.folder import RunFolder
from ood_icu.workflows.audit import audit
from ood_icu.workflows.report import report


def predictions(*sizes):
    label, score = stays(sum(sizes), np.random.default_rng(0))
    site = np.repeat([f"S{i}" for i in range(len(sizes))], sizes)
    return pd.DataFrame({"site": site, "label": label.astype(int), "score": score})


def audited_into(folder, table, **options):
    folder.mkdir(exist_ok=True)
    table.to_parquet(folder / "scores.parquet")
    return audit(folder / "scores.parquet", folder / "out", **options).path


def words(page):
    body = page.read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


@pytest.fixture
def run(tmp_path):
    """A finished folder whose report has been deleted."""
    out = audited_into(tmp_path, predictions(300))
    (out / "report.html").unlink()
    shutil.rmtree(out / "figures")
    return out


def test_the_command_redraws_in_place_without_torch(command, run):
    (run / "figures").mkdir()
    (run / "figures" / "mine.txt").write_text("kept")
    done = command("-X", "importtime", "-m", "ood_icu.report", f"run={run}")
    assert done.stdout.split() == [str(run / "report.html")]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "vl_convert" in imported
    assert not imported & {"torch", "wandb"}
    assert (run / "figures" / "sites.csv").exists()
    assert (run / "figures" / "mine.txt").read_text() == "kept"


def test_the_page_comes_from_the_aggregates_alone(studied, tmp_path):
    shutil.copytree(studied.path / "tables", tmp_path / "tables")
    shutil.copy(studied.path / "run.json", tmp_path)
    page = report(tmp_path).read_text()
    assert page == (studied.path / "report.html").read_text()
    assert "stay-0" not in page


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
    RunFolder.create(tmp_path, "train", {}, {}).update(finished=True)
    with pytest.raises(UserError, match="no ranking"):
        report(tmp_path)


@pytest.mark.parametrize(
    ("table", "options", "said", "unsaid"),
    [
        (predictions(300), {}, "How does the model do at S0? Its AUROC is 0.", "Do sites differ"),
        (predictions(12, 12, 12), {}, "too small to tell", "Is a low AUROC real"),
        (predictions(40, 40).assign(label=0), {}, "too few events to tell", "Figure Suppl."),
        (predictions(900, 900), {"reference": ["S0"]}, "No difference was shown", "closer look"),
        (predictions(300, 300).assign(score=0.1), {}, "No difference was shown", "closer look"),
        (
            predictions(400, 400).eval("score = score * 90"),
            {"threshold": 20},
            "not probabilities",
            "Is the level of risk right",
        ),
        (predictions(300, 300).replace({"S0": "a\x07b"}), {}, "a b", "\x07"),
    ],
    ids=["one site", "tiny", "no events", "reference", "constant", "points", "control sign"],
)
def test_a_run_with_little_to_show_says_so(tmp_path, table, options, said, unsaid):
    text = words(report(audited_into(tmp_path, table, **options)))
    assert said in text
    assert unsaid not in text
    assert not re.search(r"\b(nan|inf|None)\b(?! can)", text)


def test_failed_folds_are_named_on_the_first_screen(studied, tmp_path):
    shutil.copytree(studied.path / "tables", tmp_path / "tables")
    shutil.copy(studied.path / "run.json", tmp_path)
    folder, ranking = RunFolder(tmp_path), studied.table("ranking")
    lost = ranking["environment"] == "007"
    row = ranking.loc[lost, ["environment", "stays", "events"]]
    row = row.assign(candidate=False, reason="Its fold failed. Its loss turned NaN.")
    folder.write_table("ranking", pd.concat([ranking[~lost], row], ignore_index=True))
    folder.update(failures={"fold 007": "Its loss turned NaN."}, source="table", simulated=False)
    text = words(report(tmp_path))
    assert "1 model failed, so results are missing: fold 007" in text.partition("Do sites")[0]
    assert "Its model failed" in text
    assert "Published" not in text
