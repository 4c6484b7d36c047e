"""One model's learning rate in each epoch, from PyTorch's own scheduler."""

from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ood_icu.training.components import blaming, build
from ood_icu.training.job import Job
from ood_icu.training.model import Epoch


class Schedule:
    """It follows from the learning curve alone, so a checkpoint need not hold it."""

    def __init__(self, job: Job) -> None:
        self.optimizer, self.epochs = _RateOnly(float(job.model.learning_rate)), 0
        self.scheduler: Any = None
        if config := job.optimisation.scheduler:
            with blaming("the scheduler"):
                self.scheduler = build("scheduler", config, _partial_=True)(self.optimizer)

    def rate_after(self, curve: Sequence[Epoch]) -> float:
        for epoch in curve[self.epochs :]:
            self.optimizer.step()
            if isinstance(self.scheduler, ReduceLROnPlateau):
                self.scheduler.step(epoch.val_loss)
            elif self.scheduler:
                self.scheduler.step()
        self.epochs = len(curve)
        return float(self.optimizer.param_groups[0]["lr"])


class _RateOnly(Optimizer):
    """All that a scheduler reads. `Optimizer.__init__` would spend seconds importing a compiler."""

    def __init__(self, rate: float) -> None:
        self.param_groups = [{"lr": rate}]

    def step(self, closure: Any = None) -> Any:
        pass
