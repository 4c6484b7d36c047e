"""What every stack has: blocks of steps, the interface that the loop calls, and the GRUs' state.

Throughout the stack, `k` is a model's place in it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ood_icu.models.batched_gru import WeightLayout
from ood_icu.models.gru import Gru
from ood_icu.models.inputs import CohortArrays, Inputs
from ood_icu.protocol.environments import Rows
from ood_icu.training.job import Batches, Job
from ood_icu.training.networks import export_weights, initial_network
from ood_icu.training.objectives.step import Forward, Step
from ood_icu.training.preprocessing import ImputedCohort, Scaler
from ood_icu.training.stack.eligibility import AdamSettings, adam_settings

#: The steps that a model takes between two reports of progress, or two chances for Ctrl-C.
STEPS_PER_BLOCK = 256
#: The tensors of a `GruStack` that have a value for each weight of each model.
PER_WEIGHT = ("weights", "exp_avg", "exp_avg_sq")


@lru_cache(maxsize=1)
def _on_device(imputed: ImputedCohort, device: torch.device) -> CohortArrays:
    """The cohort on the device, once for all stacks."""
    return CohortArrays(*(torch.from_numpy(array).to(device) for array in imputed.arrays))


class Block(NamedTuple):
    """A run of training steps for some of a stack's models. -1 pads where a model has no stay."""

    models: list[int]
    rows: Rows  # (models, steps, batches a step, stays)
    environments: Rows  # (models, steps, batches a step)


def epoch_blocks(jobs: Sequence[Job], epochs: Mapping[int, int]) -> Iterator[Block]:
    """The steps of one epoch of some of `jobs`. `epochs` says which epoch each has reached."""
    drawn = {k: Batches.of(jobs[k]).epoch(number) for k, number in epochs.items()}
    for start in range(0, max(len(rows) for rows, _ in drawn.values()), STEPS_PER_BLOCK):
        models = [k for k, (rows, _) in drawn.items() if start < len(rows)]
        span = slice(start, start + STEPS_PER_BLOCK)
        rows = _padded([drawn[k][0][span] for k in models], -1)
        yield Block(models, rows, _padded([drawn[k][1][span] for k in models], 0))


def _padded(parts: list[Rows], fill: int) -> Rows:
    """These arrays as one, each filled out to the length of the longest."""
    out = np.full((len(parts), max(map(len, parts)), *parts[0].shape[1:]), fill)
    for row, part in zip(out, parts, strict=True):
        row[: len(part)] = part
    return out


class Stack(ABC):
    """Models that train side by side, as the training loop sees them."""

    jobs: Sequence[Job]
    scalers: Sequence[Scaler]

    @abstractmethod
    def start_epoch(self, k: int, number: int, rate: float) -> None:
        """Set the model's learning rate, and seed its dropout."""

    @abstractmethod
    def train_on(self, block: Block) -> list[float]:
        """Take every step of the block. Returns the sum of each model's losses."""

    @abstractmethod
    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        """For each model named, its log odds on its own rows."""

    @abstractmethod
    def parameters(self, k: int) -> int:
        """How many weights the model trains."""

    @abstractmethod
    def export(self, k: int) -> dict[str, NDArray]:
        """The model's current weights, as its network's `state_dict`."""

    @abstractmethod
    def snapshot(self, k: int) -> dict[str, NDArray]:
        """All that training has changed of the model, for `restore` to carry on from."""

    @abstractmethod
    def restore(self, k: int, snapshot: Mapping[str, NDArray]) -> None: ...


