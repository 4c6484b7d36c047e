"""Invariant risk minimisation (IRMv1; Arjovsky, Bottou, Gulrajani and Lopez-Paz, 2019)."""

from dataclasses import dataclass

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


@dataclass(frozen=True)
class IRM(Objective):
    """Penalises any environment whose risk would fall if the log odds were scaled."""

    warm_up: int
    smoothing: float

    def loss(self, step: Step) -> Tensor:
        _, log_odds = step.run()
        slopes = (log_odds.sigmoid() - step.labels) * log_odds  # d(loss) / d(scale), at scale 1
        penalty = step.mean_square(step.batch_means(slopes), self.smoothing)
        return step.penalised(step.risks(log_odds).mean(1), penalty, self.warm_up)
