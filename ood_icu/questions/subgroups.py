"""Does the model do worse for some patients? Each group against the rest of its own site."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from ood_icu.drawing import vega, words
from ood_icu.drawing.blocks import Answer, CardRow, Place, SmallTable
from ood_icu.drawing.charts import forest_panels, forest_rows
from ood_icu.drawing.exhibits import WHERE, Column, Exhibit, Figure, Q, Table
from ood_icu.errors import UserError, listing
from ood_icu.privacy.suppression import Cuts, Grouping, ShownGroups
from ood_icu.questions import cells
from ood_icu.questions.cells import CONTRASTS, OVERALL_SHARE, Claim
from ood_icu.questions.findings import Findings, Row
from ood_icu.questions.question import Question
from ood_icu.stats.evidence import fitted_line
from ood_icu.stats.hypothesis_tests import ScoreTest, contrasts
from ood_icu.stats.stays import FEWEST_EVENTS, ratio
from ood_icu.store.contents import Section

QUESTION = "Does it do worse for some patients?"
MOST_GROUPS = 50
#: A column of numbers with this few values holds codes, and is not cut.
MOST_CODES = 10
AGE_CUTS = (50, 65, 80)
_KEYS = ["by", "name"]


class Group(cells.StoredCell, cells.Contrasts):
    by: str


class Subgroups(Question):
    name = "subgroups"
    next_step = words.NextStep(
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
        fixed_cuts = sites.is_federated or sites.looks is not None  # other runs must cut alike
        return {
            by: Grouping(_as_groups(sites.column(columns[by]), bands.get(by), fixed_cuts))
            for by in self.options.by
        }

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        if not admitted:
            return []
        tables = [_cells_with_contrasts(sites, by, shown) for by, shown in admitted.items()]
        by_site = cells.cells_by_site(pd.concat(tables, ignore_index=True), sites)
        return [{"groups": groups} for groups in by_site]

    def check(self, site: SiteSummary) -> None:
        groups = site.entries.get("groups", ())
        for by in {group["by"] for group in groups}:
            cells.check_cells(site, [group for group in groups if group["by"] == by])

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """subgroups.csv: the rows over all sites, and then each site's."""
        stored = cells.all_cells(summaries, "groups")
        if stored.empty:
            return Section({}, {})
        stored["name"] = _commonest_spelling(stored)
        groups = _groups_in_order(stored, self.options.by)
        sites = pd.DataFrame({"environment": [site.name for site in summaries.shown]})
        sites["site_slope"], sites["site_stays"] = (
            summaries.evidence.slope,
            summaries.evidence.stays,
        )
        local = stored.drop(columns=stored.filter(like="paired_"))
        at_sites = sites.merge(groups, how="cross").merge(local, how="left")
        overall = groups.merge(cells.add_cells(stored, _KEYS)).assign(
            environment=ALL,
            site_slope=at_sites.loc[at_sites["stays"].notna(), "site_slope"].dropna().median(),
            site_stays=summaries.stays,
        )
        parts = [
            _judge(overall, options.tolerance, OVERALL_SHARE).assign(overall=True),
            _judge(at_sites, options.tolerance, 1 - OVERALL_SHARE).assign(overall=False),
        ]
        table = pd.concat(parts, ignore_index=True)
        table["unlisted_stays"] = table.pop("unlisted_stays").round().astype(int)
        # A site whose stays are all in other groups has none of this one to withhold.
        table = table[~table["withheld"] | (table["unlisted_stays"] > 0)].reset_index(drop=True)
        return Section({}, {"subgroups": whole_numbers(table).astype({"flag": "str"})})

    def flagged(
        self, answer: Section, summaries: SiteSummaries, posteriors: SitePosteriors
    ) -> Iterable[str | None]:
        return (site for site, _ in cells.flagged_rows(answer.tables.get("subgroups"), "flag"))

    def answer(self, findings: Findings) -> Answer | None:
        table = findings.table_by_site("subgroups")
        if table is None:
            return None
        if findings.is_one_site:  # a group may be flagged over all sites, or at the one site
            table = findings.tables["subgroups"].assign(where=findings.sites["name"].iloc[0])
        if table["q_value"].isna().all():
            return Answer(QUESTION, "There are too few events to tell.")
        flagged = table.dropna(subset="flag").drop_duplicates(["where", "by", "group"])
        if flagged.empty:
            return Answer(QUESTION, "No group was shown to do worse.")
        flagged = flagged.sort_values(["overall", "q_value"], ascending=[False, True])
        rows = [
            [row["where"], _group_name(row["by"], row["group"]), _problem(row, findings)]
            for row in flagged.to_dict("records")
        ]
        headline = cells.yes_headline(findings, flagged["where"].nunique(), any(flagged["overall"]))
        return Answer(QUESTION, headline, SmallTable(("Site", "Patients", "What is wrong"), rows))

    def card_rows(self, findings: Findings) -> Iterator[tuple[str, CardRow]]:
        for site, row in cells.flagged_at_sites(findings, "subgroups", "flag"):
            label = words.capitalised(_group_name(row["by"], row["group"]))
            yield site, CardRow(label, _problem(row, findings), Place.problem)

    def exhibits(self, findings: Findings) -> Iterable[Exhibit | None]:
        table = findings.table_by_site("subgroups")
        if table is None:
            return ()
        table = table.assign(label=[*map(_group_name, table["by"], table["group"])])
        return _forests(table, findings), _group_table(table, findings)


