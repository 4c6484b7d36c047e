"""Empirical risk minimisation."""

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


class ERM(Objective):
    def loss(self, step: Step) -> Tensor:
        _, log_odds = step.run()
        return step.risks(log_odds).mean(1)
