"""Each group against the other patients of its own site: at each site, and over them all."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.sites import ALL, Sites, SiteSummaries, SiteSummary, whole_numbers
from ood_icu.audit.verdicts import Verdict
from ood_icu.config import AuditOptions, Tolerance
from ood_icu.config.questions import SubgroupOptions
from ood_icu.data.reading.names import level_key
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import Exhibit
from ood_icu.drawing.words import NextStep
from ood_icu.errors import UserError, listing
from ood_icu.privacy.suppression import Cuts, Grouping, ShownGroups
from ood_icu.questions.cells import (
    OVERALL_SHARE,
    SCORES,
    Contrasts,
    StoredCell,
    all_cells,
    as_odds,
    cell_figures,
    cells_by_site,
    check_cells,
    flagged_rows,
    joined_q_values,
    measure_cells,
    pooled_cells,
    score_of,
)
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question
from ood_icu.questions.subgroups_page import (
    group_forests,
    group_rows,
    group_table,
    subgroups_answer,
)
from ood_icu.stats.evidence import fitted_line
from ood_icu.stats.stays import FEWEST_EVENTS, ratio
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, contrasts
from ood_icu.store.contents import Section

MOST_GROUPS = 50
#: A column of numbers with this few values holds codes, and is not cut.
MOST_CODES = 10
AGE_CUTS = (50, 65, 80)
_KEYS = ["by", "name"]


class Group(StoredCell, Contrasts):
    by: str


class Subgroups(Question):
    name = "subgroups"
    next_step = NextStep(
        "Find out why it fails those patients.", "Audit it again without those patients."
    )
    section = "groups", "Subgroups"
    entries: ClassVar = {"groups": list[Group]}
    logged = ("subgroups",)
    options: SubgroupOptions

    @property
    def reads(self) -> Sequence[str]:
        return self.options.by

    def cells(self, sites: Sites) -> dict[str, Grouping | Cuts]:
        columns, bands = sites.predictions.groups[self.options.by], self.options.bands
        if unused := sorted(set(bands) - set(columns.select_dtypes("number"))):
            raise UserError(f"bands names {listing(unused)}, which is no column of numbers in by.")
        fixed_cuts = sites.apart or sites.looks is not None  # other runs must cut alike
        return {
            by: Grouping(_grouped(sites.column(columns[by]), bands.get(by), fixed_cuts))
            for by in self.options.by
        }

    def measure(self, sites: Sites, passed: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not passed:
            return []
        cells = pd.concat([_compared(sites, *each) for each in passed.items()], ignore_index=True)
        return [{"groups": own} for own in cells_by_site(cells, sites)]

    def check(self, site: SiteSummary) -> None:
        cells = site.entries.get("groups", ())
        for by in {cell["by"] for cell in cells}:
            check_cells(site, [cell for cell in cells if cell["by"] == by])

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """subgroups.csv: the rows over all sites, and then each site's."""
        if (cells := all_cells(summaries, "groups")).empty:
            return Section({}, {})
        cells["name"] = _spelled_alike(cells)
        groups = cells[_KEYS].drop_duplicates()
        turn = [*self.options.by, *groups["by"]]
        ordered = sorted(groups.to_numpy().tolist(), key=lambda g: (turn.index(g[0]), _place(g[1])))
        groups, known = pd.DataFrame(ordered, columns=_KEYS), summaries.evidence
        sites = pd.DataFrame({"environment": [s.name for s in summaries.shown]})
        sites = sites.assign(site_slope=known.slope, site_stays=known.stays)
        own = cells.drop(columns=cells.filter(like="paired_"))
        every = sites.merge(groups, how="cross").merge(own, how="left")
        overall = groups.merge(pooled_cells(cells, _KEYS)).assign(
            environment=ALL,
            site_slope=every.loc[every["stays"].notna(), "site_slope"].dropna().median(),
            site_stays=summaries.stays,
        )
        parts = [
            _judged(overall, options.tolerance, OVERALL_SHARE).assign(overall=True),
            _judged(every, options.tolerance, 1 - OVERALL_SHARE).assign(overall=False),
        ]
        table = pd.concat(parts, ignore_index=True)
        table["unlisted_stays"] = table.pop("unlisted_stays").round().astype(int)
        # A site whose stays are all in other groups has none of this one to withhold.
        table = table[~table["withheld"] | (table["unlisted_stays"] > 0)].reset_index(drop=True)
        return Section({}, {"subgroups": whole_numbers(table).astype({"flag": "str"})})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        return (site for site, _ in flagged_rows(answer.tables.get("subgroups"), "flag"))

    def answer(self, findings: Findings) -> Answer | None:
        return subgroups_answer(findings)

    def card_rows(self, findings: Findings) -> Iterable[tuple[str, CardRow]]:
        return group_rows(findings)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        return group_forests(findings), group_table(findings)


