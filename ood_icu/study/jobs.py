"""From settings and a split to the job that trains a scenario's model."""

from dataclasses import replace

import numpy as np

from ood_icu.config import Experiment, Scenario
from ood_icu.config.algorithm import ERM, Algorithm
from ood_icu.config.model import ModelSpec
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Part
from ood_icu.protocol.scenarios import scenario_stays, thin
from ood_icu.protocol.splits import Split, fold_split
from ood_icu.training.job import Job
from ood_icu.training.observer import ModelLabel
from ood_icu.training.weighting import check_takes_weights


def scenario_job(
    settings: Experiment,
    environments: Environments,
    split: Split,
    stage: str,
    split_name: str | None = None,
    local_stays: int | None = None,
) -> Job:
    """`local_stays` makes it a point of the local-data curve, with only that many to train on."""
    s = settings
    check_pair(s.model, s.scenario, s.algorithm)
    if s.algorithm.environments and not s.optimisation.is_cross_entropy:
        raise UserError(
            f"Algorithm {s.algorithm.name} draws batches by environment, and is defined on "
            "cross-entropy. Use loss=cross_entropy or loss=weighted."
        )
    if environments.censoring is not None:
        check_takes_weights(s.model)
    stays = scenario_stays(environments, split, s.scenario, s.sampling, s.seed)
    patients = len(np.unique(environments.counted_patients(environments.rows(split.test))))
    label = ModelLabel(
        stage=stage,
        split=split_name,
        holdout=split.test[0] if len(split.test) == 1 else None,
        scenario=s.scenario.value,
        sampling=s.sampling.value,
        model=s.model.name,
        algorithm=s.algorithm.name,
        seed=s.seed,
        local_stays=local_stays,
        withheld=s.privacy.policy.is_small_cell(patients),
    )
    job = Job(
        s.model,
        stays if local_stays is None else thin(stays, local_stays, s.seed),
        s.seed,
        s.optimisation,
        s.algorithm,
        environments=environments.codes,
        policy=s.privacy.policy,
        tune=s.tune,
        countable=environments.countable,
        test_weights=environments.weights(),
        label=label,
    )
    if not s.scenario.adapts_erm:
        return job
    erm = scenario_job(replace(s, scenario=Scenario.erm), environments, split, stage, split_name)
    recalibrates = s.scenario is Scenario.recalibrate
    return replace(job, adapts=erm, recalibrates=recalibrates, algorithm=ERM, tune={})


def fold_job(settings: Experiment, environments: Environments, held_out: str) -> Job:
    """ERM without one environment. It scores all of that one, and the others' test stays."""
    split = fold_split(environments.names, held_out)
    job = scenario_job(replace(settings, scenario=Scenario.erm), environments, split, "loho")
    scored = environments.rows(split.test), environments.rows(split.train, Part.test)
    return replace(job, also_score=np.concatenate(scored), held_out=scored[0])


def check_pair(model: ModelSpec, scenario: Scenario, algorithm: Algorithm) -> None:
    """Refuse what cannot work, before anything is trained."""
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
