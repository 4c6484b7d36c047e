"""Choosing a stack's device and kernel, and how many models it holds.

`trainer.accelerator=auto` takes a GPU only if a short trial finds it right, and faster than the
CPU. For models this small it often is not, and PyTorch may have no kernels for an older one.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from textwrap import shorten
from typing import cast

import numpy as np
import psutil
import torch
from platformdirs import user_cache_path

from ood_icu.config import Accelerator, Kernel, TrainerSettings
from ood_icu.config.algorithm import ERM_TARGET
from ood_icu.errors import UserError
from ood_icu.models.gru import Gru
from ood_icu.store import files
from ood_icu.store.identity import digest, package_code, releases
from ood_icu.training.job import Batches, Job
from ood_icu.training.model import CODE_FOLDERS
from ood_icu.training.networks import choose_device, initial_network, limit_threads
from ood_icu.training.preprocessing import ImputedCohort
from ood_icu.training.stack.autograd import STAYS_PER_PASS, AutogradStack, GraphedStack
from ood_icu.training.stack.base import Stack, epoch_blocks
from ood_icu.training.stack.eligibility import MAX_WIDTH, max_gradient_norm

#: Batched products on a CPU slow down once a step's activations outgrow the last-level cache.
CACHE_BYTES = 32 * 2**20
#: The Triton kernel keeps a square of weights in shared memory, and no GPU has room for more.
MAX_TRITON_HIDDEN = 128
#: With more hidden units the Triton kernel spills its registers, and is slow to compile.
AUTO_TRITON_HIDDEN = 32
#: An epoch is padded to at most this many times its own length.
MAX_PADDING = 4
TRIAL_STEPS = 16
#: How far apart two devices' losses may be in a trial, as a share.
LOSS_TOLERANCE = 1e-3

log = logging.getLogger("ood_icu")


def build_stack(jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings) -> Stack:
    """These jobs' initial GRUs, in the kind of stack that suits the device and the objective."""
    algorithm = jobs[0].algorithm
    clip = max_gradient_norm(trainer)
    # The kernels are imported late: one takes a moment to load, and the other may be absent.
    if _has_compiled_step(jobs[0], trainer):
        from ood_icu.training.stack.compiled import CompiledStack, ObjectiveStack

        compiled = CompiledStack if algorithm.target == ERM_TARGET else ObjectiveStack
        return compiled(jobs, imputed, trainer.cores, clip)
    if not (algorithm.is_first_order and trainer.kernel is Kernel.triton):
        return AutogradStack(jobs, imputed, choose_device(trainer), clip)
    if jobs[0].model.options.get("hidden", 0) > MAX_TRITON_HIDDEN:
        raise UserError(
            f"trainer.kernel=triton takes model.hidden up to {MAX_TRITON_HIDDEN}. Use "
            "trainer.kernel=torch."
        )
    from ood_icu.models.triton_recurrence import triton_recurrence

    return GraphedStack(jobs, imputed, choose_device(trainer), clip, triton_recurrence)