def _grouped(values: pd.Series, cuts: Sequence[float] | None, fixed_cuts: bool) -> pd.Categorical:
    if not pd.api.types.is_numeric_dtype(values):
        if (count := values.nunique()) > MOST_GROUPS:
            raise UserError(
                f"by names {values.name}, which has {count:,} values. The limit is {MOST_GROUPS}. "
                "Merge them into broader groups."
            )
        return pd.Categorical(values.astype("str"))
    if not (cuts := cuts or _default_cuts(values, fixed_cuts)):
        return pd.Categorical(values).rename_categories(lambda code: f"{code:.15g}")
    inner = [f"{low:.15g} to under {high:.15g}" for low, high in pairwise(cuts)]
    names = [f"under {cuts[0]:.15g}", *inner, f"{cuts[-1]:.15g} and over"]
    return pd.cut(values.to_numpy(float), [-np.inf, *cuts, np.inf], right=False, labels=names)


def _default_cuts(values: pd.Series, fixed_cuts: bool) -> Sequence[float]:
    """Ages of adults are cut as clinicians would, and other numbers near their quartiles."""
    if str(values.name).lower() == "age" and (fixed_cuts or values.max() >= AGE_CUTS[1]):
        return AGE_CUTS
    if values.nunique() <= MOST_CODES:
        return ()
    if fixed_cuts:
        raise UserError(
            f"by names {values.name}, a number that every summary and every month must cut alike. "
            f"Say where, as in '+bands.{values.name}=[10,20]'."
        )
    quartiles = values.quantile([0.25, 0.5, 0.75]).drop_duplicates()
    # As few digits as tell them apart, so that a cut is a round number and no patient's own.
    step = 10 ** np.floor(np.log10(quartiles.diff().min() if len(quartiles) > 1 else values.std()))
    return sorted({float(f"{round(cut / step) * step:.12g}") for cut in quartiles})


def _compared(sites: Sites, by: str, passed: ShownGroups) -> pd.DataFrame:
    """The cells that passed, each with its `Contrasts` against the rest of its site."""
    cells, count = measure_cells(sites, passed), len(passed.groups.categories)
    cells.insert(1, "by", by)
    if not count:
        return cells
    # The withheld groups are among the rest only if they are all that is left of their site.
    # Beside stays of no known group, they would be a cell that was never checked. Under `monitor`
    # they may be more stays of a group that is shown.
    unknown = sites.stays.total(sites.column(sites.predictions.groups[by]).isna().to_numpy())
    compares_withheld = (unknown == 0) & (sites.looks is None)
    compared = (passed.groups.codes >= 0) | compares_withheld[sites.stays.group]
    line = fitted_line(sites.modelled_where(compared), sites.probabilities)
    own = passed.codes[line.stays.row]
    scores = [np.vstack(contrasts(line, 1.0 * (own == group))) for group in range(count)]
    cells[list(SCORES)] = np.transpose(scores, (2, 0, 1)).reshape(len(cells), len(SCORES))
    # The slope's statistic is a sum over events, so it would show a lone one on either side.
    shown = cells["enough"] * ~cells["pooled"]
    both = cells["enough"] * (shown.groupby(cells["site"]).transform("sum") > shown)
    cells[list(SCORES[3:])] = cells[list(SCORES[3:])].mul(both, axis=0)
    # A pooled cell's sums come from the sites with a line, which may hold few of its patients.
    tested = cells["patients"] * cells["pooled"] * (cells["level_variance"] > 0)
    few = ~sites.policy.allows(tested.groupby(cells["name"]).transform("sum"))
    cells.loc[cells["pooled"] & few, list(SCORES)] = 0
    return cells


