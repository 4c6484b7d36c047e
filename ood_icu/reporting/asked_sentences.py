"""In words, what an audit was asked beside its sites: rivals, subgroups, drift and alerts."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from ood_icu.errors import listing
from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import Conclusion, counted, interval, number

Row = Mapping[Any, Any]
ALERTS = {
    "better": "do better here than alerting for everyone or for no one",
    "unclear": "are not shown to do better here than alerting for {other}",
    "worse": "do worse here than alerting for {other}",
}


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
            headline = f"{names[better]} ranks patients better than {other}"
        else:
            headline = f"Neither {' nor '.join(names.values())} is clearly better overall"
        ends = (overall[f"delta_auroc{end}"] for end in ("", "_low", "_high"))
        parts = [f"{findings.model}'s AUROC less {names['rival']}'s is {_signed(*ends)}"]
        if pd.isna(better) and overall["p_value"] <= 0.05:
            parts[0] += ", which could be the luck of trying several rivals"
        if len(sites) > 1:
            parts += [*_where(sites, names), _at_worst_site(sites, names, findings)]
        yield Conclusion(headline, "; ".join(parts))


def of_subgroups(findings: Findings) -> Conclusion | None:
    if (table := findings.table("subgroups")) is None:
        return None
    flagged = table.dropna(subset="flag").sort_values("q_value", kind="stable")
    overall = flagged[flagged["overall"]].to_dict("records")
    local = (
        flagged.loc[~flagged["overall"], "environment"].unique() if len(findings.sites) > 1 else []
    )
    parts = [_group(row) for row in overall[:3]]
    if len(local):
        parts.append(f"a group stands out at {counted(len(local), 'site')} ({listing(local, 4)})")
    if overall:
        names = [words.group_name(row["by"], row["group"]) for row in overall]
        return Conclusion(f"It does worse for {listing(names, 3)}", "; ".join(parts))
    if len(local):
        headline = f"It does worse for some group at {counted(len(local), 'site')}"
        return Conclusion(headline, f"that is at {listing(local, 4)}, and for none over all sites")
    by = words.joined([words.printable(name) for name in table["by"].unique()])
    if table["q_value"].isna().all():
        return Conclusion("There are too few events to tell", f"no group by {by} could be tested")
    return Conclusion(
        "No group was shown to do worse",
        f"groups by {by} were each compared with the other patients of the same site",
    )


def of_drift(findings: Findings) -> Conclusion | None:
    if (table := findings.table("drift")) is None:
        if findings.table("periods") is None:
            return None
        return Conclusion("Drift cannot be judged", "no site has enough events in several periods")
    overall, local = table.iloc[0], table[1:].dropna(subset="drift")["environment"]
    parts = [f"{'over all sites, ' * (len(table) > 1)}{_trend(overall)}"]
    if len(local):
        parts.append(f"it drifts at {listing(local, 4)}")
    if pd.notna(overall["drift"]):
        headline = f"It drifts towards {words.DRIFTS[overall['drift']]}"
    else:
        headline = (
            f"It drifts at {counted(len(local), 'site')}" if len(local) else "No drift was shown"
        )
    return Conclusion(headline, "; ".join(parts))


def at_sites(findings: Findings) -> dict[str, list[str]]:
    """The sentences for each site's card, by its name."""
    said: dict[str, list[str]] = {}

    def own_rows(name: str, known: str) -> list[Row]:
        table = findings.table(name)
        return (
            []
            if table is None
            else table[~table["overall"]].dropna(subset=known).to_dict("records")
        )

    def say(row: Row, sentence: str) -> None:
        said.setdefault(row["environment"], []).append(sentence)

    if "alerts" in findings.sites:
        for site in findings.sites.dropna(subset="alerts").to_dict("records"):
            other = "everyone" if site["net_benefit_all"] > 0 else "no one"
            worth = ALERTS[site["alerts"]].format(other=other)
            say(site, f"Alerts from a risk of {findings.summary['alert_threshold']:g} {worth}.")
    for row in own_rows("rivals", "delta_auroc"):
        verdict = {"first": ", which is clearly worse", "rival": ", which is clearly better"}
        rival = f"{words.printable(row['rival'])} has an AUROC of {row['rival_auroc']:.2f}"
        say(row, f"The rival {rival}{verdict.get(row['better'], '')}.")
    for row in own_rows("subgroups", "flag"):
        say(row, f"{words.capitalised(_group(row))}.")
    for row in own_rows("drift", "drift"):
        say(row, f"It drifts here towards {words.DRIFTS[row['drift']]}.")
    return said


def _signed(value: float, low: float, high: float) -> str:
    return f"{number(value, '+.3f')} (95% interval {number(low, '+.3f')} to {number(high, '+.3f')})"


def _where(sites: pd.DataFrame, names: Mapping[str, str]) -> list[str]:
    clear = [
        f"{names[str(side)]} is clearly better at {len(rows)} of {counted(len(sites), 'site')} "
        f"({listing(rows.sort_values('q_value')['environment'], 3)})"
        for side, rows in sites.groupby("better")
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


def _group(row: Row) -> str:
    name = words.group_name(row["by"], row["group"])
    if row["flag"] == "worse_discrimination":
        aurocs = f"AUROC {row['auroc']:.2f}, against {row['auroc_of_rest']:.2f}"
        return f"for {name} it ranks patients worse ({aurocs})"
    said = f"for {name}, the same score means {row['odds_ratio']:.2f} times the others' odds"
    if pd.isna(row["expected_events"]):
        return said
    return f"{said} ({row['expected_events']:,.0f} predicted, {row['events']:,.0f} occurred)"


def _trend(row: Row) -> str:
    def figure(name: str, form: str) -> str:
        return interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)

    odds = figure("odds_per_year", ".2f")
    said = f"a year multiplies the odds of the outcome at the same score by {odds}"
    if pd.notna(row.get("slope_per_year")):
        said += f", and changes the calibration slope by {figure('slope_per_year', '+.2f')}"
    return said
