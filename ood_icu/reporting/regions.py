"""The regions that sites are nested in: how much they explain, and their table."""

from ood_icu.drawing import words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.drawing.exhibits import Column, Table
from ood_icu.questions.findings import Findings


def regions_answer(findings: Findings) -> Answer | None:
    """With the regions in which a new site's level of risk is probably off, the largest first."""
    if not (shares := findings.summary.get("regional_share")):
        return None
    measure = "level of risk" if "level" in shares else "AUROC"
    share = shares.get("level", shares["auroc"])
    amount = "Little" if share < 0.5 else "Nearly all"
    if 0.05 < share < 0.95:
        amount = f"About {round(share, 1):.0%}"
    headline = f"{amount} of the difference in {measure} between sites goes by {findings.within}."
    rows = [
        [findings.region_name(name), f"{region['sites']:,}", words.per_hundred(region["oe_ratio"])]
        for name, region in findings.regions.items()
        if region.get("calibration") in words.MISCALIBRATIONS
    ]
    events = f"{findings.outcome.event.capitalize()}s per 100 predicted"
    table = SmallTable(("Risks are off in", "Sites", events), rows) if rows else None
    return Answer(f"Does {findings.within} matter?", headline, table)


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
            name=rows["region"].map(findings.region_name),
            auroc_low=rows["auroc_new_low"],
            auroc_high=rows["auroc_new_high"],
        ),
        [
            Column("region", words.capitalised(findings.within), wording="name"),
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
        folded=True,
    )