def _as_groups(values: pd.Series, cuts: Sequence[float] | None, fixed_cuts: bool) -> pd.Categorical:
    """Each stay's group: its text, its code, or the band that its number falls in."""
    if not pd.api.types.is_numeric_dtype(values):
        if values.nunique() > MOST_GROUPS:
            raise UserError(
                f"by names {values.name}, which has {values.nunique():,} values. The limit is "
                f"{MOST_GROUPS}. Merge them into broader groups."
            )
        return pd.Categorical(values.astype("str"))
    cuts = cuts or _default_cuts(values, fixed_cuts)
    if not cuts:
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


def _cells_with_contrasts(sites: Sites, by: str, shown: ShownGroups) -> pd.DataFrame:
    """The cells of one column, each with its `Contrasts` against the rest of its site."""
    table = cells.measure_cells(sites, shown)
    table.insert(1, "by", by)
    groups = range(len(shown.groups.categories))
    if not groups:
        return table
    # The withheld groups are among the rest only if they are all that is left of their site.
    # Beside stays of no known group, they would be a cell that was never checked. Under `monitor`
    # they may be more stays of a group that is shown.
    unknown = sites.stays.total(sites.column(sites.predictions.groups[by]).isna().to_numpy())
    compares_withheld = (unknown == 0) & (sites.looks is None)
    is_compared = (shown.groups.codes >= 0) | compares_withheld[sites.stays.group]
    line = fitted_line(sites.modelled_where(is_compared), sites.probabilities)
    codes = shown.codes[line.stays.row]
    by_group = [np.vstack(contrasts(line, (codes == group).astype(float))) for group in groups]
    # The axes go from (group, contrast, site) to a row for each site and group.
    table[CONTRASTS] = np.transpose(by_group, (2, 0, 1)).reshape(len(table), len(CONTRASTS))
    _suppress_small_contrasts(table, sites)
    return table


