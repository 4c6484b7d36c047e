"""Invariant risk minimisation (IRMv1; Arjovsky, Bottou, Gulrajani and Lopez-Paz, 2019)."""

from dataclasses import dataclass

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


@dataclass(frozen=True)
class IRM(Objective):
    """Penalises any environment whose risk would fall if the log odds were scaled."""

    warm_up: int

    def loss(self, step: Step) -> Tensor:
        _, log_odds = step.run()
        slopes = (log_odds.sigmoid() - step.labels) * log_odds  # d(loss) / d(scale), at scale 1
        # The mean product over pairs of different stays estimates the squared slope without bias.
        stays = slopes.shape[-1]
        squared = (slopes.sum(-1) ** 2 - (slopes**2).sum(-1)) / max(1, stays * (stays - 1))
        return step.penalised(step.risks(log_odds).mean(1), squared.mean(1), self.warm_up)
