"""What the stack's loop asks of the models that it trains, and the state of a stack of GRUs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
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
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.networks import export_weights
from ood_icu.training.objectives.step import Forward, Step
from ood_icu.training.scaler import Scaler
from ood_icu.training.stack.scope import AdamSettings, adam_settings

PER_WEIGHT = ("weights", "exp_avg", "exp_avg_sq")


@lru_cache(maxsize=1)
def _resident(imputed: ImputedCohort, device: torch.device) -> CohortArrays:
    """The cohort on the device, once for all stacks."""
    return CohortArrays(*(torch.from_numpy(array).to(device) for array in imputed.arrays))


class Block(NamedTuple):
    """A run of training steps for some of a stack's models. -1 pads where a model has no stay."""

    models: list[int]
    rows: Rows  # (models, steps, batches a step, stays)
    environments: Rows  # (models, steps, batches a step)


class Stack(ABC):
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
    """Subclasses differ only in what does the arithmetic."""

    def __init__(
        self,
        jobs: Sequence[Job],
        networks: Sequence[Gru],
        scalers: Sequence[Scaler],
        imputed: ImputedCohort,
        device: torch.device,
        layout: WeightLayout,
        clip: float,
    ) -> None:
        self.jobs, self.networks, self.scalers = jobs, networks, scalers
        self.imputed, self.device, self.clip = imputed, device, clip
        self.layout, self.adam = layout, cast(AdamSettings, adam_settings(jobs[0]))
        self.positions = [self.layout.positions(network).to(device) for network in networks]
        state = torch.zeros(3, len(jobs), self.layout.size, device=device)
        self.weights, self.exp_avg, self.exp_avg_sq = state
        self.steps = torch.zeros(len(jobs), dtype=torch.int64, device=device)
        for row, places, network in zip(self.weights, self.positions, networks, strict=True):
            row[places] = nn.utils.parameters_to_vector(network.parameters()).detach().to(device)

        def stacked(arrays: list[Any], dtype: type = np.float32) -> Tensor:
            return torch.tensor(np.array(arrays, dtype), device=device)

        self.mean, self.scale, self.low, self.high = (
            stacked([getattr(scaler, name) for scaler in scalers])
            for name in ("mean", "scale", "low", "high")
        )
        self.lookup = stacked([scaler.lookup(imputed) for scaler in scalers], np.int32)
        self.class_weights = stacked([_class_weights(job, imputed) for job in jobs])
        self.rates = stacked([job.model.learning_rate for job in jobs], np.float64)
        self.strength = stacked([job.strength for job in jobs])
        self.objective = jobs[0].algorithm.build()
        self.counts = [1 if job.groups is None else job.groups.max() + 1 for job in jobs]
        self.memory = torch.zeros(len(jobs), max(self.counts), device=device)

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
        """Each model's own `rows`, scaled and looked up as it does."""
        # Padding repeats the model's first stay: no other stay's values may reach its weights.
        rows = torch.where(rows < 0, rows[:, :1].clamp(min=0), rows)
        arrays = _resident(self.imputed, self.device)
        hourly_values, hourly_codes, static_values, static_codes = (a[rows] for a in arrays)
        mean, scale = self.mean[models, None], self.scale[models, None]
        low, high = self.low[models, None], self.high[models, None]
        lookup, hourly = self.lookup[models].long(), hourly_values.shape[-1]

        def scaled(values: Tensor, own: slice) -> Tensor:
            clipped = values.flatten(1, -2).clamp(low[..., own], high[..., own])
            flat = (clipped - mean[..., own]) / scale[..., own]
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
        """Free of padding, so that any stack on any device can restore it."""
        state = {
            name: getattr(self, name)[k].index_select(0, self.positions[k]) for name in PER_WEIGHT
        }
        return {name: x.cpu().numpy().copy() for name, x in (state | self.other_state(k)).items()}

    def restore(self, k: int, snapshot: Mapping[str, NDArray]) -> None:
        for name in PER_WEIGHT:
            values = torch.tensor(snapshot[name], device=self.device)
            getattr(self, name)[k, self.positions[k]] = values
        for name, tensor in self.other_state(k).items():
            tensor.copy_(torch.tensor(snapshot[name]))

    def other_state(self, k: int) -> dict[str, Tensor]:
        """Views of what else training changes."""
        return {"steps": self.steps[k], "memory": self.memory[k, : self.counts[k]]}


def _class_weights(job: Job, imputed: ImputedCohort) -> tuple[float, float]:
    if len(job.stays.train) == 0:  # it is only scored, on a cohort that may have no labels
        return 1, 1
    return job.optimisation.class_weights(imputed.labels[job.stays.train].mean()) or (1, 1)
