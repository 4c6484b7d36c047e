"""Variance risk extrapolation (Krueger et al., 2021)."""

from dataclasses import dataclass

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


@dataclass(frozen=True)
class VREx(Objective):
    """Penalises the variance of risk between environments."""

    warm_up: int
    smoothing: float

    def loss(self, step: Step) -> Tensor:
        _, log_odds = step.run()
        risks = step.risks(log_odds)
        variance = step.mean_square(risks - risks.mean(1, keepdim=True), self.smoothing)
        return step.penalised(risks.mean(1), variance, self.warm_up)
