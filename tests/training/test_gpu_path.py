"""What can be checked of the GPU path without a GPU."""

import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ood_icu.config import Accelerator, Kernel, TrainerSettings
from ood_icu.config.model import SMALL
from ood_icu.errors import UserError
from ood_icu.protocol.splits import StayRoles
from ood_icu.training import networks
from ood_icu.training.job import Job
from ood_icu.training.preprocessing import ImputedCohort
from ood_icu.training.stack import hardware
from ood_icu.training.stack.autograd import AutogradStack, GraphedStack
from ood_icu.training.stack.base import epoch_blocks

VAL = np.arange(500, 600)
JOBS = [Job(SMALL, StayRoles(np.arange(stays), VAL, VAL, VAL), seed=stays) for stays in (20, 37)]


def stack_of(kind, cohort, device):
    return kind(JOBS, ImputedCohort.of(cohort), torch.device(device), clip=0)


def test_a_step_stays_on_its_device_and_reads_nothing_back(cohort):
    """Meta tensors hold no values, so a step that a graph could not capture would raise."""
    stack = stack_of(AutogradStack, cohort, "meta")
    shapes = (2,), (2, 1, 8), (2, 1), (2, 1, 8)
    losses = stack.step(*(torch.zeros(shape, dtype=torch.int64, device="meta") for shape in shapes))
    assert (losses.shape, losses.device.type) == ((2,), "meta")


def test_a_step_adds_nothing_up_in_an_unfixed_order(cohort):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            accumulates = "index_put" in str(operation) and True in [a is True for a in arguments]
            seen.add("accumulate" if accumulates else str(operation).split(".")[1])
            return operation(*arguments, **keywords or {})

    stack, seen = stack_of(AutogradStack, cohort, "cpu"), set()
    with Recorder():
        stack.train_on(next(epoch_blocks(JOBS, {0: 0, 1: 0})))
    assert "sigmoid_backward" in seen
    assert seen.isdisjoint({"accumulate", "scatter_add", "scatter_add_", "index_add", "index_add_"})


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "mock")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (6 * 2**30, 0))
    monkeypatch.setattr(networks, "_works", lambda device: True)
    monkeypatch.setattr(hardware, "user_cache_path", lambda name: tmp_path)


NO_COMPILER = RuntimeError("Failed to find C compiler")


@pytest.mark.parametrize(
    ("asked", "triton", "plain", "chosen", "said"),
    [
        ("auto", (1.0, 30), None, "gpu triton", "GPU ran at 3 times"),
        ("auto", (1.0, 5), None, "cpu auto", "GPU ran at 0.5 times"),
        ("auto", NO_COMPILER, (1.0, 30), "gpu torch", "Failed to find C compiler"),
        ("auto", (1.1, 30), (1.1, 30), "cpu auto", "its loss is 1.1"),
        ("gpu", (1.0, 5), None, "gpu triton", ""),
        ("gpu", NO_COMPILER, None, "gpu torch", "Failed to find C compiler"),
    ],
)
def test_a_gpu_is_taken_with_the_fastest_kernel_that_is_right(
    cohort, two_gpus, monkeypatch, caplog, asked, triton, plain, chosen, said
):
    def trial(jobs, imputed, trainer):
        tried.append(trainer.kernel)
        outcome = {"auto": (1.0, 10), "triton": triton, "torch": plain}[trainer.kernel]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    tried = []
    monkeypatch.setattr(hardware, "_trial", trial)
    monkeypatch.setattr(hardware, "find_spec", lambda name: True)
    for _ in range(2):
        trainer = TrainerSettings(accelerator=asked)
        settled = hardware.settle_device(JOBS, ImputedCohort.of(cohort), trainer)
        assert f"{settled.accelerator} {settled.kernel}" == chosen
    assert said in caplog.text
    has_failed = triton in (NO_COMPILER, (1.1, 30))
    assert tried.count("triton") == (2 if has_failed else 1)  # only a timing is remembered


