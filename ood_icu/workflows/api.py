"""Algorithm 1 as one call, on a cohort in memory. It keeps no store and writes no file."""

import hashlib
import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import pandas as pd
import yaml

from ood_icu.analysis.settings import Intervals, Privacy, RankingRule, Tolerance
from ood_icu.data.cohort import Cohort
from ood_icu.errors import UserError, listing
from ood_icu.models.spec import SCIKIT_LEARN, ModelSpec
from ood_icu.protocol.environments import EnvironmentRule, assign_environments
from ood_icu.protocol.splits import SplitChoice
from ood_icu.results.observer import Observer
from ood_icu.results.result import Result
from ood_icu.training.fitter import Fitter
from ood_icu.training.objectives.algorithm import Algorithm
from ood_icu.training.settings import Optimisation, TrainerSettings
from ood_icu.workflows.causes import add_causes
from ood_icu.workflows.command import finish
from ood_icu.workflows.keywords import typed
from ood_icu.workflows.loho import rank_environments
from ood_icu.workflows.remedies import add_remedies
from ood_icu.workflows.settings import Settings


def leave_one_out(
    cohort: Cohort,
    model: Any = "small",
    *,
    environment: Any = "site",
    split: Any = None,
    algorithm: Any = "erm",
    optimizer: Any = "adam",
    scheduler: Any = "none",
    loss: Any = "cross_entropy",
    callbacks: Mapping[str, Any] | Sequence[Any] = (),
    tune: Mapping[str, Any] | None = None,
    trainer: Any = None,
    seed: int = 0,
    selection: str = "independent",
    ranking: Any = None,
    intervals: Any = None,
    tolerance: Any = None,
    privacy: Any = None,
    threshold: float | None = None,
    outcome: str | None = None,
    remedies: bool = False,
    observer: Observer | None = None,
) -> Result:
    """Train `model` without each site in turn, and rank the sites by how it does there.

    `model` is a scikit-learn classifier or pipeline; a name such as "small" or "logistic"; a name
    with changes, as in `{"name": "small", "masks": True}`; or a network's class, perhaps in a
    `functools.partial` with its options. The other keywords are the keys of `ood-icu loho`, with a
    dict for each group of keys: `trainer={"max_epochs": 20}`, `tolerance={"auroc": 0.03}`.
    With `remedies` it also looks for causes and tests remedies, as `ood-icu study` does.
    """
    if not isinstance(cohort, Cohort):
        raise UserError("The first argument must be a Cohort. Make one with Cohort.from_frames.")
    if "label" not in cohort.stays:
        raise UserError("This cohort has no labels to learn from. Read it with a task.")
    if not isinstance(callbacks, Mapping):
        callbacks = {f"{type(each).__name__}_{i}": each for i, each in enumerate(callbacks)}
    if not isinstance(trainer, TrainerSettings):
        trainer = TrainerSettings.from_config(trainer or {})
    if isinstance(environment, str):
        environment = {"by": environment}
    groups = {"optimizer": optimizer, "scheduler": scheduler, "loss": loss}
    parts = {group: _choice(group, value) for group, value in groups.items()}
    if parts["scheduler"] == _choice("scheduler", "cosine"):
        parts["scheduler"]["T_max"] = trainer.max_epochs  # which Hydra would have filled in
    settings = Settings(
        task=cohort.task,
        environment=typed(EnvironmentRule, environment, "environment"),
        split=typed(SplitChoice, split, "split"),
        model=_model(model),
        algorithm=_algorithm(algorithm),
        optimisation=Optimisation(**parts, callbacks=callbacks),
        tune=tune or {},
        trainer=trainer,
        seed=seed,
        selection=selection,  # type: ignore[arg-type]
        ranking=typed(RankingRule, ranking, "ranking"),
        intervals=typed(Intervals, intervals, "intervals"),
        tolerance=typed(Tolerance, tolerance, "tolerance"),
        privacy=typed(Privacy, privacy, "privacy"),
        threshold=threshold,
        outcome=outcome,
    )
    if settings.split.lists(None):
        raise UserError("leave_one_out holds out every site in turn, so split takes only a seed.")
    settings.refuse_unused([settings.model])

    environments = assign_environments(cohort, settings.environment, settings.split.seed)
    fitter = Fitter(cohort, settings.trainer, observer=observer or _Notes())
    config = settings.config("data", "scenario", "holdout") | {"remedies": remedies}
    result = Result.of("loho", config, {"cohort": _content_hash(cohort)})
    result = rank_environments(result, fitter, environments, settings)
    if remedies:
        result = add_causes(result, fitter, environments, settings)
        result = add_remedies(result, fitter, environments, settings)
    result = finish(result, fitter, settings)
    if fitter.records.failed:
        warnings.warn(fitter.records.failure_message(), stacklevel=2)
    return result


class _Notes(Observer):
    def note(self, message: str) -> None:
        print(message, file=sys.stderr)


def _content_hash(cohort: Cohort) -> str:
    """It keeps `save` from writing one cohort's results over another's."""
    stays = pd.util.hash_pandas_object(cohort.stays, index=False).to_numpy()
    return hashlib.sha256(stays.tobytes() + cohort.hours.tobytes()).hexdigest()


def _model(model: Any) -> ModelSpec:
    if isinstance(model, ModelSpec):
        return model
    if isinstance(model, str | Mapping):
        config = _choice("model", model)
        return ModelSpec.from_config(_name(model, str(config.get("_target_"))), config)
    if isinstance(model, partial):
        return ModelSpec.from_config(
            model.func.__name__, {"_target_": model.func, **model.keywords}
        )
    if isinstance(model, type):
        return ModelSpec.from_config(model.__name__, {"_target_": model})
    if hasattr(model, "get_params"):
        return ModelSpec(type(model).__name__, SCIKIT_LEARN, {"estimator": model})
    raise UserError(
        f"model is a {type(model).__name__}. Give a scikit-learn classifier, a name such as "
        '"small", or a network\'s class: each fold builds its own, from the Shape of its inputs.'
    )


def _algorithm(algorithm: Any) -> Algorithm:
    if isinstance(algorithm, Algorithm):
        return algorithm
    return Algorithm.from_config(_name(algorithm, "own"), _choice("algorithm", algorithm))


def _name(choice: str | Mapping[str, Any], otherwise: str) -> str:
    return choice if isinstance(choice, str) else choice.get("name", otherwise.rpartition(".")[2])


def _choice(group: str, value: Any) -> Any:
    """A name as its YAML file's config, with any changes. Anything else stays as it is."""
    if isinstance(value, str):
        value = {"name": value}
    if not (isinstance(value, Mapping) and "name" in value):
        return value
    changes, folder = dict(value), files("ood_icu.conf") / group
    known = sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())
    if (name := changes.pop("name")) not in known:
        raise UserError(f"There is no {group} named {name}. Choose from: {listing(known)}.")
    return yaml.safe_load((folder / f"{name}.yaml").read_text("utf-8")) | changes
