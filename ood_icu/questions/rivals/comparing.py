"""Which model is better, in words, a figure and a table."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ood_icu.errors import listing
from ood_icu.reporting import words
from ood_icu.reporting.charts import MOST_IN_A_FOREST, forest_panel, forest_rows
from ood_icu.reporting.exhibits import WHERE, Column, Figure, Q, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.vega import Panel
from ood_icu.reporting.words import Conclusion, counted, number, printable, shortened
from ood_icu.stats.intervals import Z

SLIGHTLY = "slightly"


def of_rivals(findings: Findings) -> Iterator[Conclusion]:
    """For each rival: which model is better, where, and at the judged model's worst site."""
    if (table := findings.table("rivals")) is None:
        return
    for name, rows in table.groupby("rival", sort=False):
        names = {"first": findings.model, "rival": words.printable(str(name))}
        overall, sites = rows[rows["overall"]].iloc[0], rows[~rows["overall"]]
        if (sites := sites.dropna(subset="delta_auroc")).empty:
            yield Conclusion(
                f"No site has the events to compare {words.joined([*names.values()])}", ""
            )
            continue
        if pd.notna(better := overall["better"]):
            other = names["rival" if better == "first" else "first"]
            degree = how_much(overall["delta_auroc"], findings)
            headline = f"{names[better]} ranks patients {degree} better than {other}"
        else:
            headline = f"Neither {' nor '.join(names.values())} is clearly better overall"
        ends = (overall[f"delta_auroc{end}"] for end in ("", "_low", "_high"))
        parts = [f"{findings.model}'s AUROC less {names['rival']}'s is {_signed(*ends)}"]
        if pd.isna(better) and overall["p_value"] <= 0.05:
            parts[0] += ", which could be the luck of trying several rivals"
        if pd.notna(better) and degree == SLIGHTLY:
            parts[0] += ", which is within the tolerance"
        parts += _far_off(overall, names["rival"], findings)
        if len(sites) > 1:
            parts += [*_where(sites, names, findings), _at_worst_site(sites, names, findings)]
        yield Conclusion(headline, "; ".join(parts))


def _signed(value: float, low: float, high: float) -> str:
    return f"{number(value, '+.3f')} (95% interval {number(low, '+.3f')} to {number(high, '+.3f')})"


def how_much(difference: float, findings: Findings) -> str:
    """Of a difference in AUROC that is beyond chance."""
    return "clearly" if abs(difference) > findings.summary["tolerance"]["auroc"] else SLIGHTLY


def _far_off(overall: pd.Series, rival: str, findings: Findings) -> list[str]:
    """If the rival's level is beyond the tolerance by more than chance. AUROC cannot show that."""
    oe, events = overall.get("rival_oe", np.nan), max(findings.summary["totals"]["events"], 1)
    if not abs(np.log(oe)) > np.log(findings.summary["tolerance"]["odds"]) + Z / np.sqrt(events):
        return []
    occur = f"{words.per_hundred(oe)} {findings.outcome.event}s occur per 100 that it predicts"
    return [f"{rival}'s risks are far too {'high' if oe < 1 else 'low'}: {occur}"]


def _where(sites: pd.DataFrame, names: Mapping[str, str], findings: Findings) -> list[str]:
    sites = sites.assign(degree=[how_much(delta, findings) for delta in sites["delta_auroc"]])
    clear = [
        f"{names[str(side)]} is {degree} better at {len(rows)} of {counted(len(sites), 'site')} "
        f"({listing(rows.sort_values('q_value')['environment'], 3)})"
        for (side, degree), rows in sites.groupby(["better", "degree"])
    ]
    return clear or ["no single site shows a clear difference"]


def _at_worst_site(sites: pd.DataFrame, names: Mapping[str, str], findings: Findings) -> str:
    """Worst by the best guess at the true AUROC, so that it is not just the unluckiest."""
    ranking = findings.sites.set_index("environment")
    guess = sites["environment"].map(ranking["shrunken"]).fillna(sites["auroc"])
    worst = sites.loc[guess.idxmin()]
    return (
        f"at {names['first']}'s worst site, {words.printable(worst['environment'])}, it has "
        f"{worst['auroc']:.2f} against {worst['rival_auroc']:.2f}"
    )


def rival_forests(findings: Findings, titles: Mapping[str, str]) -> Figure | None:
    if (table := findings.table("rivals")) is None:
        return None
    return Figure(
        "rivals",
        f"{findings.model} against its rivals",
        f"Each figure of {findings.model} less the rival's, on the same patients, with 95% "
        "intervals. To the right is better for AUROC and net benefit, and to the left for the "
        "Brier score. A site's difference in AUROC is marked only after allowing for their number.",
        [
            _differences(rows, column, f"{title}, less {shortened(printable(str(rival)), 16)}'s")
            for rival, rows in table.groupby("rival", sort=False)
            for column, title in titles.items()
            if column in rows and rows[column].notna().any()
        ],
    )


def _differences(rows: pd.DataFrame, column: str, title: str) -> Panel:
    rows = rows.assign(
        name=rows["environment"].map(printable),
        marked=rows["better"].notna() & (column == "delta_auroc"),
        width=rows[f"{column}_high"] - rows[f"{column}_low"],
    )
    sites = rows[~rows["overall"]].dropna(subset="delta_auroc")
    sites = sites.nsmallest(MOST_IN_A_FOREST, "width").sort_values("delta_auroc")
    _, _, *pooled = forest_rows(rows[rows["overall"]], column).iloc[0]
    summary = {"All sites": (pooled[0], pooled[1], pooled[2])}
    return forest_panel(forest_rows(sites, column), title, 0, summary, "Beyond chance")


def rival_table(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("rivals")) is None:
        return None
    return Table(
        "rivals",
        "The differences",
        f"{findings.model} less the rival, with 95% intervals. Over all sites it is the mean of "
        "random effects. A site with too few events is left out.",
        rows.dropna(subset="delta_auroc"),
        [
            WHERE,
            Column("rival", "Rival"),
            Column("delta_auroc", "AUROC", "+.3f", ends="delta_auroc"),
            Q,
            Column("better", "Better", names={"first": findings.model, "rival": "the rival"}),
            Column("rival_oe", "The rival's O/E", ".2f"),
            Column("delta_brier", "Brier", "+.4f", ends="delta_brier"),
            Column("delta_net_benefit", "Net benefit", "+.3f", ends="delta_net_benefit"),
        ],
        sortable=True,
    )
