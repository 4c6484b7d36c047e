"""Giving each model a run of its own in a Lightning logger, and a folder of its own."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger

from ood_icu.training.observer import ModelLabel


def run_name(label: ModelLabel, member: int | None = None) -> str:
    """A model's name as that of a folder: signs that a path cannot hold are spelled as in a URL."""
    name = label.name
    if label.stage == "train" and label.holdout:  # the jobs of a sweep differ only in this
        name = f"{label.holdout} {name}"
    if member:
        name += f" member {member}"
    return re.sub(r'[\x00-\x1f\\/:*?"<>|%]', lambda sign: f"%{ord(sign[0]):02X}", name)


@contextmanager
def own_runs(loggers: Sequence[Any], label: ModelLabel, name: str) -> Iterator[None]:
    """Name the runs of these fresh loggers, which have no public way to be renamed.

    Every logger, of whatever class, is told the model's label as its hyperparameters.
    """
    with ExitStack() as cleanup:
        for logger in loggers:
            if isinstance(logger, CSVLogger | TensorBoardLogger):
                logger._name = str(Path(logger.name, name))
            elif isinstance(logger, MLFlowLogger):
                logger._run_name = f"{logger._run_name or ''} {name}".strip()
            elif isinstance(logger, WandbLogger):
                logger._experiment = _wandb_run(logger, name)
                cleanup.callback(logger._experiment.finish)
            logger.log_hyperparams({k: v for k, v in vars(label).items() if v is not None})
        yield


def _wandb_run(logger: WandbLogger, name: str) -> Any:
    """A new W&B run. Left to itself, the logger would join any open run, and never finish it."""
    import wandb

    options: dict[str, Any] = logger._wandb_init | {"id": None, "reinit": "create_new"}
    options["name"] = f"{options['name'] or ''} {name}".strip()
    if logger._offline:
        options["mode"] = "offline"
    return wandb.init(**options)