def stack_width(job: Job, imputed: ImputedCohort, trainer: TrainerSettings) -> int:
    """How many models like this one to train at once."""
    if trainer.width:
        return trainer.width
    network = cast(Gru, initial_network(job, job.scaler(imputed)))
    # All sizes are in bytes. A model's state is its weights, two moments, positions, best weights,
    # the network's own weights, and an epoch's rows.
    state = 4 * 6 * sum(p.numel() for p in network.parameters()) + 8 * 4 * len(job.stays.train)
    stays = job.model.batch_size * max(1, job.algorithm.environments)
    per_layer = 4 * 2 * 12 * network.hidden * network.shape.hours  # for one stay
    activations = per_layer * network.layers * stays
    device = choose_device(trainer)
    if device.type == "cuda":
        scoring = per_layer * STAYS_PER_PASS["cuda"]  # however many models share the pass
        width = (torch.cuda.mem_get_info(device)[0] // 2 - scoring) // (2 * state + activations)
    else:
        width = psutil.virtual_memory().available // 4 // state
        if not _has_compiled_step(job, trainer):
            width = min(width, 2 * CACHE_BYTES // activations)
    return max(1, min(MAX_WIDTH, width))


def group_by_epoch_length(jobs: Sequence[Job], trainer: TrainerSettings) -> list[list[Job]]:
    """Jobs in groups of similar epoch length, as batched PyTorch pads each to the longest."""
    if _has_compiled_step(jobs[0], trainer):
        return [list(jobs)]
    steps = {job: len(Batches.of(job)) for job in jobs}
    longest = max(steps.values())
    groups = defaultdict(list)
    for job in jobs:
        groups[int(math.log(longest / steps[job], MAX_PADDING))].append(job)
    return list(groups.values())


def _has_compiled_step(job: Job, trainer: TrainerSettings) -> bool:
    is_compiled = choose_device(trainer).type == "cpu" and trainer.kernel is Kernel.auto
    return is_compiled and job.algorithm.is_first_order


def settle_device(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings
) -> TrainerSettings:
    """`trainer` with the device and the kernel that suit these jobs, where those are `auto`."""
    if trainer.kernel is not Kernel.auto or trainer.accelerator is Accelerator.cpu:
        return trainer
    options = jobs[0].model.options
    cpu = replace(trainer, accelerator=Accelerator.cpu)
    if choose_device(trainer).type == "cpu" or options.get("dropout"):
        return cpu  # only the CPU's stack has dropout
    torch_gpu = replace(trainer, accelerator=Accelerator.gpu, kernel=Kernel.torch)
    must_use_gpu = trainer.accelerator is Accelerator.gpu
    candidates = [] if must_use_gpu else [torch_gpu]
    if find_spec("triton") and options["hidden"] <= AUTO_TRITON_HIDDEN:
        candidates.insert(0, replace(torch_gpu, kernel=Kernel.triton))
    for gpu in candidates:
        try:
            speed = _cached_gpu_speed(jobs, imputed, cpu, gpu)
        except Exception as error:  # not remembered, since a full GPU may be free next time
            reason = shorten(f"{type(error).__name__}: {error}", 200)
            log.warning("The GPU failed a trial with trainer.kernel=%s (%s).", gpu.kernel, reason)
            continue
        if must_use_gpu:
            return gpu
        notice = "Training on the %s. In a trial the GPU ran at %.2g times the CPU's rate."
        log.warning(notice, "GPU" if speed > 1 else "CPU", speed)
        return gpu if speed > 1 else cpu
    return torch_gpu if must_use_gpu else cpu


def _cached_gpu_speed(
    jobs: Sequence[Job], imputed: ImputedCohort, cpu: TrainerSettings, gpu: TrainerSettings
) -> float:
    """The `_gpu_speed`, measured only once for each machine and kind of work."""
    name = torch.cuda.get_device_name(choose_device(gpu))
    machine = name, gpu.kernel, gpu.cores, releases("torch", "triton")
    shapes = [array.shape[1:] for array in imputed.arrays]
    work = jobs[0].model, jobs[0].algorithm, shapes, len(jobs).bit_length()
    key = digest(machine, work, package_code(*CODE_FOLDERS))
    path = user_cache_path("ood_icu") / "devices" / f"{key}.json"
    with suppress(OSError, ValueError, TypeError):
        return float(files.read_json(path))
    speed = _gpu_speed(jobs, imputed, cpu, gpu)
    with suppress(OSError):
        files.write_json(path, speed)
    return speed


def _gpu_speed(
    jobs: Sequence[Job], imputed: ImputedCohort, cpu: TrainerSettings, gpu: TrainerSettings
) -> float:
    """The GPU's rate over the CPU's. Raises if the two do not compute the same."""
    cpu_loss, cpu_rate = _trial(jobs, imputed, cpu)
    gpu_loss, gpu_rate = _trial(jobs, imputed, gpu)
    if not np.isclose(gpu_loss, cpu_loss, rtol=LOSS_TOLERANCE):
        raise ArithmeticError(f"its loss is {gpu_loss}, and the CPU's is {cpu_loss}")
    return gpu_rate / cpu_rate


def _trial(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings
) -> tuple[float, float]:
    """The first job's loss over a few steps, and the models that take those steps in a second."""
    width = stack_width(jobs[0], imputed, trainer)
    if trainer.accelerator is Accelerator.cpu:
        width = min(width, 4 * trainer.cores)  # more would only queue for the cores
    jobs = jobs[:width]
    block = next(epoch_blocks(jobs, dict.fromkeys(range(len(jobs)), 0)))
    block = block._replace(
        rows=block.rows[:, :TRIAL_STEPS], environments=block.environments[:, :TRIAL_STEPS]
    )
    with limit_threads(trainer.cores):
        stack = build_stack(jobs, imputed, trainer)
        losses = stack.train_on(block)  # this also compiles, so it is not timed
        start = time.perf_counter()
        stack.train_on(block)
        return losses[0], len(jobs) / (time.perf_counter() - start)
