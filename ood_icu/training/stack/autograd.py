"""Stacks on PyTorch's autograd, for any device: many GRUs at once, or one network of any kind."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.adam import adam

from ood_icu.config import TrainerSettings
from ood_icu.errors import UserError
from ood_icu.models.batched_gru import BatchedGru, Recurrence, torch_recurrence
from ood_icu.protocol.environments import Rows
from ood_icu.training import networks
from ood_icu.training.job import Job
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays
from ood_icu.training.stack.base import Block, GruStack, Stack
from ood_icu.training.stack.eligibility import AdamSettings, adam_settings, max_gradient_norm

#: Stays scored in one pass, over all models.
STAYS_PER_PASS = {"cpu": 512, "cuda": 8192}
WARM_UP_STEPS = 3


class AutogradStack(GruStack):
    """GRUs in batched PyTorch operations, under any objective."""

    def __init__(
        self,
        jobs: Sequence[Job],
        imputed: ImputedCohort,
        device: torch.device,
        clip: float,
        recurrence: Recurrence = torch_recurrence,
    ) -> None:
        super().__init__(jobs, imputed, device, clip)
        self.forward = BatchedGru(self.networks, recurrence)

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
            has_stays = (rows >= 0).flatten(1).any(1)
            if self.clip:  # as torch.nn.utils.clip_grad_norm_
                gradient *= (self.clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
            self._adam(models, gradient, has_stays)
            self.memory[models] = torch.where(has_stays[:, None], memory, self.memory[models])
            return torch.where(has_stays, losses, 0)

    @torch.no_grad()
    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        models = torch.tensor(list(rows), device=self.device)
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(r) for r in rows.values()], True)
        weights = self.weights[models]
        parts = []
        for part in padded.split(max(1, STAYS_PER_PASS[self.device.type] // len(rows)), 1):
            _, logits = self.forward(weights, self.inputs(models, part.to(self.device)))
            parts.append(logits[..., 1] - logits[..., 0])
        scores = torch.cat(parts, 1).cpu().numpy()
        return {k: row[: len(rows[k])] for k, row in zip(rows, scores, strict=True)}

    def _adam(self, models: Tensor, gradient: Tensor, has_stays: Tensor) -> None:
        """`torch.optim.Adam`, except that each model counts its own steps and may sit one out."""
        adam, weights, rates = self.adam, self.weights[models], self.rates[models, None]
        self.steps[models] += has_stays
        steps = self.steps[models, None].clamp(min=1).double()
        is_active = has_stays[:, None]
        active = is_active.float()  # a factor of 0 leaves a model as it is
        gradient = torch.where(is_active, gradient.add(weights, alpha=adam.l2), 0)
        exp_avg = self.exp_avg[models].lerp_(gradient, active * (1 - adam.beta1))
        exp_avg_sq = self.exp_avg_sq[models].lerp_(gradient.square_(), active * (1 - adam.beta2))
        self.exp_avg[models], self.exp_avg_sq[models] = exp_avg, exp_avg_sq
        step_size = active * (rates / (1 - adam.beta1**steps)).float()
        divisor = exp_avg_sq.sqrt_().div_((1 - adam.beta2**steps).sqrt().float()).add_(adam.epsilon)
        weights.mul_(torch.where(is_active, 1 - rates * adam.decay, 1).float())
        self.weights[models] = weights.addcdiv_(exp_avg.mul_(step_size), divisor, value=-1)


class GraphedStack(AutogradStack):
    """Replays each step as a CUDA graph, which is captured again whenever a model drops out."""

    arguments: tuple[Tensor, ...] = ()

    def step(self, models: Tensor, rows: Tensor, environments: Tensor, labels: Tensor) -> Tensor:
        arguments = (models, rows, environments, labels)
        if [tensor.shape for tensor in arguments] != [tensor.shape for tensor in self.arguments]:
            self._capture(arguments)
        for fixed, tensor in zip(self.arguments, arguments, strict=True):
            fixed.copy_(tensor)
        self.graph.replay()
        return self.losses

    def _capture(self, arguments: tuple[Tensor, ...]) -> None:
        self.arguments = tuple(tensor.clone() for tensor in arguments)
        self.arguments[1].fill_(-1)  # with no stays, every model sits the warm-up out
        stream = torch.cuda.Stream(self.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):
                super().step(*self.arguments)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        # PyTorch's own stream for captures stays on whichever GPU the process first captured on.
        with torch.cuda.graph(self.graph, stream=stream):
            self.losses = super().step(*self.arguments)


class SingleStack(Stack):
    """Any network as a stack of one: the plain module's steps, without a Trainer's overhead."""

    def __init__(
        self, job: Job, scaled: ScaledStays, labels: NDArray, trainer: TrainerSettings
    ) -> None:
        self.jobs, self.scalers, self.scaled = [job], [scaled.scaler], scaled
        self.device = networks.choose_device(trainer)
        self.labels = labels.astype(np.int64)
        self.network = networks.initial_network(job, scaled.scaler).to(self.device)
        networks.compile_gru_layers(self.network, trainer)
        self.adam = _Adam(self.network, cast(AdamSettings, adam_settings(job)))
        self.rate = job.model.learning_rate
        self.clip = max_gradient_norm(trainer)
        weights = job.optimisation.class_weights(labels[job.stays.train].mean())
        self.class_weights = torch.tensor(weights, device=self.device) if weights else None

    def start_epoch(self, k: int, number: int, rate: float) -> None:
        self.rate = rate
        torch.manual_seed(networks.epoch_seed(self.jobs[0].seed, number))

    @torch.enable_grad()
    def train_on(self, block: Block) -> list[float]:
        losses = [self._step(rows[rows >= 0]) for rows in block.rows[0]]
        return [float(torch.stack(losses).sum())]

    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        return {0: networks.network_log_odds(self.network, self.scaled, rows[0], self.device)}

    def parameters(self, k: int) -> int:
        return networks.count_parameters(self.network)

    def export(self, k: int) -> dict[str, NDArray]:
        return networks.export_weights(self.network)

    def snapshot(self, k: int) -> dict[str, NDArray]:
        state = {f"network/{name}": weights for name, weights in self.export(k).items()}
        for kind, tensors in self.adam.state.items():
            state |= {f"{kind}/{name}": x.cpu().numpy().copy() for name, x in tensors.items()}
        return state

    def restore(self, k: int, snapshot: Mapping[str, NDArray]) -> None:
        def saved(kind: str) -> dict[str, Tensor]:
            return {
                key.removeprefix(f"{kind}/"): torch.tensor(values, device=self.device)
                for key, values in snapshot.items()
                if key.startswith(f"{kind}/")
            }

        self.network.load_state_dict(saved("network"))
        self.adam.state = {kind: saved(kind) for kind in self.adam.state}

    def _step(self, rows: Rows) -> Tensor:
        inputs = networks.input_tensors(self.scaled, rows, self.device)
        labels = torch.from_numpy(self.labels[rows]).to(self.device)
        loss = cross_entropy(networks.logits(self.network, inputs), labels, self.class_weights)
        loss.backward()
        self.adam.step(self.rate, self.clip)
        return loss.detach()


class _Adam:
    """PyTorch's Adam update, without its optimiser class, which takes 1.5 seconds to load."""

    def __init__(self, network: nn.Module, settings: AdamSettings) -> None:
        self.weights = dict(network.named_parameters())
        self.settings = settings
        self.fused = networks.is_fusable(network)
        self.state: dict[str, dict[str, Tensor]] = {"exp_avg": {}, "exp_avg_sq": {}, "step": {}}

    @torch.no_grad()
    def step(self, rate: float, clip: float) -> None:
        """Update each weight that has a gradient, and clear the gradient."""
        gradients = {name: w.grad for name, w in self.weights.items() if w.grad is not None}
        exp_avg, exp_avg_sq, steps = self.state.values()
        for name in gradients.keys() - steps.keys():
            if gradients[name].is_sparse:
                raise UserError(f"Adam cannot train {name}. Build its layer with sparse=False.")
            exp_avg[name] = torch.zeros_like(self.weights[name])
            exp_avg_sq[name] = torch.zeros_like(self.weights[name])
            steps[name] = torch.zeros((), device=self.weights[name].device)
        if clip:
            nn.utils.clip_grad_norm_(self.weights.values(), clip)
        beta1, beta2, epsilon, l2, decay = self.settings
        adam(
            [self.weights[name] for name in gradients],
            list(gradients.values()),
            [exp_avg[name] for name in gradients],
            [exp_avg_sq[name] for name in gradients],
            max_exp_avg_sqs=[],
            state_steps=[steps[name] for name in gradients],
            fused=self.fused,
            foreach=False,
            lr=rate,
            beta1=beta1,
            beta2=beta2,
            eps=epsilon,
            weight_decay=l2 or decay,
            decoupled_weight_decay=not l2,
            amsgrad=False,
            maximize=False,
        )
        for name in gradients:
            self.weights[name].grad = None
