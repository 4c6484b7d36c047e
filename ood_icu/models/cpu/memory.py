"""What the kernels are handed: where a model's weights lie, the cohort, and room to work in."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from ood_icu.models.batched_gru import DIRECTIONS, WeightLayout
from ood_icu.models.cpu.compiler import MATRIX, intrinsic
from ood_icu.models.gru import Gru

INPUT_WEIGHT, PAST_WEIGHT, INPUT_BIAS, PAST_BIAS = range(4)
CACHE_LINE = 16  # floats


class GruPlan(NamedTuple):
    """A GRU's sizes, and each parameter's place in a row of weights as (offset, rows, columns)."""

    hours: int
    hidden: int  # padded to whole vectors
    embedding: int
    gru: NDArray  # (layers, directions, 4 kinds, 3)
    hourly: NDArray  # (categories, 3)
    static: NDArray  # (categories, 3)
    head: NDArray  # (weight and bias, 3)


class ModelArrays(NamedTuple):
    """One model's weights, scaler (hourly numbers, then static) and vocabulary."""

    weights: NDArray
    mean: NDArray
    scale: NDArray
    low: NDArray
    high: NDArray
    lookup: NDArray


class Workspace(NamedTuple):
    """One thread's arrays for a step. Hourly ones have a row per hour and stay, hour by hour."""

    values: NDArray
    levels: NDArray  # each hourly code, as a row of `folded`
    per_stay: NDArray  # static numbers and embeddings
    static_codes: NDArray
    offsets: NDArray  # what the static inputs and the bias add to each stay's gates
    folded: NDArray  # what each level of each hourly category adds to the gates
    gates: NDArray  # the gates' input terms, then their values, then their gradients
    past: NDArray  # the gates' state terms, then their gradients
    states: NDArray  # both directions side by side, with an hour of zeros at either end
    d_states: NDArray
    dropped: NDArray  # the states after dropout
    transposed: NDArray  # room for one transposed matrix of weights
    logits: NDArray
    d_features: NDArray  # an objective's gradient for what enters the head, which ERM leaves at 0
    gradient: NDArray


@intrinsic
def matrix(_: Any, row: Any, place: Any) -> Any:
    """The parameter at `place` in a row of weights or gradients: a `reshape` without its checks."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flat, where = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        offset, rows, columns = (
            builder.load(cgutils.gep(builder, where.data, i)) for i in range(3)
        )
        view = context.make_array(MATRIX)(context, builder)
        strides = [builder.mul(columns, flat.itemsize), flat.itemsize]
        data = builder.gep(flat.data, [offset])
        populate_array(view, data, [rows, columns], strides, flat.itemsize, None)
        return view._getvalue()

    return MATRIX(row, place), generate


def make_plan(network: Gru, layout: WeightLayout) -> GruPlan:
    def places(names: list[str]) -> NDArray:
        """A row of (offset, rows, columns) for each parameter. A vector is one row."""
        table = [(layout.offsets[name], *(1, *layout.shapes[name])[-2:]) for name in names]
        return np.array(table, np.int64).reshape(-1, 3)

    recurrent = [
        f"gru.{kind}_l{layer}{direction}"
        for layer in range(network.layers)
        for direction in DIRECTIONS
        for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    ]
    return GruPlan(
        network.shape.hours,
        layout.units,
        network.embedding,
        places(recurrent).reshape(network.layers, 2, 4, 3),
        places([f"hourly.{i}.weight" for i in range(len(network.hourly))]),
        places([f"static.{i}.weight" for i in range(len(network.static))]),
        places(["head.weight", "head.bias"]),
    )


def make_workspace(network: Gru, layout: WeightLayout, size: int, batches: int = 1) -> Workspace:
    """A workspace for steps that each take this many batches of `size` stays."""

    def zeros(*shape: int) -> NDArray:
        return torch.zeros(shape).numpy()  # torch aligns to cache lines, and NumPy does not

    def staggered(*shape: int) -> NDArray:
        """Zeros with padded rows. Rows a power of two apart would evict each other from cache."""
        return zeros(*shape[:-1], shape[-1] + CACHE_LINE)[..., : shape[-1]]

    shape, layers, hidden = network.shape, network.layers, layout.units
    hourly, static = len(network.hourly), len(network.static)
    levels = sum(layout.shapes[f"hourly.{i}.weight"][0] for i in range(hourly))
    stays = size * batches
    rows = shape.hours * stays
    return Workspace(
        values=zeros(rows, shape.hourly_numbers),
        levels=np.zeros((rows, hourly), np.uint32),
        per_stay=zeros(stays, shape.static_numbers + static * network.embedding),
        static_codes=np.zeros((stays, static), np.int64),
        offsets=zeros(stays, 3 * hidden),
        folded=zeros(levels, 3 * hidden),
        gates=staggered(layers, 2, rows, 3 * hidden),
        past=staggered(layers, 2, rows, 3 * hidden),
        states=staggered(layers, rows + 2 * stays, 2 * hidden),
        d_states=staggered(layers, rows + 2 * stays, 2 * hidden),
        dropped=staggered(layers, rows + 2 * stays, 2 * hidden),
        transposed=staggered(3 * hidden, 2 * hidden),
        logits=zeros(stays, 2),
        d_features=zeros(stays, 2 * hidden),
        gradient=zeros(layout.size),
    )