def _spelled_alike(cells: pd.DataFrame) -> pd.Series:
    """One hospital's `F` is another's `f`. As in one table, the commonest spelling stands."""
    stays = cells.groupby(_KEYS)["stays"].transform("sum")
    ranked = cells.assign(fewer=-stays).sort_values(["fewer", "name"])
    return ranked.groupby(["by", ranked["name"].map(level_key)])["name"].transform("first")


def _place(name: str) -> tuple[float, bool, str]:
    """Codes and bands go by their numbers, and other names by the alphabet."""
    found = re.fullmatch(r"(under )?(-?\d[\d.]*(?:e[-+]\d+)?)( to under .*| and over)?", name)
    with suppress(ValueError):
        return float(found[2]) if found else np.inf, not (found and found[1]), name
    return np.inf, True, name


def _judged(cells: pd.DataFrame, tolerance: Tolerance, share: float) -> pd.DataFrame:
    level, slope = score_of(cells, "level"), score_of(cells, "slope")
    table = cells[["environment", "by", "name", "stays", "events", "expected_events"]].assign(
        **dict(cell_figures(cells)),
        auroc_of_rest=_auroc_of_rest(cells).where(cells["stays"].notna()),
        **as_odds(level.coefficient).columns("odds_ratio"),
        **slope.coefficient.columns("slope_difference"),
    )
    factor = tolerance.odds
    events, expected, variance, stays = (
        cells[name].to_numpy(float)
        for name in ("events", "expected_events", "events_variance", "stays")
    )
    fewer = np.minimum(np.maximum(events, expected), stays - np.minimum(events, expected))
    level_p, slope_p = np.where(fewer >= FEWEST_EVENTS, level.p_value, np.nan), slope.p_value
    # Of two groups that differ in level, the one whose own risks are off is the one to flag.
    gap, own = level.coefficient.value, ratio(events - expected, variance)
    level_off = (np.abs(gap) > np.log(factor)) & (own * np.sign(gap) > np.log(factor) / 2)
    flatter = slope.coefficient.value < (1 / factor - 1) * cells["site_slope"].to_numpy()
    lower = (table["auroc_of_rest"] - table["auroc"]).to_numpy() > tolerance.auroc
    q_value = joined_q_values([level_p, slope_p], [level_off, flatter & lower], share)
    # A flagged group gets the flag of its surer test.
    by_slope = flatter & lower & ~(level_off & (level_p < slope_p))
    direction = np.where(gap < 0, Verdict.overpredicts.value, Verdict.underpredicts.value)
    flag = np.where(by_slope, Verdict.worse_discrimination.value, direction)
    listed = cells.groupby(["environment", "by"])["stays"].transform("sum")
    return table.rename(columns={"name": "group"}).assign(
        q_value=q_value,
        flag=pd.Series(flag).where(q_value <= FALSE_DISCOVERY_RATE),
        withheld=np.isnan(stays),
        unlisted_stays=cells["site_stays"] - listed,
    )


def _auroc_of_rest(cells: pd.DataFrame) -> pd.Series:
    """The mean AUROC of the other groups of the same column, at the same site, that are shown."""
    size = cells["events"] * (cells["stays"] - cells["events"]) / cells["stays"]
    weight = size.where(cells["auroc"].notna(), 0)
    terms = pd.DataFrame({"weight": weight, "auroc": weight * cells["auroc"].fillna(0)})
    others = terms.groupby([cells["environment"], cells["by"]]).transform("sum") - terms
    return others["auroc"] / others["weight"].where(others["weight"] > 1e-9)
