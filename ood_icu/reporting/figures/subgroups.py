"""The model in each group of patients, over all sites."""

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.forest import NAMED, forest_panel, forest_rows
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import group_name

#: Each column's title, the stem of its interval's columns, and the value that is right.
MEASURES = {"auroc": ("AUROC", "auroc", None), "oe_ratio": ("Observed over predicted", "oe", 1)}


def subgroups(findings: Findings) -> Figure | None:
    if (table := findings.table("subgroups")) is None:
        return None
    rows = table[table["overall"] & ~table["withheld"]].head(NAMED)
    rows = rows.assign(
        name=[*map(group_name, rows["by"], rows["group"])], marked=rows["flag"].notna()
    )
    return Figure(
        "subgroups",
        "The model in each group",
        "Over all sites, with 95% intervals. AUROC compares patients of the same group and site. "
        "It is lower in a group whose patients are alike, which is no fault of the model's. So a "
        "group is flagged only if the same score means something else for it than for the other "
        "patients of the same site.",
        [
            forest_panel(
                forest_rows(rows, name, stem), title, right, {}, "Flagged", right == 1, vega.HALF
            )
            for name, (title, stem, right) in MEASURES.items()
            if rows[name].notna().any()
        ],
    )
