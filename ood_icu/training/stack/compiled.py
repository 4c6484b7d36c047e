"""Stacks on the compiled CPU kernel.

Under ERM each thread takes one model through many steps at a time, so that the model's weights and
Adam moments stay in that core's cache however wide the stack is.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ood_icu.errors import UserError
from ood_icu.models.cpu import memory, steps
from ood_icu.models.cpu.compiler import WIDTH
from ood_icu.models.inputs import CohortArrays, Inputs
from ood_icu.protocol.environments import Rows
from ood_icu.training.job import Batches, Job
from ood_icu.training.networks import epoch_seed
from ood_icu.training.preprocessing import ImputedCohort
from ood_icu.training.stack.base import Block, GruStack

#: A model takes a block of steps in this many turns, so that three models keep two cores busy.
TURNS = 4
STAYS_PER_SCORING_TASK = 128
#: Dropout is drawn ahead for as many steps as fit this many floats, and at least for one.
MAX_NOISE = 2**18


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """The threads that all stacks share, as many as `trainer.threads` allows."""
    return ThreadPoolExecutor(threads, initializer=_prepare_thread)


def _prepare_thread() -> None:
    # Gradients fade over 48 hours into denormal floats, which some CPUs handle 100 times slower.
    torch.set_flush_denormal(True)
    # Every core has a model, so this thread draws its dropout alone. PyTorch sets a thread's
    # limit when it is first asked for it, which must not come later.
    torch.get_num_threads()
    ThreadpoolController().select(user_api="openmp").limit(limits=1)


def _turns(rows: Rows) -> list[Rows]:
    """One model's steps of a block, without padding, divided into `TURNS`."""
    return np.array_split(rows[rows[:, 0, 0] >= 0], TURNS)


