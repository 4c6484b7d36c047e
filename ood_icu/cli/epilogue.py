"""What a finished folder says on the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.console import JustifyMethod
from rich.table import Table

from ood_icu.drawing import words
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings
from ood_icu.reporting import overview
from ood_icu.reporting.cards import Card, site_cards
from ood_icu.reporting.overview import answers
from ood_icu.reporting.scenarios import main_scenario_answer
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.facts import Facts

#: The most sites that get a row.
MOST_ROWS = 8
#: How rows were corrected, by what their correction was based on.
BASES = {
    "site": "by their own site's correction",
    "unchanged": "as they are, since no correction is likely to help at {}",
    "region": "by their region's decision, since the run has no site {}",
    "common": "by the common decision, since the run has no site {}",
    "none": "left blank, since the model is not to be used, or not yet, at {}",
}


def epilogue(result: Result) -> Iterator[str | Table]:
    """The paragraphs and tables that a command prints before its folder's path."""
    facts = result.facts
    if lines := overview.what_was_read(facts):
        yield "\n".join(lines)
    if facts["command"] in ("prepare", "predict"):
        yield from _cohort(result)
    yield from _what_was_done(facts)
    if result.path and (result.path / "metrics.json").exists():
        yield from _metrics(files.read_json(result.path / "metrics.json"), facts["split"])
    if result.table("ranking") is not None:
        yield from _judgement(result.findings)
    if facts["config"].get("shard"):
        yield "This shard's folds are in the store. Once all are, run loho or study without shard."
    if facts.get("simulated"):
        yield "The data is simulated."
    elif facts.get("trained_on_simulated"):
        yield "The model was trained on simulated data."
    if result.path and (result.path / "report.html").exists():
        yield "Open report.html, in this folder, for each site's card and the evidence:"


def _what_was_done(facts: Facts) -> Iterator[str]:
    """What summarise, predict, correct and sample have to say."""
    if facts["command"] == "summarise":
        yield _what_to_send(facts)
    if "input_shift" in facts:
        yield facts["input_shift"]
    if "corrected" in facts:
        yield _corrected(facts["corrected"])
    if warning := facts.get("outdated_corrections"):
        yield warning
    if facts.get("trained_on"):
        yield f"The model has seen the patients of {facts['trained_on']:,} stays (trained_on)."
    if facts.get("unlabelled"):
        yield f"Every stay is scored, with no label beside it. {facts['unlabelled']}"
    if "files" in facts:
        yield f"Wrote {listing(facts['files'])}."


def _judgement(findings: Findings) -> Iterator[str | Table]:
    """The page's first screen: the sites that need action, and last each question's headline."""
    facts = findings.facts
    if notes := [*overview.left_out(findings), *facts["ranking"]["notes"]]:
        yield "\n".join(map(words.printable, notes))
    truth = findings.table("truth")
    if truth is not None:
        yield _planted(truth)
    cards = [card for card in site_cards(findings) if card.needs_action or findings.is_one_site]
    if cards:
        yield _actions(cards)
    if facts.get("splits") == {}:
        yield "No ranked environment is left to train on, so there is no split. Try larger ones."
    lines = [suspicion.label for suspicion in overview.suspicions(findings)]
    lines.append(f"{overview.title(findings)} {overview.headline(findings)}")
    if len(findings.sites) > 1:
        counts = overview.counts_by_use(findings).items()
        lines.append("  " + ", ".join(f"{n:,} {words.GROUPS[g].label.lower()}" for g, n in counts))
    every_answer = answers(findings)
    comparison = main_scenario_answer(findings)
    if comparison and comparison not in every_answer:
        every_answer.append(comparison)
    lines += (f"{answer.question} {answer.headline}" for answer in every_answer)
    yield "\n".join(map(words.printable, lines))


def _cohort(result: Result) -> Iterator[str | Table]:
    facts, attrition = result.facts, result.table("attrition")
    if attrition is not None:
        noted = attrition["note"].fillna("") != ""
        steps = attrition[(attrition["unit"] == "stays") | (attrition["dropped"] > 0) | noted]
        columns = {"Step": "step", "Counts": "unit", "Dropped": "dropped", "Left": "left"}
        yield _table("Attrition", {title: steps[name] for title, name in columns.items()})
        if noted.any():
            lines = attrition.loc[noted, "step"] + ": " + attrition.loc[noted, "note"]
            yield "\n".join(map(words.printable, lines))
    size = words.counted(facts["stays"], "stay")
    if facts["hours"]:
        size += f" of {facts['hours']} hours"
    if facts["events"] is not None:
        size += f", {facts['events']:,} with the outcome"
        if facts.get("outcome"):
            size += f" ({facts['outcome']})"
    yield f"{size}."


