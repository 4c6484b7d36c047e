"""The tables of what an audit can be asked beside its sites: rivals, subgroups and time."""

from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table

WHERE = Column("where", "Site")
COUNTS = Column("stays", "Stays", ",.0f"), Column("events", "Events", ",.0f")
FIGURES = Column("auroc", "AUROC", ".2f", ends="auroc"), Column("oe_ratio", "O/E", ".2f", ends="oe")
Q = Column("q_value", "q", "p")


def rivals(findings: Findings) -> Table | None:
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
            Column("delta_brier", "Brier", "+.4f", ends="delta_brier"),
            Column("delta_net_benefit", "Net benefit", "+.3f", ends="delta_net_benefit"),
        ],
        sortable=True,
    )


def subgroups(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("subgroups")) is None:
        return None
    rows = rows[rows["overall"] | rows["flag"].notna()]
    return Table(
        "subgroups",
        "The groups",
        "Over all sites, and wherever a group is flagged at one; subgroups.csv has every site's. "
        "The odds ratio is that of the outcome against other patients with the same score at the "
        "same site, and 1 is right. A group that is too small to show has no figures.",
        rows.assign(label=[*map(words.group_name, rows["by"], rows["group"])]),
        [
            WHERE,
            Column("label", "Group"),
            Column("flag", "Flag", names=words.VERDICTS),
            *COUNTS,
            *FIGURES,
            Column("odds_ratio", "Odds ratio", ".2f", ends="odds_ratio"),
            Q,
        ],
    )


def drift(findings: Findings) -> Table | None:
    if (rows := findings.table_by_site("drift")) is None:
        return None
    return Table(
        "drift",
        "The trend",
        "What a year changes within a site, with 95% intervals: the odds of the outcome at the "
        "same score, where 1 is no change, and the calibration slope. It is given over all sites, "
        "and for each site that drifts.",
        rows[rows["overall"] | rows["drift"].notna()],
        [
            WHERE,
            Column(
                "drift", "Drift", names={k: words.capitalised(v) for k, v in words.DRIFTS.items()}
            ),
            Column("years", "Years", ".1f"),
            Column("odds_per_year", "Odds", ".2f", ends="odds_per_year"),
            Column("slope_per_year", "Slope", "+.2f", ends="slope_per_year"),
            Q,
        ],
    )


def periods(findings: Findings) -> Table | None:
    if (rows := findings.table("periods")) is None:
        return None
    return Table(
        "periods",
        "The periods",
        "As they were seen, with 95% intervals. AUROC compares patients of the same site.",
        rows,
        [Column("period", "Period"), *COUNTS, *FIGURES],
    )
