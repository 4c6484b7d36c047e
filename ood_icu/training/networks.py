"""What the plain module and the stack share: building a network and its parts, and running it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ood_icu.config import Accelerator, Kernel, TrainerSettings
from ood_icu.errors import UserError
from ood_icu.models.batched_gru import trainable
from ood_icu.models.inputs import Inputs
from ood_icu.protocol.environments import Rows
from ood_icu.training.job import Job
from ood_icu.training.model import RELOAD_STAYS, RESTORE, Model, check_reloaded
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays, Scaler

STAYS_PER_PASS = 512


def initial_network(job: Job, scaler: Scaler) -> nn.Module:
    """The network that a job starts from: its `start`, or one drawn from its seed."""
    if job.start:
        return trained_network(job.start)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        return job.model.build(scaler.shape)


def trained_network(model: Model) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        network = model.spec.build(model.scaler.shape)
    try:
        network.load_state_dict({name: torch.tensor(w) for name, w in model.weights.items()})
    except RuntimeError:
        raise UserError(f"The weights do not fit model {model.spec.name}. {RESTORE}") from None
    return network


def check_reloads(network: nn.Module, model: Model, scaled: ScaledStays, val: Rows) -> None:
    """Refuse a trained network that has more to it than the weights which `model` keeps."""
    network.load_state_dict({name: torch.tensor(w) for name, w in model.weights.items()})
    device = next(network.parameters()).device
    scores = []
    with limit_threads(1):
        for version in network.float(), trained_network(model).to(device, torch.float32):
            torch.default_generator.manual_seed(0)  # it may draw numbers even as it scores
            scores.append(network_log_odds(version, scaled, val[:RELOAD_STAYS], device))
    cure = "Keep each tensor that it draws or learns as an nn.Parameter, or with register_buffer."
    check_reloaded(model.spec.name, scores[0], scores[1], cure)


def export_weights(network: nn.Module) -> dict[str, NDArray]:
    return {name: w.detach().cpu().numpy().copy() for name, w in network.state_dict().items()}


def count_parameters(network: nn.Module) -> int:
    return sum(weights.numel() for weights in trainable(network).values())


def compile_gru_layers(network: nn.Module, trainer: TrainerSettings) -> None:
    """Put a network's `nn.GRU`s on the CPU kernel, but no subclass, which may differ."""
    if trainer.kernel is not Kernel.auto or choose_device(trainer).type != "cpu":
        return
    for layer in network.modules():
        if type(layer) is nn.GRU:
            from ood_icu.models.cpu.gru_layer import CompiledGru  # it takes a moment to load

            layer.__class__ = CompiledGru


def is_fusable(network: nn.Module) -> bool:
    """Whether PyTorch's Adam can update all the network's weights in one operation."""
    return all(
        not is_lazy(weights) and weights.is_floating_point() and weights.is_contiguous()
        for weights in network.parameters()
    )


def epoch_seed(seed: int, epoch: int) -> int:
    """The seed of an epoch's dropout, so that it depends on nothing that ran before."""
    # A CPU's generator reads only 32 bits of its seed, so the two are mixed into that many.
    return int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])


def scoring_batches(rows: Rows) -> list[Rows]:
    """These stays, in batches of the size that a network scores at once."""
    return [rows[start : start + STAYS_PER_PASS] for start in range(0, len(rows), STAYS_PER_PASS)]


def input_tensors(scaled: ScaledStays, rows: Rows, device: torch.device | str = "cpu") -> Inputs:
    return Inputs(*(torch.from_numpy(part).to(device) for part in scaled[rows]))


def logits(network: nn.Module, inputs: Inputs) -> Tensor:
    """The network's output, which is refused unless it has the shape (stays, 2)."""
    output = network(inputs)
    if not torch.is_tensor(output) or output.shape != (len(inputs.static_values), 2):
        got = tuple(output.shape) if torch.is_tensor(output) else type(output).__name__
        raise UserError(
            f"{type(network).__name__}.forward must return logits of shape (stays, 2), not {got}."
        )
    return output


@torch.no_grad()
def network_log_odds(
    network: nn.Module, scaled: ScaledStays, rows: Rows, device: torch.device
) -> NDArray:
    """The log odds with no dropout. Each layer is left in its mode, as one may be frozen."""
    modes = {layer: layer.training for layer in network.modules()}
    network.eval()
    batches = (input_tensors(scaled, batch, device) for batch in scoring_batches(rows))
    output = torch.cat([logits(network, batch) for batch in batches])
    for layer, training in modes.items():
        layer.training = training
    return (output[:, 1] - output[:, 0]).cpu().numpy()


def stock_log_odds(
    model: Model, imputed: ImputedCohort, rows: Rows, trainer: TrainerSettings
) -> NDArray:
    """A stored network's log odds, from PyTorch's stock layers."""
    device = choose_device(trainer)
    with limit_threads(trainer.cores):
        network = trained_network(model).to(device, torch.float32)
        return network_log_odds(network, ScaledStays(model.scaler, imputed), rows, device)


def choose_device(trainer: TrainerSettings) -> torch.device:
    """The device to use: under `auto`, a GPU if it works. See also `stack.hardware`."""
    gpus = 0 if trainer.accelerator is Accelerator.cpu else torch.cuda.device_count()
    if trainer.accelerator is Accelerator.gpu and not gpus:
        raise UserError("PyTorch finds no CUDA GPU here. Use trainer.accelerator=cpu.")
    if trainer.kernel is Kernel.triton and not (gpus and find_spec("triton")):
        raise UserError(
            "trainer.kernel=triton needs a CUDA GPU and Triton. Use trainer.kernel=auto."
        )
    if not gpus:
        return torch.device("cpu")
    device = torch.device("cuda", (trainer.gpu or 0) % gpus)
    if not _works(device):
        if trainer.accelerator is Accelerator.gpu or trainer.kernel is Kernel.triton:
            raise UserError("This PyTorch cannot run on the GPU. Use trainer.accelerator=cpu.")
        return torch.device("cpu")
    torch.cuda.set_device(device)  # Triton and CUDA graphs go to the current device
    return device


@cache
def _works(device: torch.device) -> bool:
    """Whether PyTorch runs on this GPU, which may be too old for its build, or have no room."""
    try:
        return bool(torch.ones(1, device=device).exp().item())
    except (RuntimeError, AssertionError) as error:
        notice = "The GPU is left unused, because PyTorch cannot run on it (%s)."
        logging.getLogger("ood_icu").warning(notice, str(error).partition("\n")[0])
        return False


@contextmanager
def limit_threads(cores: int) -> Iterator[None]:
    """Use at most `cores`, and leave torch's threads and random state as the caller had them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, cores))
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)


def build_part(key: str, part: Any, **arguments: Any) -> Any:
    """The object that a config names. An object is copied, so that no state passes among folds."""
    if isinstance(part, list | tuple):
        return [build_part(key, item, **arguments) for item in part]
    if not (isinstance(part, Mapping) and "_target_" in part):
        return deepcopy(part)
    with build_errors(key):
        return instantiate(part, _convert_="all", **arguments)


@contextmanager
def build_errors(name: str, *errors: type[Exception]) -> Iterator[None]:
    """Turn a failure to build `name` into a short error for the user."""
    errors += InstantiationException, TypeError, ValueError
    try:
        yield
    except errors as error:
        cause = str(error.__cause__ or error).splitlines()[0].rstrip(".:")
        raise UserError(f"Cannot build {name}: {cause}. Check its keys.") from None
