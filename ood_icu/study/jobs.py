"""From settings and a split to the job that trains a scenario's model."""

from dataclasses import replace

import numpy as np

from ood_icu.config import Experiment, Scenario
from ood_icu.config.algorithm import ERM, Algorithm
from ood_icu.config.model import ModelSpec
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Part
from ood_icu.protocol.splits import Split, fold_split, scenario_stays, thin
from ood_icu.training.job import Job, check_takes_weights
from ood_icu.training.observer import ModelLabel


def scenario_job(
    settings: Experiment,
    environments: Environments,
    split: Split,
    stage: str,
    split_name: str | None = None,
    local_stays: int | None = None,
) -> Job:
    """The job that trains the settings' scenario on this split.

    With `local_stays` it is a point of the local-data curve, and trains on only that many stays.
    """
    model, scenario, algorithm = settings.model, settings.scenario, settings.algorithm
    check_model_supports(model, scenario, algorithm)
    if algorithm.environments and not settings.optimisation.is_cross_entropy:
        raise UserError(
            f"Algorithm {algorithm.name} draws batches by environment, and is defined on "
            "cross-entropy. Use loss=cross_entropy or loss=weighted."
        )
    if environments.censoring is not None:
        check_takes_weights(model)
    stays = scenario_stays(environments, split, scenario, settings.sampling, settings.seed)
    patients = len(np.unique(environments.counted_patients(environments.rows(split.test))))
    label = ModelLabel(
        stage=stage,
        split=split_name,
        holdout=split.test[0] if len(split.test) == 1 else None,
        scenario=scenario.value,
        sampling=settings.sampling.value,
        model=model.name,
        algorithm=algorithm.name,
        seed=settings.seed,
        local_stays=local_stays,
        withheld=settings.privacy.policy.is_small_count(patients),
    )
    job = Job(
        model,
        stays if local_stays is None else thin(stays, local_stays, settings.seed),
        settings.seed,
        settings.optimisation,
        algorithm,
        environments=environments.codes,
        policy=settings.privacy.policy,
        tune=settings.tune,
        countable=environments.countable,
        test_weights=environments.weights,
        label=label,
    )
    if not scenario.adapts_erm:
        return job
    erm_settings = replace(settings, scenario=Scenario.erm)
    erm = scenario_job(erm_settings, environments, split, stage, split_name)
    recalibrates = scenario is Scenario.recalibrate
    return replace(job, adapts=erm, recalibrates=recalibrates, algorithm=ERM, tune={})


def fold_job(settings: Experiment, environments: Environments, held_out: str) -> Job:
    """The job of ERM without one environment. It scores that one, and the others' test stays."""
    split = fold_split(environments.names, held_out)
    job = scenario_job(replace(settings, scenario=Scenario.erm), environments, split, "loho")
    out_of_domain = environments.rows(split.test)
    in_domain = environments.rows(split.train, Part.test)
    return replace(job, also_score=np.append(out_of_domain, in_domain), held_out=out_of_domain)


def check_model_supports(model: ModelSpec, scenario: Scenario, algorithm: Algorithm) -> None:
    """Refuse a scenario or algorithm that the model cannot take, before anything is trained."""
    if algorithm != ERM:
        algorithm.build()
    if model.is_network:
        return
    if algorithm != ERM:
        raise UserError(
            f"Algorithm {algorithm.name} trains networks, and model {model.name} is not one. "
            "Use the erm algorithm, or the small or large model."
        )
    if scenario is Scenario.finetune:
        raise UserError(
            f"Scenario finetune trains a network's weights on, and model {model.name} is no "
            "network. Use recalibrate or ermid instead."
        )
