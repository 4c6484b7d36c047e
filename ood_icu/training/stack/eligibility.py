"""Which jobs the stack computes exactly, and which of those can share one."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ood_icu.config import ADAM, ADAMW, Accelerator, Kernel, TrainerSettings
from ood_icu.training.job import Batches, Job

#: The most models in a stack. Each holds a lock file open, and some systems allow only 256 files.
MAX_WIDTH = 128
#: PyTorch's schedulers that change nothing but the learning rate.
SCHEDULERS = [
    f"torch.optim.lr_scheduler.{name}"
    for name in (
        *("CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ReduceLROnPlateau", "StepLR"),
        *("MultiStepLR", "ExponentialLR", "PolynomialLR", "LinearLR", "ConstantLR"),
    )
]


class AdamSettings(NamedTuple):
    beta1: float
    beta2: float
    epsilon: float
    l2: float  # Adam's weight decay, which joins the gradient
    decay: float  # AdamW's, which shrinks the weights


def why_not_stacked(job: Job, trainer: TrainerSettings) -> str | None:
    """The first thing that a network's job asks for and the stack does not compute."""
    parts = job.optimisation
    scheduler = isinstance(parts.scheduler, Mapping) and parts.scheduler.get("_target_")
    options = dict(trainer.options)
    if options.get("enable_checkpointing") is False:  # the stack writes none of Lightning's
        del options["enable_checkpointing"]
    if isinstance(options.get("gradient_clip_val"), int | float):
        del options["gradient_clip_val"]
    unsupported = {
        "trainer.kernel=stock": trainer.kernel is Kernel.stock,
        f"{job.algorithm.name} with {'dropout' if job.model.is_gru else 'this network'}": (
            job.algorithm.environments and not _has_batched_form(job, trainer)
        ),
        f"the parameters of {job.algorithm.name}": job.algorithm.has_parameters,
        "this optimizer": adam_settings(job) is None,
        "this scheduler": parts.scheduler and scheduler not in SCHEDULERS,
        "this loss": not parts.is_cross_entropy,
        "a callback": parts.callbacks,
        **{f"trainer.{key}": True for key in options},
    }
    return next((reason for reason, asked in unsupported.items() if asked), None)


def shares_a_stack(job: Job, trainer: TrainerSettings) -> bool:
    """Whether the job can train side by side with others."""
    return _has_batched_form(job, trainer) and not why_not_stacked(job, trainer)


def _has_batched_form(job: Job, trainer: TrainerSettings) -> bool:
    """Whether many can train at once: only the paper's GRU, and with dropout only if compiled."""
    may_compile = trainer.kernel is Kernel.auto and trainer.accelerator is not Accelerator.gpu
    is_compiled = may_compile and job.algorithm.is_first_order
    return job.model.is_gru and (is_compiled or not job.model.options.get("dropout"))


def max_gradient_norm(trainer: TrainerSettings) -> float:
    """The norm that gradients are clipped to. As in Lightning, 0 leaves them alone."""
    return max(0.0, float(trainer.options.get("gradient_clip_val", 0)))


def adam_settings(job: Job) -> AdamSettings | None:
    """The settings of the job's Adam or AdamW. None for any optimiser that the stack lacks.

    Settings that torch would refuse also give None, so that torch gets to refuse them.
    """
    config = job.optimisation.optimizer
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
            decays = (0.0, float(decay)) if decoupled else (float(decay), 0.0)
            return AdamSettings(beta1, beta2, epsilon, *decays)
    return None


def stack_key(job: Job) -> Hashable:
    """Jobs with the same key can train in one stack."""
    algorithm = replace(job.algorithm, strengths=(0.0,))
    return repr(job.model), adam_settings(job), repr(algorithm), Batches.of(job).per_step
