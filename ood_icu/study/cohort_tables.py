"""Tables of the cohort, its environments and their patients, as far as privacy allows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.audit.sites import ALL
from ood_icu.config import Experiment
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import AttritionStep
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.privacy.suppression import Grouping, suppress_small_cells
from ood_icu.protocol.environments import Environments
from ood_icu.stats.stays import Stays
from ood_icu.store.contents import RunContents, Section

#: An environment lacks a feature that half of other stays have, if it has it a fifth as often.
COMMON, RARE = 0.5, 0.2
#: A level of a category is an input if at least this share of all stays has it.
COMMON_LEVEL = 0.05
#: A category's levels beyond this many are counted together, under this name.
MOST_LEVELS, OTHER = 12, "(other)"
#: An overall figure must rest on this share of the stays that have a value.
NEARLY_ALL = 0.9
CHARACTERISTICS_COLUMNS = "environment overall stays feature level mean sd share missing partial"


def describe_cohort(cohort: Cohort) -> Section:
    """The cohort's source and size, and its tables of attrition and coverage."""
    facts = {
        "source": cohort.source,
        "simulated": cohort.simulated,
        "task": cohort.task,
        "outcome": cohort.outcome,
        "stays": len(cohort),
        "events": int(cohort.labels.sum()) if "label" in cohort.stays else None,
        "hours": cohort.hours.shape[1],
        "attributes": cohort.attributes,
        "read": cohort.record,
    }
    steps = sorted(cohort.attrition, key=lambda step: step.unit != "stays")
    tables = {
        "attrition": pd.DataFrame(steps, columns=AttritionStep._fields),
        "coverage": cohort.coverage(),
    }
    if cohort.truth:
        tables["truth"] = pd.DataFrame(cohort.truth.items(), columns=["site", "planted"])
    return Section(facts, tables)


def describe_grouped(
    cohort: Cohort, environments: Environments, options: Experiment, *later: AttritionStep
) -> Section:
    """`describe_cohort` for a result that also has figures of each environment.

    Subtracting those figures from the totals could reveal a few other stays, so the totals are of
    the countable stays alone. `later` are further steps of attrition; their `left` is set here.
    """
    facts, tables = describe_cohort(cohort)
    counted = environments.countable
    has_outcomes = counted & ~environments.of().isin(environments.short_follow_up)
    patients = len(np.unique(environments.patients[counted]))
    record = replace(
        cohort.record, stays=int(counted.sum()), patients=patients, **cohort.endings(counted)
    )
    totals = {
        "stays": counted.sum(),
        "events": cohort.labels[has_outcomes].sum(dtype=int),
        "read": record if counted.all() else replace(record, rows=None),
    }
    attrition = _attrition(cohort, environments, options, later)
    return Section({**facts, **totals}, {**tables, "attrition": attrition})


def _attrition(
    cohort: Cohort, environments: Environments, options: Experiment, later: Iterable[AttritionStep]
) -> pd.DataFrame:
    """The cohort's attrition, then that of forming environments, in countable stays."""
    rule, counted, known = options.environment, environments.countable, environments.known
    hidden = len(cohort) - counted.sum()
    steps = [s._replace(left=s.left - hidden) for s in cohort.attrition if s.unit == "stays"]
    note = f"These counts leave out groups of {options.privacy.policy.too_few}." if hidden else ""
    too_small = (counted & known & (environments.codes < 0)).sum()
    left = int(counted.sum())
    for step in (
        AttritionStep(f"Known {rule.by.replace('_', ' and ')}", (counted & ~known).sum(), 0),
        AttritionStep(
            f"In an environment of {rule.min_stays} stays or more", too_small, 0, note=note
        ),
        *later,
    ):
        left -= step.dropped
        steps.append(step._replace(left=left))
    steps += [step for step in cohort.attrition if step.unit != "stays"]
    table = pd.DataFrame(steps, columns=AttritionStep._fields)
    if hidden:  # every stay may have as many rows and values, so those would count the stays too
        table = table.astype({"dropped": "Int64", "left": "Int64"})
        table.loc[table["unit"].isin(["rows", "values"]), ["dropped", "left"]] = pd.NA
    return table


def shows_test_part_counts(result: RunContents, environments: Environments) -> NDArray[np.bool_]:
    """Whether the counts of each environment's test stays are shown in the ranking."""
    ranking = result.table("ranking")
    shown = [] if ranking is None else ranking.dropna(subset="ranked_events")["environment"]
    return np.isin(environments.names, shown)


def missing_inputs(shift: pd.DataFrame) -> dict[str, list[str]]:
    """The features that each environment lacks and the others chart, from `feature_shift`."""
    elsewhere = shift["coverage_rest"]
    lacking = shift[(elsewhere >= COMMON) & (shift["coverage"] < RARE * elsewhere)]
    return {str(name): list(rows["feature"]) for name, rows in lacking.groupby("environment")}


