"""An objective of your own, with parameters: domain-adversarial training (Ganin et al., 2016)."""

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ood_icu.training.objectives.step import Objective, Step


class DANN(nn.Module, Objective):
    """An adversary learns to name each stay's hospital from its features. The network resists."""

    def __init__(self, hidden: int, most_sites: int) -> None:
        super().__init__()
        self.adversary = nn.Sequential(
            nn.LazyLinear(hidden), nn.ReLU(), nn.Linear(hidden, most_sites)
        )

    def loss(self, step: Step) -> Tensor:
        features, log_odds = step.run()
        # The same values, through which the gradient flows back reversed and times the strength.
        reversal = -step.strength[:, None, None, None]
        opposed = features.detach() + reversal * (features - features.detach())
        guesses = self.adversary(opposed).movedim(-1, 1)
        sites = step.environments[:, :, None].expand_as(step.labels)
        confusion = cross_entropy(guesses, sites, reduction="none").mean((1, 2))
        return step.risks(log_odds).mean(1) + confusion
