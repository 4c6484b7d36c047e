"""Fitting jobs and scoring models, whichever side of Lightning they lie on."""

import logging
import signal
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from ood_icu.models.baseline import Examples
from ood_icu.protocol.environments import Rows
from ood_icu.training.batches import SplitDataModule, batches_per_step, count_steps
from ood_icu.training.encoder import Encoder
from ood_icu.training.filled import Filled
from ood_icu.training.hardware import build_stack, count_threads, stack_width
from ood_icu.training.job import Job, Listener, TrainerSettings
from ood_icu.training.model import Model
from ood_icu.training.module import StackModule, validate
from ood_icu.training.stack import Member


def kinship(job: Job) -> Hashable:
    """Jobs can share a stack if they are equal in this, which includes like epoch lengths."""
    length = round(np.log(count_steps(job)) / np.log(4))
    algorithm = replace(job.algorithm, strengths=(0.0,))
    return repr(job.model), repr(algorithm), batches_per_step(job), length


def jobs_at_once(job: Job, filled: Filled, settings: TrainerSettings) -> int:
    return stack_width(make_member(job, filled), settings) if job.model.is_gru else 1


def fit(jobs: Sequence[Job], filled: Filled, settings: TrainerSettings, listener: Listener) -> None:
    """Fit jobs of one kinship, at most `jobs_at_once`, and tell the listener how each ends."""
    if not jobs[0].model.is_network:
        (job,) = jobs
        listener.finish(0, _fit_baseline(job, filled))
        return
    with _contained(settings):
        stack = build_stack([make_member(job, filled) for job in jobs], filled, settings)
        module = StackModule(stack, settings, listener)
        trainer = Trainer(
            accelerator=stack.device.type,
            devices=1,
            max_epochs=settings.max_epochs,
            reload_dataloaders_every_n_epochs=1,
            barebones=True,
            inference_mode=False,
            plugins=[LightningEnvironment()],  # a Slurm job is one process here, not one rank
        )
        try:
            trainer.fit(module, SplitDataModule(jobs, module.running))
        except SIGTERMException:  # which would exit with 0, as if the work were done
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:  # Lightning's way of passing on Ctrl-C
            raise stop.__context__ or stop from None


def log_odds(model: Model, filled: Filled, rows: Rows, settings: TrainerSettings) -> NDArray:
    """The model's raw output for each of these stays, for `Model.probability`."""
    if len(rows) == 0:
        return np.empty(0)
    if not model.spec.is_network:
        return model.spec.build().log_odds(model.weights, _summaries(model.encoder, filled, rows))
    member = make_member(Job(model.spec, rows[:0], rows[:0], start=model), filled)
    with _contained(settings):
        return build_stack([member], filled, settings).log_odds({0: rows})[0]


def make_member(job: Job, filled: Filled) -> Member:
    encoder = job.start.encoder if job.start else Encoder.fit(filled, job.train)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(job.seed)
        network = job.model.build(encoder.shape)
    if job.start:
        network.load_state_dict({name: torch.tensor(w) for name, w in job.start.weights.items()})
    return Member(job, encoder, network)


def _fit_baseline(job: Job, filled: Filled) -> Model:
    encoder, baseline = Encoder.fit(filled, job.train), job.model.build()
    train, val = (
        Examples(_summaries(encoder, filled, rows), filled.labels[rows])
        for rows in (job.train, job.val)
    )
    weights, rounds, parameters = baseline.fit(train, val, job.seed)
    epoch = validate(baseline.log_odds(weights, val.summaries), val.labels)
    return Model(job.model, encoder, weights, parameters, rounds, rounds, [epoch])


def _summaries(encoder: Encoder, filled: Filled, rows: Rows) -> NDArray:
    """What a baseline reads: each feature's summaries, and the static categories one-hot."""
    codes = encoder.lookup(filled)[filled.arrays.static_codes[rows]]
    levels = encoder.shape.static_levels
    one_hot = [codes[:, i, None] == np.arange(1, count) for i, count in enumerate(levels)]
    return np.hstack([filled.summaries[rows], *one_hot])


@contextmanager
def _contained(settings: TrainerSettings) -> Iterator[None]:
    """Silence Lightning, and leave torch's threads and random state as the caller had them."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels, threads = [logger.level for logger in loggers], torch.get_num_threads()
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    torch.set_num_threads(min(threads, count_threads(settings)))
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        torch.set_num_threads(threads)
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
