"""Deep CORAL (Sun and Saenko, 2016), between every pair of training environments."""

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


class CORAL(Objective):
    """Penalises differences between environments in their features' means and covariances."""

    def loss(self, step: Step) -> Tensor:
        features, log_odds = step.run()
        means = features.mean(2)
        centred = features - means[:, :, None]
        covariances = (centred.mT @ centred).flatten(2) / max(1, features.shape[2] - 1)
        # The mean squared difference over all pairs is twice the sample variance.
        gap = 2 * (means.var(1).mean(-1) + covariances.var(1).mean(-1))
        return step.penalised(step.risks(log_odds).mean(1), gap)
