"""The figures and the table of the alerts."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ood_icu.reporting import vega
from ood_icu.reporting.calibration import SIDE
from ood_icu.reporting.exhibits import SITE, Column, Figure, Table, render
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.vega import Axis, Panel, guide, marks

LINES = {"The model's alerts": vega.BLUE, "Alert for everyone": vega.ORANGE, "No alerts": vega.GREY}


def decision_curve(findings: Findings) -> Figure | None:
    table, threshold = findings.table("decision_curve"), findings.summary.get("alert_threshold")
    if (
        table is None
        or threshold is None
        or len(rows := _in_view(table[table["overall"]], threshold)) < 2
    ):
        return None
    x = Axis("Threshold: the risk at which one would act", 0, rows["threshold"].max())
    top = max(rows["net_benefit_high"].max(), rows["net_benefit_all"].max(), 0.01)
    y = Axis("Net benefit", -0.2 * top, 1.05 * top)
    curves = rows["net_benefit"], rows["net_benefit_all"], 0.0
    lines = pd.concat(
        rows.assign(kind=k, y=values) for k, values in zip(LINES, curves, strict=True)
    )
    colour = {
        "field": "kind",
        "type": "nominal",
        "scale": {"domain": list(LINES), "range": list(LINES.values())},
        "legend": {"title": None, "columns": 3},
    }
    band = {"x": x("threshold"), "y": y("net_benefit_low")}
    layers = [
        marks("area", rows, {"color": vega.BAND}, **band, y2="net_benefit_high"),
        guide("x", x, threshold),
        marks("line", lines[lines["y"] >= y.low], x=x("threshold"), y=y("y"), color=colour),
    ]
    joined = " A site shows its counts at only some thresholds, so the rest are estimated."
    return Figure(
        "decision_curve",
        "Are the alerts worth it?",
        "Net benefit is the true alerts per patient, less the false ones weighed by how little one "
        "minds them: at a threshold of 0.2, four false alerts cancel a true one. The model is of "
        "use where its line, with its 95% band, is above both others. This is over all sites, and "
        f"the dashed line is the chosen threshold.{joined * bool(rows['interpolated'].any())}",
        [Panel(layers, vega.WIDE, 280)],
    )


def small_decision_curve(rows: pd.DataFrame, threshold: float) -> str:
    """For a card, from a template as its calibration curve is. Empty with too few points."""
    if len(rows := _in_view(rows, threshold)) < 2:
        return ""
    right = max(rows["threshold"].max(), threshold)
    top = max(rows["net_benefit_high"].max(), rows["net_benefit_all"].max(), 0.01)
    benefits = rows[["net_benefit", "net_benefit_low", "net_benefit_high", "net_benefit_all"]]
    heights = (benefits.to_numpy() / top + 0.25).clip(0) * SIDE / 1.25
    points = np.column_stack([rows["threshold"] / right * SIDE, heights]).round(1).tolist()
    at = round(threshold / right * SIDE, 1)
    return render(
        "alerts/decisions.svg", points=points, at=at, right=right, top=top, side=SIDE, vega=vega
    )


def _in_view(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Far above the chosen threshold, a curve is of no interest and swings wildly."""
    return rows[rows["threshold"] <= min(max(3 * threshold, 0.3), (1 + threshold) / 2 + 0.1)]


def alert_table(findings: Findings, shares: Mapping[str, str]) -> Table | None:
    if (threshold := findings.summary.get("alert_threshold")) is None:
        return None
    return Table(
        "alerts",
        f"If the model alerts from a score of {threshold:g}",
        "Sensitivity is the share of events that get an alert, and PPV the share of alerts that "
        "are right, with 95% intervals. Where there is a net benefit, the model is of use at this "
        "threshold only if that is above zero and above that of alerting on everyone. A "
        "site has no figures where they would describe a few patients.",
        findings.by_use,
        [
            SITE,
            Column("alert_rate", "Alerted", ".0%"),
            *(Column(key, label, ".0%", ends=key) for key, label in shares.items()),
            Column("net_benefit", "Net benefit", ".3f"),
            Column("net_benefit_all", "If all alert", ".3f"),
            Column("alerts", "Against both"),
        ],
        sortable=True,
        folded=True,
    )


def threshold_table(findings: Findings, shares: Mapping[str, str]) -> Table | None:
    if (rows := findings.table("thresholds")) is None:
        return None
    return Table(
        "thresholds",
        "At each threshold",
        "The same figures for every threshold that was listed.",
        rows,
        [
            SITE,
            Column("threshold", "Threshold", "g"),
            Column("alert_rate", "Alerted", ".0%"),
            *(Column(key, label, ".0%", ends=key) for key, label in shares.items()),
        ],
        sortable=True,
        pinned=2,
        folded=True,
    )
