"""What each site gains from its own stays, and the parts of a site's drop in AUROC."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.forest import forest_panel, forest_rows
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.templating import render
from ood_icu.reporting.words import CAUSES, printable

#: The figure that judges each remedy, its title, and whether lower is better.
JUDGED_BY = {
    "retrain": ("delta_auroc", "Retraining: change in AUROC (right is better)", False),
    "recalibrate": ("delta_brier", "Recalibration: change in Brier (left is better)", True),
}
BAR_SPAN = 170


def remedies(findings: Findings) -> Figure | None:
    if (table := findings.table("remedies")) is None:
        return None
    table = table.assign(name=table["environment"].map(printable), marked=table["helps"].eq(True))
    panels = []
    for remedy, (column, title, ascending) in JUDGED_BY.items():
        rows = table[table["remedy"] == remedy].dropna(subset=f"{column}_low")
        if len(rows):
            rows = forest_rows(rows.sort_values(column, ascending=ascending), column)
            panels.append(forest_panel(rows, title, 0, {}, "Shown to help", width=vega.HALF))
    return Figure(
        "remedies",
        "What each site gains from its own stays",
        "A site's patients are divided five ways. Its model is adapted on four parts and tested on "
        "the fifth, in turn, so every stay is tested once. Bars are 95% intervals. A site is "
        "retrained because it did badly, and a little of that gain is its bad luck undone.",
        panels,
    )


def cause_bars(cause: Mapping[Any, Any]) -> str:
    """For a card: each part of the drop as a bar, with its interval."""
    parts = np.array(
        [[cause[name + end] for end in ("", "_low", "_high")] for name in CAUSES], float
    )
    low, high = min(np.nanmin(parts), 0), max(np.nanmax(parts), 0.01)
    pixels = (np.nan_to_num(parts) - low) / (high - low) * BAR_SPAN
    bars = [
        (label, value, *ends.round(1).tolist(), name == cause["largest"])
        for (name, label), value, ends in zip(CAUSES.items(), parts[:, 0], pixels, strict=True)
    ]
    return render("causes.svg", bars=bars, zero=round(-low / (high - low) * BAR_SPAN, 1), vega=vega)
