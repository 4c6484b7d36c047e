"""A run of training steps for one model, and its scores, without returning to Python."""

import math
from typing import NamedTuple

from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import kernel
from ood_icu.models.cpu.memory import GruPlan, ModelArrays, Workspace
from ood_icu.models.cpu.network import backward, forward, gather
from ood_icu.models.cpu.vector import WIDTH, filled, fma, load, sqrt, store
from ood_icu.models.inputs import CohortArrays


class Adam(NamedTuple):
    """One model's moments, and its count of steps as an array of one."""

    exp_avg: NDArray
    exp_avg_sq: NDArray
    steps: NDArray
    rate: float
    beta1: float
    beta2: float
    epsilon: float
    l2: float  # Adam's weight decay, which joins the gradient
    shrink: float  # AdamW's, as the factor that each step leaves of a weight


@kernel()
def cross_entropy(logits: NDArray, labels: NDArray, rows: NDArray, class_weights: NDArray) -> float:
    """The batch's weighted mean loss. Leaves its gradient in `logits`."""
    loss = total = 0.0
    for stay in range(len(rows)):
        total += class_weights[labels[rows[stay]]]
    for stay in range(len(rows)):
        share = class_weights[labels[rows[stay]]] / total
        sign = 1.0 - 2.0 * labels[rows[stay]]
        error = sign * (logits[stay, 1] - logits[stay, 0])
        loss += share * ((error + abs(error)) / 2 + math.log1p(math.exp(-abs(error))))
        slope = share * sign / (1.0 + math.exp(-error))
        logits[stay, 0], logits[stay, 1] = -slope, slope
    return loss


@kernel()
def update(weights: NDArray, gradient: NDArray, adam: Adam) -> None:
    """One step of `torch.optim.Adam` or `AdamW`. Leaves the gradient at zero."""
    adam.steps[0] += 1
    step_size = adam.rate / (1 - adam.beta1 ** float(adam.steps[0]))
    unbias = 1 / math.sqrt(1 - adam.beta2 ** float(adam.steps[0]))
    row = (1, len(weights))
    w, g = weights.reshape(row), gradient.reshape(row)
    m, v = adam.exp_avg.reshape(row), adam.exp_avg_sq.reshape(row)
    for j in range(0, len(weights), WIDTH):
        weight = load(w, 0, j)
        slope = fma(weight, adam.l2, load(g, 0, j))
        exp_avg = fma(slope - load(m, 0, j), 1 - adam.beta1, load(m, 0, j))
        exp_avg_sq = fma(slope * slope, 1 - adam.beta2, load(v, 0, j) * adam.beta2)
        direction = exp_avg / fma(sqrt(exp_avg_sq), unbias, adam.epsilon)
        store(w, 0, j, fma(direction, -step_size, weight * adam.shrink))
        store(m, 0, j, exp_avg)
        store(v, 0, j, exp_avg_sq)
        store(g, 0, j, filled(0.0))


@kernel()
def train(
    plan: GruPlan,
    model: ModelArrays,
    adam: Adam,
    cohort: CohortArrays,
    labels: NDArray,
    class_weights: NDArray,
    rows: NDArray,
    work: Workspace,
) -> float:
    """Take a step on each batch of `rows`, and return the sum of their losses."""
    loss, size = 0.0, len(work.logits)
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        gather(plan, model, cohort, batch, work)
        forward(plan, model.weights, work, len(batch))
        loss += cross_entropy(work.logits, labels, batch, class_weights)
        backward(plan, model.weights, work, len(batch))
        update(model.weights, work.gradient, adam)
    return loss


@kernel()
def score(
    plan: GruPlan,
    model: ModelArrays,
    cohort: CohortArrays,
    rows: NDArray,
    work: Workspace,
    out: NDArray,
) -> None:
    """Fill `out` with each row's log odds."""
    size = len(work.logits)
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        gather(plan, model, cohort, batch, work)
        forward(plan, model.weights, work, len(batch))
        for stay in range(len(batch)):
            out[first + stay] = work.logits[stay, 1] - work.logits[stay, 0]
