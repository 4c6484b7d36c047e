"""Fitted models' scores, and the tables that are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.data.cohort import Cohort
from ood_icu.protocol.environments import Environments, Part, Rows
from ood_icu.results.observer import ModelRecord
from ood_icu.results.result import Section
from ood_icu.training.calibration import Calibration
from ood_icu.training.job import Job
from ood_icu.training.model import Model


@dataclass(frozen=True, eq=False)
class Scored:
    """The candidate that tuning chose for a job, and its output for each of `rows`."""

    job: Job
    record: ModelRecord
    rows: Rows
    log_odds: NDArray  # before calibration
    calibration: Calibration
    coefficients: pd.DataFrame | None  # of a linear model
    model: Model | None  # if the fitter was asked to keep it

    @property
    def scores(self) -> NDArray:
        return self.calibration.probability(self.log_odds)


def predictions(
    cohort: Cohort, environments: Environments, scored: Sequence[Scored], **columns: Sequence[Any]
) -> pd.DataFrame:
    """A row for each model and stay that it scored. `columns` have a value for each model."""
    rows = np.concatenate([each.rows for each in scored])
    which = np.repeat(np.arange(len(scored)), [len(each.rows) for each in scored])
    # Categories, because a sweep scores each stay many times over.
    stays = cohort.stays[["stay_id", "site", "patient_id"]].astype("category")
    table = stays.iloc[rows].reset_index(drop=True)
    table.insert(2, "label", cohort.labels[rows])
    table.insert(3, "score", np.concatenate([each.scores for each in scored]))
    table["environment"] = environments.of(rows)
    table["part"] = pd.Categorical.from_codes(environments.parts[rows], [*Part.__members__])
    for name, values in columns.items():
        column = pd.Series(values)
        table[name] = (column.astype("category") if column.dtype == str else column).array[which]
    table["raw_score"] = expit(np.concatenate([each.log_odds for each in scored], dtype=float))
    return table


def coefficient_table(scored: Sequence[Scored]) -> Section:
    """A linear model's log odds ratios: their mean and spread over the models that have each."""
    tables = [each.coefficients for each in scored if each.coefficients is not None]
    if not tables:
        return Section({}, {})
    features = pd.concat(tables).groupby("feature", sort=False)
    table = features["coefficient"].agg(coefficient="mean", sd="std", lowest="min", highest="max")
    table = table.assign(per_sd=features["per_sd"].mean(), models=features.size())
    return Section({}, {"coefficients": table.reset_index()})
