"""Meta-learning for domain generalisation (Li, Yang, Song and Hospedales, 2018)."""

import torch
from torch import Tensor

from ood_icu.training.objectives.step import Objective, Step


class MLDG(Objective):
    """Judges the last environment drawn after a trial step, of size `strength`, on the others.

    Every environment weighs the same, so that a trial step of 0 leaves ERM.
    """

    needs_second_derivatives = True

    def loss(self, step: Step) -> Tensor:
        # cuDNN's recurrent layers, in a user's network, have no second derivatives.
        with torch.backends.cudnn.flags(enabled=False):
            meta_train, meta_test = step.batches(slice(-1)), step.batches(slice(-1, None))
            risks = meta_train.risks(meta_train.run()[1])
            (gradient,) = torch.autograd.grad(risks.mean(1).sum(), step.weights, create_graph=True)
            _, log_odds = meta_test.run(step.weights - step.strength[:, None] * gradient)
        return torch.cat([risks, meta_test.risks(log_odds)], 1).mean(1)