def _suppress_small_contrasts(table: pd.DataFrame, sites: Sites) -> None:
    """Set to 0 the contrasts that would describe a few patients."""
    # The slope's statistic is a sum over events, so it would show a lone one on either side.
    has_enough = table["enough"].astype(bool)
    is_local = has_enough & ~table["pooled"]
    rest_has_enough = is_local.groupby(table["site"]).transform("sum") > is_local
    slope_columns = [name for name in CONTRASTS if name.startswith("slope")]
    table[slope_columns] = table[slope_columns].mul(has_enough & rest_has_enough, axis=0)
    # A pooled cell's sums come from the sites with a line, which may hold few of its patients.
    tested_patients = table["patients"].where(table["pooled"] & (table["level_variance"] > 0), 0)
    is_small = ~sites.policy.allows(tested_patients.groupby(table["name"]).transform("sum"))
    table.loc[table["pooled"] & is_small, CONTRASTS] = 0


def _commonest_spelling(table: pd.DataFrame) -> pd.Series:
    """Each cell's name, as most stays have it. One hospital's `F` is another's `f`."""
    table = table.assign(stays=table.groupby(_KEYS)["stays"].transform("sum"))
    ranked = table.sort_values(["stays", "name"], ascending=[False, True])
    return ranked.groupby(["by", ranked["name"].map(level_key)])["name"].transform("first")


