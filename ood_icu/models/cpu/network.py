"""The whole GRU on one gathered batch, forward and backward.

In the first layer, static inputs are projected once a stay, and each level of an hourly category
once a batch. An hour then costs a product over its numbers alone, and one added row a category.

Dropout is given as `noise`, the factor on each output that is read: a row for each hour and stay of
the lower layers, and for each stay of the top one. With no rows, nothing is dropped.
"""

from typing import Any

from numba import int64
from numpy.typing import NDArray

from ood_icu.models.cpu.compiler import MATRIX, WIDTH, helper, kernel, load, store
from ood_icu.models.cpu.matrices import (
    add,
    add_column_sums,
    add_dots,
    backward_in_time,
    clear,
    forward_in_time,
    matmul,
    repeat_row,
    transpose,
)
from ood_icu.models.cpu.memory import (
    INPUT_BIAS,
    INPUT_WEIGHT,
    PAST_BIAS,
    PAST_WEIGHT,
    GruPlan,
    ModelArrays,
    Workspace,
    matrix,
)
from ood_icu.models.inputs import CohortArrays


@helper
def _scaled(value: Any, model: ModelArrays, i: int) -> Any:
    """The model's `i`th number, clipped and scaled. A missing one is the mean."""
    mean, clipped = model.mean[i], min(max(value, model.low[i]), model.high[i])
    return (clipped - mean) / model.scale[i] if value == value else mean - mean


@kernel()
def gather(
    plan: GruPlan, model: ModelArrays, cohort: CohortArrays, rows: NDArray, work: Workspace
) -> None:
    """Scale and look up these stays as this model does."""
    stays, numbers = len(rows), work.values.shape[1]
    static_numbers = cohort.static_values.shape[1]
    lookup = model.lookup
    for stay in range(stays):
        row = rows[stay]
        for hour in range(plan.hours):
            source, target = cohort.hourly_values[row, hour], work.values[hour * stays + stay]
            for i in range(numbers):
                target[i] = _scaled(source[i], model, i)
        first_level = 0
        for i in range(len(plan.hourly)):
            for hour in range(plan.hours):
                level = lookup[cohort.hourly_codes[row, hour, i]]
                work.levels[hour * stays + stay, i] = first_level + level
            first_level += plan.hourly[i, 1]
        for i in range(static_numbers):
            value = cohort.static_values[row, i]
            work.per_stay[stay, i] = _scaled(value, model, numbers + i)
        for i in range(len(plan.static)):
            work.static_codes[stay, i] = code = lookup[cohort.static_codes[row, i]]
            table = matrix(model.weights, plan.static[i])
            for j in range(plan.embedding):
                work.per_stay[stay, static_numbers + i * plan.embedding + j] = table[code, j]


@helper
def _changes(levels: NDArray, row: int, later: int) -> bool:
    """Whether any category has another level in the `later` row."""
    changed = False
    for i in range(levels.shape[1]):
        changed |= levels[row, i] != levels[later, i]
    return changed


@kernel()
def project(
    plan: GruPlan, weights: NDArray, work: Workspace, direction: int, stays: int, hours: slice
) -> None:
    """Fill this direction's input gates for the rows `hours`."""
    weight = matrix(weights, plan.gru[0, direction, INPUT_WEIGHT])
    gates, levels = work.gates[0, direction, hours], work.levels[hours]
    offsets, folded = work.offsets[:stays], work.folded
    column = numbers = work.values.shape[1]
    level = 0
    for i in range(len(plan.hourly)):
        table = matrix(weights, plan.hourly[i])
        matmul(folded[level:], table, weight[column:], False)
        level, column = level + len(table), column + plan.embedding
    repeat_row(offsets, matrix(weights, plan.gru[0, direction, INPUT_BIAS]))
    matmul(offsets, work.per_stay[:stays], weight[column:], True)

    for row in range(len(gates)):
        if row >= stays and not _changes(levels, row - stays, row):
            for j in range(0, gates.shape[1], WIDTH):
                store(gates, row, j, load(gates, row - stays, j))
            continue
        for j in range(0, gates.shape[1], WIDTH):
            sums = load(offsets, row % stays, j)
            for i in range(levels.shape[1]):
                sums = sums + load(folded, levels[row, i], j)
            store(gates, row, j, sums)
    matmul(gates, work.values[hours], weight[:numbers], True)