class CompiledStack(GruStack):
    """GRUs under ERM, whose loss, gradient and update are all computed by the kernel."""

    unit_multiple = WIDTH

    def __init__(
        self, jobs: Sequence[Job], imputed: ImputedCohort, threads: int, clip: float
    ) -> None:
        super().__init__(jobs, imputed, torch.device("cpu"), clip)
        gru = self.networks[0]
        self.plan = memory.make_plan(gru, self.layout)
        self.threads, self.pool = threads, _pool(threads)
        self.per_thread = threading.local()
        self.generators = [torch.Generator() for _ in jobs]
        #: For each layer, how many hours of its output dropout applies to.
        self.dropout_hours = [gru.shape.hours] * (gru.layers - 1) + [1] if gru.dropout.p else []

    def start_epoch(self, k: int, number: int, rate: float) -> None:
        super().start_epoch(k, number, rate)
        self.generators[k].manual_seed(epoch_seed(self.jobs[k].seed, number))

    def train_on(self, block: Block) -> list[float]:
        turns = dict(zip(block.models, map(_turns, block.rows), strict=True))
        locks = {k: threading.Lock() for k in turns}
        losses = dict.fromkeys(turns, 0.0)

        def take_turn(k: int) -> None:
            with locks[k]:
                losses[k] += self._train(k, turns[k].pop(0))

        # Longest first, so that no core is left alone with a long task at the end.
        order = sorted(turns, key=lambda k: -len(turns[k][0]))
        list(self.pool.map(take_turn, order * TURNS))
        return list(losses.values())

    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        out = {k: np.empty(len(rows[k]), np.float32) for k in rows}

        def score(k: int, start: int) -> None:
            part = slice(start, start + STAYS_PER_SCORING_TASK)
            arrays, work = self.imputed.arrays, self.workspace()
            steps.score(self.plan, self._model(k), arrays, rows[k][part], work, out[k][part])

        tasks = [
            self.pool.submit(score, k, start)
            for k in rows
            for start in range(0, len(rows[k]), STAYS_PER_SCORING_TASK)
        ]
        for task in tasks:
            task.result()
        return out

    def adam_of(self, k: int) -> steps.Adam:
        """Views of a model's Adam state, with its settings, for the kernel."""
        moments = self.exp_avg[k].numpy(), self.exp_avg_sq[k].numpy(), self.steps[k, None].numpy()
        return steps.Adam(*moments, self.rates[k].item(), *self.adam, self.clip)

    def _train(self, k: int, rows: Rows) -> float:
        """Take a step for each of `rows`, and return the sum of the losses."""
        fixed = self.plan, self._model(k), self.adam_of(k), self.imputed.arrays, self.imputed.labels
        work = self.workspace()
        noise_per_step = len(work.logits) * sum(self.dropout_hours) * 2 * self.layout.hidden
        at_once = max(1, MAX_NOISE // max(1, noise_per_step))
        total = 0.0
        for first in range(0, len(rows), at_once):
            chunk = rows[first : first + at_once]
            drawn = steps.Steps(chunk[chunk >= 0], len(chunk), chunk.shape[1], self.noise(k, chunk))
            total += steps.train(*fixed, self.class_weights[k].numpy(), drawn, work)
        return total

    def noise(self, k: int, rows: Rows) -> NDArray:
        """The dropout of these steps: PyTorch's own draws, in the plain module's order."""
        width = 2 * self.layout.hidden
        keep_rate = 1 - self.networks[k].dropout.p
        if not self.dropout_hours:
            return np.empty((0, width), np.float32)
        sizes = np.outer((rows >= 0).sum((1, 2)), self.dropout_hours).ravel().tolist()
        noise = torch.empty(sum(sizes), width)
        for part in noise.split(sizes):
            part.bernoulli_(keep_rate, generator=self.generators[k])
        return noise.div_(keep_rate).numpy()

    def _model(self, k: int) -> memory.ModelArrays:
        tensors = self.weights, self.mean, self.scale, self.low, self.high, self.lookup
        return memory.ModelArrays(*(tensor[k].numpy() for tensor in tensors))

    def workspace(self) -> memory.Workspace:
        """The calling thread's scratch memory."""
        if not hasattr(self.per_thread, "work"):
            batches = Batches.of(self.jobs[0])
            sizes = batches.size, batches.per_step
            self.per_thread.work = memory.make_workspace(self.networks[0], self.layout, *sizes)
        return self.per_thread.work


class ObjectiveStack(CompiledStack):
    """GRUs under any first-order objective: compiled passes around a loss written in torch.

    A step scores every model's batches with the kernel, lets autograd differentiate the objective
    as far as the features and the logits, and hands those gradients back to the kernel. The kernel
    repeats its forward pass before the backward one, so a core holds only one model at a time.
    """

    def train_on(self, block: Block) -> list[float]:
        labels = self.imputed.labels[block.rows].astype(np.int64)
        models, *per_step = map(torch.as_tensor, (*block, labels))
        totals = torch.zeros(len(models))
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # PyTorch's idle threads would spin on the kernel's cores
        try:
            for step in range(block.rows.shape[1]):
                has_step = torch.from_numpy(block.rows[:, step, 0, 0] >= 0)
                drawn = (tensor[has_step, step] for tensor in per_step)
                totals[has_step] += self._step(models[has_step], *drawn)
        finally:
            torch.set_num_threads(threads)
        return totals.tolist()

    def _step(self, models: Tensor, rows: Tensor, environments: Tensor, labels: Tensor) -> Tensor:
        numbers = models.tolist()
        forward = partial(self._forward, numbers)
        losses, gradient, self.memory[models] = self.differentiate(
            forward, models, rows, environments, labels
        )
        weights, gradients = self.weights.numpy(), gradient.contiguous().numpy()

        def update(place: int) -> None:
            steps.update(weights[numbers[place]], gradients[place], self.adam_of(numbers[place]))

        self.for_each(update, len(numbers))
        return losses

    def _forward(self, models: list[int], weights: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        if inputs.hourly_values.requires_grad or inputs.static_values.requires_grad:
            raise UserError(
                f"Algorithm {self.jobs[0].algorithm.name} takes a gradient through the inputs. "
                "Set needs_second_derivatives = True on its class."
            )
        features, logits = _KernelPasses.apply(weights, _KernelInputs(self, models, inputs))
        # Each direction's units are padded to whole vectors.
        return features.unflatten(2, (2, -1))[..., : self.layout.hidden].flatten(2), logits

    def for_each(self, work: Callable[[int], None], count: int) -> None:
        """Call `work` with each number under `count`, in the stack's threads."""

        def share(first: int) -> None:
            for place in range(first, count, self.threads):
                work(place)

        list(self.pool.map(share, range(min(self.threads, count))))


class _KernelInputs:
    """Some models' inputs, which are scaled already, and the dropout that each one draws."""

    def __init__(self, stack: ObjectiveStack, models: Sequence[int], inputs: Inputs) -> None:
        self.stack = stack
        self.rows = np.arange(inputs.static_values.shape[1])
        self.arrays = [
            np.ascontiguousarray(part.numpy(), like.dtype)
            for part, like in zip(inputs, stack.imputed.arrays, strict=True)
        ]
        self.noise = [stack.noise(k, self.rows[None, None]) for k in models]
        zeros = np.zeros(stack.mean.shape[1], np.float32)
        codes = np.arange(stack.lookup.shape[1] + 1, dtype=np.int32)
        # The mean, scale, limits and codes of a scaler that changes nothing.
        self.no_scaling = zeros, zeros + 1, zeros - np.inf, zeros + np.inf, codes

    def run(self, kernel: Any, weights: NDArray, *results: NDArray) -> None:
        """Call one of the kernel's passes for each model, with its own part of the `results`."""

        def run_model(place: int) -> None:
            model = memory.ModelArrays(weights[place], *self.no_scaling)
            cohort = CohortArrays(*(array[place] for array in self.arrays))
            fixed = self.stack.plan, model, cohort, self.rows, self.noise[place]
            kernel(*fixed, self.stack.workspace(), *(result[place] for result in results))

        self.stack.for_each(run_model, len(weights))


class _KernelPasses(torch.autograd.Function):
    """The kernel's forward and backward passes, as one operation of autograd."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, batches: _KernelInputs) -> tuple[Tensor, Tensor]:
        ctx.batches, ctx.weights = batches, weights.detach().contiguous().numpy()
        shape = len(weights), len(batches.rows)
        features = torch.empty(*shape, 2 * batches.stack.layout.units)
        logits = torch.empty(*shape, 2)
        batches.run(steps.outputs, ctx.weights, features.numpy(), logits.numpy())
        return features, logits

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_features: Tensor, d_logits: Tensor) -> tuple[Tensor, None]:
        gradient = torch.empty(ctx.weights.shape)
        upstream = d_features.contiguous().numpy(), d_logits.contiguous().numpy()
        ctx.batches.run(steps.gradient_of, ctx.weights, *upstream, gradient.numpy())
        return gradient, None
