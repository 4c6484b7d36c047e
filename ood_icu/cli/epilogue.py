"""What a finished folder says on the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from rich import box
from rich.console import JustifyMethod
from rich.table import Table

from ood_icu.errors import listing
from ood_icu.reporting import words
from ood_icu.reporting.answers import answers
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.sentences import headline, of_scenarios, suspicions, what_was_read
from ood_icu.results import files
from ood_icu.results.result import Result

#: The most sites that get a row.
MOST_ROWS = 8
BASES = {
    "site": "by their own site's correction",
    "unchanged": "as they are, since no correction is likely to help at {}",
    "region": "by their region's decision, since the run has no site {}",
    "common": "by the common decision, since the run has no site {}",
    "none": "left blank, since the model is not to be used, or not yet, at {}",
}


def epilogue(result: Result) -> Iterator[str | Table]:
    facts = result.facts
    if read := what_was_read(facts):
        yield "\n".join(read)
    if facts["command"] in ("prepare", "predict"):
        yield from _cohort(result)
    if facts["command"] == "summarise":
        yield _what_to_send(facts)
    if "input_shift" in facts:
        yield facts["input_shift"]
    if "corrected" in facts:
        yield _corrected(facts["corrected"])
    if facts.get("outdated_corrections"):
        yield facts["outdated_corrections"]
    if facts.get("trained_on"):
        yield f"The model has seen the patients of {facts['trained_on']:,} stays (trained_on)."
    if facts.get("unlabelled"):
        yield f"Every stay is scored, with no label beside it. {facts['unlabelled']}"
    if result.path and (result.path / "metrics.json").exists():
        yield from _metrics(files.read_json(result.path / "metrics.json"), facts["split"])
    if "files" in facts:
        yield f"Wrote {listing(facts['files'])}."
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


def _judgement(findings: Findings) -> Iterator[str | Table]:
    """The sites that need a look, and last the short answers of the page's first screen."""
    facts = findings.facts
    if notes := facts["ranking"]["notes"]:
        yield " ".join(notes)
    if (truth := findings.table("truth")) is not None:
        yield _planted(truth)
    sites = findings.by_use
    odd = sites["flagged"] | sites["concerns"].notna() | sites["group"].isin(["no", "failed"])
    if len(sites := sites[odd | findings.is_one_site]):
        yield _sites(sites)
    if facts.get("splits") == {}:
        yield "No ranked environment is left to train on, so there is no split. Try larger ones."
    said = [alarm for alarm, _ in suspicions(findings)]
    said += [headline(findings)] * (len(findings.sites) == 1)
    said += (f"{each.question} {each.short}" for each in answers(findings))
    if found := facts.get("scenario_answers", {}).get(facts.get("main_split")):
        said.append(f"And by the paper's comparison? {of_scenarios(found).headline}.")
    yield "\n".join(map(words.printable, said))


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
    said = words.counted(facts["stays"], "stay")
    if facts["hours"]:
        said += f" of {facts['hours']} hours"
    if facts["events"] is not None:
        name = facts.get("outcome")
        said += f", {facts['events']:,} with the outcome{f' ({name})' if name else ''}"
    yield f"{said}."


def _what_to_send(facts: Mapping[str, Any]) -> str:
    said = [f"Summarised: {listing(facts['summarised']) or 'no site'}."]
    if facts["withheld"]:
        said.append(f"Too small for any figure: {listing(facts['withheld'])}.")
    if facts["left_out"]:
        rows = words.counted(facts["left_out"], "row")
        said.append(f"Left out: {rows} with no score or label, or that trained the model.")
    return " ".join([*said, "Send summary.json, and no other file."])


def _corrected(found: Mapping[str, Any]) -> str:
    said = [
        f"{words.counted(own['rows'], 'row')} {BASES[basis].format(listing(own['sites'], 4))}"
        for basis, own in found.items()
    ]
    return f"corrected_score: {'; '.join(said)}."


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


def _sites(sites: pd.DataFrame) -> Table:
    shown = sites.head(MOST_ROWS)
    flags = shown[["verdict", "calibration"]].where(lambda found: found.isin(list(words.FLAGS)))
    columns = {
        "Site": shown["environment"],
        "Stays": shown["stays"],
        "Events": shown["events"],
        "AUROC": _number(shown["auroc"], ".2f"),
        "O/E": _number(shown["oe_ratio"], ".2f"),
        "Use": shown["group"],
        "Advice": shown["advice"].mask(shown["withheld"]).fillna(""),
        "Flags": flags.join(shown["concerns"]).apply(lambda row: " ".join(row.dropna()), axis=1),
    }
    more = f", and {len(sites) - len(shown)} more in ranking.csv" * (len(sites) > len(shown))
    return _table(f"Sites to look at{more}", columns)


def _planted(truth: pd.DataFrame) -> str:
    kinds = truth[truth["planted"] != "none"].groupby("planted")["site"]
    found = "; ".join(f"{kind} in {listing(sites)}" for kind, sites in kinds)
    return f"Planted in the simulation: {found or 'nothing'}."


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
        counts = pd.api.types.is_numeric_dtype(column)
        # Where the terminal is narrow, text and intervals wrap; a lone figure never does.
        wraps = name in ("Site", "Flags", "Step")
        justify: JustifyMethod = "right" if counts else "left"
        least = len(name) if wraps else None
        table.add_column(name, justify=justify, overflow="fold", no_wrap=not wraps, min_width=least)
        cells.append(_number(column, ",.0f") if counts else column.str.replace("\x1b", "?"))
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
