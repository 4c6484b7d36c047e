"""The answers of the paper's scenarios, and of the local-data curve."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.drawing.charts import POINT, labelled_rows
from ood_icu.drawing.exhibits import Column, Figure, Table
from ood_icu.drawing.vega import Axis, Key, Panel, guide, marks
from ood_icu.drawing.words import ALGORITHMS, SCENARIO_NAMES, interval, number
from ood_icu.questions.findings import Findings
from ood_icu.reporting.paper_tables import defined, tested_on

_AUROC_HEADLINES = {
    "helps": "Local data helps to rank patients (AUROC).",
    "hurts": "Local data makes the ranking of patients worse (AUROC).",
    "cannot_tell": "The scenarios cannot tell whether local data helps to rank patients (AUROC).",
}
_CURVE_UNKNOWN = "This study cannot tell how many local stays are enough."


def main_scenario_answer(findings: Findings) -> Answer | None:
    found = findings.facts.get("scenario_answers", {}).get(findings.facts.get("main_split"))
    return scenario_answer(found) if found else None


def scenario_answer(found: Mapping[str, Any]) -> Answer:
    """From the result of `study.comparison.scenario_answer`."""
    question, headline = "Do the paper's scenarios find that local data helps?", ""
    if "headline" in found:
        return _as_stored(question, found)
    rows = []
    if "shortage" in found:
        rows.append(["The test set has", found["shortage"]])
    if "gain" in found:
        best = words.SCENARIO_NAMES.get(found["best"], found["best"])
        rows += [
            ["Best scenario", f"{best}, of {len(found['tried'])} tried"],
            ["Its change in within-site AUROC", interval(*_ends(found["gain"]), "+.3f")],
            ["Gain in AUROC that is ruled out", _above(found["ceiling"], ".3f")],
            [
                "Model",
                f"{found['model']}, {found['sampling']}, {words.counted(found['seeds'], 'seed')}",
            ],
        ]
        if found["answer"] == "cannot_tell" and found["gain"][1] > 0:
            rows.insert(2, ["Allowing for trying several", "That gain could be luck"])
    if change := found.get("recalibration"):
        _, low, high = change
        effect = "Better" if high < 0 else "Worse" if low > 0 else "No clear change"
        said = f"{effect}: Brier score {interval(*_ends(change), '+.4f')}"
        rows.insert(0, ["The risks after recalibration", said])
        if "gain" not in found:
            headline = "Only recalibration was tried, which cannot change AUROC."
    rows = rows or [["The scenarios need", "ERM, and one that trains on local stays"]]
    table = SmallTable(("Against ERM", "Result"), rows)
    return Answer(question, headline or _AUROC_HEADLINES[found["answer"]], table)


def curve_answer(found: Mapping[str, Any]) -> Answer:
    """From the `curve_answer` of `study.local_curve.local_data_curve`."""
    question, headline = "How many local stays does it take?", _CURVE_UNKNOWN
    if "headline" in found:
        return _as_stored(question, found)
    if "shortage" in found:
        rows = [["The test set has", found["shortage"]]]
    elif "largest" not in found:
        rows = [["The curve needs", "ERM, and a scenario that uses local stays"]]
    elif "gain" not in found:
        rows = [
            ["Most local stays tried", f"{found['largest']:,}"],
            ["Gain in the Brier score that is ruled out", _above(found["ceiling"], ".4f")],
        ]
    else:
        stays, remedy = found["stays"], words.SCENARIO_NAMES[found["scenario"]]
        rows = [
            ["Remedy", f"{remedy}, with {stays:,} local stays"],
            ["Gain in the Brier score", interval(*_ends(found["gain"]), ".4f")],
            ["Most local stays tried", f"{found['largest']:,}"],
        ]
        if found["enough"] and stays == found["largest"]:
            headline = f"It took all {stays:,} local stays, and more may help further."
        elif found["enough"]:
            headline = f"{stays:,} local stays were enough."
    return Answer(question, headline, SmallTable(("Against ERM", "Result"), rows))


def _as_stored(question: str, found: Mapping[str, str]) -> Answer:
    """An answer that a folder holds only in words."""
    table = SmallTable(["As it was given"], [[found["detail"]]]) if found["detail"] else None
    return Answer(question, f"{found['headline']}.", table)


def _ends(figure: Any) -> tuple[float, float, float]:
    value, low, high = figure
    return value, low, high


def _above(ceiling: float, form: str) -> str:
    return f"Above {number(ceiling, form)}" if ceiling > 0 else "Any"


#: Each remedy's colour and shape, and a nudge sideways that keeps their bars apart.
REMEDIES = {
    "recalibrate": (vega.GREEN, "square", 0.92),
    "finetune": (vega.BLUE, "circle", 1.0),
    "ermid": (vega.ORANGE, "diamond", 1.09),
}
KEY = Key({SCENARIO_NAMES[name]: style[:2] for name, style in REMEDIES.items()})
PANELS = (
    ("within_auroc", "within", "Within-site AUROC (higher is better)"),
    ("oe_ratio", "oe", "Observed over expected (1 is right)"),
    ("brier", "brier", "Brier score (lower is better)"),
)
WITHIN = Column("within_auroc", "Within-site AUROC", ".3f", ends="within")
GAIN = Column("within_delta", "Change in within-site AUROC", "+.3f", ends="within_delta")
OE = Column("oe_ratio", "O/E", ".2f", ends="oe")


def paired_differences(findings: Findings) -> Figure | None:
    rows = findings.scenarios(findings.site_splits[:1])
    if rows is None or (rows := rows.dropna(subset="baseline")).empty:
        return None
    varied = [key for key in ("model", "sampling") if rows[key].nunique() > 1]
    rows = rows.assign(row=range(len(rows)), label=rows[["method", *varied]].agg(", ".join, axis=1))
    matched = ""
    if (rows["baseline"] == "erm_matched").any():
        matched = " Another algorithm is compared with the ERM that drew the same batches."
    panels = [
        _forest(rows, column, title, axis)
        for column, title, axis in (
            (
                "within_delta",
                "Ordering of patients (right is better)",
                "Change in within-site AUROC",
            ),
            ("brier_delta", "Accuracy of the risks (left is better)", "Change in Brier score"),
        )
        if rows[column].notna().any()
    ]
    return Figure(
        "paired_differences",
        "What each scenario changes",
        "One panel is about the ranking of patients, and the other about the risks, which can "
        "improve while the ranking does not. Each row is compared with ERM, which saw no local "
        "stay, on the same test stays and with "
        "the same seeds. Bars are 95% intervals: one that crosses the dashed line cannot be told "
        "from no change. The bars make no allowance "
        f"for trying several scenarios.{matched}",
        panels,
    )


def _forest(rows: pd.DataFrame, column: str, title: str, axis: str) -> Panel:
    low, high = f"{column}_low", f"{column}_high"
    x = Axis.around(axis, rows[[column, low, high]], [0])
    y, labels = labelled_rows(list(rows["label"]))
    rows = rows.assign(about=rows["label"] + ": " + rows[column].map(lambda v: number(v, "+.3f")))
    bar, dot = {"color": vega.BLUE, "size": 2}, POINT | {"color": vega.BLUE, "size": 90}
    layers = [
        guide("x", x, 0),
        marks("rule", rows.dropna(subset=low), bar, x=x(low), x2=high, y=y("row")),
        marks(
            "point", rows.dropna(subset=column), dot, x=x(column), y=y("row"), description="about"
        ),
        labels,
    ]
    return Panel(layers, vega.HALF, 26 * len(rows) + 6, title)


def local_curve(findings: Findings) -> Figure | None:
    table = findings.table("local_data")
    if table is None or (table["scenario"] == "erm").all():
        return None
    return Figure(
        "local_curve",
        "How many local stays does it take?",
        "The dashed line is ERM, with no local stay. Bars are 95% intervals of each point, and "
        "overlap more than the paired comparison does.",
        [_curve(table, *which) for which in PANELS if table[which[0]].notna().any()],
    )


def _curve(table: pd.DataFrame, column: str, ends: str, title: str) -> Panel:
    low, high = f"{ends}_low", f"{ends}_high"
    table = table.dropna(subset=column)
    is_erm, is_ratio = table["scenario"] == "erm", column == "oe_ratio"
    rows = table[~is_erm]
    rows["kind"] = rows["scenario"].map(SCENARIO_NAMES)
    rows["x"] = rows["local_stays"] * rows["scenario"].map(lambda name: REMEDIES[name][2])
    x = Axis.around("Local stays", rows["x"], log=True)
    shown = table[[column, low, high]]
    # A model of a few dozen stays can have an interval that would flatten all the others.
    y = Axis.around(" ", shown.clip(0.2, 5) if is_ratio else shown, table[column], log=is_ratio)
    key = KEY("kind", rows["kind"])
    place, colour = {"x": x("x"), "y": y(column)}, key["color"]
    bars = rows.dropna(subset=low)
    layers = [
        *(guide("y", y, value) for value in table.loc[is_erm, column]),
        marks("rule", bars, {"opacity": 0.35}, x=x("x"), y=y(low), y2=high, color=colour),
        marks("line", rows, {"strokeWidth": 1.6}, **place, color=colour),
        marks("point", rows, POINT | {"size": 50, "opacity": 1}, **place, **key),
    ]
    return Panel(layers, vega.THIRD, 210, title)


def scenarios(findings: Findings) -> Table | None:
    if (rows := findings.scenarios(findings.site_splits[:1])) is None:
        return None
    test = findings.facts["splits"][rows["split"].iloc[0]]["test"]
    varied = [key for key in ("model", "sampling") if rows[key].nunique() > 1]
    caption = f"{tested_on(rows, findings)} Figures are means over seeds, with 95% intervals. "
    caption += f"Each change is from the row that is named as its baseline. {defined(rows)}"
    pooled = []
    if len(test) > 1:
        caption += " Pooled AUROC also rewards a model for telling sites apart."
        pooled = [
            Column("auroc", "Pooled AUROC", ".3f", ends="auroc"),
            Column("delta", "Change in pooled AUROC", "+.3f", ends="delta"),
        ]
    return Table(
        "scenarios",
        "The scenarios side by side",
        caption,
        rows,
        [
            Column("method", "Scenario"),
            *(Column(key, key.capitalize()) for key in varied),
            Column("train_stays", "Trained on", ",.0f"),
            WITHIN,
            Column("baseline", "Baseline", names=ALGORITHMS),
            GAIN,
            *pooled,
            OE,
            Column("brier", "Brier", ".3f"),
        ],
        pinned=1 + len(varied),
    )


def model_differences(findings: Findings) -> Table | None:
    if (rows := findings.scenarios(findings.site_splits[:1], "model_differences")) is None:
        return None
    return Table(
        "model_differences",
        f"Each model against {rows['against'].iloc[0]}",
        "Paired differences on the same test stays, as means over seeds, with 95% intervals. They "
        "make no allowance for comparing several. Higher AUROCs and lower Brier scores are better.",
        rows,
        [
            Column("model", "Model"),
            Column("method", "Scenario"),
            Column("sampling", "Sampling"),
            Column("within_delta", "Within-site AUROC", "+.3f", ends="within_delta"),
            Column("delta", "Pooled AUROC", "+.3f", ends="delta"),
            Column("brier_delta", "Brier", "+.4f", ends="brier_delta"),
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
            Column("brier_delta", "Change in Brier", "+.4f", ends="brier_delta"),
            Column("enough", "Enough", names={True: "yes", False: "no"}),
        ],
        pinned=2,
        folded=True,
    )
