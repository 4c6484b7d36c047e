"""How the paper ranks sites and picks its test set: Figures Suppl. 1 to 5, and Table Suppl. 4."""

import math
import re
from itertools import cycle, product
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.drawing import vega
from ood_icu.drawing.charts import POINT, labelled_rows, scatter
from ood_icu.drawing.exhibits import Column, Figure, Table
from ood_icu.drawing.vega import Axis, Key, Panel, guide, marks
from ood_icu.drawing.words import (
    ROLES,
    SCENARIO_NAMES,
    capitalised,
    counted,
    number,
    printable,
    shortened,
)
from ood_icu.questions.findings import Findings
from ood_icu.reporting.paper_experiments import caveat, split_column

#: A panel's width and height in pixels.
TEST_SET_SIZE = vega.WIDE, 300
TREND_SIZE = vega.THIRD, 230
REGION_STYLES = (
    (vega.BLUE, "circle"),
    (vega.ORANGE, "square"),
    (vega.GREEN, "triangle-up"),
    (vega.PURPLE, "diamond"),
    (vega.INK, "cross"),
    (vega.SKY, "triangle-down"),
)
ROLE_KEY = Key(
    {
        "Test": (vega.RED, "triangle-up"),
        "Candidate": (vega.RED, "triangle-up"),
        "Validation": (vega.BLUE, "square"),
        "Training": (vega.GREY, "circle"),
        "Other": (vega.GREY, "circle"),
    }
)
MOST_GROUPS = 12
#: Three columns of this many rows fill a printed page.
ROWS, MOST_SITES = 50, 150
SIDES = {"in_domain": "In domain", "out_of_domain": "Out of domain"}
SIDE_KEY = Key({"In domain": (vega.BLUE, "square"), "Out of domain": (vega.RED, "circle")})
PART_SHARES = {"train": "70%", "val": "10%", "test": "20%"}
#: In Figure Suppl. 5, the word and the colour for each part of a site's stays.
PART_USES = {
    "train": ("trains", "#a9d8f3"),
    "val": ("stops", "#f7f0a0"),
    "test": ("tests", "#f2bd66"),
}
UNUSED = "", "#eef1f4"
#: Table Suppl. 4: the mean and standard deviation over hospitals, and Appendix A.1's counts.
SPLIT_COLUMNS = "role sites stays stays_sd age age_sd male_share male_share_sd"
PUBLISHED_SPLIT = (
    ("Training", 104, 261.07, 244.06, 64.17, 3.03, 0.54, 0.05),
    ("Validation", 8, 153.62, 99.22, 66.01, 1.38, 0.54, 0.08),
    ("Test", 12, 180.91, 114.43, 65.27, 4.01, 0.55, 0.04),
)


def correlations(findings: Findings) -> Figure | None:
    traits = findings.traits
    if traits is None:
        return None
    sites = findings.sites.dropna(subset="out_of_domain").drop(columns="region")
    sites = sites.join(traits.filter(["male_share", "age", "region"]), on="environment")
    by_region = "region" in sites and sites["region"].nunique(dropna=False) <= len(REGION_STYLES)
    sites["kind"] = "Site"
    if by_region:
        sites["kind"] = [
            shortened(printable(name), 12) for name in sites["region"].fillna("Missing")
        ]
    key = Key(dict(zip(sorted(set(sites["kind"])), cycle(REGION_STYLES))))
    against = {
        "male_share": "Share of men",
        "age": "Mean age",
        "in_domain": f"In-domain {findings.measure}",
    }
    panels = [
        _trend_panel(sites.assign(x=sites[column]).dropna(subset="x"), title, findings.measure, key)
        for column, title in against.items()
        if column in sites and sites[column].nunique() > 2
    ]
    return Figure(
        "suppl1_correlations",
        "Figure Suppl. 1. Correlations of out-of-domain performance",
        f"Each point is a site{', marked by its region' if by_region else ''}, and the line is a "
        "least-squares fit. Candidates for the test set are drawn larger. Leaving out a hard "
        "site improves the in-domain figure, which by itself makes that trend negative.",
        panels,
    )


