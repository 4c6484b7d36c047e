"""The paper's Figure Suppl. 2: which sites the ranking sends to the test set."""

from ood_icu.reporting.drawing import vega
from ood_icu.reporting.drawing.scatter import scatter
from ood_icu.reporting.drawing.vega import Axis, Key, Panel, guide
from ood_icu.reporting.figures import Figure
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.words import number

SIZE = vega.WIDE, 300
KEY = Key(
    {
        "Test": (vega.RED, "triangle-up"),
        "Candidate": (vega.RED, "triangle-up"),
        "Validation": (vega.BLUE, "square"),
        "Training": (vega.GREY, "circle"),
        "Other": (vega.GREY, "circle"),
    }
)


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
    layers = [guide("y", y, 0), *scatter(sites, x, y, KEY, SIZE[1])]
    return Figure(
        "suppl2_test_set",
        "Figure Suppl. 2. Picking the test set",
        "Above the dashed line the model does worse at the site than elsewhere. The worst "
        f"{findings.summary['threshold']:.0%} are candidates, whether or not chance explains "
        f"them.{_against_chance(findings)}",
        [Panel(layers, *SIZE)],
    )


def _against_chance(findings: Findings) -> str:
    if not (chance := findings.summary["chance"]):
        return ""
    mean = {name: number(value, ".2f") for name, value in chance.items()}
    return (
        f" Their mean P_rank is {mean['observed']}. If no site differed, chance alone would make "
        f"it about {mean['median']} ({mean['low']} to {mean['high']})."
    )
