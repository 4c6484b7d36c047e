"""Choosing what does a stack's arithmetic, and how many models it holds."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import psutil
import torch

from ood_icu.config import Kernel, TrainerSettings
from ood_icu.config.algorithm import ERM_TARGET
from ood_icu.errors import UserError
from ood_icu.models.batched_gru import BatchedGru, Recurrence, torch_recurrence
from ood_icu.models.gru import Gru
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Batches, Job
from ood_icu.training.networks import choose_device, initial_network
from ood_icu.training.stack.autograd import STAYS_PER_PASS, AutogradStack, GraphedStack
from ood_icu.training.stack.scope import WIDEST, largest_norm
from ood_icu.training.stack.state import Stack

#: Batched products on a CPU slow down once a step's activations outgrow the last-level cache.
CACHE_BYTES = 32 * 2**20
#: The Triton kernel keeps a square of weights in shared memory, and no GPU has room for more.
MOST_TRITON_HIDDEN = 128
#: The most times its own length that an epoch is padded to.
MOST_PADDING = 4


def build_stack(jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings) -> Stack:
    scalers = [job.scaler(imputed) for job in jobs]
    networks = [cast(Gru, network) for network in map(initial_network, jobs, scalers)]
    algorithm, clip = jobs[0].algorithm, largest_norm(trainer)
    # The kernels are imported late: one takes a moment to load, and the other may be absent.
    if _has_compiled_step(jobs[0], trainer):
        from ood_icu.training.stack.compiled import CompiledStack
        from ood_icu.training.stack.objective import ObjectiveStack

        compiled = CompiledStack if algorithm.target == ERM_TARGET else ObjectiveStack
        return compiled(jobs, networks, scalers, imputed, trainer.cores, clip)
    kind: type[AutogradStack] = AutogradStack
    recurrence: Recurrence = torch_recurrence
    if algorithm.is_first_order and trainer.kernel is Kernel.triton:
        if networks[0].hidden > MOST_TRITON_HIDDEN:
            raise UserError(
                f"trainer.kernel=triton takes model.hidden up to {MOST_TRITON_HIDDEN}. Use "
                "trainer.kernel=torch."
            )
        from ood_icu.models.triton_recurrence import triton_recurrence

        kind, recurrence = GraphedStack, triton_recurrence
    forward = BatchedGru(networks, recurrence)
    return kind(jobs, networks, scalers, imputed, choose_device(trainer), forward, clip)


def stack_width(job: Job, imputed: ImputedCohort, trainer: TrainerSettings) -> int:
    """How many models like this one to train at once."""
    if trainer.width:
        return trainer.width
    network = cast(Gru, initial_network(job, job.scaler(imputed)))
    # Weights, two moments, positions, best weights, the network's own, and an epoch's rows.
    state = 4 * 6 * sum(p.numel() for p in network.parameters()) + 8 * 4 * len(job.stays.train)
    stays = job.model.batch_size * max(1, job.algorithm.environments)
    per_layer = 4 * 2 * 12 * network.hidden * network.shape.hours  # bytes for one stay
    activations = per_layer * network.layers * stays
    if (device := choose_device(trainer)).type == "cuda":
        scoring = per_layer * STAYS_PER_PASS["cuda"]  # however many models share the pass
        fitting = (torch.cuda.mem_get_info(device)[0] // 2 - scoring) // (2 * state + activations)
    else:
        fitting = psutil.virtual_memory().available // 4 // state
        if not _has_compiled_step(job, trainer):
            fitting = min(fitting, 2 * CACHE_BYTES // activations)
    return max(1, min(WIDEST, fitting))


def like_lengths(jobs: Sequence[Job], trainer: TrainerSettings) -> list[list[Job]]:
    """Batched PyTorch pads every epoch to its stack's longest, so far shorter ones train apart."""
    if _has_compiled_step(jobs[0], trainer):
        return [list(jobs)]
    steps, groups = [len(Batches.of(job)) for job in jobs], defaultdict(list)
    longest = max(steps)
    for job, own in zip(jobs, steps, strict=True):
        groups[int(math.log(longest / own, MOST_PADDING))].append(job)
    return list(groups.values())


def _has_compiled_step(job: Job, trainer: TrainerSettings) -> bool:
    is_compiled = choose_device(trainer).type == "cpu" and trainer.kernel is Kernel.auto
    return is_compiled and job.algorithm.is_first_order
