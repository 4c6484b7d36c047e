"""Choosing a device and a kernel by a short trial.

`trainer.accelerator=auto` takes a GPU only if it is right, and faster than the CPU. For models this
small it often is not, and PyTorch may have no kernels for an older one.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from textwrap import shorten

import numpy as np
import torch
from platformdirs import user_cache_path

from ood_icu.config import Accelerator, Kernel, TrainerSettings
from ood_icu.store import files
from ood_icu.store.identity import digest, package_code, releases
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.networks import choose_device, contained
from ood_icu.training.stack.choice import build_stack, stack_width
from ood_icu.training.stack.loop import epoch_blocks

STEPS = 16
#: How far apart the two devices' losses may be, as a share.
ROUNDING = 1e-3
#: With more hidden units the Triton kernel spills its registers, and is slow to compile.
TRITON_FITS = 32


def settle_device(
    jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings
) -> TrainerSettings:
    """`trainer` with the device and the kernel that suit these jobs, where those are `auto`."""
    if trainer.kernel is not Kernel.auto or trainer.accelerator is Accelerator.cpu:
        return trainer
    job, cpu = jobs[0], replace(trainer, accelerator=Accelerator.cpu)
    if choose_device(trainer).type == "cpu" or job.model.options.get("dropout"):
        return cpu  # only the CPU's stack has dropout
    plain = replace(trainer, accelerator=Accelerator.gpu, kernel=Kernel.torch)
    must_use_gpu = trainer.accelerator is Accelerator.gpu
    candidates = [] if must_use_gpu else [plain]
    if find_spec("triton") and job.model.options["hidden"] <= TRITON_FITS:
        candidates.insert(0, replace(plain, kernel=Kernel.triton))
    for gpu in candidates:
        try:
            speed = _remembered_speed(jobs, imputed, cpu, gpu)
        except Exception as error:  # not remembered, since a full GPU may be free next time
            reason = shorten(f"{type(error).__name__}: {error}", 200)
            _say(f"The GPU failed a trial with trainer.kernel={gpu.kernel} ({reason}).")
            continue
        if must_use_gpu:
            return gpu
        chosen = "GPU" if speed > 1 else "CPU"
        _say(
            f"Training on the {chosen}. In a trial the GPU ran at {speed:.2g} times the CPU's rate."
        )
        return gpu if speed > 1 else cpu
    return plain if must_use_gpu else cpu


def _remembered_speed(
    jobs: Sequence[Job], imputed: ImputedCohort, cpu: TrainerSettings, gpu: TrainerSettings
) -> float:
    """`_gpu_speed`, which is measured once for each machine and kind of work."""
    name = torch.cuda.get_device_name(choose_device(gpu))
    machine = name, gpu.kernel, gpu.cores, releases("torch", "triton")
    shapes = [array.shape[1:] for array in imputed.arrays]
    work = jobs[0].model, jobs[0].algorithm, shapes, len(jobs).bit_length()
    key = digest(machine, work, package_code("models", "training"))
    note = user_cache_path("ood_icu") / "devices" / f"{key}.json"
    with suppress(OSError, ValueError, TypeError):
        return float(files.read_json(note))
    speed = _gpu_speed(jobs, imputed, cpu, gpu)
    with suppress(OSError):
        files.write_json(note, speed)
    return speed


def _gpu_speed(
    jobs: Sequence[Job], imputed: ImputedCohort, cpu: TrainerSettings, gpu: TrainerSettings
) -> float:
    """The GPU's rate over the CPU's. It raises if the two do not compute the same."""
    (cpu_loss, cpu_rate), (gpu_loss, gpu_rate) = (_trial(jobs, imputed, t) for t in (cpu, gpu))
    if not np.isclose(gpu_loss, cpu_loss, rtol=ROUNDING):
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
    block = block._replace(rows=block.rows[:, :STEPS], environments=block.environments[:, :STEPS])
    with contained(trainer.cores):
        stack = build_stack(jobs, imputed, trainer)
        losses = stack.train_on(block)  # this also compiles, so it is not timed
        start = time.perf_counter()
        stack.train_on(block)
        return losses[0], len(jobs) / (time.perf_counter() - start)


def _say(message: str) -> None:
    logging.getLogger("ood_icu").warning(message)
