"""Each objective against its published formula, written out for one stock network."""

from itertools import combinations

import pytest
import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from ood_icu.models.batched_gru import BatchedGru
from ood_icu.models.gru import Gru
from ood_icu.models.inputs import Inputs, Shape
from ood_icu.training.objectives.coral import CORAL
from ood_icu.training.objectives.erm import ERM
from ood_icu.training.objectives.groupdro import GroupDRO
from ood_icu.training.objectives.irm import IRM
from ood_icu.training.objectives.mldg import MLDG
from ood_icu.training.objectives.step import Step
from ood_icu.training.objectives.vrex import VREx

torch.manual_seed(0)
NETWORK = Gru(Shape(3, 2, (3,), 1, (4,)), layers=1, hidden=4, embedding=2).double()
BATCHES = [
    Inputs(
        torch.randn(4, 3, 2).double(),
        torch.randint(3, (4, 3, 1)),
        torch.randn(4, 1).double() + environment,
        torch.randint(4, (4, 1)),
    )
    for environment in range(3)
]
LABELS = torch.tensor([[0, 0, 0, 1], [1, 1, 0, 1], [0, 1, 0, 0]])
DRAWN = [4, 0, 2]


def ours(objective, strength, memory=None, number=0):
    form = BatchedGru([NETWORK])
    places = form.layout.positions(NETWORK)
    weights = torch.zeros(1, form.layout.size).double()
    weights[0, places] = parameters_to_vector(NETWORK.parameters()).detach()
    step = Step(
        form,
        weights.requires_grad_(),
        Inputs(*(torch.cat(parts)[None] for parts in zip(*BATCHES, strict=True))),
        LABELS[None],
        stay_weights=torch.ones(1, 3, 4),
        environments=torch.tensor([DRAWN]),
        strength=torch.tensor([strength]).double(),
        number=torch.tensor([number]),
        memory=torch.zeros(1, 5).double() if memory is None else memory,
    )
    (loss,) = objective.loss(step)
    return loss.detach(), torch.autograd.grad(loss, weights)[0][0, places]


def theirs(loss):
    return loss.detach(), parameters_to_vector(
        torch.autograd.grad(loss, list(NETWORK.parameters()))
    )


def risks(scale=1):
    return torch.stack(
        [cross_entropy(scale * NETWORK(x), y) for x, y in zip(BATCHES, LABELS, strict=True)]
    )


def irm(strength):
    scale = torch.ones(()).double().requires_grad_()
    slopes = [torch.autograd.grad(risk, scale, create_graph=True)[0] for risk in risks(scale)]
    return risks().mean() + strength * sum(slope**2 for slope in slopes) / 3


def vrex(strength):
    return risks().mean() + strength * sum((risk - risks().mean()) ** 2 for risk in risks()) / 3


def groupdro(strength):
    weights = torch.exp(strength * risks().detach())
    return weights @ risks() / weights.sum()


def coral(strength):
    gaps = [
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in combinations(map(NETWORK.encode, BATCHES), 2)
    ]
    return risks().mean() + strength * sum(gaps) / 3


def mldg(strength):
    named = dict(NETWORK.named_parameters())
    slopes = torch.autograd.grad(risks()[:2].mean(), list(named.values()), create_graph=True)
    moved = {name: named[name] - strength * g for name, g in zip(named, slopes, strict=True)}
    exam = cross_entropy(functional_call(NETWORK, moved, (BATCHES[2],)), LABELS[2])
    return (risks()[:2].sum() + exam) / 3


CASES = [
    (IRM(0, 0), irm),
    (VREx(0, 0), vrex),
    (GroupDRO(), groupdro),
    (CORAL(), coral),
    (MLDG(), mldg),
]


@pytest.mark.parametrize(("objective", "formula"), CASES)
def test_value_and_gradient(objective, formula):
    torch.testing.assert_close(ours(objective, 0.7), theirs(formula(0.7)))
    assert not torch.allclose(ours(objective, 0.7)[1], ours(ERM(), 0)[1])


@pytest.mark.parametrize(
    "objective", [IRM(0, 0.99), VREx(0, 0.99), GroupDRO(), CORAL(), MLDG(), ERM()]
)
def test_at_strength_zero_each_is_erm(objective):
    torch.testing.assert_close(ours(objective, 0), theirs(risks().mean()))


@pytest.mark.parametrize(("kind", "formula"), [(IRM, irm), (VREx, vrex)])
def test_the_penalty_waits_for_its_warm_up_and_its_running_mean_settles(kind, formula):
    torch.testing.assert_close(ours(kind(10, 0), 5, number=9), ours(ERM(), 0))
    memory = torch.zeros(1, 5).double()
    first, *_, last = (ours(kind(10, 0.5), 5, memory, number=10) for _ in range(30))
    torch.testing.assert_close(first[1], theirs(formula(2.5))[1])
    torch.testing.assert_close(last, theirs(formula(5)))


def test_groupdro_remembers_only_the_environments_drawn():
    memory = torch.zeros(1, 5).double()
    ours(GroupDRO(), 0.7, memory)
    torch.testing.assert_close(ours(GroupDRO(), 0.7, memory), theirs(groupdro(1.4)))
    assert memory[0, [1, 3]].tolist() == [0, 0]
