"""An ensemble: networks that differ only in their seeds, whose log odds are averaged.

Each member is a job of its own, so it trains on the stack, stops and is stored as any other does.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ood_icu.protocol.environments import Rows
from ood_icu.training.calibration import calibrate
from ood_icu.training.job import Job
from ood_icu.training.model import Epoch, Model


def member_jobs(job: Job) -> list[Job]:
    """The job itself, unless it is an ensemble's. The first member has the job's own seed."""
    if (count := job.model.ensemble) == 1:
        return [job]
    # Not seed + 1 and so on, or the ensembles of a study's seeds would share their members.
    seeds = [job.seed, *np.random.SeedSequence(job.seed).generate_state(count - 1).tolist()]
    starts: Sequence[Model | None] = members(job.start) if job.start else [None] * count
    single = replace(job.model, ensemble=1)
    return [
        replace(job, model=single, seed=seed, start=start, member=number)
        for number, (seed, start) in enumerate(zip(seeds, starts, strict=True), 1)
    ]


def members(model: Model) -> list[Model]:
    """An ensemble's networks, with their own weights. All else is the ensemble's."""
    single, found = replace(model.spec, ensemble=1), []
    for i in range(model.spec.ensemble):
        own = (name for name in model.weights if name.startswith(f"{i}."))
        weights = {name.partition(".")[2]: model.weights[name] for name in own}
        found.append(replace(model, spec=single, weights=weights))
    return found


def combine(
    job: Job, models: Sequence[Model], log_odds: Callable[[Rows], NDArray], labels: NDArray
) -> Model:
    """The ensemble of these members, given the mean of their `log_odds`.

    Its weights are named as in a `ModuleList`. Its curve is the mean of the members that were still
    training, and ends with its own figures.
    """
    stays, epochs = job.stays, max(model.epochs for model in models)
    curve = [
        _mean([model.curve[i] for model in models if i < len(model.curve)])
        for i in range(max(len(model.curve) for model in models))
    ]
    return replace(
        models[0],
        spec=job.model,
        weights={f"{i}.{k}": w for i, model in enumerate(models) for k, w in model.weights.items()},
        parameters=sum(model.parameters or 0 for model in models),
        epochs=epochs,
        best_epoch=epochs + 1,
        curve=[*curve, Epoch.of(log_odds(stays.val), labels[stays.val])],
        calibration=calibrate(
            log_odds(stays.calibration), labels[stays.calibration], labels[stays.train]
        ),
    )


def _mean(epochs: Sequence[Epoch]) -> Epoch:
    """Each figure's mean over the members, or None if one of them lacks it."""
    means: list[Any] = [
        None if None in figures else float(np.mean(figures))
        for figures in zip(*epochs, strict=True)
    ]
    return Epoch(*means)
