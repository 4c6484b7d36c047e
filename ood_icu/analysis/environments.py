"""What the environments are like, and how each one's inputs differ from the rest's."""

import numpy as np
import pandas as pd

from ood_icu.analysis.privacy import small_groups
from ood_icu.analysis.settings import Privacy
from ood_icu.data.cohort import Cohort

#: An environment lacks a feature that half of other stays have, if it has it a fifth as often.
COMMON, RARE = 0.5, 0.2


def describe_environments(cohort: Cohort, groups: pd.Categorical) -> pd.DataFrame:
    """Per `environment`: `stays, events`, mean `age` and `male_share` where the cohort has them,
    the commonest value of each site attribute, and for simulated sites what was `planted`."""
    stays = cohort.stays
    means = pd.DataFrame(index=stays.index)
    if "age" in stays:
        means["age"] = stays["age"]
    if "gender" in stays:
        means["male_share"] = stays["gender"].map({"male": 1.0, "female": 0.0})
    table = stays.groupby(groups)["label"].agg(stays="size", events="sum")
    table = table.join(means.groupby(groups).mean())
    for name in cohort.attributes:
        table[name] = stays.groupby(groups)[name].agg(lambda values: values.mode().min())
    table.index = table.index.astype(str)
    if set(table.index) <= set(cohort.truth):
        table["planted"] = table.index.map(dict(cohort.truth))
    return table.rename_axis("environment").reset_index()


def feature_shift(cohort: Cohort, groups: pd.Categorical, privacy: Privacy) -> pd.DataFrame:
    """Per `environment` and `feature`: the share of stays measured here (`coverage`) and elsewhere
    (`coverage_rest`); the `mean` and `mean_rest` of the stays' own means; and their `difference`
    in standard deviations. Static categories have coverage alone.

    A mean needs `privacy.min_stays` stays. Small environments are no part of the rest, from which
    they could be worked out.
    """
    values = {
        feature.name: pd.DataFrame(cohort.hours[:, :, i]).mean(axis=1)
        for i, feature in enumerate(cohort.hourly)
    }
    values |= {f.name: cohort.stays[f.name] for f in cohort.static if not f.categorical}
    groups = groups.remove_categories(
        list(small_groups(cohort.stays["patient_id"], groups, privacy))
    )
    per_stay = pd.DataFrame(values, dtype=float)
    coverage, coverage_rest = _here_and_elsewhere(cohort.measured().astype(float), groups, 1)
    mean, mean_rest = _here_and_elsewhere(per_stay, groups, privacy.min_stays)
    columns = {
        "coverage": coverage,
        "coverage_rest": coverage_rest,
        "mean": mean,
        "mean_rest": mean_rest,
        "difference": (mean - mean_rest) / per_stay.std().replace(0, np.nan),
    }
    table = pd.concat({name: frame.stack() for name, frame in columns.items()}, axis=1)
    return table.rename_axis(["environment", "feature"]).reset_index().astype({"environment": str})


def missing_inputs(shift: pd.DataFrame) -> dict[str, list[str]]:
    """The features that each environment lacks and the others chart."""
    elsewhere = shift["coverage_rest"]
    lacking = shift[(elsewhere >= COMMON) & (shift["coverage"] < RARE * elsewhere)]
    return {str(name): list(rows["feature"]) for name, rows in lacking.groupby("environment")}


def _here_and_elsewhere(
    values: pd.DataFrame, groups: pd.Categorical, fewest: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    sums, counts = values.groupby(groups).sum(), values.groupby(groups).count()
    other_sums, other_counts = sums.sum() - sums, counts.sum() - counts
    return sums / counts[counts >= fewest], other_sums / other_counts[other_counts >= fewest]
