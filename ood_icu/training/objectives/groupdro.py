"""Group distributionally robust optimisation (Sagawa, Koh, Hashimoto and Liang, 2020)."""

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


class GroupDRO(Objective):
    """Shifts weight, at the rate `strength`, to the environments whose risk has been highest."""

    def loss(self, step: Step) -> Tensor:
        _, log_odds = step.run()
        risks = step.risks(log_odds)
        # Only some environments are drawn, so each gains by its excess over the others drawn with
        # it. Its raw risk would reward it merely for being drawn.
        excess = (risks - risks.mean(1, keepdim=True)).detach()
        step.memory.scatter_add_(1, step.environments, step.strength[:, None] * excess)
        return (step.memory.gather(1, step.environments).softmax(1) * risks).sum(1)