def _what_to_send(facts: Facts) -> str:
    lines = [f"Summarised: {listing(facts['summarised']) or 'no site'}."]
    if facts["withheld"]:
        lines.append(f"Too small for any figure: {listing(facts['withheld'])}.")
    if facts["left_out"]:
        rows = words.counted(facts["left_out"], "row")
        lines.append(f"Left out: {rows} with no score or label, or that trained the model.")
    return " ".join([*lines, "Send summary.json, and no other file."])


def _corrected(tally: Mapping[str, Any]) -> str:
    lines = [
        f"{words.counted(group['rows'], 'row')} {BASES[basis].format(listing(group['sites'], 4))}"
        for basis, group in tally.items()
    ]
    return f"corrected_score: {'; '.join(lines)}."


def _metrics(metrics: Mapping[str, Any], split: Mapping[str, list[str]]) -> Iterator[str | Table]:
    if not split["test"]:
        yield f"Trained on {metrics['train_stays']:,} stays. None is left to test on: see loho."
        return
    row = pd.DataFrame([metrics]).fillna(float("nan")).infer_objects()
    yield _table(
        f"Tested on {_names(split['test'])}",
        {
            "Test stays": row["stays"],
            "Events": row["events"],
            "AUROC [95% interval]": _interval(row, "auroc"),
            "O/E": _number(row["oe_ratio"], ".2f"),
            "Training stays": row["train_stays"],
            "Epochs": row["epochs"],
        },
    )
    if metrics["reason"]:
        yield f"The test set has {metrics['reason']}."
    if split["absent"] or split["unlisted"]:
        yield (
            f"Of the split's environments, {len(split['absent'])} are absent from the cohort; "
            f"{len(split['unlisted'])} of the cohort's are not in the split and were left out."
        )


def _actions(cards: list[Card]) -> Table:
    """A row for each of the first cards: what is wrong at the site, and what to do."""
    shown = cards[:MOST_ROWS]
    columns = {
        "Site": [card.name for card in shown],
        "Use": [words.GROUPS[card.group].label for card in shown],
        "What is wrong": [
            "\n".join(words.printable(f"{row.label}. {row.value}") for row in card.problems[:2])
            for card in shown
        ],
        "What to do": [card.next_step for card in shown],
    }
    unshown = len(cards) - len(shown)
    more = f", and {unshown:,} more in the report" if unshown else ""
    title = f"Needs action{more}" if cards[0].needs_action else "This site"
    return _table(title, {name: pd.Series(cells, dtype="str") for name, cells in columns.items()})


def _planted(truth: pd.DataFrame) -> str:
    kinds = truth[truth["planted"] != "none"].groupby("planted")["site"]
    faults = "; ".join(f"{kind} in {listing(sites)}" for kind, sites in kinds)
    return f"Planted in the simulation: {faults or 'nothing'}."


def _table(title: str, columns: Mapping[str, pd.Series]) -> Table:
    table = Table(
        title=title,
        title_justify="left",
        title_style="bold",
        min_width=min(len(title), 78),
        box=box.SIMPLE_HEAD,
        padding=0,
    )
    cells = []
    for name, column in columns.items():
        is_count = pd.api.types.is_numeric_dtype(column)
        # Where the terminal is narrow, text and intervals wrap; a lone figure never does.
        wraps = name in ("Site", "What is wrong", "What to do", "Step")
        justify: JustifyMethod = "right" if is_count else "left"
        least = len(name) if wraps else None
        table.add_column(name, justify=justify, overflow="fold", no_wrap=not wraps, min_width=least)
        cells.append(_number(column, ",.0f") if is_count else column.str.replace("\x1b", "?"))
    for row in zip(*cells, strict=True):
        table.add_row(*row)
    return table


def _number(column: pd.Series, form: str = ".3f") -> pd.Series:
    return column.map(lambda value: "" if pd.isna(value) else format(value, form)).astype(str)


def _interval(rows: pd.DataFrame, name: str) -> pd.Series:
    value, low, high = (_number(rows[name + end]) for end in ("", "_low", "_high"))
    return value.where(low == "", value + " [" + low + "," + high + "]")


def _names(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} environments"