@helper
def _sum_over_hours(
    d_offsets: NDArray, d_folded: NDArray, d_gates: NDArray, levels: NDArray, stays: int
) -> None:
    """Sum the gates' gradient by stay into `d_offsets`, and by hourly level into `d_folded`."""
    clear(d_offsets)
    clear(d_folded)
    # A level lasts for hours. Its gradient is the stay's running sum at its end, less at its start.
    for first in range(0, len(d_gates), stays):
        is_last = first + stays == len(d_gates)
        for stay in range(stays):
            row = first + stay
            for j in range(0, d_gates.shape[1], WIDTH):
                add(d_offsets, stay, j, load(d_gates, row, j))
            for i in range(levels.shape[1]):
                if is_last or levels[row, i] != levels[row + stays, i]:
                    for j in range(0, d_gates.shape[1], WIDTH):
                        running = load(d_offsets, stay, j)
                        add(d_folded, levels[row, i], j, running)
                        if not is_last:
                            add(d_folded, levels[row + stays, i], j, 0.0 - running)


@kernel()
def project_back(
    plan: GruPlan, weights: NDArray, work: Workspace, direction: int, stays: int, hours: slice
) -> None:
    """Add to `work.gradient` what follows from the gradient of this direction's input gates."""
    place = plan.gru[0, direction, INPUT_WEIGHT]
    weight, d_weight = matrix(weights, place), matrix(work.gradient, place)
    d_gates = work.gates[0, direction, hours]
    d_offsets, d_folded = work.offsets[:stays], work.folded
    _sum_over_hours(d_offsets, d_folded, d_gates, work.levels[hours], stays)
    matmul(d_weight, work.values[hours].T, d_gates, True)

    level, column = 0, work.values.shape[1]
    for i in range(len(plan.hourly)):
        table = matrix(weights, plan.hourly[i])
        d_levels = d_folded[level : level + len(table)]
        part = slice(column, column + plan.embedding)
        matmul(d_weight[part], table.T, d_levels, True)
        add_dots(matrix(work.gradient, plan.hourly[i]), d_levels, weight[part])
        level, column = level + len(table), column + plan.embedding

    add_column_sums(matrix(work.gradient, plan.gru[0, direction, INPUT_BIAS]), d_offsets)
    matmul(d_weight[column:], work.per_stay[:stays].T, d_offsets, True)
    column = len(weight) - len(plan.static) * plan.embedding
    for i in range(len(plan.static)):
        d_table = matrix(work.gradient, plan.static[i])
        part = slice(column, column + plan.embedding)
        for stay in range(stays):
            code = work.static_codes[stay, i]
            add_dots(d_table[code:], d_offsets[stay : stay + 1], weight[part])
        column += plan.embedding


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


@kernel(MATRIX, MATRIX, MATRIX, int64, int64)
def drop(out: NDArray, states: NDArray, noise: NDArray, first_hour: int, stays: int) -> None:
    """`out = states * noise`, from this hour on. `noise` has no padding, so this has no vectors."""
    hidden, units = noise.shape[1] // 2, states.shape[1] // 2
    first = (1 + first_hour) * stays
    for i in range(len(noise)):
        for direction in range(2):
            for j in range(hidden):
                unit = direction * units + j
                out[first + i, unit] = states[first + i, unit] * noise[i, direction * hidden + j]


@helper
def _drop_layer(
    plan: GruPlan, out: NDArray, states: NDArray, noise: NDArray, layer: int, stays: int
) -> None:
    rows = plan.hours * stays
    first_hour = plan.hours - 1 if layer == len(plan.gru) - 1 else 0
    drop(out[layer], states[layer], noise[layer * rows : (layer + 1) * rows], first_hour, stays)


