"""A user's objectives: with parameters of their own, and on the compiled passes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from examples.own_objective.dann import DANN
from ood_icu.config import Kernel, TrainerSettings
from ood_icu.config.algorithm import Algorithm
from ood_icu.config.model import SMALL
from ood_icu.errors import UserError
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.job import Job
from ood_icu.training.objectives.step import Objective
from ood_icu.training.stack.eligibility import why_not_stacked

VAL = np.arange(500, 600)


def job_of(objective, **options):
    target = f"{objective.__module__}.{objective.__name__}"
    algorithm = Algorithm("own", target, options, environments=3)
    stays = StayRoles(np.arange(90), VAL, VAL, VAL[:0])
    return Job(SMALL, stays, algorithm=algorithm, strength=0.5, environments=np.arange(600) % 4)


@pytest.fixture(scope="module")
def cohort(cohort):
    return replace(cohort, hours=cohort.hours[:, :8].copy())


class Busy(Objective):
    """Two passes over parts of the step, other inputs, the features, and the weights themselves."""

    def loss(self, step):
        first, rest = step.batches(slice(1)), step.batches(slice(1, None))
        halved = rest.inputs._replace(hourly_values=rest.inputs.hourly_values / 2)
        features, log_odds = replace(rest, inputs=halved).run()
        penalty = features.square().mean((1, 2, 3)) + 1e-3 * step.weights.square().sum(1)
        return first.risks(first.run()[1]).mean(1) + step.penalised(
            rest.risks(log_odds).mean(1), penalty
        )


class Hiding(Objective):
    def __init__(self):
        self.adversary = nn.Linear(1, 1)

    def loss(self, step):
        raise AssertionError("it must be refused before it trains")


def test_the_compiled_passes_train_any_objective_as_stock_layers_do(fit):
    job = job_of(Busy)
    job = replace(job, model=replace(SMALL, options={**SMALL.options, "hidden": 11, "layers": 2}))
    (compiled,), (stock,) = fit([job], accelerator="cpu"), fit([job], kernel=Kernel.stock)
    for name, weights in stock.weights.items():
        np.testing.assert_allclose(compiled.weights[name], weights, atol=2e-5)


def test_an_adversary_learns_and_starts_from_the_seed(fit, monkeypatch):
    job, seen, loss = job_of(DANN, hidden=4, most_sites=4), [], DANN.loss

    def watched(objective, step):
        seen.append(objective.adversary[2].weight.detach().clone())
        return loss(objective, step)

    monkeypatch.setattr(DANN, "loss", watched)
    assert why_not_stacked(job, TrainerSettings()) == "the parameters of own"
    (first,) = fit([job])
    assert not torch.equal(seen[0], seen[-1])
    torch.manual_seed(99)
    (second,) = fit([job])
    for name, weights in first.weights.items():
        np.testing.assert_array_equal(second.weights[name], weights)


def test_parameters_that_nothing_would_train_are_refused():
    with pytest.raises(UserError, match=r"an nn\.Module as well"):
        job_of(Hiding).algorithm.build()
