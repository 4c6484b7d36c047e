"""A stack on the compiled CPU kernel, for objectives other than ERM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ood_icu.errors import UserError
from ood_icu.models.cpu import memory, steps
from ood_icu.models.inputs import CohortArrays, Inputs
from ood_icu.training.stack.base import Block
from ood_icu.training.stack.compiled import CompiledStack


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