def _trend_panel(sites: pd.DataFrame, title: str, measure: str, key: Key) -> Panel:
    """A scatter of the out-of-domain figure against `x`, with its least-squares line."""
    sites = sites.assign(y=sites["out_of_domain"], about=sites["name"], named=sites["candidate"])
    x = Axis.around(title, sites["x"])
    ends = np.array([sites["x"].min(), sites["x"].max()])
    fit = pd.DataFrame({"x": ends, "y": np.polyval(np.polyfit(sites["x"], sites["y"], 1), ends)})
    y = Axis.around(f"Out-of-domain {measure}", sites["y"], fit["y"])
    r = sites["x"].corr(sites["y"]) if sites["y"].nunique() > 1 else np.nan
    layers = [
        marks("line", fit, {"color": vega.GREY, "strokeWidth": 1.5}, x=x("x"), y=y("y")),
        *scatter(sites, x, y, key, TREND_SIZE[1]),
    ]
    return Panel(layers, *TREND_SIZE, f"{title}: r = {number(r, '.2f')}")


def picking_the_test_set(findings: Findings) -> Figure | None:
    sites = findings.sites.dropna(subset="p_rank")
    if len(sites) < 2 or findings.is_audit:
        return None
    kind = sites["candidate"].map({True: "Candidate", False: "Other"})
    if "loho" in findings.facts.get("splits", {}):
        kind = sites["environment"].map(findings.roles("loho")).fillna("Other")
    sites = sites.assign(
        x=sites["ranked_stays"],
        y=sites["p_rank"],
        kind=kind,
        about=sites["name"],
        named=sites["candidate"],
    )
    x = Axis.around("Stays that the site is ranked on", sites["x"], log=True)
    y = Axis.around(f"P_rank: loss of {findings.measure} out of domain", sites["y"], [0])
    layers = [guide("y", y, 0), *scatter(sites, x, y, ROLE_KEY, TEST_SET_SIZE[1])]
    return Figure(
        "suppl2_test_set",
        "Figure Suppl. 2. Picking the test set",
        "Above the dashed line the model does worse at the site than elsewhere. The worst "
        f"{findings.summary['threshold']:.0%} are candidates, whether or not chance explains "
        f"them.{_against_chance(findings)}",
        [Panel(layers, *TEST_SET_SIZE)],
    )


def _against_chance(findings: Findings) -> str:
    """For a caption: the candidates' mean P_rank, and what chance alone would make it."""
    chance = findings.summary["chance"]
    if not chance:
        return ""
    mean = {name: number(value, ".2f") for name, value in chance.items()}
    return (
        f" Their mean P_rank is {mean['observed']}. If no site differed, chance alone would make "
        f"it about {mean['median']} ({mean['low']} to {mean['high']})."
    )


def grouped_performance(findings: Findings) -> Figure | None:
    traits = findings.traits
    if traits is None:
        return None
    sites = findings.sites.dropna(subset="out_of_domain")
    x = Axis.around(f"Out-of-domain {findings.measure}", sites["out_of_domain"], most=1.01)
    groupings = {
        name: sites["environment"].map(traits[name]).astype("str").fillna("Missing")
        for name in findings.facts["attributes"]
    }
    groupings = {name: g for name, g in groupings.items() if 1 < g.nunique() <= MOST_GROUPS}
    height = 34 * max((groups.nunique() for groups in groupings.values()), default=0)
    return Figure(
        "suppl3_groups",
        "Figure Suppl. 3. Performance by kind of site",
        "Each point is a site, the box holds the middle half of its group, and the bar is the "
        "median. The number of sites is in brackets. Groups of small sites spread more by chance.",
        [_box_panel(sites, groups, x, height, name) for name, groups in groupings.items()],
    )