@kernel()
def forward(plan: GruPlan, weights: NDArray, work: Workspace, stays: int, noise: NDArray) -> None:
    """Fill `work.logits`."""
    last_hour = plan.hours * stays
    outputs = work.dropped if len(noise) else work.states
    for layer in range(len(plan.gru)):
        states = work.states[layer]
        clear(states[:stays])
        clear(states[last_hour + stays : last_hour + 2 * stays])
        for direction in range(2):
            hours, before, after, columns = _spans(plan, layer, direction, stays)
            places, gates = plan.gru[layer, direction], work.gates[layer, direction, hours]
            if layer == 0:
                project(plan, weights, work, direction, stays, hours)
            else:
                repeat_row(gates, matrix(weights, places[INPUT_BIAS]))
                below = outputs[layer - 1, after]
                matmul(gates, below, matrix(weights, places[INPUT_WEIGHT]), True)
            forward_in_time(
                gates,
                work.past[layer, direction, hours],
                states[before, columns],
                states[after, columns],
                matrix(weights, places[PAST_WEIGHT]),
                matrix(weights, places[PAST_BIAS]),
                stays,
                direction == 1,
            )
        if len(noise):
            _drop_layer(plan, outputs, work.states, noise, layer, stays)

    features = outputs[len(plan.gru) - 1, last_hour:]
    head, bias = matrix(weights, plan.head[0]), matrix(weights, plan.head[1])
    for stay in range(stays):
        negative, positive = bias[0, 0], bias[0, 1]
        for j in range(len(head)):
            negative += features[stay, j] * head[j, 0]
            positive += features[stay, j] * head[j, 1]
        work.logits[stay, 0], work.logits[stay, 1] = negative, positive


@helper
def _head_back(
    plan: GruPlan, weights: NDArray, work: Workspace, outputs: NDArray, stays: int
) -> None:
    """Add the head's gradient to `work.gradient`, and fill that of the states that it reads."""
    top, last_hour = len(plan.gru) - 1, plan.hours * stays
    features, d_features = outputs[top, last_hour:], work.d_states[top, last_hour:]
    head, d_head = matrix(weights, plan.head[0]), matrix(work.gradient, plan.head[0])
    for stay in range(stays):
        for j in range(len(head)):
            d_features[stay, j] = work.d_features[stay, j]
        for i in range(2):
            d_logit = work.logits[stay, i]
            work.gradient[plan.head[1, 0] + i] += d_logit
            for j in range(len(head)):
                d_head[j, i] += features[stay, j] * d_logit
                d_features[stay, j] += head[j, i] * d_logit


@kernel()
def backward(plan: GruPlan, weights: NDArray, work: Workspace, stays: int, noise: NDArray) -> None:
    """Add to `work.gradient`, given the gradients in `work.logits` and `work.d_features`."""
    gradient = work.gradient
    outputs = work.dropped if len(noise) else work.states
    for layer in range(len(plan.gru)):
        clear(work.d_states[layer])
    _head_back(plan, weights, work, outputs, stays)
    for layer in range(len(plan.gru) - 1, -1, -1):
        states, d_states = work.states[layer], work.d_states[layer]
        if len(noise):
            _drop_layer(plan, work.d_states, work.d_states, noise, layer, stays)
        for direction in range(2):
            hours, before, after, columns = _spans(plan, layer, direction, stays)
            places = plan.gru[layer, direction]
            gates, past = work.gates[layer, direction, hours], work.past[layer, direction, hours]
            transposed = work.transposed[:, : plan.hidden]
            if len(gates) > stays:  # a single hour starts from zeros, whose gradient nothing reads
                transpose(transposed, matrix(weights, places[PAST_WEIGHT]))
            backward_in_time(
                gates,
                past,
                states[before, columns],
                d_states[before, columns],
                d_states[after, columns],
                transposed,
                stays,
                direction == 1,
            )
            matmul(matrix(gradient, places[PAST_WEIGHT]), states[before, columns].T, past, True)
            add_column_sums(matrix(gradient, places[PAST_BIAS]), past)
            if layer == 0:
                project_back(plan, weights, work, direction, stays, hours)
            else:
                below = outputs[layer - 1, after]
                matmul(matrix(gradient, places[INPUT_WEIGHT]), below.T, gates, True)
                add_column_sums(matrix(gradient, places[INPUT_BIAS]), gates)
                transpose(work.transposed, matrix(weights, places[INPUT_WEIGHT]))
                matmul(work.d_states[layer - 1, after], gates, work.transposed, True)
