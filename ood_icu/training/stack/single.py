"""Any network as a stack of one: the plain module's steps, without a Trainer's overhead."""

from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.adam import adam

from ood_icu.config import TrainerSettings
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.training import networks
from ood_icu.training.job import Job
from ood_icu.training.scaler import ScaledStays
from ood_icu.training.stack.scope import AdamSettings, adam_settings, largest_norm
from ood_icu.training.stack.state import Block, Stack

NETWORK = "network"


class SingleStack(Stack):
    def __init__(
        self, job: Job, scaled: ScaledStays, labels: NDArray, trainer: TrainerSettings
    ) -> None:
        self.jobs, self.scalers, self.scaled = [job], [scaled.scaler], scaled
        self.device, self.labels = networks.choose_device(trainer), labels.astype(np.int64)
        self.network = networks.initial_network(job, scaled.scaler).to(self.device)
        networks.compile_gru_layers(self.network, trainer)
        self.adam = _Adam(self.network, cast(AdamSettings, adam_settings(job)))
        self.rate, self.clip = job.model.learning_rate, largest_norm(trainer)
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
        state = {f"{NETWORK}/{name}": weights for name, weights in self.export(k).items()}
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

        self.network.load_state_dict(saved(NETWORK))
        self.adam.state = {kind: saved(kind) for kind in self.adam.state}

    def _step(self, rows: Rows) -> Tensor:
        logits = networks.logits(self.network, networks.batch(self.scaled, rows, self.device))
        labels = torch.from_numpy(self.labels[rows]).to(self.device)
        loss = cross_entropy(logits, labels, self.class_weights)
        loss.backward()
        self.adam.step(self.rate, self.clip)
        return loss.detach()


class _Adam:
    """PyTorch's own update. Its optimiser class would first spend seconds importing a compiler."""

    def __init__(self, network: nn.Module, settings: AdamSettings) -> None:
        self.weights, self.settings = dict(network.named_parameters()), settings
        self.fused = networks.is_fusable(network)
        self.state: dict[str, dict[str, Tensor]] = {"exp_avg": {}, "exp_avg_sq": {}, "step": {}}

    @torch.no_grad()
    def step(self, rate: float, clip: float) -> None:
        """Move each weight that has a gradient, and clear that."""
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