def _box_panel(sites: pd.DataFrame, groups: pd.Series, x: Axis, height: int, title: str) -> Panel:
    names = sorted(set(groups), key=_natural_order)
    counts = groups.value_counts()
    y, labels = labelled_rows([f"{shortened(printable(n), 14)} ({counts[n]})" for n in names])
    row = groups.map(names.index)
    boxes = sites.groupby(row)["out_of_domain"].quantile(np.array([0.25, 0.5, 0.75])).unstack()
    boxes = boxes.set_axis(["low", "median", "high"], axis=1).assign(row=range(len(names)))
    sites = sites.assign(row=row + np.random.default_rng(0).uniform(-0.16, 0.16, len(sites)))
    box = {"color": vega.BAND, "size": 22}
    bar = {"color": vega.INK, "size": 22, "thickness": 2}
    dot = {"color": vega.BLUE, "size": 28, "opacity": 0.7}
    layers = [
        marks("rule", boxes, box, x=x("low"), x2="high", y=y("row")),
        marks("tick", boxes, bar | {"orient": "vertical", "opacity": 1}, x=x("median"), y=y("row")),
        marks("circle", sites, dot, x=x("out_of_domain"), y=y("row"), description="name"),
        labels,
    ]
    return Panel(layers, vega.THIRD, height, capitalised(printable(title).replace("_", " ")))


def _natural_order(name: str) -> tuple[bool, float, bool, str]:
    """A sort key that puts "<100" before "100 - 249" before ">= 500", and "Missing" last."""
    digits = re.search(r"\d{1,9}", name)
    return name == "Missing", int(digits[0]) if digits else np.inf, "<" not in name, name


def ranking(findings: Findings) -> Figure | None:
    """Each site's figure in and out of domain, in one to three columns."""
    ranked = findings.sites.dropna(subset="p_rank")
    sites = ranked.head(MOST_SITES)
    if sites.empty or findings.is_audit:
        return None
    values = sites[[f"{side}{end}" for side in SIDES for end in ("", "_low", "_high")]]
    x = Axis.around(findings.measure, values, most=1.01)
    columns = 1 if len(sites) <= 30 else max(2, math.ceil(len(sites) / ROWS))
    rows = math.ceil(len(sites) / columns)
    width = (vega.WIDE, vega.HALF, vega.THIRD)[columns - 1]
    caption = (
        f"The model's {findings.measure} at each site (out of domain) and at the others (in "
        "domain), with 95% intervals, from the largest drop to the smallest. As in the paper, it "
        "pools the other sites' stays, and takes only part of the site's own. A star marks the "
        "candidates for the test set."
    )
    if len(ranked) > len(sites):
        caption += f" The worst {len(sites)} of {len(ranked):,} are drawn."
    starts = range(0, len(sites), rows)
    panels = [_ranking_panel(sites[i : i + rows], x, rows, width) for i in starts]
    return Figure("suppl4_ranking", "Figure Suppl. 4. Ranking of all sites", caption, panels)


