"""The paper's Figure Suppl. 5: which stays each scenario trains, stops and is tested on."""

from itertools import product

import pandas as pd

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.rows import labelled_rows
from ood_icu.reporting.drawing.vega import Axis, Panel, marks
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import ROLES, SCENARIO_NAMES, counted

PARTS = {"train": "70%", "val": "10%", "test": "20%"}
USES = {"train": ("trains", "#a9d8f3"), "val": ("stops", "#f7f0a0"), "test": ("tests", "#f2bd66")}
UNUSED = "", "#eef1f4"


def split_design(findings: Findings) -> Figure | None:
    if not findings.site_splits or findings.table("comparisons") is None:
        return None
    split = findings.facts["splits"][findings.site_splits[0]]
    roles = [role for role in ROLES if split[role]]
    # For each scenario, the sites whose training stays train it and whose validation stays stop it.
    scenarios = {
        "erm": {"train": ["train"], "val": ["val" if split["val"] else "train"]},
        "merged": {"train": roles, "val": roles},
        "ermid": {"train": ["test"], "val": ["test"]},
    }
    heads = [[ROLES[role], counted(len(split[role]), "site")] for role in roles]
    return Figure(
        "suppl5_splits",
        "Figure Suppl. 5. Who trains on what",
        "Each site belongs to one column, and its stays are divided into three rows: 70% to train "
        "on, 10% to stop training by, and 20% to test on. Every scenario is tested on the same "
        "stays, which none of them saw.",
        [_grid(name, used | {"test": ["test"]}, roles, heads) for name, used in scenarios.items()],
    )


def _grid(
    scenario: str, used: dict[str, list[str]], roles: list[str], heads: list[list[str]]
) -> Panel:
    x = Axis(None, -0.5, len(roles) - 0.5)
    y, labels = labelled_rows(list(PARTS.values()))
    cells = pd.DataFrame(
        [
            (column, row, *(USES[part] if role in used[part] else UNUSED))
            for (column, role), (row, part) in product(enumerate(roles), enumerate(PARTS))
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