def _groups_in_order(table: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The distinct `by` and `name` of the cells, with the columns in the order that was asked."""
    groups = table[_KEYS].drop_duplicates().to_numpy().tolist()
    columns = [*by, *(column for column, _ in groups)]
    groups.sort(key=lambda group: (columns.index(group[0]), _sort_key(group[1])))
    return pd.DataFrame(groups, columns=_KEYS)


def _sort_key(name: str) -> tuple[float, bool, str]:
    """Codes and bands go by their numbers, "under 50" first. Other names go by the alphabet."""
    if match := re.fullmatch(r"(under )?(-?\d[\d.]*(?:e[-+]\d+)?)( to under .*| and over)?", name):
        with suppress(ValueError):
            return float(match[2]), not match[1], name
    return np.inf, True, name


def _judge(groups: pd.DataFrame, tolerance: Tolerance, share: float) -> pd.DataFrame:
    """Rows of subgroups.csv, whose flags get this `share` of the false discovery rate."""
    level, slope = cells.score_test(groups, "level"), cells.score_test(groups, "slope")
    table = groups[["environment", "by", "name", "stays", "events", "expected_events"]].assign(
        **cells.cell_figures(groups),
        auroc_of_rest=_auroc_of_rest(groups).where(groups["stays"].notna()),
        **cells.as_odds(level.coefficient).columns("odds_ratio"),
        **slope.coefficient.columns("slope_difference"),
    )
    site_slope = groups["site_slope"].to_numpy()
    is_flatter = slope.coefficient.value < (1 / tolerance.odds - 1) * site_slope
    ranks_worse = (table["auroc_of_rest"] - table["auroc"]).to_numpy() > tolerance.auroc
    q_value, flag = cells.q_values_and_flags(
        _level_claim(groups, level, tolerance),
        Claim(slope.p_value, is_flatter & ranks_worse, Verdict.worse_discrimination.value),
        share,
    )
    listed_stays = groups.groupby(["environment", "by"])["stays"].transform("sum")
    return table.rename(columns={"name": "group"}).assign(
        q_value=q_value,
        flag=flag,
        withheld=groups["stays"].isna(),
        unlisted_stays=groups["site_stays"] - listed_stays,
    )


def _level_claim(groups: pd.DataFrame, level: ScoreTest, tolerance: Tolerance) -> Claim:
    """The claim that a group has more events than the rest at the same score, or fewer."""
    columns = ["stays", "events", "expected_events", "events_variance"]
    stays, events, expected, variance = groups[columns].to_numpy(float).T
    rarer_class = np.minimum(np.maximum(events, expected), stays - np.minimum(events, expected))
    p_value = np.where(rarer_class >= FEWEST_EVENTS, level.p_value, np.nan)
    # Of two groups that differ in level, the one whose own risks are off is the one to flag.
    gap, intercept = level.coefficient.value, ratio(events - expected, variance)
    limit = np.log(tolerance.odds)
    is_beyond = (np.abs(gap) > limit) & (intercept * np.sign(gap) > limit / 2)
    flag = np.where(gap < 0, Verdict.overpredicts.value, Verdict.underpredicts.value)
    return Claim(p_value, is_beyond, flag)


def _auroc_of_rest(groups: pd.DataFrame) -> pd.Series:
    """The mean AUROC of the other groups of the same column, at the same site, that are shown."""
    size = groups["events"] * (groups["stays"] - groups["events"]) / groups["stays"]
    weight = size.where(groups["auroc"].notna(), 0)
    terms = pd.DataFrame({"weight": weight, "auroc": weight * groups["auroc"].fillna(0)})
    others = terms.groupby([groups["environment"], groups["by"]]).transform("sum") - terms
    return others["auroc"] / others["weight"].where(others["weight"] > 1e-9)


def _group_name(by: str, group: str) -> str:
    return words.printable(f"{by.replace('_', ' ')} {group}")


def _problem(row: Row, findings: Findings) -> str:
    """How a flagged group fares, against the other patients of the same site."""
    if row["flag"] == "worse_discrimination":
        return f"Ranked worse: AUROC {row['auroc']:.2f}, against {row['auroc_of_rest']:.2f}"
    error = "Risk understated" if row["flag"] == "underpredicts" else "Risk overstated"
    if pd.isna(row["expected_events"]) or findings.is_weighted or findings.is_repeated:
        return f"{error}: at the same score, {row['odds_ratio']:.2f} times the others' odds"
    return f"{error}: {words.predicted(row['expected_events'], row['events'], findings.outcome)}"


def _forests(table: pd.DataFrame, findings: Findings) -> Figure:
    rows = table[table["overall"] & ~table["withheld"]]
    rows = rows.assign(name=rows["label"], marked=rows["flag"].notna())
    panels = []
    if rows["auroc"].notna().any():
        aurocs = forest_rows(rows, "auroc")
        panels += forest_panels(aurocs, "AUROC", None, {}, "Flagged", width=vega.HALF)
    if rows["oe_ratio"].notna().any():
        ratios, title = forest_rows(rows, "oe_ratio", "oe"), "Observed over predicted"
        panels += forest_panels(ratios, title, 1, {}, "Flagged", log=True, width=vega.HALF)
    return Figure(
        "subgroups",
        "The model in each group",
        "Over all sites, with 95% intervals. AUROC compares patients of the same group and site. "
        "It is lower in a group whose patients are alike, which is no fault of the model's. So a "
        "group is flagged only if the same score means something else for it than for the other "
        f"patients of the same site.{_unlisted_note(table, findings)}",
        panels,
    )


def _group_table(table: pd.DataFrame, findings: Findings) -> Table:
    return Table(
        "subgroups",
        "The groups",
        "Over all sites, and wherever a group is flagged at one; subgroups.csv has every site's. "
        "The odds ratio is that of the outcome against other patients with the same score at the "
        f"same site, and 1 is right.{_unlisted_note(table, findings)}",
        table[table["overall"] | table["flag"].notna()],
        [
            WHERE,
            Column("label", "Group"),
            Column("flag", "Flag", names=words.VERDICTS),
            *cells.cell_columns(findings),
            Column("odds_ratio", "Odds ratio", ".2f", ends="odds_ratio"),
            Q,
        ],
        pinned=2,
        folded=True,
    )


def _unlisted_note(table: pd.DataFrame, findings: Findings) -> str:
    """A sentence on the stays that the rows over all sites lack, or nothing if they lack none."""
    counts = table[table["overall"]].groupby("by", sort=False).first().get("unlisted_stays", {})
    parts = [
        f"{words.counted(count, findings.count_noun)} by {words.printable(str(by))}"
        for by, count in counts.items()
        if count
    ]
    why = "whose group is not known, or is too small to show"
    return f" The figures over all sites lack {words.joined(parts)}, {why}." if parts else ""
