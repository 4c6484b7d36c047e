"""Choosing what does a stack's arithmetic, and how many models it holds."""

from collections.abc import Sequence
from typing import cast

import psutil
import torch

from ood_icu.errors import UserError
from ood_icu.models.batched_gru import BatchedGru, Recurrence, torch_recurrence
from ood_icu.models.gru import Gru
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.networks import choose_device, initial_network
from ood_icu.training.settings import Kernel, TrainerSettings
from ood_icu.training.stack.autograd import STAYS_PER_PASS, AutogradStack
from ood_icu.training.stack.base import Stack
from ood_icu.training.stack.graphed import GraphedStack
from ood_icu.training.stack.scope import WIDEST

#: Batched products on a CPU slow down once a step's activations outgrow the last-level cache.
CACHE_BYTES = 32 * 2**20
#: The CPU kernel works on whole vectors, of up to this many floats.
HIDDEN_MULTIPLE = 32
#: The Triton kernel keeps a square of weights in shared memory, and no GPU has room for more.
MOST_TRITON_HIDDEN = 128


def build_stack(jobs: Sequence[Job], imputed: ImputedCohort, trainer: TrainerSettings) -> Stack:
    started = [initial_network(job, imputed) for job in jobs]
    networks, scalers = [cast(Gru, network) for network, _ in started], [s for _, s in started]
    algorithm, compiled = jobs[0].algorithm, _is_compiled(networks[0], trainer)
    # The kernels are imported late: one takes a moment to load, and the other may be absent.
    if compiled and not algorithm.environments:
        from ood_icu.training.stack.compiled import CompiledStack

        return CompiledStack(jobs, networks, scalers, imputed, trainer.cores)
    kind: type[AutogradStack] = AutogradStack
    recurrence: Recurrence = torch_recurrence
    if not algorithm.build().needs_second_derivatives:
        if compiled:
            from ood_icu.models.cpu.autograd import compiled_recurrence

            recurrence = compiled_recurrence
        elif trainer.kernel is Kernel.triton:
            if networks[0].hidden > MOST_TRITON_HIDDEN:
                raise UserError(
                    f"trainer.kernel=triton takes model.hidden up to {MOST_TRITON_HIDDEN}. Use "
                    "trainer.kernel=torch."
                )
            from ood_icu.models.triton_recurrence import triton_recurrence

            kind, recurrence = GraphedStack, triton_recurrence
    forward = BatchedGru(networks, recurrence)
    return kind(jobs, networks, scalers, imputed, choose_device(trainer), forward)


def stack_width(job: Job, imputed: ImputedCohort, trainer: TrainerSettings) -> int:
    """How many models like this one to train at once."""
    if trainer.width:
        return trainer.width
    network = cast(Gru, initial_network(job, imputed)[0])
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
        if job.algorithm.environments or not _is_compiled(network, trainer):
            fitting = min(fitting, 2 * CACHE_BYTES // activations)
    return max(1, min(WIDEST, fitting))


def _is_compiled(network: Gru, trainer: TrainerSettings) -> bool:
    on_cpu = choose_device(trainer).type == "cpu" and trainer.kernel is Kernel.auto
    return on_cpu and network.hidden % HIDDEN_MULTIPLE == 0
