"""What the plain module and the stack share: building a network, and the device that it runs on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ood_icu.errors import UserError
from ood_icu.models.inputs import Inputs
from ood_icu.protocol.environments import Rows
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.model import RESTORE, Model
from ood_icu.training.scaler import ScaledStays, Scaler
from ood_icu.training.settings import Accelerator, Kernel, TrainerSettings

STAYS_PER_PASS = 512


def initial_network(job: Job, imputed: ImputedCohort) -> tuple[nn.Module, Scaler]:
    """The weights that a job starts from, which are its seed's unless it has a `start`."""
    if job.start:
        return trained_network(job.start), job.start.scaler
    scaler = Scaler.fit(imputed, job.stays.train, job.min_patients)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        return job.model.build(scaler.shape), scaler


def trained_network(model: Model) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        network = model.spec.build(model.scaler.shape)
    try:
        network.load_state_dict({name: torch.tensor(w) for name, w in model.weights.items()})
    except RuntimeError:
        raise UserError(f"The weights do not fit model {model.spec.name}. {RESTORE}") from None
    return network


def export_weights(network: nn.Module) -> dict[str, NDArray]:
    return {name: w.detach().cpu().numpy().copy() for name, w in network.state_dict().items()}


def plain_log_odds(
    model: Model, imputed: ImputedCohort, rows: Rows, trainer: TrainerSettings
) -> NDArray:
    device, scaled = choose_device(trainer), ScaledStays(model.scaler, imputed)
    network, parts = trained_network(model).to(device, torch.float32).eval(), []
    with torch.no_grad(), contained(trainer.cores):
        for part in np.split(rows, range(STAYS_PER_PASS, len(rows), STAYS_PER_PASS)):
            logits = network(Inputs(*(torch.from_numpy(x).to(device) for x in scaled[part])))
            parts.append(logits[:, 1] - logits[:, 0])
    return torch.cat(parts).cpu().numpy()


def choose_device(trainer: TrainerSettings) -> torch.device:
    """Under `auto`, a GPU if it works. The stack asks more of it: see `stack.probe`."""
    gpus = 0 if trainer.accelerator is Accelerator.cpu else torch.cuda.device_count()
    if trainer.accelerator is Accelerator.gpu and not gpus:
        raise UserError("PyTorch finds no CUDA GPU here. Use trainer.accelerator=cpu.")
    if trainer.kernel is Kernel.triton and not (gpus and find_spec("triton")):
        raise UserError(
            "trainer.kernel=triton needs a CUDA GPU and Triton. Use trainer.kernel=auto."
        )
    if not gpus:
        return torch.device("cpu")
    device = torch.device("cuda", trainer.gpu % gpus)
    if not _works(device):
        if trainer.accelerator is Accelerator.gpu or trainer.kernel is Kernel.triton:
            raise UserError("This PyTorch cannot run on the GPU. Use trainer.accelerator=cpu.")
        return torch.device("cpu")
    torch.cuda.set_device(device)  # Triton and CUDA graphs go to the current device
    return device


@cache
def _works(device: torch.device) -> bool:
    """A GPU can be present and still be too old for this build of PyTorch, or have no room."""
    try:
        return bool(torch.ones(1, device=device).exp().item())
    except (RuntimeError, AssertionError) as error:
        notice = "The GPU is left unused, because PyTorch cannot run on it (%s)."
        logging.getLogger("ood_icu").warning(notice, str(error).partition("\n")[0])
        return False


@contextmanager
def contained(cores: int) -> Iterator[None]:
    """Use at most `cores`, and leave torch's threads and random state as the caller had them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, cores))
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(threads)
