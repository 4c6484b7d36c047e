"""Forest plots: each site's figure and interval, above the random-effects summary of them all."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import POINT
from ood_icu.reporting.drawing.vega import Axis, Key, Panel, guide, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import interval, shortened

#: Up to `NAMED` sites have a row each. More are sorted into `HEIGHT` pixels, with no names.
NAMED, MOST_SITES, HEIGHT, ROW = 40, 120, 400, 17
#: Each measure's title, the stem of its interval's columns, and the value that is right.
MEASURES = {
    "auroc": ("AUROC", "auroc", None),
    "oe_ratio": ("Observed over predicted", "oe", 1),
    "calibration_slope": ("Calibration slope", "calibration_slope", 1),
}
KEY = Key({"Site": (vega.BLUE, "circle"), "Outside the usual spread": (vega.RED, "square")})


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
    (title, stem, right), named = MEASURES[name], len(sites) <= NAMED
    rows = sites if named else sites.dropna(subset=name).sort_values(name)
    step = ROW if named else HEIGHT / len(rows)
    rows = pd.DataFrame(
        {
            "at": [ROW / 2 + step * place for place in range(len(rows))],
            "label": [shortened(text, 14) for text in rows["name"]],
            "name": rows["name"].to_numpy(),
            "value": rows[name].to_numpy(),
            "low": rows[f"{stem}_low"].to_numpy(),
            "high": rows[f"{stem}_high"].to_numpy(),
            "unusual": rows["unusual"].str.contains(name, na=False).to_numpy(),
        }
    )
    summary = _summary_rows(pooled, rows["at"].max() + 1.5 * ROW)
    height = int(pd.concat([rows["at"], summary["at"]]).max() + ROW)
    y, is_ratio = Axis(None, height, 0), name == "oe_ratio"
    # A tiny site's interval would flatten all the others.
    ends = [rows["low"].quantile(0.1), rows["high"].quantile(0.9), *([right] if right else [])]
    x = Axis.around(title, rows["value"], ends, summary[["low", "high"]], log=is_ratio)
    points = rows.dropna(subset="value")
    points = points.assign(
        **{end: points[end].clip(x.low, x.high) for end in ("value", "low", "high")},
        kind=points["unusual"].map({False: "Site", True: "Outside the usual spread"}),
        about=[
            f"{row.name}: {interval(row.value, row.low, row.high, '.2f')}"
            for row in points.itertuples()
        ],
    )
    key = KEY("kind", KEY.styles)
    span: dict[str, Any] = {"x": x("low"), "x2": "high", "y": y("at")}
    dot = POINT | {"size": 45 if named else 22, "opacity": 1}
    thick, diamond = {"color": vega.INK, "size": 3}, {"color": vega.INK, "shape": "diamond"}
    labels = pd.concat([rows, summary]) if named else summary
    layers = [
        *([guide("x", x, right)] if right else []),
        marks("rule", points.dropna(subset="low"), {"opacity": 0.45}, **span, color=key["color"]),
        marks("point", points, dot, x=x("value"), y=y("at"), **key, description="about"),
        marks("rule", summary, thick, **span),
        marks("point", summary[:1], POINT | diamond | {"size": 130}, x=x("value"), y=y("at")),
        marks(
            "text", labels, {"align": "right", "dx": -8}, x={"value": 0}, y=y("at"), text="label"
        ),
    ]
    return Panel(layers, vega.THIRD, height)


def _summary_rows(pooled: Mapping[Any, Any], top: float) -> pd.DataFrame:
    rows = [
        (top + ROW * place, label, pooled["mean"], pooled[f"{stem}_low"], pooled[f"{stem}_high"])
        for place, (label, stem) in enumerate({"Mean": "mean", "New site": "new"}.items())
        if pd.notna(pooled.get("mean"))
    ]
    table = pd.DataFrame(rows, columns=["at", "label", "value", "low", "high"])
    return table.astype(dict.fromkeys(("at", "value", "low", "high"), float))
