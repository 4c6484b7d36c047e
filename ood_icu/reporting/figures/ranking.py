"""The paper's Figure Suppl. 4: every site in and out of domain, worst first."""

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.rows import labelled_rows
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Key, Panel, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import shortened

#: Three columns of this many rows fill a printed page.
ROWS, MOST_SITES = 50, 150
SIDES = {"in_domain": "In domain", "out_of_domain": "Out of domain"}
KEY = Key({"In domain": (vega.BLUE, "square"), "Out of domain": (vega.RED, "circle")})


def ranking(findings: Findings) -> Figure | None:
    ranked = findings.sites.dropna(subset="p_rank")
    if (sites := ranked.head(MOST_SITES)).empty or findings.is_audit:
        return None
    values = sites[[f"{side}{end}" for side in SIDES for end in ("", "_low", "_high")]]
    x = Axis.around(findings.measure, values, most=1.01)
    columns = 1 if len(sites) <= 30 else 2 if len(sites) <= 2 * ROWS else 3
    rows, width = -(-len(sites) // columns), (vega.WIDE, vega.HALF, vega.THIRD)[columns - 1]
    cut = f" The worst {len(sites)} of {len(ranked):,} are drawn." * (len(ranked) > len(sites))
    return Figure(
        "suppl4_ranking",
        "Figure Suppl. 4. Ranking of all sites",
        f"The model's {findings.measure} at each site (out of domain) and at the others (in "
        "domain), with 95% intervals, from the largest drop to the smallest. As in the paper, it "
        "pools the other sites' stays, and takes only part of the site's own. A star marks the "
        f"candidates for the test set.{cut}",
        [_column(sites[i : i + rows], x, rows, width) for i in range(0, len(sites), rows)],
    )


def _column(sites: pd.DataFrame, x: Axis, rows: int, width: int) -> Panel:
    names = sites["name"].map(lambda name: shortened(name, width // 20))
    y, labels = labelled_rows(list(names + sites["candidate"].map({True: " *", False: ""})), rows)
    points = pd.concat(
        sites[[side, f"{side}_low", f"{side}_high"]]
        .set_axis(["value", "low", "high"], axis=1)
        .assign(kind=kind, row=[row + nudge for row in range(len(sites))])
        for (side, kind), nudge in zip(SIDES.items(), (-0.14, 0.14), strict=True)
    )
    key, bars = KEY("kind", SIDES.values()), points.dropna(subset="low")
    layers = [
        marks("rule", bars, {"size": 1.4}, x=x("low"), x2="high", y=y("row"), color=key["color"]),
        marks("point", points, POINT | {"size": 45, "opacity": 1}, x=x("value"), y=y("row"), **key),
        labels,
    ]
    return Panel(layers, width, max(17 * rows, min(34 * rows, 240)))
