"""`nn.GRU` on the compiled recurrence, against `nn.GRU` itself."""

from copy import deepcopy
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from ood_icu.config import TrainerSettings
from ood_icu.models.cpu import gru_layer
from ood_icu.training.networks import compile_gru_layers


def both(stock, compute):
    """Holds what `compute` makes of the compiled layer to stock's. Says if the kernel ran."""
    ours = deepcopy(stock)
    compile_gru_layers(nn.Sequential(ours), TrainerSettings(accelerator="cpu"))
    with patch.object(gru_layer, "compiled_recurrence", wraps=gru_layer.compiled_recurrence) as run:
        results = []
        for layer in ours, stock:
            torch.manual_seed(1)
            results.append(compute(layer))
    torch.testing.assert_close(*results, rtol=1e-4, atol=2e-5)
    return run.called


def loss_of(outputs):
    return sum((output * torch.randn(output.shape)).sum() for output in outputs)


@given(
    hidden=st.sampled_from([1, 7, 32, 50]),
    layers=st.integers(1, 3),
    size=st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(3)),
    options=st.fixed_dictionaries({"bidirectional": st.booleans(), "batch_first": st.booleans()}),
    dropout=st.sampled_from([0, 0.4]),
)
def test_outputs_dropout_and_gradients(hidden, layers, size, options, dropout):
    def compute(layer):
        inputs = torch.randn(size, requires_grad=True)
        outputs = layer(inputs)
        return outputs, torch.autograd.grad(loss_of(outputs), [inputs, *layer.parameters()])

    torch.manual_seed(0)
    assert both(nn.GRU(3, hidden, layers, dropout=dropout * (layers > 1), **options), compute)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_second_backward_pass_and_second_derivatives(create_graph):
    def compute(layer):
        inputs = torch.randn(5, 2, 3, requires_grad=True)
        loss = loss_of(layer(inputs, torch.zeros(2, 2, 32)))
        (slope,) = torch.autograd.grad(loss, inputs, retain_graph=True, create_graph=create_graph)
        return torch.autograd.grad(loss + slope.square().sum(), list(layer.parameters()))

    assert both(nn.GRU(3, 32, 2), compute)


def test_outputs_may_be_changed_in_place():
    def compute(layer):
        outputs = [output.relu_() for output in layer(torch.randn(5, 2, 3))]
        return torch.autograd.grad(loss_of(outputs), list(layer.parameters()))

    assert both(nn.GRU(3, 32), compute)


class Subclass(nn.GRU):
    pass


HOURS = torch.linspace(-1, 1, 30).view(5, 2, 3)


@pytest.mark.parametrize(
    ("layer", "compute"),
    [
        (nn.GRU(3, 4, bias=False), lambda layer: layer(HOURS)),
        (Subclass(3, 4), lambda layer: layer(HOURS)),
        (nn.GRU(3, 4).eval(), lambda layer: layer(HOURS)),
        (nn.GRU(3, 4).double(), lambda layer: layer(HOURS.double())),
        (nn.GRU(3, 4), lambda layer: layer(HOURS[0])),
        (nn.GRU(3, 4), lambda layer: layer(HOURS, torch.ones(1, 2, 4))),
        (nn.GRU(3, 4), lambda layer: layer(HOURS, torch.zeros(1, 2, 4, requires_grad=True))),
        (nn.GRU(3, 4), lambda layer: layer(pack_padded_sequence(HOURS, [5, 3]))[1]),
        (nn.GRU(3, 4), torch.autocast("cpu")(lambda layer: layer(HOURS))),
    ],
)
def test_what_the_kernel_does_not_compute_is_left_to_pytorch(layer, compute):
    assert not both(layer, compute)
