"""A stack that trains under ERM on the compiled CPU kernel.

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
from threadpoolctl import ThreadpoolController

from ood_icu.models.batched_gru import WeightLayout
from ood_icu.models.cpu import memory, steps
from ood_icu.models.cpu.vector import WIDTH
from ood_icu.models.gru import Gru
from ood_icu.protocol.environments import Rows
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Batches, Job
from ood_icu.training.networks import epoch_seed
from ood_icu.training.scaler import Scaler
from ood_icu.training.stack.state import Block, GruStack

#: A model takes a block of steps in this many turns, so that three models keep two cores busy.
TURNS = 4
STAYS_PER_SCORING_TASK = 128
#: Dropout is drawn ahead for as many steps as fit this many floats, and at least for one.
MOST_NOISE = 2**18


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=_prepare_thread)


def _prepare_thread() -> None:
    # Gradients fade over 48 hours into denormal floats, which some CPUs handle 100 times slower.
    torch.set_flush_denormal(True)
    # Every core has a model, so this thread draws its dropout alone. PyTorch sets a thread's
    # limit when it is first asked for it, which must not come later.
    torch.get_num_threads()
    ThreadpoolController().select(user_api="openmp").limit(limits=1)


def _turns(rows: Rows) -> list[Rows]:
    """One model's steps of a block, without those that pad it."""
    return np.array_split(rows[rows[:, 0, 0] >= 0], TURNS)


class CompiledStack(GruStack):
    def __init__(
        self,
        jobs: Sequence[Job],
        networks: Sequence[Gru],
        scalers: Sequence[Scaler],
        imputed: ImputedCohort,
        threads: int,
        clip: float = 0.0,
    ) -> None:
        layout = WeightLayout(networks, WIDTH)
        super().__init__(jobs, networks, scalers, imputed, torch.device("cpu"), layout, clip)
        self.plan = memory.make_plan(networks[0], layout)
        self.threads, self.pool, self.local = threads, _pool(threads), threading.local()
        self.generators = [torch.Generator() for _ in jobs]
        gru = networks[0]
        #: For each layer, how many hours of its output dropout applies to.
        self.dropped = [gru.shape.hours] * (gru.layers - 1) + [1] if gru.dropout.p else []

    def start_epoch(self, k: int, number: int, rate: float) -> None:
        super().start_epoch(k, number, rate)
        self.generators[k].manual_seed(epoch_seed(self.jobs[k].seed, number))

    def train_on(self, block: Block) -> list[float]:
        turns = dict(zip(block.models, map(_turns, block.rows), strict=True))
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
            arrays, work = self.imputed.arrays, self.workspace()
            steps.score(self.plan, self._model(k), arrays, rows[k][part], work, out[k][part])

        starts = (
            (k, start) for k in rows for start in range(0, len(rows[k]), STAYS_PER_SCORING_TASK)
        )
        for task in [self.pool.submit(score, *start) for start in starts]:
            task.result()
        return out

    def adam_of(self, k: int) -> steps.Adam:
        moments = self.exp_avg[k].numpy(), self.exp_avg_sq[k].numpy(), self.steps[k, None].numpy()
        return steps.Adam(*moments, self.rates[k].item(), *self.adam, self.clip)

    def _train(self, k: int, rows: Rows) -> float:
        fixed = self.plan, self._model(k), self.adam_of(k), self.imputed.arrays, self.imputed.labels
        class_weights, work, total = self.class_weights[k].numpy(), self.workspace(), 0.0
        noise = len(work.logits) * sum(self.dropped) * 2 * self.layout.hidden
        at_once = max(1, MOST_NOISE // max(1, noise))
        for first in range(0, len(rows), at_once):
            own = rows[first : first + at_once]
            drawn = steps.Steps(own[own >= 0], len(own), own.shape[1], self.noise(k, own))
            total += steps.train(*fixed, class_weights, drawn, work)
        return total

    def noise(self, k: int, rows: Rows) -> NDArray:
        """The dropout of these steps: PyTorch's own draws, in the plain module's order."""
        width, kept = 2 * self.layout.hidden, 1 - self.networks[k].dropout.p
        if not self.dropped:
            return np.empty((0, width), np.float32)
        sizes = np.outer((rows >= 0).sum((1, 2)), self.dropped).ravel().tolist()
        noise = torch.empty(sum(sizes), width)
        for part in noise.split(sizes):
            part.bernoulli_(kept, generator=self.generators[k])
        return noise.div_(kept).numpy()

    def _model(self, k: int) -> memory.ModelArrays:
        tensors = self.weights, self.mean, self.scale, self.low, self.high, self.lookup
        return memory.ModelArrays(*(tensor[k].numpy() for tensor in tensors))

    def workspace(self) -> memory.Workspace:
        if not hasattr(self.local, "work"):
            batches = Batches.of(self.jobs[0])
            sizes = batches.size, batches.per_step
            self.local.work = memory.make_workspace(self.networks[0], self.layout, *sizes)
        return self.local.work
