"""What mends each site, why the flagged ones differ, and how models carry between sites."""

from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table
from ood_icu.reporting.tables.sites import SITE


def remedies(findings: Findings) -> Table | None:
    if (rows := findings.table("remedies")) is None:
        return None
    rows = rows.sort_values(["helps", "remedy"], ascending=False, kind="stable")
    retrained = rows["remedy"] == "retrain"
    return Table(
        "remedies",
        "The remedies, site by site",
        "Changes from the model that never saw the site, with 95% intervals. Recalibration keeps "
        "the order of the patients, so it is judged by the Brier score, where lower is better.",
        rows.assign(
            **{name: rows[name].where(retrained) for name in rows.filter(like="delta_auroc")}
        ),
        [
            SITE,
            Column("remedy", "Remedy", names={"retrain": "Retrain", "recalibrate": "Recalibrate"}),
            Column("helps", "Helps", names={True: "yes", False: "not shown"}),
            Column("stays", "Stays", ",.0f"),
            Column("delta_auroc", "AUROC", "+.3f", ends="delta_auroc"),
            Column("delta_brier", "Brier", "+.4f", ends="delta_brier"),
        ],
        sortable=True,
    )


def causes(findings: Findings) -> Table | None:
    if (rows := findings.table("causes")) is None:
        return None
    return Table(
        "causes",
        "Why AUROC is lower",
        "Each flagged site's drop, in three parts that add up to it, with 95% intervals. Charting "
        "is what other sites' stays lose when they are charted as sparsely. Case mix is what its "
        "patients' being more alike explains. Relation is the rest.",
        rows,
        [
            SITE,
            Column("drop", "Drop", ".3f", ends="drop"),
            *(Column(name, label, "+.3f", ends=name) for name, label in words.CAUSES.items()),
        ],
    )