class GruStack(Stack):
    """GRUs with a row each of weights and Adam moments. Subclasses do the arithmetic."""

    #: Each gate's units are padded to a multiple of this.
    unit_multiple = 1

    def __init__(
        self, jobs: Sequence[Job], imputed: ImputedCohort, device: torch.device, clip: float
    ) -> None:
        self.jobs, self.imputed, self.device, self.clip = jobs, imputed, device, clip
        self.scalers = [job.scaler(imputed) for job in jobs]
        self.networks = cast(list[Gru], list(map(initial_network, jobs, self.scalers)))
        self.layout = WeightLayout(self.networks, self.unit_multiple)
        self.adam = cast(AdamSettings, adam_settings(jobs[0]))
        #: Where each model's weights lie in its row, which is padded to the largest model's size.
        self.positions = [self.layout.positions(network).to(device) for network in self.networks]
        state = torch.zeros(3, len(jobs), self.layout.size, device=device)
        self.weights, self.exp_avg, self.exp_avg_sq = state
        self.steps = torch.zeros(len(jobs), dtype=torch.int64, device=device)
        for row, places, network in zip(self.weights, self.positions, self.networks, strict=True):
            row[places] = nn.utils.parameters_to_vector(network.parameters()).detach().to(device)

        def stacked(arrays: list[Any], dtype: type = np.float32) -> Tensor:
            return torch.tensor(np.array(arrays, dtype), device=device)

        self.mean, self.scale, self.low, self.high = (
            stacked([getattr(scaler, name) for scaler in self.scalers])
            for name in ("mean", "scale", "low", "high")
        )
        self.lookup = stacked([scaler.lookup(imputed) for scaler in self.scalers], np.int32)
        self.class_weights = stacked([_class_weights(job, imputed) for job in jobs])
        self.rates = stacked([job.model.learning_rate for job in jobs], np.float64)
        self.strength = stacked([job.strength for job in jobs])
        self.objective = jobs[0].algorithm.build()
        self.group_counts = [1 if job.groups is None else job.groups.max() + 1 for job in jobs]
        self.memory = torch.zeros(len(jobs), max(self.group_counts), device=device)

    def start_epoch(self, k: int, number: int, rate: float) -> None:
        self.rates[k] = rate

    def differentiate(
        self, forward: Forward, models: Tensor, rows: Tensor, environments: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """These models' losses under the objective, their gradients, and its memory afterwards."""
        weights = self.weights[models].requires_grad_()
        class_weights = self.class_weights[models].gather(1, labels.flatten(1)).view_as(labels)
        step = Step(
            forward,
            weights,
            self.inputs(models, rows.flatten(1)),
            labels,
            stay_weights=class_weights * (rows >= 0),
            environments=environments,
            strength=self.strength[models],
            number=self.steps[models],
            memory=self.memory[models],
        )
        losses = self.objective.loss(step)
        (gradient,) = torch.autograd.grad(losses.sum(), weights)
        return losses.detach(), gradient, step.memory.detach()

    def inputs(self, models: Tensor, rows: Tensor) -> Inputs:
        """The inputs of each model's `rows`, with that model's scaling and category codes."""
        # Padding repeats the model's first stay: no other stay's values may reach its weights.
        rows = torch.where(rows < 0, rows[:, :1].clamp(min=0), rows)
        arrays = _on_device(self.imputed, self.device)
        hourly_values, hourly_codes, static_values, static_codes = (a[rows] for a in arrays)
        mean, scale = self.mean[models, None], self.scale[models, None]
        low, high = self.low[models, None], self.high[models, None]
        lookup = self.lookup[models].long()
        hourly = hourly_values.shape[-1]

        def scaled(values: Tensor, columns: slice) -> Tensor:
            clipped = values.flatten(1, -2).clamp(low[..., columns], high[..., columns])
            flat = (clipped - mean[..., columns]) / scale[..., columns]
            return torch.where(values.isnan(), 0, flat.view_as(values))

        def looked_up(codes: Tensor) -> Tensor:
            return lookup.gather(1, codes.flatten(1).long()).view_as(codes)

        return Inputs(
            scaled(hourly_values, slice(hourly)),
            looked_up(hourly_codes),
            scaled(static_values, slice(hourly, None)),
            looked_up(static_codes),
        )

    def parameters(self, k: int) -> int:
        return len(self.positions[k])

    def export(self, k: int) -> dict[str, NDArray]:
        weights = self.weights[k].index_select(0, self.positions[k])
        nn.utils.vector_to_parameters(weights, self.networks[k].parameters())
        return export_weights(self.networks[k])

    def snapshot(self, k: int) -> dict[str, NDArray]:
        """The model's state without padding, so that any stack on any device can restore it."""
        state = self._other_state(k)
        for name in PER_WEIGHT:
            state[name] = getattr(self, name)[k].index_select(0, self.positions[k])
        return {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}

    def restore(self, k: int, snapshot: Mapping[str, NDArray]) -> None:
        for name in PER_WEIGHT:
            values = torch.tensor(snapshot[name], device=self.device)
            getattr(self, name)[k, self.positions[k]] = values
        for name, tensor in self._other_state(k).items():
            tensor.copy_(torch.tensor(snapshot[name]))

    def _other_state(self, k: int) -> dict[str, Tensor]:
        """Views of what training changes besides the tensors `PER_WEIGHT`."""
        return {"steps": self.steps[k], "memory": self.memory[k, : self.group_counts[k]]}


def _class_weights(job: Job, imputed: ImputedCohort) -> tuple[float, float]:
    if len(job.stays.train) == 0:  # it is only scored, on a cohort that may have no labels
        return 1, 1
    return job.optimisation.class_weights(imputed.labels[job.stays.train].mean()) or (1, 1)