class Trait(NamedTuple):
    """A numeric feature, or a level of a category as 0 or 1, after disclosure control.

    Every table takes its figures from these values, so none gives away what another withholds.
    """

    feature: str
    level: str | None
    #: Each stay's value for its environment's figures. NaN if unknown or withheld there.
    local: pd.Series
    #: Each stay's value for overall figures, which include withheld values if that is safe.
    overall: pd.Series
    #: Whether `overall` lacks the withheld values.
    partial: bool


def environment_tables(cohort: Cohort, environments: Environments) -> dict[str, pd.DataFrame]:
    """The tables `environments`, `feature_shift` and `characteristics`."""
    groups = _countable_groups(environments)
    traits = list(_traits(cohort.stay_values(), groups, environments))
    return {
        "environments": _describe_environments(cohort, environments),
        "feature_shift": _feature_shift(cohort, environments, traits),
        "characteristics": _characteristics(cohort, environments, traits),
    }


def _countable_groups(environments: Environments) -> pd.Categorical:
    """Each stay's environment, or null if no total may count the stay."""
    codes = np.where(environments.countable, environments.codes, -1)
    return pd.Categorical.from_codes(codes, pd.Index(environments.names))


def _without_small(groups: pd.Categorical, environments: Environments) -> pd.Categorical:
    """`groups`, less the environments that have too few patients to be shown."""
    small = environments.policy.small_groups(environments.patients, environments.of())
    return groups.remove_categories(list(small))


def _traits(
    values: pd.DataFrame, groups: pd.Categorical, environments: Environments
) -> Iterator[Trait]:
    """A trait for each numeric column of `values`, and for each level of the other columns."""
    patients, policy = environments.patients, environments.policy
    for name, column in values.where(pd.Series(groups.codes >= 0, values.index), axis=0).items():
        if column.dtype == float:
            # Where most values are equal, as in a column of 0 and 1, a mean counts the others.
            # Those two kinds of stay are then cells of their own.
            is_median = column == column.median()
            cells = (is_median & (2 * is_median.sum() >= column.count())).astype(float)
            cells = cells.where(column.notna()).astype("category")
            allowed = _disclosures(cells, groups, patients, policy).values()
            locally = np.all([cell.locally for cell in allowed], axis=0)
            overall = all(cell.overall for cell in allowed)
            yield _trait(str(name), None, column, _Disclosure(locally, overall))
        else:
            counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            rare = policy.small_groups(patients, column)
            named = [level for level in counts.index[:MOST_LEVELS] if level not in rare]
            levels = column.where(column.isin(named) | column.isna(), OTHER)
            levels = levels.astype(pd.CategoricalDtype(list(dict.fromkeys([*named, OTHER]))))
            for level, disclosure in _disclosures(levels, groups, patients, policy).items():
                has_level = (levels == level).astype(float).where(column.notna())
                # That nobody, or somebody, has a rare level is itself a count.
                if level != OTHER or (has_level.any() and disclosure.overall):
                    yield _trait(str(name), level, has_level, disclosure)


class _Disclosure(NamedTuple):
    """Where the share of stays in one cell may be shown."""

    locally: NDArray[np.bool_]  # for each stay: whether its environment may show the share
    overall: bool  # whether the other environments' stays may count in an overall share


def _trait(name: str, level: str | None, values: pd.Series, allowed: _Disclosure) -> Trait:
    local = values.where(np.broadcast_to(allowed.locally, len(values)))
    return Trait(name, level, local, values if allowed.overall else local, not allowed.overall)


def _disclosures(
    cells: pd.Series, groups: pd.Categorical, patients: NDArray, policy: DisclosureControl
) -> dict[Any, _Disclosure]:
    """What may be shown of each category of `cells`, once small cells are suppressed."""
    known = np.flatnonzero(cells.notna())
    zeros = np.zeros(len(known))  # labels and scores play no part
    stays = Stays.of(zeros, zeros, patients[known], groups.codes[known], len(groups.categories) + 1)
    grouping = Grouping(pd.Categorical(cells)[known[stays.row]])
    passed = suppress_small_cells(stays, {"cells": grouping}, policy).cells["cells"]
    codes, shown_codes = grouping.groups.codes, passed.groups.codes
    withholds_any = stays.total(shown_codes < 0) > 0
    disclosures = {}
    for code, category in enumerate(grouping.groups.categories):
        # A share of 0 is shown only where it says nothing of the cells that are withheld.
        may_show = (stays.total(shown_codes == code) > 0) | ~withholds_any
        may_pool = (passed.codes == code)[codes == code].all()
        disclosures[category] = _Disclosure(may_show[groups.codes], bool(may_pool))
    return disclosures


def _describe_environments(cohort: Cohort, environments: Environments) -> pd.DataFrame:
    """Per `environment`: `stays, events`, mean `age` and `male_share` where the cohort has them,
    the commonest value of each site attribute, and for simulated sites what was `planted`."""
    stays, groups = cohort.stays, environments.of()
    values = stays.filter(["age"])
    if "gender" in stays:
        values = values.assign(male_share=stays["gender"].map({"male": 1.0, "female": 0.0}))
    table = stays.groupby(groups)["label"].agg(stays="size", events="sum")
    for trait in _traits(values.astype(float), groups, environments):
        table[trait.feature] = trait.local.groupby(groups).mean()
    for name in cohort.attributes:
        table[name] = stays.groupby(groups)[name].agg(lambda values: values.mode().min())
    table.index = table.index.astype(str)
    if set(table.index) <= set(cohort.truth):
        table["planted"] = table.index.map(dict(cohort.truth))
    if environments.short_follow_up:
        table["events"] = (
            table["events"].astype("Int64").mask(table.index.isin(environments.short_follow_up))
        )
    return table.rename_axis("environment").reset_index()


