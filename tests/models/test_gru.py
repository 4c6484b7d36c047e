"""Every fast form of the GRU against `torch.nn.GRU`."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from ood_icu.config.model import GRU, LARGE, SMALL, ModelSpec
from ood_icu.models.batched_gru import BatchedGru, WeightLayout, torch_recurrence
from ood_icu.models.cpu import memory, network, steps
from ood_icu.models.cpu.compiler import WIDTH
from ood_icu.models.cpu.gru_layer import compiled_recurrence
from ood_icu.models.gru import Gru
from ood_icu.models.inputs import CohortArrays, Inputs, Shape

PAPER = Shape(48, 10, (14, 5, 7, 6), 3, (376, 3))
SHAPES = [PAPER, Shape(25, 7, (), 0, (4,)), Shape(1, 0, (3,), 2, ())]
ODD = ModelSpec("odd", GRU, {"layers": 2, "hidden": 37, "embedding": 3})
NO_DROPOUT = np.empty((0, 0), "f4")


def batch(shape, stays):
    def codes(levels, *size):
        return (torch.rand(*size, len(levels)) * torch.tensor(levels)).long()

    return Inputs(
        torch.randn(stays, shape.hours, shape.hourly_numbers),
        codes(shape.hourly_levels, stays, shape.hours),
        torch.randn(stays, shape.static_numbers),
        codes(shape.static_levels, stays),
    )


def stock(gru, inputs, labels):
    logits = gru(inputs)
    gradients = torch.autograd.grad(cross_entropy(logits, labels), list(gru.parameters()))
    return logits.detach(), parameters_to_vector(gradients)


def packed(layout, networks):
    weights = torch.zeros(len(networks), layout.size)
    for row, gru in zip(weights, networks, strict=True):
        row[layout.positions(gru)] = parameters_to_vector(gru.parameters()).detach()
    return weights


def close(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours).cpu(), theirs, rtol=1e-4, atol=2e-6)


def check_batched(networks, recurrence, stays, device="cpu"):
    batches = [batch(gru.shape, stays) for gru in networks]
    labels = torch.randint(2, (len(networks), stays))
    form = BatchedGru(networks, recurrence)
    weights = packed(form.layout, networks).to(device).requires_grad_()
    _, logits = form(
        weights, Inputs(*(torch.stack(p).to(device) for p in zip(*batches, strict=True)))
    )
    sum(map(cross_entropy, logits, labels.to(device))).backward()
    for k, gru in enumerate(networks):
        expected_logits, expected_gradient = stock(gru, batches[k], labels[k])
        close(logits[k].detach(), expected_logits)
        close(weights.grad[k].cpu()[form.layout.positions(gru)], expected_gradient)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("spec", "count"), [(SMALL, 34_162), (LARGE, 783_538)])
def test_the_papers_parameter_counts(spec, count):
    assert sum(p.numel() for p in spec.build(PAPER).parameters()) == count


@pytest.mark.parametrize("recurrence", [torch_recurrence, compiled_recurrence])
@pytest.mark.parametrize("spec", [SMALL, LARGE], ids=lambda spec: spec.name)
@pytest.mark.parametrize("shape", SHAPES)
def test_batched_form_with_unequal_vocabularies(shape, spec, recurrence):
    other = shape._replace(
        hourly_levels=tuple(n - 1 for n in shape.hourly_levels),
        static_levels=tuple(n + 2 for n in shape.static_levels),
    )
    check_batched([spec.build(shape), spec.build(other)], recurrence, stays=5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layers", "hidden", "hours", "stays"), [(1, 32, 48, 8), (3, 128, 6, 16), (2, 24, 3, 19)]
)
def test_triton_kernels(layers, hidden, hours, stays):
    pytest.importorskip("triton")
    from ood_icu.models.triton_recurrence import triton_recurrence

    networks = [Gru(PAPER._replace(hours=hours), layers, hidden, 16) for _ in range(2)]
    check_batched(
        networks, triton_recurrence, stays, "cuda" if torch.cuda.is_available() else "cpu"
    )


@pytest.mark.parametrize("spec", [SMALL, LARGE, ODD], ids=lambda spec: spec.name)
@pytest.mark.parametrize("shape", SHAPES)
def test_compiled_kernel_on_full_and_short_batches(shape, spec):
    gru = spec.build(shape)
    layout = WeightLayout([gru], WIDTH)
    plan, work = memory.make_plan(gru, layout), memory.make_workspace(gru, layout, spec.batch_size)
    numbers = shape.hourly_numbers + shape.static_numbers
    scaler = np.zeros(numbers, "f4"), *np.full((3, numbers), [[1], [-99], [99]], "f4")
    model = memory.ModelArrays(
        packed(layout, [gru])[0].numpy(), *scaler, np.arange(400, dtype="i4")
    )
    for stays in spec.batch_size, 3, 1:  # one workspace, so that leftovers would show
        inputs, labels, rows = batch(shape, stays), torch.randint(2, (stays,)), np.arange(stays)
        kinds = "f4", "i2", "f4", "i4"
        arrays = CohortArrays(
            *(part.numpy().astype(k) for part, k in zip(inputs, kinds, strict=True))
        )
        expected_logits, expected_gradient = stock(gru, inputs, labels)

        work.gradient[:] = 0
        network.gather(plan, model, arrays, rows, work)
        network.forward(plan, model.weights, work, stays, NO_DROPOUT)
        close(work.logits[:stays], expected_logits)
        loss = steps.cross_entropy(work.logits, labels.numpy().astype("i1"), rows, np.ones(2, "f4"))
        network.backward(plan, model.weights, work, stays, NO_DROPOUT)
        assert loss == pytest.approx(cross_entropy(expected_logits, labels).item(), rel=1e-5)
        close(work.gradient[layout.positions(gru)], expected_gradient)
        # Adam would turn the faintest gradient of a padded unit into a full step.
        assert not np.delete(work.gradient, layout.positions(gru)).any()
