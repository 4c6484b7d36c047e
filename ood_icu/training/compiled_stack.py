"""A stack of GRUs on the compiled CPU kernel.

Each thread takes one member through a whole block of steps, so that the member's weights and Adam
moments stay in that core's cache however wide the stack is.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from ood_icu.models.batched_gru import gru_layout
from ood_icu.models.cpu import memory, steps
from ood_icu.models.gru import Gru
from ood_icu.protocol.environments import Rows
from ood_icu.training.filled import Filled
from ood_icu.training.stack import BETA1, BETA2, EPSILON, Block, Member, Stack

STAYS_PER_SCORING_TASK = 512


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    # Gradients fade over 48 hours into denormal floats, which some CPUs handle 100 times slower.
    return ThreadPoolExecutor(threads, initializer=torch.set_flush_denormal, initargs=(True,))


class CompiledStack(Stack):
    def __init__(self, members: Sequence[Member], filled: Filled, threads: int) -> None:
        networks = [cast(Gru, member.network) for member in members]
        self.layout = gru_layout(networks)
        super().__init__(members, self.layout, filled, torch.device("cpu"))
        self.plan = memory.make_plan(networks[0], self.layout)
        self.spec = members[0].job.model
        self.pool, self.local = _pool(threads), threading.local()

    def train_on(self, block: Block) -> list[float]:
        labels, rate = self.filled.labels, float(self.spec.learning_rate)

        def train(k: int, rows: Rows) -> float:
            first, second, count = self.first[k], self.second[k], self.steps[k, None]
            adam = steps.Adam(
                first.numpy(), second.numpy(), count.numpy(), rate, BETA1, BETA2, EPSILON
            )
            arrays, work = self.filled.arrays, self._workspace()
            return steps.train(self.plan, self._member(k), adam, arrays, labels, rows, work)

        # Longest first, so that no core is left alone with a long task at the end.
        own = {k: rows[rows >= 0] for k, rows in zip(block.members, block.rows, strict=True)}
        order = sorted(own, key=lambda k: -len(own[k]))
        losses = dict(zip(order, self.pool.map(train, order, [own[k] for k in order]), strict=True))
        return [losses[k] for k in block.members]

    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        out = {k: np.empty(len(own), np.float32) for k, own in rows.items()}

        def score(k: int, start: int) -> None:
            part = slice(start, start + STAYS_PER_SCORING_TASK)
            arrays, work = self.filled.arrays, self._workspace()
            steps.score(self.plan, self._member(k), arrays, rows[k][part], work, out[k][part])

        starts = (
            (k, start) for k in rows for start in range(0, len(rows[k]), STAYS_PER_SCORING_TASK)
        )
        for task in [self.pool.submit(score, *start) for start in starts]:
            task.result()
        return out

    def _member(self, k: int) -> memory.Member:
        rows: Any = (self.weights[k], self.mean[k], self.scale[k], self.lookup[k])
        return memory.Member(*(row.numpy() for row in rows))

    def _workspace(self) -> memory.Workspace:
        if not hasattr(self.local, "work"):
            network = cast(Gru, self.members[0].network)
            self.local.work = memory.make_workspace(network, self.layout, self.spec.batch_size)
        return self.local.work
