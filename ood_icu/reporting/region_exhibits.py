"""The regions that sites are nested in: how much they explain, their table, and their cards."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ood_icu.audit.decision import Use
from ood_icu.errors import listing
from ood_icu.reporting import words
from ood_icu.reporting.exhibits import Column, Table
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.site_sentences import WAYS, WorkedCorrection, in_tiles
from ood_icu.reporting.words import Conclusion, counted, per_hundred, printable

#: Flags gather in a region if it has this share of them, and of at least `FEWEST_FLAGS`.
GATHERED, FEWEST_FLAGS = 2 / 3, 3


def of_regions(findings: Findings) -> Conclusion | None:
    if not (shares := findings.summary.get("regional_share")):
        return None
    what = "level of risk" if "level" in shares else "AUROC"
    share = shares.get("level", shares["auroc"])
    headline = "Little" if share < 0.5 else "Nearly all"
    if 0.05 < share < 0.95:
        headline = f"About {round(share, 1):.0%}"
    headline += f" of how sites differ in {what} goes by {findings.within}"
    return Conclusion(headline, "; ".join(_directions(findings)) if "level" in shares else "")


def _directions(findings: Findings) -> Iterator[str]:
    sites, regions = findings.sites, findings.tables["regions"]
    for flag, way in reversed(WAYS.items()):
        flagged = sites.loc[sites["calibration"] == flag, "region"]
        counts = flagged.value_counts()
        if len(counts) and counts.iloc[0] >= max(GATHERED * len(flagged), FEWEST_FLAGS):
            name, count = str(counts.index[0]), counts.iloc[0]
            if (sites["region"] == name).mean() < count / len(flagged):
                share = "all" if count == len(flagged) else f"{count} of the"
                where = f"{share} {len(flagged)} sites where it {way} the risk"
                yield f"{where} are in {printable(name)}"
        if len(names := regions.loc[regions["calibration"] == flag, "region"]):
            yield f"at a new site in {listing(map(printable, names), 4)} it probably {way} the risk"


def regions(findings: Findings) -> Table | None:
    if (rows := findings.table("regions")) is None:
        return None
    return Table(
        "regions",
        f"By {findings.within}",
        "The counts and O/E are over its sites. The use, and the ranges that hold the true figure "
        "95 times in 100, are for a further site there that has no stays of its own to show.",
        rows.assign(
            anchor=[words.anchor("region", name) for name in rows["region"]],
            auroc_low=rows["auroc_new_low"],
            auroc_high=rows["auroc_new_high"],
        ),
        [
            Column("region", words.capitalised(findings.within)),
            Column("use", "At a new site", names={k: term.label for k, term in words.USES.items()}),
            Column("sites", "Sites", ",.0f"),
            Column("stays", "Stays", ",.0f"),
            Column("events", f"{findings.outcome.event.capitalize()}s", ",.0f"),
            Column("oe_ratio", "O/E", ".2f"),
            Column("oe_new_low", "New site's O/E, from", ".2f"),
            Column("oe_new_high", "to", ".2f"),
            Column("auroc", "New site's AUROC", ".2f", ends="auroc"),
        ],
        sortable=True,
    )


class RegionCard(NamedTuple):
    """What a further site in a region can expect."""

    name: str
    anchor: str
    use: str
    evidence: list[str]
    correction: WorkedCorrection | None
    #: Its rows of `Findings.sites`.
    sites: list[dict[Any, Any]]


def region_cards(findings: Findings) -> list[RegionCard]:
    if (table := findings.table("regions")) is None or findings.decisions is None:
        return []
    cards = []
    for row in table.to_dict("records"):
        name, decision = row["region"], findings.decisions.regions[row["region"]]
        correction = decision.correction if decision.use == Use.corrected else None
        cards.append(
            RegionCard(
                printable(name),
                words.anchor("region", name),
                decision.use,
                _evidence(row, findings),
                WorkedCorrection.of(correction) if correction else None,
                [site for site in findings.once(in_tiles) if site["region"] == name],
            )
        )
    return cards


def _evidence(row: Mapping[Any, Any], findings: Findings) -> list[str]:
    aurocs = f"{row['auroc_new_low']:.2f} to {row['auroc_new_high']:.2f}"
    size = f"{counted(row['sites'], 'site')}, with {counted(row['stays'], 'stay')}"
    expect = f"At a new one, expect an AUROC of {aurocs}"
    if "oe_ratio" not in row:
        return [f"It has {size}.", f"{expect}."]
    counts = words.predicted(row["expected_events"], row["events"], findings.outcome)
    low, high = per_hundred(row["oe_new_low"]), per_hundred(row["oe_new_high"])
    level = f"{low} to {high} {findings.outcome.event}s for every 100 predicted"
    return [f"At its {size}, {counts}.", f"{expect}, and {level}."]
