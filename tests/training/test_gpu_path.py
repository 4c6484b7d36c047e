"""What can be checked of the GPU path without a GPU."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from ood_icu.models.batched_gru import BatchedGru
from ood_icu.models.spec import SMALL
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.networks import initial_network
from ood_icu.training.settings import Accelerator, Kernel
from ood_icu.training.stack.autograd import AutogradStack
from ood_icu.training.stack.graphed import GraphedStack
from ood_icu.training.stack.loop import epoch_blocks

VAL = np.arange(500, 600)
JOBS = [Job(SMALL, StayRoles(np.arange(stays), VAL, VAL, VAL), seed=stays) for stays in (20, 37)]


def stack_of(kind, cohort, device):
    imputed = ImputedCohort.of(cohort)
    networks, scalers = zip(*(initial_network(job, imputed) for job in JOBS), strict=True)
    return kind(JOBS, networks, scalers, imputed, torch.device(device), BatchedGru(networks))


def test_a_step_stays_on_its_device_and_reads_nothing_back(cohort):
    """Meta tensors hold no values, so a step that a graph could not capture would raise."""
    stack = stack_of(AutogradStack, cohort, "meta")
    shapes = (2,), (2, 1, 8), (2, 1), (2, 1, 8)
    losses = stack.step(*(torch.zeros(shape, dtype=torch.int64, device="meta") for shape in shapes))
    assert (losses.shape, losses.device.type) == ((2,), "meta")


def test_warming_up_and_capturing_take_no_step(cohort, monkeypatch):
    graphed, plain = (stack_of(kind, cohort, "cpu") for kind in (GraphedStack, AutogradStack))

    def replay():
        graphed.losses.copy_(AutogradStack.step(graphed, *graphed.arguments))

    for name in "Stream", "current_stream":
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in "stream", "graph":
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(replay=replay))
    for running in (0, 1), (1,):
        (block,) = epoch_blocks(JOBS, dict.fromkeys(running, 0))
        assert graphed.train_on(block) == plain.train_on(block)
    assert torch.equal(graphed.weights, plain.weights)
    assert graphed.steps.tolist() == [3, 10]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("kernel", [Kernel.torch, Kernel.triton, Kernel.stock])
def test_a_gpu_trains_what_the_cpu_does(fit, kernel):
    cpu, gpu = fit(JOBS, accelerator=Accelerator.cpu), fit(JOBS, kernel=kernel)
    for k, model in enumerate(cpu):
        for name, weights in model.weights.items():
            np.testing.assert_allclose(gpu[k].weights[name], weights, atol=1e-4)