def _feature_shift(
    cohort: Cohort, environments: Environments, traits: Iterable[Trait]
) -> pd.DataFrame:
    """Per `environment` and `feature`: the share of stays measured here (`coverage`) and elsewhere
    (`coverage_rest`); the `mean` and `mean_rest` of the stays' own means; and their `difference`
    in standard deviations. A static category has coverage alone, and a row such as `gender=male`
    for each common level, whose mean is its share.

    An environment that withholds its mean has no `mean_rest`, which would give that mean back. The
    rest counts such environments only together, and is empty unless it has nearly all the stays.
    """
    inputs = {
        f"{trait.feature}={trait.level}" if trait.level else trait.feature: trait
        for trait in traits
        if not trait.level or (trait.level != OTHER and trait.overall.mean() >= COMMON_LEVEL)
    }
    groups = _without_small(environments.of(), environments)
    measured, index = cohort.measured(), cohort.stays.index
    local = pd.DataFrame({name: trait.local for name, trait in inputs.items()}, index)
    overall = pd.DataFrame({name: trait.overall for name, trait in inputs.items()}, index)
    sums, counts = local.groupby(groups).sum(), local.groupby(groups).count()

    features = [trait.feature for trait in inputs.values()]
    measured_elsewhere = measured.loc[groups.codes >= 0, features].sum().to_numpy() - counts
    counted_elsewhere = overall.count() - counts
    has_rest = (counts > 0) & (counted_elsewhere >= NEARLY_ALL * measured_elsewhere)
    mean_rest = ((overall.sum() - sums) / counted_elsewhere).where(has_rest)
    columns = _coverage(measured, groups) | {
        "mean": sums / counts,
        "mean_rest": mean_rest,
        "difference": (sums / counts - mean_rest) / overall.std().replace(0, np.nan),
    }
    table = pd.concat({name: frame.stack() for name, frame in columns.items()}, axis=1)
    return table.rename_axis(["environment", "feature"]).reset_index().astype({"environment": str})


def _coverage(measured: pd.DataFrame, groups: pd.Categorical) -> dict[str, pd.DataFrame]:
    """The share of stays that have each feature, in each environment and in all the others."""
    grouped = measured.astype(float).groupby(groups)
    sums, counts = grouped.sum(), grouped.count()
    rest = (sums.sum() - sums) / (counts.sum() - counts)
    return {"coverage": sums / counts, "coverage_rest": rest}


def _characteristics(
    cohort: Cohort, environments: Environments, traits: Iterable[Trait]
) -> pd.DataFrame:
    """A row for each `feature`, or `level` of one: over all environments, and then in each.

    A number has the `mean` and `sd` of the stays' own means, and a level its `share` of the stays
    that are not `missing`. An overall row is `partial` if it lacks environments that withhold it.
    """
    values, groups = cohort.stay_values(), _countable_groups(environments)
    counted = groups.codes >= 0
    missingness = {t.feature: t for t in _traits(values.isna().astype(float), groups, environments)}
    everyone = pd.Categorical.from_codes(counted - 1, pd.Index([ALL]))
    shown = _without_small(groups, environments)
    withheld = pd.Series(np.nan, values.index)
    tables = []
    for trait in traits:
        missing, known = missingness[trait.feature], values[trait.feature][counted].count()
        # A figure of only some environments is not passed off as that of all.
        overall = trait.overall if trait.overall.count() >= NEARLY_ALL * known else withheld
        is_missing = withheld if missing.partial and known < counted.sum() else missing.overall
        tables += [
            _rows(trait, overall, is_missing, everyone).assign(overall=True, partial=trait.partial),
            _rows(trait, trait.local, missing.local, shown).assign(overall=False, partial=False),
        ]
    table = pd.concat(tables, ignore_index=True).reindex(columns=CHARACTERISTICS_COLUMNS.split())
    table = table.sort_values(["overall", "environment"], ascending=[False, True], kind="stable")
    return table.astype({"level": "str"}).reset_index(drop=True)


def _rows(trait: Trait, values: pd.Series, missing: pd.Series, by: pd.Categorical) -> pd.DataFrame:
    """One trait's rows of `characteristics`, for each group of `by`."""
    group = values.groupby(by, observed=False)
    figures = {"share": group.mean()} if trait.level else {"mean": group.mean(), "sd": group.std()}
    figures["missing"] = missing.groupby(by, observed=False).mean()
    table = pd.DataFrame({"stays": group.size(), **figures})
    return table.assign(
        environment=table.index.astype(str), feature=trait.feature, level=trait.level
    )
