"""A stack on autograd: any network, any objective, any device."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ood_icu.models.forms import Form, ModuleForm
from ood_icu.models.inputs import Arrays, Inputs
from ood_icu.protocol.environments import Rows
from ood_icu.training.filled import Filled
from ood_icu.training.objectives.step import Step
from ood_icu.training.stack import BETA1, BETA2, EPSILON, Block, Member, Stack

#: Stays scored in one pass, over all members.
STAYS_PER_PASS = {"cpu": 512, "cuda": 8192}


@lru_cache(maxsize=1)
def _resident(filled: Filled, device: torch.device) -> Arrays:
    """The cohort on the device, once for all stacks."""
    return Arrays(*(torch.from_numpy(array).to(device) for array in filled.arrays))


class AutogradStack(Stack):
    def __init__(
        self, members: Sequence[Member], form: Form, filled: Filled, device: torch.device
    ) -> None:
        super().__init__(members, form.layout, filled, device)
        jobs = [member.job for member in members]
        self.form, self.arrays = form, _resident(filled, device)
        self.objective, self.rate = jobs[0].algorithm.build(), jobs[0].model.learning_rate
        self.strength = torch.tensor([float(job.strength) for job in jobs], device=device)
        self.counts = [1 if j.environments is None else j.environments.max() + 1 for j in jobs]
        self.memory = torch.zeros(len(jobs), max(self.counts), device=device)

    def train_on(self, block: Block) -> list[float]:
        self.members[0].network.train()
        # Dropout in a user's network must not depend on what ran before, or on a resume.
        first = block.members[0]
        torch.manual_seed((self.members[first].job.seed << 32) + int(self.steps[first]))
        labels = self.filled.labels[block.rows].astype(np.int64)
        members, *per_step = (torch.as_tensor(a, device=self.device) for a in (*block, labels))
        losses = torch.zeros(len(members), device=self.device)
        for i in range(block.rows.shape[1]):
            rows, environments, step_labels = (tensor[:, i] for tensor in per_step)
            if isinstance(self.form, ModuleForm):  # a user's BatchNorm must not see padding
                stays = int((block.rows[0, i, 0] >= 0).sum())
                rows, step_labels = rows[..., :stays], step_labels[..., :stays]
            losses += self.step(members, rows, environments, step_labels)
        return losses.tolist()

    def step(self, members: Tensor, rows: Tensor, environments: Tensor, labels: Tensor) -> Tensor:
        """One Adam step for each member that has stays in `rows`. Returns their losses."""
        weights = self.weights[members].requires_grad_()
        step = Step(
            self.form,
            weights,
            self._inputs(members, rows.flatten(1)),
            labels,
            present=rows >= 0,
            environments=environments,
            strength=self.strength[members],
            number=self.steps[members],
            memory=self.memory[members],
        )
        losses = self.objective.loss(step)
        (gradient,) = torch.autograd.grad(losses.sum(), weights)
        with torch.no_grad():
            moves = step.present.flatten(1).any(1)
            self._adam(members, gradient, moves)
            self.memory[members] = torch.where(moves[:, None], step.memory, self.memory[members])
            return torch.where(moves, losses, 0)

    @torch.no_grad()
    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        self.members[0].network.eval()
        members = torch.tensor(list(rows), device=self.device)
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows.values()], True)
        weights, parts = self.weights[members], []
        for part in padded.split(max(1, STAYS_PER_PASS[self.device.type] // len(rows)), 1):
            _, logits = self.form(weights, self._inputs(members, part.to(self.device)))
            parts.append(logits[..., 1] - logits[..., 0])
        scores = torch.cat(parts, 1).cpu().numpy()
        return {k: row[: len(rows[k])] for k, row in zip(rows, scores, strict=True)}

    def other_state(self, member: int) -> dict[str, Tensor]:
        return super().other_state(member) | {"memory": self.memory[member, : self.counts[member]]}

    def _inputs(self, members: Tensor, rows: Tensor) -> Inputs:
        # Padding repeats the member's first stay: no other stay's values may reach its weights.
        rows = torch.where(rows < 0, rows[:, :1].clamp(min=0), rows)
        hourly_values, hourly_codes, static_values, static_codes = (a[rows] for a in self.arrays)
        mean, scale = self.mean[members, None], self.scale[members, None]
        lookup, hourly = self.lookup[members].long(), hourly_values.shape[-1]

        def scaled(values: Tensor, own: slice) -> Tensor:
            flat = (values.flatten(1, -2) - mean[..., own]) / scale[..., own]
            return torch.where(values.isnan(), 0, flat.view_as(values))

        def looked_up(codes: Tensor) -> Tensor:
            return lookup.gather(1, codes.flatten(1).long()).view_as(codes)

        return Inputs(
            scaled(hourly_values, slice(hourly)),
            looked_up(hourly_codes),
            scaled(static_values, slice(hourly, None)),
            looked_up(static_codes),
        )

    def _adam(self, members: Tensor, gradient: Tensor, moves: Tensor) -> None:
        """`torch.optim.Adam`, except that each member counts its own steps and may sit one out."""
        self.steps[members] += moves
        steps, share = self.steps[members, None].clamp(min=1).double(), moves[:, None].float()
        gradient = torch.where(moves[:, None], gradient, 0)
        first = self.first[members].lerp_(gradient, share * (1 - BETA1))
        second = self.second[members].lerp_(gradient.square_(), share * (1 - BETA2))
        self.first[members], self.second[members] = first, second
        size = share * (self.rate / (1 - BETA1**steps)).float()
        spread = second.sqrt_().div_((1 - BETA2**steps).sqrt().float()).add_(EPSILON)
        self.weights[members] = self.weights[members].addcdiv_(first.mul_(size), spread, value=-1)