def test_triton_is_not_chosen_where_it_does_not_fit(cohort, two_gpus):
    wide = replace(JOBS[0], model=replace(SMALL, options={**SMALL.options, "hidden": 64}))
    trainer = TrainerSettings(accelerator="gpu")
    assert hardware.settle_device([wide], ImputedCohort.of(cohort), trainer).kernel == Kernel.torch


def test_a_trial_finds_two_right_kernels_alike(cohort):
    cpu = TrainerSettings(accelerator="cpu")
    assert (
        hardware._gpu_speed(JOBS, ImputedCohort.of(cohort), cpu, replace(cpu, kernel="torch")) > 0
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that is not there")
def test_a_gpu_that_pytorch_cannot_run_on_is_left_unused(fit, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert networks.choose_device(TrainerSettings()).type == "cpu"
    with pytest.raises(UserError, match="cannot run on the GPU"):
        networks.choose_device(TrainerSettings(accelerator="gpu"))


@pytest.mark.slow
def test_the_jobs_of_a_multirun_take_the_gpus_in_turn(command, two_gpus, monkeypatch):
    seen = []
    monkeypatch.setattr("ood_icu.workflows.train.train", lambda s, *_: seen.append(s.trainer))
    monkeypatch.setattr("ood_icu.cli.terminal.finish", lambda result: None)
    command("train", "-m", "seed=0,1,2")
    assert [networks.choose_device(trainer).index for trainer in seen] == [0, 1, 0]


def test_a_gpus_limits_are_kept(cohort, two_gpus):
    imputed, triton = ImputedCohort.of(cohort), TrainerSettings(accelerator="gpu", kernel="triton")
    wide = replace(JOBS[0], model=replace(SMALL, options={**SMALL.options, "hidden": 256}))
    assert hardware.stack_width(wide, imputed, replace(triton, kernel="torch")) == 1  # for scoring
    pytest.importorskip("triton")
    with pytest.raises(UserError, match="hidden up to 128"):
        hardware.build_stack([wide], imputed, triton)


def test_the_triton_kernel_runs_in_a_graphed_stack(cohort, monkeypatch):
    triton = Mock()
    monkeypatch.setitem(sys.modules, "ood_icu.models.triton_recurrence", triton)
    monkeypatch.setattr(hardware, "choose_device", lambda trainer: torch.device("meta"))
    trainer = TrainerSettings(kernel="triton", options={"gradient_clip_val": 2})
    stack = hardware.build_stack(JOBS, ImputedCohort.of(cohort), trainer)
    assert (type(stack), stack.device.type, stack.clip) == (GraphedStack, "meta", 2)
    assert stack.forward.recurrence is triton.triton_recurrence


def test_warming_up_and_capturing_take_no_step(cohort, monkeypatch):
    graphed, plain = (stack_of(kind, cohort, "cpu") for kind in (GraphedStack, AutogradStack))

    def replay():
        graphed.losses.copy_(AutogradStack.step(graphed, *graphed.arguments))

    for name in "Stream", "current_stream":
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", Mock(return_value=nullcontext()))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(replay=replay))
    for running in (0, 1), (1,):
        (block,) = epoch_blocks(JOBS, dict.fromkeys(running, 0))
        assert graphed.train_on(block) == plain.train_on(block)
    assert torch.equal(graphed.weights, plain.weights)
    assert graphed.steps.tolist() == [3, 10]
    # Left to choose, PyTorch would capture on the GPU of the process's first job.
    torch.cuda.Stream.assert_called_with(graphed.device)
    torch.cuda.graph.assert_called_with(graphed.graph, stream=torch.cuda.Stream.return_value)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("kernel", [Kernel.torch, Kernel.triton, Kernel.stock])
def test_a_gpu_trains_what_the_cpu_does(fit, kernel):
    cpu, gpu = fit(JOBS, accelerator=Accelerator.cpu), fit(JOBS, accelerator="gpu", kernel=kernel)
    for k, model in enumerate(cpu):
        for name, weights in model.weights.items():
            np.testing.assert_allclose(gpu[k].weights[name], weights, atol=1e-4)
