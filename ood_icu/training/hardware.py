"""Choosing the device, the kind of stack, and how many members it holds."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import cast

import psutil
import torch

from ood_icu.errors import UserError
from ood_icu.models.batched_gru import BatchedGru
from ood_icu.models.forms import ModuleForm
from ood_icu.models.gru import Gru
from ood_icu.training.autograd_stack import AutogradStack
from ood_icu.training.filled import Filled
from ood_icu.training.graphed_stack import GraphedStack
from ood_icu.training.job import Accelerator, Kernel, TrainerSettings
from ood_icu.training.stack import Member, Stack

#: Each member holds a lock file open, and some systems allow a process only 256 files.
WIDEST = 128
#: Batched products on a CPU slow down once a step's activations outgrow the last-level cache.
CACHE_BYTES = 32 * 2**20
#: The CPU kernel works on whole vectors, of up to this many floats.
HIDDEN_MULTIPLE = 32


def choose_device(trainer: TrainerSettings) -> torch.device:
    gpu = trainer.accelerator is not Accelerator.cpu and torch.cuda.is_available()
    if trainer.accelerator is Accelerator.gpu and not gpu:
        raise UserError("PyTorch finds no CUDA GPU here. Use trainer.accelerator=cpu.")
    if trainer.kernel is Kernel.triton and not (gpu and find_spec("triton")):
        raise UserError(
            "trainer.kernel=triton needs a CUDA GPU and Triton. Use trainer.kernel=auto."
        )
    return torch.device("cuda" if gpu else "cpu")


def count_threads(trainer: TrainerSettings) -> int:
    """The cores that this process may use, which a scheduler such as Slurm can limit."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return trainer.threads or allowed or 1


def build_stack(members: Sequence[Member], filled: Filled, trainer: TrainerSettings) -> Stack:
    device, job = choose_device(trainer), members[0].job
    if not job.model.is_gru:
        form = ModuleForm([member.network.to(device) for member in members])
        return AutogradStack(members, form, filled, device)
    networks = [cast(Gru, member.network) for member in members]
    # The kernels are imported late: one takes a moment to load, and the other may be absent.
    if _is_compiled(members[0], trainer) and not job.algorithm.environments:
        from ood_icu.training.compiled_stack import CompiledStack

        return CompiledStack(members, filled, count_threads(trainer))
    if job.algorithm.build().needs_second_derivatives:
        return AutogradStack(members, BatchedGru(networks), filled, device)
    if _is_compiled(members[0], trainer):
        from ood_icu.models.cpu.autograd import compiled_recurrence

        return AutogradStack(members, BatchedGru(networks, compiled_recurrence), filled, device)
    if trainer.kernel is Kernel.triton:
        from ood_icu.models.triton_recurrence import triton_recurrence

        return GraphedStack(members, BatchedGru(networks, triton_recurrence), filled, device)
    return AutogradStack(members, BatchedGru(networks), filled, device)


def stack_width(member: Member, trainer: TrainerSettings) -> int:
    """How many members like this one to train at once."""
    job, network = member.job, member.network
    if not isinstance(network, Gru) or not job.model.is_gru:
        return 1
    if trainer.width:
        return trainer.width
    # Weights, two moments, positions, best weights, the network's own, and an epoch's rows.
    state = 4 * 6 * sum(p.numel() for p in network.parameters()) + 8 * 4 * len(job.train)
    stays = job.model.batch_size * max(1, job.algorithm.environments)
    activations = 4 * 2 * 12 * network.hidden * network.layers * network.shape.hours * stays
    if choose_device(trainer).type == "cuda":
        fitting = torch.cuda.mem_get_info()[0] // 2 // (2 * state + activations)
    else:
        fitting = psutil.virtual_memory().available // 4 // state
        if job.algorithm.environments or not _is_compiled(member, trainer):
            fitting = min(fitting, 2 * CACHE_BYTES // activations)
    return max(1, min(WIDEST, fitting))


def _is_compiled(member: Member, trainer: TrainerSettings) -> bool:
    on_cpu = choose_device(trainer).type == "cpu" and trainer.kernel is Kernel.auto
    return on_cpu and cast(Gru, member.network).hidden % HIDDEN_MULTIPLE == 0
