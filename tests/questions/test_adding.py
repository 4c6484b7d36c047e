"""A new question needs its own file and a line in the list, and nothing else."""

import json
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated.questions import draw
from ood_icu import UserError, validate
from ood_icu.cli import terminal
from ood_icu.commands import defaults, reference
from ood_icu.questions import QUESTIONS
from ood_icu.workflows.summaries import audit_summaries, summarise
from tests.questions.toy import NightOptions

STAYS = draw(np.random.default_rng(0), np.array([900, 600, 24]), uneven=False, planted=False)
STAYS["hour"] = STAYS.index % 24


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    import_module("ood_icu.conf")  # it fixes Hydra's defaults, which must not keep the toy's key
    monkeypatch.setitem(QUESTIONS, "tests.questions.toy.Nights", NightOptions)


@pytest.mark.slow
def test_it_reaches_the_summary_the_tables_the_page_and_the_terminal(tmp_path, capsys):
    night = STAYS[(STAYS["hour"] >= 20) & (STAYS["site"] < 2)]
    content = json.loads(
        (summarise(STAYS, tmp_path / "sent", night_from=20).path / "summary.json").read_text()
    )
    assert content["settings"]["night_from"] == 20
    # The third site has four stays by night, which are withheld unasked.
    events = [site.get("night", {}).get("events") for site in content["sites"]]
    assert events == [*night.groupby("site")["label"].sum(), None]

    sent, rows = audit_summaries(tmp_path / "sent"), validate(STAYS, night_from=20)
    pd.testing.assert_frame_equal(sent.table("nights"), rows.table("nights"))
    saved = sent.save(tmp_path / "out")
    terminal.show_results(saved)
    answer = f"{night['label'].sum()} events came by night."
    assert answer in capsys.readouterr().out
    page = (saved.path / "report.html").read_text()
    for text in (
        answer,
        "How does it do at night?",
        '<a href="#nights">By night</a>',
        "<dt>Predicted by night</dt>",
        f"<dd>{night.loc[night['site'] == 0, 'score'].sum():.0f} events</dd>",
    ):
        assert text in page
    assert all((saved.path / name).is_file() for name in ("nights.csv", "figures/nights.tex"))


def test_its_key_joins_the_tree():
    assert defaults()["night_from"] == 22
    assert (
        "| `night_from` | `22` | The hour at which night begins | audit, summarise |" in reference()
    )
    with pytest.raises(UserError, match="night_from is 24"):
        validate(STAYS, night_from=24)
