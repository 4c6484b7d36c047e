"""Whether local data helps: the scenarios compared with ERM, and the curve of local stays."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, SmallTable
from ood_icu.drawing.charts import POINT, labelled_rows
from ood_icu.drawing.exhibits import Column, Figure, Table
from ood_icu.drawing.vega import Axis, Key, Panel, guide, marks
from ood_icu.drawing.words import ALGORITHMS, SCENARIO_NAMES, SCENARIOS, SPLITS, interval, number
from ood_icu.errors import listing
from ood_icu.questions.findings import Findings

_AUROC_HEADLINES = {
    "helps": "Local data helps to rank patients (AUROC).",
    "hurts": "Local data makes the ranking of patients worse (AUROC).",
    "cannot_tell": "The scenarios cannot tell whether local data helps to rank patients (AUROC).",
}
#: Each remedy's colour and shape, and a nudge sideways that keeps their bars apart.
REMEDIES = {
    "recalibrate": (vega.GREEN, "square", 0.92),
    "finetune": (vega.BLUE, "circle", 1.0),
    "ermid": (vega.ORANGE, "diamond", 1.09),
}
KEY = Key({SCENARIO_NAMES[name]: style[:2] for name, style in REMEDIES.items()})
#: Each panel's column, title and axis.
DIFFERENCE_PANELS = (
    ("within_delta", "Ordering of patients (right is better)", "Change in within-site AUROC"),
    ("brier_delta", "Accuracy of the risks (left is better)", "Change in Brier score"),
)
#: Each panel's column, the stem of its interval's columns, and its title.
CURVE_PANELS = (
    ("within_auroc", "within", "Within-site AUROC (higher is better)"),
    ("oe_ratio", "oe", "Observed over expected (1 is right)"),
    ("brier", "brier", "Brier score (lower is better)"),
)
GAIN = Column("within_delta", "Change in within-site AUROC", "+.3f", ends="within_delta")
OE = Column("oe_ratio", "O/E", ".2f", ends="oe")


def main_scenario_answer(findings: Findings) -> Answer | None:
    """The scenarios' answer on the headline split."""
    split = findings.facts.get("main_split") or ""
    result = findings.facts.get("scenario_answers", {}).get(split)
    return scenario_answer(result) if result else None


def scenario_answer(result: Mapping[str, Any]) -> Answer:
    """The result of `study.comparison.scenario_answer`, in words."""
    question = "Do the paper's scenarios find that local data helps?"
    if "headline" in result:
        return _worded_answer(question, result)
    headline = _AUROC_HEADLINES[result["answer"]]
    rows = []
    if result.get("recalibration"):
        rows.append(["The risks after recalibration", _brier_change(*result["recalibration"])])
        if "gain" not in result:
            headline = "Only recalibration was tried, which cannot change AUROC."
    if "shortage" in result:
        rows.append(["The test set has", result["shortage"]])
    if "gain" in result:
        gain, low, high = result["gain"]
        best = SCENARIO_NAMES.get(result["best"], result["best"])
        rows.append(["Best scenario", f"{best}, of {len(result['tried'])} tried"])
        rows.append(["Its change in within-site AUROC", interval(gain, low, high, "+.3f")])
        if result["answer"] == "cannot_tell" and low > 0:
            rows.append(["Allowing for trying several", "That gain could be luck"])
        rows.append(["Gain in AUROC that is ruled out", _above(result["ceiling"], ".3f")])
        seeds = words.counted(result["seeds"], "seed")
        rows.append(["Model", f"{result['model']}, {result['sampling']}, {seeds}"])
    rows = rows or [["The scenarios need", "ERM, and one that trains on local stays"]]
    return Answer(question, headline, SmallTable(("Against ERM", "Result"), rows))


