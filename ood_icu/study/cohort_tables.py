"""What the cohort and its environments are like, counting only what may be shown."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import Experiment
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.contents import AttritionStep
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.environments import Environments
from ood_icu.store.contents import RunContents, Section
from ood_icu.study.characteristics import NEARLY_ALL, OTHER, Trait, traits

#: An environment lacks a feature that half of other stays have, if it has it a fifth as often.
COMMON, RARE = 0.5, 0.2
#: A level of a category is an input if at least this share of all stays has it.
COMMON_LEVEL = 0.05


def describe_cohort(cohort: Cohort) -> Section:
    """Where the stays came from."""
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
    """The same beside figures of environments, from which a few other stays could be subtracted.

    `later` are further steps of attrition, whose `left` is worked out here.
    """
    rule, policy = options.environment, options.privacy.policy
    counted = environments.countable
    hidden, known, kept = len(cohort) - counted.sum(), environments.known, environments.codes >= 0
    steps = [s._replace(left=s.left - hidden) for s in cohort.attrition if s.unit == "stays"]
    note = f"These counts leave out groups of {policy.too_few}." if hidden else ""
    left = int(counted.sum())
    for step in (
        AttritionStep(f"Known {rule.by.replace('_', ' and ')}", (counted & ~known).sum(), 0),
        AttritionStep(
            f"In an environment of {rule.min_stays} stays or more",
            (counted & known & ~kept).sum(),
            0,
            note=note,
        ),
        *later,
    ):
        steps.append(step._replace(left=(left := left - step.dropped)))
    steps += [step for step in cohort.attrition if step.unit != "stays"]
    table = pd.DataFrame(steps, columns=AttritionStep._fields)
    if hidden:  # rows and values can be as many for every stay, and so would count the stays too
        table = table.astype({"dropped": "Int64", "left": "Int64"})
        table.loc[table["unit"].isin(["rows", "values"]), ["dropped", "left"]] = pd.NA
    facts, tables = describe_cohort(cohort)
    has_outcomes = counted & ~environments.of().isin(environments.short)
    totals = {"stays": counted.sum(), "events": cohort.labels[has_outcomes].sum(dtype=int)}
    patients = environments.count_patients(np.flatnonzero(counted))
    read = replace(
        cohort.record, stays=int(counted.sum()), patients=patients, **cohort.endings(counted)
    )
    totals["read"] = replace(read, rows=None) if hidden else read
    return Section({**facts, **totals}, {**tables, "attrition": table})


def shows_parts(result: RunContents, environments: Environments) -> NDArray[np.bool_]:
    """Whether the counts of each environment's test stays are shown in the ranking."""
    ranking = result.table("ranking")
    shown = [] if ranking is None else ranking.dropna(subset="ranked_events")["environment"]
    return np.isin(environments.names, shown)


def describe_environments(
    cohort: Cohort, groups: pd.Categorical, policy: DisclosureControl
) -> pd.DataFrame:
    """Per `environment`: `stays, events`, mean `age` and `male_share` where the cohort has them,
    the commonest value of each site attribute, and for simulated sites what was `planted`."""
    stays = cohort.stays
    means = pd.DataFrame(index=stays.index)
    if "age" in stays:
        means["age"] = stays["age"]
    if "gender" in stays:
        means["male_share"] = stays["gender"].map({"male": 1.0, "female": 0.0})
    table = stays.groupby(groups)["label"].agg(stays="size", events="sum")
    for each in traits(means.astype(float), groups, stays["patient_id"].factorize()[0], policy):
        table[each.feature] = each.own.groupby(groups).mean()
    for name in cohort.attributes:
        table[name] = stays.groupby(groups)[name].agg(lambda values: values.mode().min())
    table.index = table.index.astype(str)
    if set(table.index) <= set(cohort.truth):
        table["planted"] = table.index.map(dict(cohort.truth))
    return table.rename_axis("environment").reset_index()


def feature_shift(
    cohort: Cohort, environments: Environments, described: Iterable[Trait]
) -> pd.DataFrame:
    """Per `environment` and `feature`: the share of stays measured here (`coverage`) and elsewhere
    (`coverage_rest`); the `mean` and `mean_rest` of the stays' own means; and their `difference`
    in standard deviations. A static category has coverage alone, and a row such as `gender=male`
    for each common level, whose mean is its share.

    An environment that withholds its mean has no `mean_rest`, which would give that mean back. The
    rest counts such environments only together, and is empty unless it has nearly all the stays.
    """
    patients, policy = environments.patients, environments.policy
    found = {
        "=".join(filter(None, [each.feature, each.level])): each
        for each in described
        if not each.level or (each.level != OTHER and each.overall.mean() >= COMMON_LEVEL)
    }
    groups = environments.of()
    groups = groups.remove_categories(list(policy.small_groups(patients, groups)))
    per_stay = pd.DataFrame({name: each.own for name, each in found.items()}, cohort.stays.index)
    spread = pd.Series({name: each.overall.std() for name, each in found.items()}, dtype=float)
    measured = cohort.measured()
    coverage, coverage_rest = _here_and_elsewhere(measured.astype(float), groups)
    everyone = pd.DataFrame({name: each.overall for name, each in found.items()}, per_stay.index)
    by_site = per_stay.groupby(groups)
    sums, counts = by_site.sum(), by_site.count()
    mean = sums / counts
    counted_elsewhere = everyone.count() - counts
    features = [each.feature for each in found.values()]
    measured_elsewhere = measured.loc[groups.codes >= 0, features].sum().to_numpy() - counts
    has_rest = (counts > 0) & (counted_elsewhere >= NEARLY_ALL * measured_elsewhere)
    mean_rest = ((everyone.sum() - sums) / counted_elsewhere).where(has_rest)
    columns = {
        "coverage": coverage,
        "coverage_rest": coverage_rest,
        "mean": mean,
        "mean_rest": mean_rest,
        "difference": (mean - mean_rest) / spread.replace(0, np.nan),
    }
    table = pd.concat({name: frame.stack() for name, frame in columns.items()}, axis=1)
    return table.rename_axis(["environment", "feature"]).reset_index().astype({"environment": str})


def missing_inputs(shift: pd.DataFrame) -> dict[str, list[str]]:
    """The features that each environment lacks and the others chart."""
    elsewhere = shift["coverage_rest"]
    lacking = shift[(elsewhere >= COMMON) & (shift["coverage"] < RARE * elsewhere)]
    return {str(name): list(rows["feature"]) for name, rows in lacking.groupby("environment")}


def _here_and_elsewhere(
    values: pd.DataFrame, groups: pd.Categorical
) -> tuple[pd.DataFrame, pd.DataFrame]:
    sums, counts = values.groupby(groups).sum(), values.groupby(groups).count()
    other_sums, other_counts = sums.sum() - sums, counts.sum() - counts
    return sums / counts[counts > 0], other_sums / other_counts[other_counts > 0]
