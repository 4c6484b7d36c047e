"""The judged model against each rival, site by site."""

import pandas as pd

from ood_icu.reporting.drawing.forest import forest_panel, forest_rows
from ood_icu.reporting.drawing.vega import Panel
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.figures.forest import MOST_SITES
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import printable, shortened

TITLES = {"delta_auroc": "AUROC", "delta_brier": "Brier", "delta_net_benefit": "Net benefit"}


def rivals(findings: Findings) -> Figure | None:
    if (table := findings.table("rivals")) is None:
        return None
    return Figure(
        "rivals",
        f"{findings.model} against its rivals",
        f"Each figure of {findings.model} less the rival's, on the same patients, with 95% "
        "intervals. To the right is better for AUROC and net benefit, and to the left for the "
        "Brier score. A site's difference in AUROC is clear only after allowing for their number.",
        [
            _differences(rows, column, f"{title}, less {shortened(printable(str(rival)), 16)}'s")
            for rival, rows in table.groupby("rival", sort=False)
            for column, title in TITLES.items()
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
    sites = sites.nsmallest(MOST_SITES, "width").sort_values("delta_auroc")
    _, _, *pooled = forest_rows(rows[rows["overall"]], column).iloc[0]
    summary = {"All sites": (pooled[0], pooled[1], pooled[2])}
    return forest_panel(forest_rows(sites, column), title, 0, summary, "A clear difference")
