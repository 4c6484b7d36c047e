"""Leave one hospital out: the paper's Algorithm 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from ood_icu.analysis.environments import describe_environments, feature_shift, missing_inputs
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.folds import rank_folds
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.protocol.splits import Split, candidate_split
from ood_icu.results.observer import Observer
from ood_icu.results.result import Result, Section
from ood_icu.training.fitter import Fitter
from ood_icu.training.scores import coefficient_table, predictions
from ood_icu.workflows.causes import earned_missing_inputs
from ood_icu.workflows.command import run_command
from ood_icu.workflows.jobs import fold_job
from ood_icu.workflows.prepare import describe_cohort
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.train import write_split

TITLE = "Leaving each environment out"


@dataclass(frozen=True)
class Shard:
    """Every `count`-th fold, from `index`."""

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UserError(
                f"shard.index is {self.index} and shard.count is {self.count}. "
                "The index runs from 0 to one less than the count."
            )


def loho(
    settings: Settings, out: Path, observers: Sequence[Observer] = (), shard: Shard | None = None
) -> Result:
    """Write `ranking.csv` and `split.yaml`. A `shard` only trains its folds into the store."""
    settings.refuse_unused([settings.model])
    config = settings.config("scenario", "holdout") | {"shard": shard}
    workflow = partial(_train_shard, shard) if shard else rank_environments
    return run_command("loho", workflow, settings, config, out, observers)


def rank_environments(
    result: Result,
    fitter: Fitter,
    environments: Environments,
    settings: Settings,
    extras_of: Callable[[Rows], Extras] = lambda rows: Extras(),
) -> Result:
    """Algorithm 1, for the fitter's cohort and the settings' model.

    `extras_of` gives the rivals' scores and the subgroups of some of the cohort's rows.
    """
    cohort, groups = fitter.cohort, environments.of()

    # For each environment, train on all the others, and score stays both in and out of domain.
    jobs = [fold_job(settings, environments, name) for name in environments.names]
    if not (folds := fitter.fit(TITLE, jobs)):
        raise UserError(fitter.records.failure_message())
    stays = predictions(
        cohort,
        environments,
        folds,
        fold=[fold.record.holdout for fold in folds],
        level_error=[fold.calibration.level_error for fold in folds],
        slope_error=[fold.calibration.slope_error for fold in folds],
    )

    # Rank by P_rank, the difference between the two, and take the worst share T as candidates.
    shift = feature_shift(cohort, groups, settings.privacy)
    rows = np.concatenate([fold.rows for fold in folds])
    rank = partial(rank_folds, stays, settings.rules, extras_of=lambda i: extras_of(rows[i]))
    ranked = rank(lacking := missing_inputs(shift))
    earned = earned_missing_inputs(ranked.table, lacking, fitter, environments, settings)
    result = result.add(ranked if earned == lacking else rank(earned))

    # The candidates test and validate, and the rest train.
    split = _ranked_split(result.sites, environments)

    traits = describe_environments(cohort, groups)
    ranking = _with_failed_folds(result.sites, fitter, traits)
    tables = {"ranking": ranking, "environments": traits, "feature_shift": shift}
    result = result.add(
        Section({"splits": {"loho": split.as_lists()} if split else {}}, tables),
        describe_cohort(cohort, environments.attrition),
        coefficient_table(folds),
    ).with_predictions(loho_predictions=stays)
    return (
        result.with_attachment(partial(write_split, split, cohort.simulated)) if split else result
    )


def _ranked_split(ranking: pd.DataFrame, environments: Environments) -> Split | None:
    """Environments with no P_rank are left out. None if that leaves none to train on."""
    candidates = list(ranking.loc[ranking["candidate"], "environment"])
    ranked = set(ranking.dropna(subset="p_rank")["environment"])
    sizes = {name: size for name, size in environments.sizes().items() if name in ranked}
    return candidate_split(sizes, candidates) if 0 < len(candidates) < len(sizes) else None


def _with_failed_folds(ranking: pd.DataFrame, fitter: Fitter, traits: pd.DataFrame) -> pd.DataFrame:
    """Give each environment whose fold failed a last row, with the reason and no figures."""
    reasons = {r.holdout: f"Its fold failed. {r.shareable_failure}" for r in fitter.records.failed}
    failed = traits.loc[traits["environment"].isin(reasons), ["environment", "stays", "events"]]
    if failed.empty:
        return ranking
    rows = failed.assign(candidate=False, reason=failed["environment"].map(reasons))
    return pd.concat([ranking, rows], ignore_index=True)


def _train_shard(
    shard: Shard, result: Result, fitter: Fitter, environments: Environments, settings: Settings
) -> Result:
    names = environments.names[shard.index :: shard.count]
    fitter.fit(TITLE, [fold_job(settings, environments, name) for name in names])
    return result
