"""What can be checked of the GPU path without a GPU."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from ood_icu.models.batched_gru import BatchedGru
from ood_icu.models.spec import SMALL
from ood_icu.training.autograd_stack import AutogradStack
from ood_icu.training.batches import SplitDataModule
from ood_icu.training.filled import Filled
from ood_icu.training.fitting import make_member
from ood_icu.training.graphed_stack import GraphedStack
from ood_icu.training.history import History
from ood_icu.training.job import Accelerator, Job, Kernel

JOBS = [Job(SMALL, np.arange(stays), np.arange(500, 600), seed=stays) for stays in (20, 37)]


def stack_of(kind, cohort, device):
    filled = Filled.of(cohort)
    members = [make_member(job, filled) for job in JOBS]
    form = BatchedGru([member.network for member in members])
    return kind(members, form, filled, torch.device(device))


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
        (block,) = SplitDataModule(JOBS, dict.fromkeys(running, History(1, 1))).train_dataloader()
        assert graphed.train_on(block) == plain.train_on(block)
    assert torch.equal(graphed.weights, plain.weights)
    assert graphed.steps.tolist() == [3, 10]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("kernel", [Kernel.torch, Kernel.triton])
def test_a_gpu_trains_what_the_cpu_does(fit, kernel):
    cpu, gpu = fit(JOBS, accelerator=Accelerator.cpu), fit(JOBS, kernel=kernel)
    for k, model in cpu.outcomes.items():
        for name, weights in model.weights.items():
            np.testing.assert_allclose(gpu.outcomes[k].weights[name], weights, atol=1e-4)
