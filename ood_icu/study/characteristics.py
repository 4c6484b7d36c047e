"""Who the patients are, overall and in each environment, as far as that may be shown."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.audit.sites import ALL
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.privacy.suppression import Grouping, suppress_small_cells
from ood_icu.protocol.environments import Environments
from ood_icu.stats.stays import Stays

#: A category's further levels count as one.
MOST_LEVELS, OTHER = 12, "(other)"
#: An overall figure must rest on this share of the stays that have a value.
NEARLY_ALL = 0.9
COLUMNS = "environment overall stays feature level mean sd share missing partial"


class Trait(NamedTuple):
    """A number, or a level of a category as 0 or 1. Every figure of it comes from these values."""

    feature: str
    level: str | None
    #: For each stay. It is NaN if unknown, and throughout an environment that must withhold it.
    own: pd.Series
    #: With the withheld values too, if they may be shown together.
    overall: pd.Series
    #: Whether they do not.
    partial: bool


def counted_groups(environments: Environments) -> pd.Categorical:
    """Each stay's environment, or null if it may count in no total."""
    codes = np.where(environments.countable, environments.codes, -1)
    return pd.Categorical.from_codes(codes, pd.Index(environments.names))


def traits(
    values: pd.DataFrame, groups: pd.Categorical, patients: NDArray, policy: DisclosureControl
) -> Iterator[Trait]:
    """Of each column of `values`. All tables take them from here, so none gives another's away."""
    seen: dict[Any, dict[Any, tuple[NDArray, bool]]] = {}

    def shown(cells: pd.Series) -> dict[Any, tuple[NDArray, bool]]:
        """Many columns divide the stays alike, as where no value is missing."""
        if (key := (*cells.cat.categories, cells.cat.codes.to_numpy().tobytes())) not in seen:
            seen[key] = _shown_shares(cells, groups, patients, policy)
        return seen[key]

    for name, column in values.where(pd.Series(groups.codes >= 0, values.index), axis=0).items():
        if column.dtype == float:
            # Where most values are alike, as in a column of 0 and 1, a mean counts the others.
            usual = column == column.median()
            cells = (usual & (2 * usual.sum() >= column.count())) + 0.0
            passed = shown(cells.where(column.notna()).astype("category")).values()
            own = np.all([shows for shows, _ in passed], axis=0)
            yield _trait(str(name), None, column, own, all(pools for _, pools in passed))
        else:
            counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            rare = policy.small_groups(patients, column)
            named = [level for level in counts.index[:MOST_LEVELS] if level not in rare]
            levels = column.where(column.isin(named) | column.isna(), OTHER)
            levels = levels.astype(pd.CategoricalDtype([*dict.fromkeys([*named, OTHER])]))
            for level, (own, pools) in shown(levels).items():
                has = (levels == level).astype(float).where(column.notna())
                # That nobody, or somebody, has a rare level is itself a count.
                if level != OTHER or (has.any() and pools):
                    yield _trait(str(name), level, has, own, pools)


def traits_of(cohort: Cohort, environments: Environments) -> list[Trait]:
    """Of each of the cohort's features."""
    groups = counted_groups(environments)
    return [*traits(cohort.stay_values(), groups, environments.patients, environments.policy)]


def _trait(name: str, level: str | None, values: pd.Series, own: NDArray, pools: bool) -> Trait:
    shown = values.where(np.broadcast_to(own, len(values)))
    return Trait(name, level, shown, values if pools else shown, not pools)


def _shown_shares(
    cells: pd.Series, groups: pd.Categorical, patients: NDArray, policy: DisclosureControl
) -> dict[Any, tuple[NDArray, bool]]:
    """For each category of `cells`: which stays' environments may show its share, and whether the
    stays of the rest may count over all environments."""
    known = np.flatnonzero(cells.notna())
    nothing, places = np.zeros(len(known)), len(groups.categories) + 1
    stays = Stays.of(nothing, nothing, patients[known], groups.codes[known], places)
    grouping = Grouping(pd.Categorical(cells)[known[stays.row]])
    passed = suppress_small_cells(stays, {"cells": grouping}, policy).cells["cells"]
    codes, shown = grouping.groups.codes, passed.groups.codes
    withholds, found = stays.total(shown < 0) > 0, {}
    for code, category in enumerate(grouping.groups.categories):
        # A share of 0 is shown only where it says nothing of the cells that are withheld.
        shows = (stays.total(shown == code) > 0) | ~withholds
        passes = (passed.codes == code)[codes == code].all()
        found[category] = shows[groups.codes], bool(passes)
    return found


def characteristics(
    cohort: Cohort, environments: Environments, described: Iterable[Trait]
) -> pd.DataFrame:
    """A row for each `feature`, or `level` of one: over all environments, and then in each.

    A number has the `mean` and `sd` of the stays' own means, and a level its `share` of the stays
    that are not `missing`. An overall row is `partial` if it lacks environments that withhold it.
    """
    values, groups = cohort.stay_values(), counted_groups(environments)
    patients, policy, counted = environments.patients, environments.policy, groups.codes >= 0
    missing = {t.feature: t for t in traits(values.isna().astype(float), groups, patients, policy)}
    everyone = pd.Categorical.from_codes(counted - 1, pd.Index([ALL]))
    shown = groups.remove_categories(list(policy.small_groups(patients, environments.of())))
    parts = []
    for each in described:
        absent, known = missing[each.feature], values[each.feature][counted].count()
        # A figure of only some environments is not passed off as that of all.
        overall = each.overall * (1 if each.overall.count() >= NEARLY_ALL * known else np.nan)
        gaps = absent.overall * (np.nan if absent.partial and known < counted.sum() else 1)
        parts += [
            _rows(each, overall, gaps, everyone).assign(overall=True, partial=each.partial),
            _rows(each, each.own, absent.own, shown).assign(overall=False, partial=False),
        ]
    table = pd.concat(parts, ignore_index=True).reindex(columns=COLUMNS.split())
    table = table.sort_values(["overall", "environment"], ascending=[False, True], kind="stable")
    return table.astype({"level": "str"}).reset_index(drop=True)


def _rows(trait: Trait, values: pd.Series, gaps: pd.Series, by: pd.Categorical) -> pd.DataFrame:
    own, missing = (each.groupby(by, observed=False) for each in (values, gaps))
    figures = {"share": own.mean()} if trait.level else {"mean": own.mean(), "sd": own.std()}
    table = pd.DataFrame({"stays": own.size(), **figures, "missing": missing.mean()})
    return table.assign(
        environment=table.index.astype(str), feature=trait.feature, level=trait.level
    )
