"""A run of training steps for one member, and its scores, without returning to Python."""

import math
from typing import NamedTuple

from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import kernel
from ood_icu.models.cpu.first_layer import gather
from ood_icu.models.cpu.memory import Member, Plan, Workspace
from ood_icu.models.cpu.network import backward, forward
from ood_icu.models.cpu.vector import WIDTH, filled, fma, load, sqrt, store
from ood_icu.models.inputs import Arrays


class Adam(NamedTuple):
    """One member's moments, and its count of steps as an array of one."""

    first: NDArray
    second: NDArray
    steps: NDArray
    rate: float
    beta1: float
    beta2: float
    epsilon: float


@kernel()
def cross_entropy(logits: NDArray, labels: NDArray, rows: NDArray) -> float:
    """The batch's mean loss. Leaves its gradient in `logits`."""
    loss = 0.0
    for stay in range(len(rows)):
        sign = 1.0 - 2.0 * labels[rows[stay]]
        error = sign * (logits[stay, 1] - logits[stay, 0])
        loss += (error + abs(error)) / 2 + math.log1p(math.exp(-abs(error)))
        slope = sign / (1.0 + math.exp(-error)) / len(rows)
        logits[stay, 0], logits[stay, 1] = -slope, slope
    return loss / len(rows)


@kernel()
def update(weights: NDArray, gradient: NDArray, adam: Adam) -> None:
    """One step of `torch.optim.Adam`. Leaves the gradient at zero."""
    adam.steps[0] += 1
    step_size = adam.rate / (1 - adam.beta1 ** float(adam.steps[0]))
    unbias = 1 / math.sqrt(1 - adam.beta2 ** float(adam.steps[0]))
    row = (1, len(weights))
    w, g = weights.reshape(row), gradient.reshape(row)
    m, v = adam.first.reshape(row), adam.second.reshape(row)
    for j in range(0, len(weights), WIDTH):
        slope = load(g, 0, j)
        first = fma(slope - load(m, 0, j), 1 - adam.beta1, load(m, 0, j))
        second = fma(slope * slope, 1 - adam.beta2, load(v, 0, j) * adam.beta2)
        direction = first / fma(sqrt(second), unbias, adam.epsilon)
        store(w, 0, j, fma(direction, -step_size, load(w, 0, j)))
        store(m, 0, j, first)
        store(v, 0, j, second)
        store(g, 0, j, filled(0.0))


@kernel()
def train(
    plan: Plan,
    member: Member,
    adam: Adam,
    cohort: Arrays,
    labels: NDArray,
    rows: NDArray,
    work: Workspace,
) -> float:
    """Take a step on each batch of `rows`, and return the sum of their losses."""
    loss, size = 0.0, len(work.logits)
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        gather(plan, member, cohort, batch, work)
        forward(plan, member.weights, work, len(batch))
        loss += cross_entropy(work.logits, labels, batch)
        backward(plan, member.weights, work, len(batch))
        update(member.weights, work.gradient, adam)
    return loss


@kernel()
def score(
    plan: Plan, member: Member, cohort: Arrays, rows: NDArray, work: Workspace, out: NDArray
) -> None:
    """Fill `out` with each row's log odds."""
    size = len(work.logits)
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        gather(plan, member, cohort, batch, work)
        forward(plan, member.weights, work, len(batch))
        for stay in range(len(batch)):
            out[first + stay] = work.logits[stay, 1] - work.logits[stay, 0]
