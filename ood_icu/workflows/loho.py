"""Leave each environment out in turn: as one call on a cohort in memory, and as a command."""

import hashlib
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ood_icu.commands import check_keys
from ood_icu.config import Experiment, RivalOptions, Shard
from ood_icu.config.model import ModelSpec
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments
from ood_icu.protocol.splits import named_lists
from ood_icu.results.result import Result
from ood_icu.study.algorithm_1 import TITLE, rank_environments, rival_folds, with_distinct_names
from ood_icu.study.causes import add_causes
from ood_icu.study.jobs import fold_job
from ood_icu.study.remedies import add_remedies
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.observer import Observer
from ood_icu.workflows.command import environments_of, finish, run_command
from ood_icu.workflows.settings import Settings


def leave_one_out(
    cohort: Cohort,
    model: Any = "small",
    *,
    rivals: Sequence[Any] = (),
    remedies: bool = False,
    observer: Observer | None = None,
    **keys: Any,
) -> Result:
    """Train a model without each site in turn, and judge it there. It writes nothing.

    Args:
        cohort: The stays, as from `Cohort.from_frames`.
        model: A scikit-learn classifier or pipeline; a name such as "small" or "logistic"; a name
            with changes, as in `{"name": "small", "masks": True}`; or a network's class, perhaps
            in a `functools.partial` with its options.
        rivals: Other models, given as `model` is, to compare it with on the same stays.
        remedies: Whether to look for causes and test remedies too, as `ood-icu study` does.
        observer: What hears of progress, and of each model as it ends.
        **keys: Those of `ood-icu loho`. A group is a dict, as in `trainer={"max_epochs": 20}`.

    Example:
        >>> from ood_icu import Cohort
        >>> from ood_icu.data.sample import sample_tables
        >>> cohort = Cohort.from_frames(sample_tables()["stays"], static=["age", "sofa"])
        >>> len(leave_one_out(cohort, "logistic").sites)
        8
    """
    if not isinstance(cohort, Cohort):
        raise UserError("The first argument must be a Cohort. Make one with Cohort.from_frames.")
    if "label" not in cohort.stays:
        raise UserError("This cohort has no labels to learn from. Read it with a task.")
    check_keys("leave_one_out", keys.items())
    settings = Experiment(model=model, **keys)
    if named_lists(settings):
        raise UserError("leave_one_out holds out every site in turn, so split takes only a seed.")
    rivals = _checked_rivals(settings, rivals)

    environments = environments_of(cohort, settings)
    runner = JobRunner(cohort, settings.trainer, observer=observer or _Notes())
    config = {"task": cohort.task, **settings.recorded("scenario", "holdout")}
    config |= {"rivals": rivals, "remedies": remedies}
    result = Result.of("loho", config, {"cohort": _content_hash(cohort)})
    result = rank_environments(result, runner, environments, settings, rivals, settings.by)
    if remedies:
        result = add_causes(result, runner, environments, settings)
        result = add_remedies(result, runner, environments, settings)
    result = finish(result, runner, settings)
    if runner.records.failed:
        warnings.warn(runner.records.failure_message(), stacklevel=2)
    return result


class _Notes(Observer):
    def note(self, message: str) -> None:
        print(message, file=sys.stderr)


def _content_hash(cohort: Cohort) -> str:
    """The cohort's SHA-256, which keeps `save` from writing over another cohort's results."""
    stays = pd.util.hash_pandas_object(cohort.stays, index=False).to_numpy()
    return hashlib.sha256(stays.tobytes() + cohort.hours.tobytes()).hexdigest()


def loho(
    settings: Settings,
    out: Path | str,
    observers: Sequence[Observer] = (),
    shard: Shard | None = None,
    rivals: Sequence[Any] = (),
) -> Result:
    """Leave each environment out in turn, and write the ranking and its report.

    Args:
        settings: The cohort, the model and how it is judged.
        out: The folder to write.
        observers: What hears of each model as it ends, such as a `WandbTracker`.
        shard: Only train this share of the folds, into the store.
        rivals: Other models to compare, by their names or configs.

    Example:
        >>> from ood_icu.data.synthetic import Synthetic
        >>> from ood_icu.workflows.settings import Settings
        >>> settings = Settings(data=Synthetic(sites=4, stays=800), model="logistic")
        >>> len(loho(settings, "ranked").sites)
        4
    """
    if shard and shard.index is None:
        shard = None
    rivals = _checked_rivals(settings, rivals)
    config = settings.recorded("scenario", "holdout") | {"rivals": rivals, "shard": shard}
    rank = partial(rank_environments, rivals=rivals, by=settings.by)
    workflow = partial(_train_shard, shard, rivals) if shard else rank
    return run_command("loho", workflow, settings, config, out, observers, report=True)


def _checked_rivals(settings: Experiment, rivals: Any) -> list[ModelSpec]:
    is_one = hasattr(rivals, "get_params")  # a pipeline would pass for a list of its steps
    models = RivalOptions(rivals=[rivals] if is_one else rivals).rivals
    settings.refuse_unused([settings.model, *models])
    return with_distinct_names(settings.model, models)


def _train_shard(
    shard: Shard,
    rivals: Sequence[ModelSpec],
    result: Result,
    runner: JobRunner,
    environments: Environments,
    settings: Settings,
) -> Result:
    names = environments.names[shard.index :: shard.count]
    runner.fit(TITLE, [fold_job(settings, environments, name) for name in names])
    for rival in rivals:
        rival_folds(rival, names, runner, environments, settings)
    return result