def curve_answer(result: Mapping[str, Any]) -> Answer:
    """The `curve_answer` of `study.local_curve.local_data_curve`, in words."""
    question = "How many local stays does it take?"
    if "headline" in result:
        return _worded_answer(question, result)
    headline = "This study cannot tell how many local stays are enough."
    if "shortage" in result:
        rows = [["The test set has", result["shortage"]]]
    elif "largest" not in result:
        rows = [["The curve needs", "ERM, and a scenario that uses local stays"]]
    elif "gain" not in result:
        rows = [
            ["Most local stays tried", f"{result['largest']:,}"],
            ["Gain in the Brier score that is ruled out", _above(result["ceiling"], ".4f")],
        ]
    else:
        stays = result["stays"]
        gain, low, high = result["gain"]
        rows = [
            ["Remedy", f"{SCENARIO_NAMES[result['scenario']]}, with {stays:,} local stays"],
            ["Gain in the Brier score", interval(gain, low, high, ".4f")],
            ["Most local stays tried", f"{result['largest']:,}"],
        ]
        if result["enough"] and stays == result["largest"]:
            headline = f"It took all {stays:,} local stays, and more may help further."
        elif result["enough"]:
            headline = f"{stays:,} local stays were enough."
    return Answer(question, headline, SmallTable(("Against ERM", "Result"), rows))


def _worded_answer(question: str, result: Mapping[str, str]) -> Answer:
    """The answer for a result that has a headline and a detail in words, and no figures."""
    table = SmallTable(["As it was given"], [[result["detail"]]]) if result["detail"] else None
    return Answer(question, f"{result['headline']}.", table)


def _brier_change(change: float, low: float, high: float) -> str:
    effect = "No clear change"
    if high < 0:
        effect = "Better"
    elif low > 0:
        effect = "Worse"
    return f"{effect}: Brier score {interval(change, low, high, '+.4f')}"


def _above(ceiling: float, form: str) -> str:
    return f"Above {number(ceiling, form)}" if ceiling > 0 else "Any"


def definitions(rows: pd.DataFrame) -> str:
    """For a caption: what each scenario and each sampling among these rows is."""
    terms = [term for name, term in SCENARIOS.items() if name in set(rows["scenario"])]
    sentences = [f"{term.label} {term.meaning}" for term in terms]
    if (rows["sampling"] == "resampled").any():
        sentences.append("A resampled training set is cut to the number of local stays.")
    if (rows["sampling"] == "imbalanced").any():
        sentences.append("An imbalanced training set is whole.")
    sentences.append("Local stays are the test sites' own, less those that are tested.")
    return " ".join(sentences)


def tested_on(rows: pd.DataFrame, findings: Findings) -> str:
    """For a caption: whose stays each split of these rows tests."""
    splits = rows.drop_duplicates("split").to_dict("records")
    sentences = []
    for row in splits:
        sites = listing(findings.facts["splits"][row["split"]]["test"], 12)
        opening = f"{SPLITS[row['split']]} split tests" if len(splits) > 1 else "Tested on"
        counts = f"{row['test_stays']:,.0f} stays with {row['test_events']:,.0f} events"
        sentences.append(f"{opening} {counts}, from these sites: {sites}.")
    return " ".join(sentences)


def paired_differences(findings: Findings) -> Figure | None:
    """Each scenario's change from its baseline, in within-site AUROC and in the Brier score."""
    rows = findings.scenarios(findings.site_splits[:1])
    if rows is None or rows["baseline"].isna().all():
        return None
    rows = rows.dropna(subset="baseline")
    labels = rows[["method", *_varied(rows)]].agg(", ".join, axis=1)
    rows = rows.assign(row=range(len(rows)), label=labels)
    caption = (
        "One panel is about the ranking of patients, and the other about the risks, which can "
        "improve while the ranking does not. Each row is compared with ERM, which saw no local "
        "stay, on the same test stays and with the same seeds. Bars are 95% intervals: one that "
        "crosses the dashed line cannot be told from no change. The bars make no allowance for "
        "trying several scenarios."
    )
    if (rows["baseline"] == "erm_matched").any():
        caption += " Another algorithm is compared with the ERM that drew the same batches."
    panels = [
        _difference_panel(rows, column, title, axis)
        for column, title, axis in DIFFERENCE_PANELS
        if rows[column].notna().any()
    ]
    return Figure("paired_differences", "What each scenario changes", caption, panels)


