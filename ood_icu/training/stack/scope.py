"""Which jobs the stack computes exactly, and which of those can share one."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ood_icu.config import ADAM, ADAMW, Kernel, TrainerSettings
from ood_icu.training.job import Batches, Job

#: Each model holds a lock file open, and some systems allow a process only 256 files.
WIDEST = 128


class AdamSettings(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    epsilon: float
    l2: float  # Adam's weight decay, which joins the gradient
    shrink: float  # AdamW's, as the factor that each step leaves of a weight


def why_not_stacked(job: Job, trainer: TrainerSettings) -> str | None:
    """The first thing that a network's job asks for and the stack does not compute."""
    parts = job.optimisation
    beyond = {
        "trainer.kernel=stock": trainer.kernel is Kernel.stock,
        f"{job.algorithm.name} with your own network": (
            job.algorithm.environments and not job.model.is_gru
        ),
        "this optimizer": adam_settings(job) is None,
        "a scheduler": parts.scheduler,
        "this loss": not parts.is_cross_entropy,
        "a callback": parts.callbacks,
        **{f"trainer.{key}": True for key in trainer.options},
    }
    return next((reason for reason, asked in beyond.items() if asked), None)


def shares_a_stack(job: Job, trainer: TrainerSettings) -> bool:
    """Only the paper's GRU has a form that trains many models at once."""
    return job.model.is_gru and not why_not_stacked(job, trainer)


def adam_settings(job: Job) -> AdamSettings | None:
    """None unless the optimiser is Adam or AdamW with settings that the stack has.

    Settings that torch would refuse also give None, so that torch gets to refuse them.
    """
    config, rate = job.optimisation.optimizer, float(job.model.learning_rate)
    if not isinstance(config, Mapping) or config["_target_"] not in (ADAM, ADAMW):
        return None
    decoupled = config["_target_"] == ADAMW
    defaults = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01 if decoupled else 0}
    match defaults | dict(config):
        case {
            "_target_": _,
            "betas": [float(beta1), float(beta2)],
            "eps": float(epsilon),
            "weight_decay": int(decay) | float(decay),
            **others,
        } if not others and 0 <= beta1 < 1 and 0 <= beta2 < 1 and epsilon > 0 and decay >= 0:
            l2, shrink = (0.0, 1 - rate * decay) if decoupled else (float(decay), 1.0)
            return AdamSettings(rate, beta1, beta2, epsilon, l2, shrink)
    return None


def stack_key(job: Job) -> Hashable:
    """Jobs with the same key can train in one stack."""
    algorithm = replace(job.algorithm, strengths=(0.0,))
    return repr(job.model), adam_settings(job), repr(algorithm), Batches.of(job).per_step
