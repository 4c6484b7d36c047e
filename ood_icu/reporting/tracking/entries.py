"""All that W&B is told. Text from a config or an error enters only where it is named here."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.differences import paired_differences
from ood_icu.reporting.figures.funnel import funnel, observed_and_expected
from ood_icu.reporting.figures.local_curve import local_curve
from ood_icu.reporting.figures.ranking import ranking
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.page import drawn
from ood_icu.results.observer import ModelRecord

#: The config's text that cannot be a path. Its numbers all go.
CHOICES = ("task", "selection", "environment.by", "ranking.measure", "intervals.method")
#: Fields of a `ModelRecord` that are results; the rest say which model it is.
RESULTS = (
    *("auroc", "val_auroc", "epochs", "best_epoch", "stopped_on", "parameters"),
    *("train_stays", "val_stays", "chosen", "failure"),
)
TABLES = (
    "ranking",
    "pooled",
    "rivals",
    "remedies",
    "causes",
    "scenarios",
    "comparisons",
    "local_data",
)
CHARTS = {
    "funnel": funnel,
    "observed_expected": observed_and_expected,
    "ranking": ranking,
    "paired_differences": paired_differences,
    "local_curve": local_curve,
}


@dataclass(frozen=True)
class Entry:
    """One W&B run. `key` tells it from the others of its folder."""

    key: tuple[Any, ...]
    name: str
    job_type: str
    config: dict[str, Any]
    summary: dict[str, Any]
    curve: list[dict[str, float | None]] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    charts: dict[str, str] = field(default_factory=dict)  # SVG

    @property
    def failed(self) -> bool:
        return "failure" in self.summary


def shared_config(facts: Mapping[str, Any]) -> dict[str, Any]:
    """What all the runs of a folder have in common."""
    flat = pd.json_normalize(facts["config"], sep=".").to_dict("records")[0]
    # W&B reads a dot as nesting, and `model` and `algorithm` are fields of their own.
    safe = {
        str(key).replace(".", "_"): value
        for key, value in flat.items()
        if key in CHOICES or (isinstance(value, int | float) and "." in str(key))
    }
    return {key: facts[key] for key in ("command", "source", "simulated")} | safe


def model_entry(record: ModelRecord) -> Entry:
    fields: dict[str, Any] = asdict(record) | {"failure": record.shareable_failure}
    curve = fields.pop("curve")
    summary = {name: value for name in RESULTS if (value := fields.pop(name)) is not None}
    del fields["reused"]  # it changes when a command is repeated, and the model does not
    return Entry(tuple(fields.values()), record.name, record.stage, fields, summary, curve)


def summary_entry(findings: Findings) -> Entry:
    facts, summary = findings.facts, findings.summary
    tables = {name: table for name in TABLES if (table := findings.table(name)) is not None}
    effects = summary["random_effects"] or {}
    figures = {
        "sites": summary["sites"],
        "flagged_sites": int(findings.sites["flagged"].sum()),
        "failed_models": len(facts["failures"]),
        "heterogeneity_p": (summary["heterogeneity"] or {}).get("p_value"),
        **{f"site_auroc_{name}": effects.get(name) for name in ("mean", "new_low", "new_high")},
        "do_sites_differ": summary["sentence"],
        "does_local_data_help": facts.get("remedies"),
        "paper_scenarios": facts.get("conclusions", {}).get(facts.get("main_split")),
    }
    charts = {
        name: figure.svg()
        for name, draw in CHARTS.items()
        if isinstance(figure := drawn(draw(findings), findings), Figure)
    }
    known = {name: value for name, value in figures.items() if value is not None}
    return Entry(
        ("summary",), "summary", "summary", {"stage": "summary"}, known, [], tables, charts
    )