def _ranking_panel(sites: pd.DataFrame, x: Axis, rows: int, width: int) -> Panel:
    names = sites["name"].map(lambda name: shortened(name, width // 20))
    y, labels = labelled_rows(list(names + sites["candidate"].map({True: " *", False: ""})), rows)
    points = pd.concat(
        sites[[side, f"{side}_low", f"{side}_high"]]
        .set_axis(["value", "low", "high"], axis=1)
        .assign(kind=kind, row=[row + nudge for row in range(len(sites))])
        for (side, kind), nudge in zip(SIDES.items(), (-0.14, 0.14), strict=True)
    )
    key = SIDE_KEY("kind", SIDES.values())
    bars = points.dropna(subset="low")
    layers = [
        marks("rule", bars, {"size": 1.4}, x=x("low"), x2="high", y=y("row"), color=key["color"]),
        marks("point", points, POINT | {"size": 45, "opacity": 1}, x=x("value"), y=y("row"), **key),
        labels,
    ]
    return Panel(layers, width, max(17 * rows, min(34 * rows, 240)))


def split_design(findings: Findings) -> Figure | None:
    if not findings.site_splits or findings.table("comparisons") is None:
        return None
    split = findings.facts["splits"][findings.site_splits[0]]
    roles = [role for role in ROLES if split[role]]
    # For each scenario and each part of the stays, the roles of the sites whose part it uses.
    scenarios = {
        "erm": {"train": ["train"], "val": ["val" if split["val"] else "train"], "test": ["test"]},
        "merged": {"train": roles, "val": roles, "test": ["test"]},
        "ermid": {"train": ["test"], "val": ["test"], "test": ["test"]},
    }
    heads = [[ROLES[role], counted(len(split[role]), "site")] for role in roles]
    return Figure(
        "suppl5_splits",
        "Figure Suppl. 5. Who trains on what",
        "Each site belongs to one column, and its stays are divided into three rows: 70% to train "
        "on, 10% to stop training by, and 20% to test on. Every scenario is tested on the same "
        "stays, which none of them saw.",
        [_design_panel(name, used, roles, heads) for name, used in scenarios.items()],
    )


def _design_panel(
    scenario: str, used: dict[str, list[str]], roles: list[str], heads: list[list[str]]
) -> Panel:
    """A grid of roles by parts of the stays, coloured by what the scenario uses each for."""
    x = Axis(None, -0.5, len(roles) - 0.5)
    y, labels = labelled_rows(list(PART_SHARES.values()))
    cells = pd.DataFrame(
        [
            (column, row, *(PART_USES[part] if role in used[part] else UNUSED))
            for (column, role), (row, part) in product(enumerate(roles), enumerate(PART_SHARES))
        ],
        columns=["x", "y", "use", "fill"],
    )
    boxes = cells.assign(x=cells.x - 0.47, x2=cells.x + 0.47, y=cells.y - 0.45, y2=cells.y + 0.45)
    tops = pd.DataFrame({"x": range(len(roles)), "head": heads})
    fill = {"field": "fill", "type": "nominal", "scale": None}
    layers = [
        marks("rect", boxes, {"cornerRadius": 3}, x=x("x"), x2="x2", y=y("y"), y2="y2", fill=fill),
        marks("text", cells, x=x("x"), y=y("y"), text="use"),
        marks("text", tops, {"dy": -22}, x=x("x"), y={"value": 0}, text="head"),
        labels,
    ]
    return Panel(layers, vega.THIRD, 110, SCENARIO_NAMES[scenario])


def split_characteristics(findings: Findings) -> Table | None:
    """The table of how many sites have each role in each split, and what they are like."""
    traits = findings.traits
    if traits is None or not findings.site_splits:
        return None
    splits = findings.facts["splits"]
    rows = pd.DataFrame(
        {"split": name, "role": label} | _describe(traits.loc[splits[name][role]])
        for name in findings.site_splits
        for role, label in ROLES.items()
        if splits[name][role]
    )
    if findings.matches_paper:
        paper = pd.DataFrame(PUBLISHED_SPLIT, columns=SPLIT_COLUMNS.split())
        rows = pd.concat([rows, paper.assign(split="published")], ignore_index=True)
    return Table(
        "table_suppl4",
        "Table Suppl. 4. The sites of each split",
        f"Means and standard deviations over sites.{caveat(findings)}",
        rows,
        [
            *split_column(rows),
            Column("role", "Role"),
            Column("sites", "Sites", ",.0f"),
            Column("stays", "Stays per site", ",.0f", sd="stays_sd"),
            Column("age", "Age", ".1f", sd="age_sd"),
            Column("male_share", "Share of men", ".2f", sd="male_share_sd"),
            Column("regions", "Regions"),
        ],
    )


def _describe(sites: pd.DataFrame) -> dict[str, Any]:
    row: dict[str, Any] = {"sites": len(sites)}
    for name, values in sites.filter(["stays", "age", "male_share"]).items():
        row |= {str(name): values.mean(), f"{name}_sd": values.std()}
    if "region" in sites:
        counts = sites["region"].astype("str").fillna("Missing").value_counts()
        row["regions"] = ", ".join(f"{region} {count}" for region, count in counts.items())
    return row
