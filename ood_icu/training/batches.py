"""The LightningDataModule: each member's own stays, shuffled and batched, as row numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from ood_icu.protocol.environments import Rows
from ood_icu.training.history import History
from ood_icu.training.job import Job
from ood_icu.training.stack import Block

#: Lightning spends about as long on a step as the kernel does on ten, so it is handed many at once.
STEPS_PER_BLOCK = 256


def batches_per_step(job: Job) -> int:
    if job.environments is None:
        return 1
    return min(job.algorithm.environments, int(job.environments.max()) + 1)


def count_steps(job: Job) -> int:
    """An epoch draws as many stays as there are to train on."""
    return -(-len(job.train) // (batches_per_step(job) * job.model.batch_size))


def epoch_batches(job: Job, epoch: int) -> tuple[Rows, Rows]:
    """Rows, (steps, batches, stays), and each batch's environment: of the seed and epoch alone."""
    rng = np.random.default_rng([job.seed, epoch])
    steps, batches, size = count_steps(job), batches_per_step(job), job.model.batch_size
    if job.environments is None:
        padding = np.full(steps * size - len(job.train), -1)
        rows = np.concatenate([rng.permutation(job.train), padding])
        return rows.reshape(steps, 1, size), np.zeros((steps, 1), np.int64)

    count = job.environments.max() + 1
    chosen = np.array([rng.choice(count, batches, replace=False) for _ in range(steps)])
    rows = np.empty((steps, batches, size), np.int64)
    for environment in range(count):
        own, slots = job.train[job.environments == environment], chosen == environment
        rows[slots] = np.resize(rng.permutation(own), (slots.sum(), size))
    return rows, chosen


class SplitDataModule(LightningDataModule):
    """Serves the members in `running`, each at its own epoch. Those that stop drop out."""

    def __init__(self, jobs: Sequence[Job], running: dict[int, History]) -> None:
        super().__init__()
        self.jobs, self.running = jobs, running

    def train_dataloader(self) -> DataLoader:
        epochs = {k: epoch_batches(self.jobs[k], len(past)) for k, past in self.running.items()}
        blocks = []
        for start in range(0, max(len(rows) for rows, _ in epochs.values()), STEPS_PER_BLOCK):
            members = [k for k, (rows, _) in epochs.items() if start < len(rows)]
            span = slice(start, start + STEPS_PER_BLOCK)
            rows = _padded([epochs[k][0][span] for k in members], -1)
            blocks.append(Block(members, rows, _padded([epochs[k][1][span] for k in members], 0)))
        return _serve(blocks)

    def val_dataloader(self) -> DataLoader:
        return _serve([{k: self.jobs[k].val for k in self.running}])

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # row numbers: the stays themselves are already there


def _padded(parts: list[Rows], fill: int) -> Rows:
    out = np.full((len(parts), max(map(len, parts)), *parts[0].shape[1:]), fill)
    for row, part in zip(out, parts, strict=True):
        row[: len(part)] = part
    return out


def _serve(batches: Any) -> DataLoader:
    return DataLoader(batches, batch_size=None, collate_fn=lambda batch: batch)
