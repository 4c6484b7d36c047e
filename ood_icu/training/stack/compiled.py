"""Stacks on the compiled CPU kernel.

Under ERM each thread takes one model through many steps at a time, so that the model's weights and
Adam moments stay in that core's cache however wide the stack is.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ood_icu.models.cpu import memory, steps
from ood_icu.models.cpu.vector import WIDTH
from ood_icu.protocol.environments import Rows
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Batches, Job
from ood_icu.training.networks import epoch_seed
from ood_icu.training.stack.base import Block, GruStack

#: A model takes a block of steps in this many turns, so that three models keep two cores busy.
TURNS = 4
STAYS_PER_SCORING_TASK = 128
#: Dropout is drawn ahead for as many steps as fit this many floats, and at least for one.
MAX_NOISE = 2**18


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """The threads that all stacks share, as many as `trainer.threads` allows."""
    return ThreadPoolExecutor(threads, initializer=_prepare_thread)


def _prepare_thread() -> None:
    # Gradients fade over 48 hours into denormal floats, which some CPUs handle 100 times slower.
    torch.set_flush_denormal(True)
    # Every core has a model, so this thread draws its dropout alone. PyTorch sets a thread's
    # limit when it is first asked for it, which must not come later.
    torch.get_num_threads()
    ThreadpoolController().select(user_api="openmp").limit(limits=1)


def _turns(rows: Rows) -> list[Rows]:
    """One model's steps of a block, without padding, divided into `TURNS`."""
    return np.array_split(rows[rows[:, 0, 0] >= 0], TURNS)


class CompiledStack(GruStack):
    """GRUs under ERM, whose loss, gradient and update are all computed by the kernel."""

    unit_multiple = WIDTH

    def __init__(
        self, jobs: Sequence[Job], imputed: ImputedCohort, threads: int, clip: float
    ) -> None:
        super().__init__(jobs, imputed, torch.device("cpu"), clip)
        gru = self.networks[0]
        self.plan = memory.make_plan(gru, self.layout)
        self.threads, self.pool = threads, _pool(threads)
        self.per_thread = threading.local()
        self.generators = [torch.Generator() for _ in jobs]
        #: For each layer, how many hours of its output dropout applies to.
        self.dropout_hours = [gru.shape.hours] * (gru.layers - 1) + [1] if gru.dropout.p else []

    def start_epoch(self, k: int, number: int, rate: float) -> None:
        super().start_epoch(k, number, rate)
        self.generators[k].manual_seed(epoch_seed(self.jobs[k].seed, number))

    def train_on(self, block: Block) -> list[float]:
        turns = dict(zip(block.models, map(_turns, block.rows), strict=True))
        locks = {k: threading.Lock() for k in turns}
        losses = dict.fromkeys(turns, 0.0)

        def take_turn(k: int) -> None:
            with locks[k]:
                losses[k] += self._train(k, turns[k].pop(0))

        # Longest first, so that no core is left alone with a long task at the end.
        order = sorted(turns, key=lambda k: -len(turns[k][0]))
        list(self.pool.map(take_turn, order * TURNS))
        return list(losses.values())

    def log_odds(self, rows: Mapping[int, Rows]) -> dict[int, NDArray[np.float32]]:
        out = {k: np.empty(len(rows[k]), np.float32) for k in rows}

        def score(k: int, start: int) -> None:
            part = slice(start, start + STAYS_PER_SCORING_TASK)
            arrays, work = self.imputed.arrays, self.workspace()
            steps.score(self.plan, self._model(k), arrays, rows[k][part], work, out[k][part])

        tasks = [
            self.pool.submit(score, k, start)
            for k in rows
            for start in range(0, len(rows[k]), STAYS_PER_SCORING_TASK)
        ]
        for task in tasks:
            task.result()
        return out

    def adam_of(self, k: int) -> steps.Adam:
        """Views of a model's Adam state, with its settings, for the kernel."""
        moments = self.exp_avg[k].numpy(), self.exp_avg_sq[k].numpy(), self.steps[k, None].numpy()
        return steps.Adam(*moments, self.rates[k].item(), *self.adam, self.clip)

    def _train(self, k: int, rows: Rows) -> float:
        """Take a step for each of `rows`, and return the sum of the losses."""
        fixed = self.plan, self._model(k), self.adam_of(k), self.imputed.arrays, self.imputed.labels
        work = self.workspace()
        noise_per_step = len(work.logits) * sum(self.dropout_hours) * 2 * self.layout.hidden
        at_once = max(1, MAX_NOISE // max(1, noise_per_step))
        total = 0.0
        for first in range(0, len(rows), at_once):
            chunk = rows[first : first + at_once]
            drawn = steps.Steps(chunk[chunk >= 0], len(chunk), chunk.shape[1], self.noise(k, chunk))
            total += steps.train(*fixed, self.class_weights[k].numpy(), drawn, work)
        return total

    def noise(self, k: int, rows: Rows) -> NDArray:
        """The dropout of these steps: PyTorch's own draws, in the plain module's order."""
        width = 2 * self.layout.hidden
        keep_rate = 1 - self.networks[k].dropout.p
        if not self.dropout_hours:
            return np.empty((0, width), np.float32)
        sizes = np.outer((rows >= 0).sum((1, 2)), self.dropout_hours).ravel().tolist()
        noise = torch.empty(sum(sizes), width)
        for part in noise.split(sizes):
            part.bernoulli_(keep_rate, generator=self.generators[k])
        return noise.div_(keep_rate).numpy()

    def _model(self, k: int) -> memory.ModelArrays:
        tensors = self.weights, self.mean, self.scale, self.low, self.high, self.lookup
        return memory.ModelArrays(*(tensor[k].numpy() for tensor in tensors))

    def workspace(self) -> memory.Workspace:
        """The calling thread's scratch memory."""
        if not hasattr(self.per_thread, "work"):
            batches = Batches.of(self.jobs[0])
            sizes = batches.size, batches.per_step
            self.per_thread.work = memory.make_workspace(self.networks[0], self.layout, *sizes)
        return self.per_thread.work
