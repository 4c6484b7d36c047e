"""A stack on autograd: any objective on any device."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ood_icu.models.batched_gru import BatchedGru
from ood_icu.models.gru import Gru
from ood_icu.protocol.environments import Rows
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.scaler import Scaler
from ood_icu.training.stack.state import Block, GruStack

#: Stays scored in one pass, over all models.
STAYS_PER_PASS = {"cpu": 512, "cuda": 8192}
WARM_UP_STEPS = 3


class AutogradStack(GruStack):
    def __init__(
        self,
        jobs: Sequence[Job],
        networks: Sequence[Gru],
        scalers: Sequence[Scaler],
        imputed: ImputedCohort,
        device: torch.device,
        forward: BatchedGru,
        clip: float = 0.0,
    ) -> None:
        super().__init__(jobs, networks, scalers, imputed, device, forward.layout, clip)
        self.forward = forward

    def train_on(self, block: Block) -> list[float]:
        labels = self.imputed.labels[block.rows].astype(np.int64)
        models, *per_step = (torch.as_tensor(a, device=self.device) for a in (*block, labels))
        losses = torch.zeros(len(models), device=self.device)
        for i in range(block.rows.shape[1]):
            losses += self.step(models, *(tensor[:, i] for tensor in per_step))
        return losses.tolist()

    def step(self, models: Tensor, rows: Tensor, environments: Tensor, labels: Tensor) -> Tensor:
        """One Adam step for each model that has stays in `rows`. Returns their losses."""
        losses, gradient, memory = self.differentiate(
            self.forward, models, rows, environments, labels
        )
        with torch.no_grad():
            moves = (rows >= 0).flatten(1).any(1)
            if self.clip:  # as torch.nn.utils.clip_grad_norm_
                gradient *= (self.clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
            self._adam(models, gradient, moves)
            self.memory[models] = torch.where(moves[:, None], memory, self.memory[models])
            return torch.where(moves, losses, 0)

    @torch.no_grad()
    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        models = torch.tensor(list(rows), device=self.device)
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows.values()], True)
        weights, parts = self.weights[models], []
        for part in padded.split(max(1, STAYS_PER_PASS[self.device.type] // len(rows)), 1):
            _, logits = self.forward(weights, self.inputs(models, part.to(self.device)))
            parts.append(logits[..., 1] - logits[..., 0])
        scores = torch.cat(parts, 1).cpu().numpy()
        return {k: row[: len(rows[k])] for k, row in zip(rows, scores, strict=True)}

    def _adam(self, models: Tensor, gradient: Tensor, moves: Tensor) -> None:
        """`torch.optim.Adam`, except that each model counts its own steps and may sit one out."""
        adam, weights, rates = self.adam, self.weights[models], self.rates[models, None]
        self.steps[models] += moves
        steps, share = self.steps[models, None].clamp(min=1).double(), moves[:, None].float()
        gradient = torch.where(moves[:, None], gradient.add(weights, alpha=adam.l2), 0)
        exp_avg = self.exp_avg[models].lerp_(gradient, share * (1 - adam.beta1))
        exp_avg_sq = self.exp_avg_sq[models].lerp_(gradient.square_(), share * (1 - adam.beta2))
        self.exp_avg[models], self.exp_avg_sq[models] = exp_avg, exp_avg_sq
        size = share * (rates / (1 - adam.beta1**steps)).float()
        spread = exp_avg_sq.sqrt_().div_((1 - adam.beta2**steps).sqrt().float()).add_(adam.epsilon)
        weights.mul_(torch.where(moves[:, None], 1 - rates * adam.decay, 1).float())
        self.weights[models] = weights.addcdiv_(exp_avg.mul_(size), spread, value=-1)


class GraphedStack(AutogradStack):
    """A graph fixes shapes, so it is captured again whenever a model drops out."""

    arguments: tuple[Tensor, ...] = ()

    def step(self, models: Tensor, rows: Tensor, environments: Tensor, labels: Tensor) -> Tensor:
        given = (models, rows, environments, labels)
        if [tensor.shape for tensor in given] != [tensor.shape for tensor in self.arguments]:
            self._capture(given)
        for fixed, tensor in zip(self.arguments, given, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()
        return self.losses

    def _capture(self, given: tuple[Tensor, ...]) -> None:
        self.arguments = tuple(tensor.clone() for tensor in given)
        self.arguments[1].fill_(-1)  # with no stays, every model sits the warm-up out
        side = torch.cuda.Stream(self.device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_STEPS):
                super().step(*self.arguments)
        torch.cuda.current_stream().wait_stream(side)
        self.graph = torch.cuda.CUDAGraph()
        # PyTorch's own stream for captures stays on whichever GPU the process first captured on.
        with torch.cuda.graph(self.graph, stream=side):
            self.losses = super().step(*self.arguments)
