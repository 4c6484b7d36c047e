"""A stack on the compiled CPU kernel.

Each thread takes one model through many steps at a time, so that the model's weights and Adam
moments stay in that core's cache however wide the stack is.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from ood_icu.models.cpu import memory, steps
from ood_icu.models.gru import Gru
from ood_icu.protocol.environments import Rows
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Job
from ood_icu.training.scaler import Scaler
from ood_icu.training.stack.state import Block, GruStack

#: A model takes a block of steps in this many turns, so that three models keep two cores busy.
TURNS = 4
STAYS_PER_SCORING_TASK = 128


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    # Gradients fade over 48 hours into denormal floats, which some CPUs handle 100 times slower.
    return ThreadPoolExecutor(threads, initializer=torch.set_flush_denormal, initargs=(True,))


def _turns(batches: Rows) -> list[Rows]:
    """One model's stays of a block, without its padding, cut between steps."""
    own = batches[batches[:, 0, 0] >= 0]
    return [part[part >= 0] for part in np.array_split(own, TURNS)]


class CompiledStack(GruStack):
    def __init__(
        self,
        jobs: Sequence[Job],
        networks: Sequence[Gru],
        scalers: Sequence[Scaler],
        imputed: ImputedCohort,
        threads: int,
    ) -> None:
        super().__init__(jobs, networks, scalers, imputed, torch.device("cpu"))
        self.plan = memory.make_plan(networks[0], self.layout)
        self.pool, self.local = _pool(threads), threading.local()

    def train_on(self, block: Block) -> list[float]:
        turns = {k: _turns(rows) for k, rows in zip(block.models, block.rows, strict=True)}
        busy, losses = {k: threading.Lock() for k in turns}, dict.fromkeys(turns, 0.0)

        def take_turn(k: int) -> None:
            with busy[k]:
                losses[k] += self._train(k, turns[k].pop(0))

        # Longest first, so that no core is left alone with a long task at the end.
        order = sorted(turns, key=lambda k: -len(turns[k][0]))
        list(self.pool.map(take_turn, order * TURNS))
        return list(losses.values())

    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        out = {k: np.empty(len(own), np.float32) for k, own in rows.items()}

        def score(k: int, start: int) -> None:
            part = slice(start, start + STAYS_PER_SCORING_TASK)
            arrays, work = self.imputed.arrays, self._workspace()
            steps.score(self.plan, self._model(k), arrays, rows[k][part], work, out[k][part])

        starts = (
            (k, start) for k in rows for start in range(0, len(rows[k]), STAYS_PER_SCORING_TASK)
        )
        for task in [self.pool.submit(score, *start) for start in starts]:
            task.result()
        return out

    def _train(self, k: int, rows: Rows) -> float:
        moments = self.exp_avg[k].numpy(), self.exp_avg_sq[k].numpy()
        adam = steps.Adam(*moments, self.steps[k, None].numpy(), *self.adam)
        stays = self.imputed.arrays, self.imputed.labels, self.class_weights[k].numpy(), rows
        return steps.train(self.plan, self._model(k), adam, *stays, self._workspace())

    def _model(self, k: int) -> memory.ModelArrays:
        tensors = self.weights, self.mean, self.scale, self.low, self.high, self.lookup
        return memory.ModelArrays(*(tensor[k].numpy() for tensor in tensors))

    def _workspace(self) -> memory.Workspace:
        if not hasattr(self.local, "work"):
            size = self.jobs[0].model.batch_size
            self.local.work = memory.make_workspace(self.networks[0], self.layout, size)
        return self.local.work
