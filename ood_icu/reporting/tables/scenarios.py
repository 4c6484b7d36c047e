"""The scenarios of the headline split, and the points of the local-data curve."""

from ood_icu.errors import listing
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table
from ood_icu.reporting.words import SCENARIO_NAMES

WITHIN = Column("within_auroc", "Within-site AUROC", ".3f", ends="within")
GAIN = Column("within_delta", "Against ERM", "+.3f", ends="within_delta")
OE = Column("oe_ratio", "O/E", ".2f", ends="oe")


def scenarios(findings: Findings) -> Table | None:
    if (rows := findings.scenarios(findings.site_splits[:1])) is None:
        return None
    first = rows.iloc[0]
    test = findings.facts["splits"][first["split"]]["test"]
    varied = [key for key in ("model", "sampling") if rows[key].nunique() > 1]
    pooled = [
        Column("auroc", "Pooled AUROC", ".3f", ends="auroc"),
        Column("delta", "Against ERM", "+.3f", ends="delta"),
    ] * (len(test) > 1)
    why = " Pooled AUROC also rewards a model for telling sites apart; within-site AUROC does not."
    return Table(
        "scenarios",
        "The scenarios side by side",
        f"Tested on {first['test_stays']:,} stays with {first['test_events']:,} events, from "
        f"{listing(test, 12)}. Figures are means over seeds, with 95% intervals."
        f"{why if pooled else ''}",
        rows,
        [
            Column("method", "Scenario"),
            *(Column(key, key.capitalize()) for key in varied),
            Column("train_stays", "Trained on", ",.0f"),
            WITHIN,
            GAIN,
            *pooled,
            OE,
            Column("brier", "Brier", ".3f"),
        ],
    )


def local_data(findings: Findings) -> Table | None:
    if (rows := findings.table("local_data")) is None:
        return None
    return Table(
        "local_data",
        "The points of the local-data curve",
        "Means over seeds, with 95% intervals. Differences from ERM are paired. A size is enough "
        "if from there on it clearly improves the Brier score, by most of the largest gain seen.",
        rows,
        [
            Column("scenario", "Scenario", names=SCENARIO_NAMES),
            Column("local_stays", "Local stays", ",.0f"),
            Column("within_auroc", "Within-site AUROC", ".3f"),
            GAIN,
            OE,
            Column("brier", "Brier", ".3f"),
            Column("brier_delta", "Against ERM", "+.4f", ends="brier_delta"),
            Column("enough", "Enough", names={True: "yes", False: "no"}),
        ],
    )
