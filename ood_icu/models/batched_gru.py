"""Many GRUs at once, as batched products. They skip the states that `Gru`'s head never reads."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil, prod

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ood_icu.models.gru import Gru
from ood_icu.models.inputs import Inputs

#: Every parameter starts on a multiple of this many floats, for the CPU kernel's vectors.
ALIGNMENT = 32
DIRECTIONS = ("", "_reverse")


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: p for name, p in network.named_parameters() if p.requires_grad}


class WeightLayout:
    """One flat layout for GRUs that differ only in the sizes of their vocabularies.

    Each parameter is padded to the largest model's, and each gate to a `multiple` of units. Units
    with no weights stay at zero, and get no gradient. The matrices of the GRU and the head lie as
    (inputs, outputs), the way that products read them.
    """

    def __init__(self, networks: Sequence[Gru], multiple: int = 1) -> None:
        self.hidden = networks[0].hidden
        self.units = ceil(self.hidden / multiple) * multiple
        models = [trainable(network) for network in networks]
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name in models[0]:
            largest = map(max, zip(*(model[name].shape for model in models), strict=True))
            shape = tuple(
                length // self.hidden * self.units if _counts_units(name, axis) else length
                for axis, length in enumerate(largest)
            )
            self.shapes[name] = shape[::-1] if _is_transposed(name) else shape
            self.offsets[name] = self.size
            self.size += ceil(prod(shape) / ALIGNMENT) * ALIGNMENT

    def views(self, rows: Tensor) -> dict[str, Tensor]:
        """Each parameter, with shape (models, ...), from flat weights of shape (models, size)."""
        # One split, not a slice each: its gradient is a single concatenation.
        pieces = rows.split(torch.tensor([*self.offsets.values(), self.size]).diff().tolist(), 1)
        return {
            name: piece[:, : prod(shape)].reshape(len(rows), *shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    def positions(self, network: Gru) -> Tensor:
        """The place in a row of each of this network's weights, in the network's own order."""
        places = self.views(torch.arange(self.size, dtype=torch.int32)[None])
        parts = []
        for name, parameter in trainable(network).items():
            place = places[name][0].T if _is_transposed(name) else places[name][0]
            for axis, length in enumerate(parameter.shape):
                if _counts_units(name, axis):
                    gates = place.unflatten(axis, (-1, self.units))
                    place = gates.narrow(axis + 1, 0, self.hidden).flatten(axis, axis + 1)
                place = place.narrow(axis, 0, length)
            parts.append(place.flatten())
        return torch.cat(parts)


def _is_transposed(name: str) -> bool:
    return name.startswith(("gru.weight", "head.weight"))


def _counts_units(name: str, axis: int) -> bool:
    """Whether this axis of a parameter runs over the hidden units of each gate or direction."""
    if axis == 0:
        return name.startswith("gru.")
    return _is_transposed(name) and not name.startswith("gru.weight_ih_l0")


#: (K, hours, stays, 3H) input gates, (K, H, 3H) weights, (K, 3H) biases -> (K, hours, stays, H)
Recurrence = Callable[[Tensor, Tensor, Tensor], Tensor]


def torch_recurrence(gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The recurrence in plain autograd, which also has second derivatives."""
    hidden = weight.shape[1]
    state = gates.new_zeros(len(gates), gates.shape[2], hidden)
    states = []
    for hour in gates.unbind(1):
        inputs, input_new = hour.split([2 * hidden, hidden], -1)
        past, past_new = torch.baddbmm(bias[:, None], state, weight).split([2 * hidden, hidden], -1)
        reset, keep = torch.sigmoid(inputs + past).chunk(2, -1)
        state = torch.lerp(torch.tanh(torch.addcmul(input_new, reset, past_new)), state, keep)
        states.append(state)
    return torch.stack(states, 1)


def _look_up(tables: Tensor, codes: Tensor) -> Tensor:
    """Each model's embeddings of its codes.

    A lookup's gradient is added up on a GPU in no fixed order, so training takes a product instead.
    """
    if tables.requires_grad:
        return one_hot(codes, tables.shape[1]).to(tables.dtype) @ tables
    return tables.take_along_dim(codes[..., None], 1)


class BatchedGru:
    """The forward pass of K GRUs, each with a row of weights and a batch of its own."""

    def __init__(self, networks: Sequence[Gru], recurrence: Recurrence = torch_recurrence) -> None:
        self.layout = WeightLayout(networks)
        self.network = networks[0]
        self.recurrence = recurrence

    def __call__(self, weights: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The features that enter each model's head, and its logits."""
        parameters = self.layout.views(weights)
        below, per_stay = self._embed(parameters, inputs)
        for layer in range(self.network.layers):
            states = []
            for direction in DIRECTIONS:
                is_reverse = direction == "_reverse"
                weight, bias, past_weight, past_bias = (
                    parameters[f"gru.{kind}_l{layer}{direction}"]
                    for kind in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
                )
                offset = bias[:, None]
                if layer == 0:
                    weight, offset = self._fold(parameters, weight, offset, per_stay)
                hours = below
                if is_reverse:
                    # The head reads the last hour, which is the top reverse direction's first.
                    hours = below[:, -1:] if layer == self.network.layers - 1 else below.flip(1)
                gates = (hours.flatten(1, 2) @ weight).unflatten(1, hours.shape[1:3])
                output = self.recurrence(gates + offset[:, None], past_weight, past_bias)
                states.append(output.flip(1) if is_reverse else output)
            # Keep the hours that the reverse direction has computed.
            below = torch.cat([state[:, -states[1].shape[1] :] for state in states], -1)
        features = below[:, -1]
        head_bias = parameters["head.bias"][:, None]
        return features, torch.baddbmm(head_bias, features, parameters["head.weight"])

    def _embed(self, parameters: Mapping[str, Tensor], inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Hourly numbers and one-hot codes, (K, hours, stays, ...), and each stay's static row."""
        values = inputs.hourly_values
        hourly = [
            one_hot(codes, parameters[f"hourly.{i}.weight"].shape[1]).to(values.dtype)
            for i, codes in enumerate(inputs.hourly_codes.unbind(-1))
        ]
        static = [
            _look_up(parameters[f"static.{i}.weight"], codes)
            for i, codes in enumerate(inputs.static_codes.unbind(-1))
        ]
        return (
            torch.cat([part.transpose(1, 2) for part in (values, *hourly)], -1),
            torch.cat([inputs.static_values, *static], -1),
        )

    def _fold(
        self, parameters: Mapping[str, Tensor], weight: Tensor, bias: Tensor, per_stay: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Fold the hourly embeddings into the weights, and the static inputs into the bias."""
        shape = self.network.shape
        embedded = [self.network.embedding] * len(shape.hourly_levels)
        numbers, *tables, static = weight.split(
            [shape.hourly_numbers, *embedded, per_stay.shape[-1]], 1
        )
        folded = [parameters[f"hourly.{i}.weight"] @ table for i, table in enumerate(tables)]
        return torch.cat([numbers, *folded], 1), torch.baddbmm(bias, per_stay, static)
