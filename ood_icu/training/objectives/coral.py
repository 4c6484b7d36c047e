"""Deep CORAL (Sun and Saenko, 2016), between every pair of training environments."""

from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


class CORAL(Objective):
    """Penalises differences between environments in their features' means and covariances."""

    def loss(self, step: Step) -> Tensor:
        features, log_odds = step.run()
        means = features.mean(2)
        centred = features - means[:, :, None]
        # The mean squared difference over all pairs is twice the sample variance.
        gap = 2 * (means.var(1).mean(-1) + _variance_of_covariances(centred))
        return step.penalised(step.risks(log_odds).mean(1), gap)


def _variance_of_covariances(centred: Tensor) -> Tensor:
    """How much an entry of the covariance matrix varies between batches, on average: (K,).

    No batch's own matrix is formed. It has the same sum of squares as the matrix of the products
    of the batch's stays, which is far smaller.
    """
    _, batches, stays, width = centred.shape
    squares = (centred @ centred.mT).square().sum((1, 2, 3))
    pooled = centred.flatten(1, 2)
    squares_of_total = (pooled.mT @ pooled).square().sum((1, 2))
    variance = (squares - squares_of_total / batches) / (batches - 1)
    return variance / (width * max(1, stays - 1)) ** 2