def _varied(rows: pd.DataFrame) -> list[str]:
    """Which of `model` and `sampling` differ between the rows."""
    return [key for key in ("model", "sampling") if rows[key].nunique() > 1]


def _difference_panel(rows: pd.DataFrame, column: str, title: str, axis: str) -> Panel:
    low, high = f"{column}_low", f"{column}_high"
    x = Axis.around(axis, rows[[column, low, high]], [0])
    y, labels = labelled_rows(list(rows["label"]))
    rows = rows.assign(about=rows["label"] + ": " + rows[column].map(lambda v: number(v, "+.3f")))
    points = rows.dropna(subset=column)
    bar = {"color": vega.BLUE, "size": 2}
    dot = POINT | {"color": vega.BLUE, "size": 90}
    layers = [
        guide("x", x, 0),
        marks("rule", rows.dropna(subset=low), bar, x=x(low), x2=high, y=y("row")),
        marks("point", points, dot, x=x(column), y=y("row"), description="about"),
        labels,
    ]
    return Panel(layers, vega.HALF, 26 * len(rows) + 6, title)


def local_curve(findings: Findings) -> Figure | None:
    """The figure of each remedy's results against the number of local stays."""
    table = findings.table("local_data")
    if table is None or (table["scenario"] == "erm").all():
        return None
    panels = [
        _curve_panel(table, column, stem, title)
        for column, stem, title in CURVE_PANELS
        if table[column].notna().any()
    ]
    return Figure(
        "local_curve",
        "How many local stays does it take?",
        "The dashed line is ERM, with no local stay. Bars are 95% intervals of each point, and "
        "overlap more than the paired comparison does.",
        panels,
    )


def _curve_panel(table: pd.DataFrame, column: str, stem: str, title: str) -> Panel:
    low, high = f"{stem}_low", f"{stem}_high"
    table = table.dropna(subset=column)
    is_erm = table["scenario"] == "erm"
    is_ratio = column == "oe_ratio"
    rows = table[~is_erm]
    rows["kind"] = rows["scenario"].map(SCENARIO_NAMES)
    rows["x"] = rows["local_stays"] * rows["scenario"].map(lambda name: REMEDIES[name][2])
    x = Axis.around("Local stays", rows["x"], log=True)
    shown = table[[column, low, high]]
    # A model of a few dozen stays can have an interval that would flatten all the others.
    y = Axis.around(" ", shown.clip(0.2, 5) if is_ratio else shown, table[column], log=is_ratio)
    key = KEY("kind", rows["kind"])
    place = {"x": x("x"), "y": y(column)}
    bars = rows.dropna(subset=low)
    layers = [
        *(guide("y", y, value) for value in table.loc[is_erm, column]),
        marks("rule", bars, {"opacity": 0.35}, x=x("x"), y=y(low), y2=high, color=key["color"]),
        marks("line", rows, {"strokeWidth": 1.6}, **place, color=key["color"]),
        marks("point", rows, POINT | {"size": 50, "opacity": 1}, **place, **key),
    ]
    return Panel(layers, vega.THIRD, 210, title)


def scenarios(findings: Findings) -> Table | None:
    """The table of the scenarios on the headline split."""
    rows = findings.scenarios(findings.site_splits[:1])
    if rows is None:
        return None
    test = findings.facts["splits"][rows["split"].iloc[0]]["test"]
    varied = _varied(rows)
    caption = f"{tested_on(rows, findings)} Figures are means over seeds, with 95% intervals. "
    caption += f"Each change is from the row that is named as its baseline. {definitions(rows)}"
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
            Column("within_auroc", "Within-site AUROC", ".3f", ends="within"),
            Column("baseline", "Baseline", names=ALGORITHMS),
            GAIN,
            *pooled,
            OE,
            Column("brier", "Brier", ".3f"),
        ],
        pinned=1 + len(varied),
    )


def model_differences(findings: Findings) -> Table | None:
    rows = findings.scenarios(findings.site_splits[:1], "model_differences")
    if rows is None:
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


def local_curve_table(findings: Findings) -> Table | None:
    rows = findings.table("local_data")
    if rows is None:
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
