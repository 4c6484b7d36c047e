"""Forest plots: each site's figure and interval, above the random-effects summary of them all."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.reporting.drawing.forest import NAMED, forest_panel, forest_rows
from ood_icu.reporting.drawing.vega import Panel
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings

MOST_SITES = 120
#: Each measure's title, the stem of its interval's columns, and the value that is right.
MEASURES = {
    "auroc": ("AUROC", "auroc", None),
    "oe_ratio": ("Observed over predicted", "oe", 1),
    "calibration_slope": ("Calibration slope", "calibration_slope", 1),
}


def forest(findings: Findings) -> Figure | None:
    known = findings.by_advice.dropna(subset=list(MEASURES), how="all")
    sites = known.loc[known.index.isin(known.nlargest(MOST_SITES, "stays").index)]
    if len(sites) < 2:
        return None
    order = ""
    if len(sites) > NAMED:
        which = f"The {len(sites)} largest sites" if len(known) > len(sites) else "The sites"
        order = f" {which} are drawn, sorted within each panel."
    return Figure(
        "forest",
        "How much do the sites differ?",
        "Each site has its 95% interval. Beneath them are the mean over sites with its interval, "
        f"and the range to expect at a new site, where there are sites enough to tell.{order}",
        [
            _forest(sites, name, findings.pooled.get(name, {}))
            for name in MEASURES
            if sites[name].notna().any()
        ],
    )


def _forest(sites: pd.DataFrame, name: str, pooled: Mapping[Any, Any]) -> Panel:
    title, stem, right = MEASURES[name]
    rows = sites.assign(marked=sites["unusual"].str.contains(name, na=False))
    summary: dict[str, Any] = {
        label: (value, pooled[f"{end}_low"], pooled[f"{end}_high"])
        for label, end, value in (("Mean", "mean", pooled.get("mean")), ("New site", "new", np.nan))
        if pd.notna(pooled.get("mean"))
    }
    return forest_panel(
        forest_rows(rows, name, stem),
        title,
        right,
        summary,
        mark="Outside the usual spread",
        log=name == "oe_ratio",
    )
