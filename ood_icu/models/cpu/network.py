"""The whole GRU on one gathered batch, forward and backward."""

from typing import Any

from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import helper, kernel
from ood_icu.models.cpu.first_layer import project, project_back
from ood_icu.models.cpu.matrices import add_column_sums, clear, matmul, repeat_row, transpose
from ood_icu.models.cpu.memory import (
    INPUT_BIAS,
    INPUT_WEIGHT,
    PAST_BIAS,
    PAST_WEIGHT,
    GruPlan,
    Workspace,
    matrix,
)
from ood_icu.models.cpu.recurrence import backward_in_time, forward_in_time


@helper
def _spans(plan: GruPlan, layer: int, direction: int, stays: int) -> Any:
    """The rows that a direction works on, their states before and after, and its state columns."""
    end = plan.hours * stays
    # The head reads the last hour, which is the top reverse direction's first.
    start = end - stays if direction == 1 and layer == len(plan.gru) - 1 else 0
    shift = 2 * stays * direction
    return (
        slice(start, end),
        slice(start + shift, end + shift),
        slice(start + stays, end + stays),
        slice(direction * plan.hidden, (direction + 1) * plan.hidden),
    )


@kernel()
def forward(plan: GruPlan, weights: NDArray, work: Workspace, stays: int) -> None:
    """Fill `work.logits`."""
    last_hour = plan.hours * stays
    for layer in range(len(plan.gru)):
        states = work.states[layer]
        clear(states[:stays])
        clear(states[last_hour + stays : last_hour + 2 * stays])
        for direction in range(2):
            hours, before, after, own = _spans(plan, layer, direction, stays)
            places, gates = plan.gru[layer, direction], work.gates[layer, direction, hours]
            if layer == 0:
                project(plan, weights, work, direction, stays, hours)
            else:
                repeat_row(gates, matrix(weights, places[INPUT_BIAS]))
                below = work.states[layer - 1, after]
                matmul(gates, below, matrix(weights, places[INPUT_WEIGHT]), True)
            forward_in_time(
                gates,
                work.past[layer, direction, hours],
                states[before, own],
                states[after, own],
                matrix(weights, places[PAST_WEIGHT]),
                matrix(weights, places[PAST_BIAS]),
                stays,
                direction == 1,
            )

    features = work.states[len(plan.gru) - 1, last_hour:]
    head, bias = matrix(weights, plan.head[0]), matrix(weights, plan.head[1])
    for stay in range(stays):
        negative, positive = bias[0, 0], bias[0, 1]
        for j in range(len(head)):
            negative += features[stay, j] * head[j, 0]
            positive += features[stay, j] * head[j, 1]
        work.logits[stay, 0], work.logits[stay, 1] = negative, positive


@kernel()
def backward(plan: GruPlan, weights: NDArray, work: Workspace, stays: int) -> None:
    """Add to `work.gradient`, given the logits' gradient in `work.logits`."""
    gradient, top, last_hour = work.gradient, len(plan.gru) - 1, plan.hours * stays
    for layer in range(top + 1):
        clear(work.d_states[layer])
    features, d_features = work.states[top, last_hour:], work.d_states[top, last_hour:]
    head, d_head = matrix(weights, plan.head[0]), matrix(gradient, plan.head[0])
    for stay in range(stays):
        for i in range(2):
            d_logit = work.logits[stay, i]
            gradient[plan.head[1, 0] + i] += d_logit
            for j in range(len(head)):
                d_head[j, i] += features[stay, j] * d_logit
                d_features[stay, j] += head[j, i] * d_logit

    for layer in range(top, -1, -1):
        states, d_states = work.states[layer], work.d_states[layer]
        for direction in range(2):
            hours, before, after, own = _spans(plan, layer, direction, stays)
            places = plan.gru[layer, direction]
            gates, past = work.gates[layer, direction, hours], work.past[layer, direction, hours]
            transposed = work.transposed[:, : plan.hidden]
            if len(gates) > stays:  # a single hour starts from zeros, whose gradient nothing reads
                transpose(transposed, matrix(weights, places[PAST_WEIGHT]))
            backward_in_time(
                gates,
                past,
                states[before, own],
                d_states[before, own],
                d_states[after, own],
                transposed,
                stays,
                direction == 1,
            )
            matmul(matrix(gradient, places[PAST_WEIGHT]), states[before, own].T, past, True)
            add_column_sums(matrix(gradient, places[PAST_BIAS]), past)
            if layer == 0:
                project_back(plan, weights, work, direction, stays, hours)
            else:
                below = work.states[layer - 1, after]
                matmul(matrix(gradient, places[INPUT_WEIGHT]), below.T, gates, True)
                add_column_sums(matrix(gradient, places[INPUT_BIAS]), gates)
                transpose(work.transposed, matrix(weights, places[INPUT_WEIGHT]))
                matmul(work.d_states[layer - 1, after], gates, work.transposed, True)
