"""A run of training steps for one model, and its scores, without returning to Python."""

import math
from typing import NamedTuple

from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import WIDTH, filled, fma, kernel, load, sqrt, store, total
from ood_icu.models.cpu.memory import GruPlan, ModelArrays, Workspace
from ood_icu.models.cpu.network import backward, forward, gather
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
    decay: float  # AdamW's, which shrinks the weights
    clip: float  # the largest norm of a gradient, or 0 for any


class Steps(NamedTuple):
    """The random draws for a run of steps. Only the last step may have fewer stays."""

    rows: NDArray  # their stays, one after another
    number: int
    batches: int  # in each step, of which each weighs the same
    noise: NDArray  # their dropout, one after another


@kernel()
def cross_entropy(logits: NDArray, labels: NDArray, rows: NDArray, class_weights: NDArray) -> float:
    """The batch's weighted mean loss. Leaves its gradient in `logits`."""
    loss = weight = 0.0
    for stay in range(len(rows)):
        weight += class_weights[labels[rows[stay]]]
    for stay in range(len(rows)):
        share = class_weights[labels[rows[stay]]] / weight
        sign = 1.0 - 2.0 * labels[rows[stay]]
        error = sign * (logits[stay, 1] - logits[stay, 0])
        loss += share * ((error + abs(error)) / 2 + math.log1p(math.exp(-abs(error))))
        slope = share * sign / (1.0 + math.exp(-error))
        logits[stay, 0], logits[stay, 1] = -slope, slope
    return loss


@kernel()
def mean_risk(
    labels: NDArray, rows: NDArray, batches: int, class_weights: NDArray, work: Workspace
) -> float:
    """ERM's loss: the mean over a step's batches. Leaves its gradient in `work.logits`."""
    size = len(rows) // batches
    mean = 0.0
    for i in range(batches):
        batch = slice(i * size, (i + 1) * size)
        mean += cross_entropy(work.logits[batch], labels, rows[batch], class_weights) / batches
    for stay in range(len(rows)):
        work.logits[stay, 0] /= batches
        work.logits[stay, 1] /= batches
    return mean


@kernel()
def clip_norm(gradient: NDArray, max_norm: float) -> None:
    """`torch.nn.utils.clip_grad_norm_`"""
    g = gradient.reshape((1, len(gradient)))
    squares = filled(0.0)
    for j in range(0, len(gradient), WIDTH):
        squares = fma(load(g, 0, j), load(g, 0, j), squares)
    factor = max_norm / (math.sqrt(total(squares)) + 1e-6)
    if factor < 1:
        for j in range(0, len(gradient), WIDTH):
            store(g, 0, j, load(g, 0, j) * factor)


@kernel()
def update(weights: NDArray, gradient: NDArray, adam: Adam) -> None:
    """One step of `torch.optim.Adam` or `AdamW`, after any clipping. Zeroes the gradient."""
    if adam.clip:
        clip_norm(gradient, adam.clip)
    adam.steps[0] += 1
    step_size = adam.rate / (1 - adam.beta1 ** float(adam.steps[0]))
    unbias = 1 / math.sqrt(1 - adam.beta2 ** float(adam.steps[0]))
    shrink = 1 - adam.rate * adam.decay
    row = 1, len(weights)
    w, g = weights.reshape(row), gradient.reshape(row)
    m, v = adam.exp_avg.reshape(row), adam.exp_avg_sq.reshape(row)
    for j in range(0, len(weights), WIDTH):
        weight = load(w, 0, j)
        slope = fma(weight, adam.l2, load(g, 0, j))
        exp_avg = fma(slope - load(m, 0, j), 1 - adam.beta1, load(m, 0, j))
        exp_avg_sq = fma(slope * slope, 1 - adam.beta2, load(v, 0, j) * adam.beta2)
        direction = exp_avg / fma(sqrt(exp_avg_sq), unbias, adam.epsilon)
        store(w, 0, j, fma(direction, -step_size, weight * shrink))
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
    steps: Steps,
    work: Workspace,
) -> float:
    """Take each of the steps under ERM, and return the sum of their losses."""
    size = len(work.logits)
    per_stay = len(steps.noise) // max(1, len(steps.rows))  # rows of noise
    losses = 0.0
    for i in range(steps.number):
        rows = steps.rows[i * size : (i + 1) * size]
        noise = steps.noise[i * size * per_stay : (i + 1) * size * per_stay]
        gather(plan, model, cohort, rows, work)
        forward(plan, model.weights, work, len(rows), noise)
        losses += mean_risk(labels, rows, steps.batches, class_weights, work)
        backward(plan, model.weights, work, len(rows), noise)
        update(model.weights, work.gradient, adam)
    return losses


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
        forward(plan, model.weights, work, len(batch), work.logits[:0])  # with no dropout
        for stay in range(len(batch)):
            out[first + stay] = work.logits[stay, 1] - work.logits[stay, 0]


@kernel()
def outputs(
    plan: GruPlan,
    model: ModelArrays,
    cohort: CohortArrays,
    rows: NDArray,
    noise: NDArray,
    work: Workspace,
    features: NDArray,
    logits: NDArray,
) -> None:
    """Fill `features`, which are what enters the head, and `logits`."""
    gather(plan, model, cohort, rows, work)
    forward(plan, model.weights, work, len(rows), noise)
    states = work.dropped if len(noise) else work.states
    last_hour = states[len(plan.gru) - 1, plan.hours * len(rows) :]
    for stay in range(len(rows)):
        logits[stay, 0], logits[stay, 1] = work.logits[stay, 0], work.logits[stay, 1]
        for j in range(features.shape[1]):
            features[stay, j] = last_hour[stay, j]


@kernel()
def gradient_of(
    plan: GruPlan,
    model: ModelArrays,
    cohort: CohortArrays,
    rows: NDArray,
    noise: NDArray,
    work: Workspace,
    d_features: NDArray,
    d_logits: NDArray,
    gradient: NDArray,
) -> None:
    """Fill the weights' `gradient`, from those of the `outputs`."""
    gather(plan, model, cohort, rows, work)
    forward(plan, model.weights, work, len(rows), noise)
    for stay in range(len(rows)):
        work.logits[stay, 0], work.logits[stay, 1] = d_logits[stay, 0], d_logits[stay, 1]
        for j in range(d_features.shape[1]):
            work.d_features[stay, j] = d_features[stay, j]
    backward(plan, model.weights, work, len(rows), noise)
    for j in range(len(gradient)):
        gradient[j], work.gradient[j] = work.gradient[j], 0
