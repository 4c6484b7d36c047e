"""Fitting several models side by side, in threads or in processes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from ood_icu.errors import WORKER_DIED, UserError
from ood_icu.runtime.background import end_with_parent

#: Each call's first argument and its result, as it ends.
Results = Iterator[tuple[Any, Any]]


def in_threads(fit: Callable, calls: Sequence[tuple], workers: int, threads: int) -> Results:
    """Call `fit` in threads. In each, the libraries that are already loaded keep to `threads`."""
    pools = ThreadpoolController()
    openmp = pools.select(user_api="openmp")

    def limited(*arguments: Any) -> Any:
        with openmp.limit(limits=threads):  # OpenMP has a limit for each thread, and BLAS only one
            return fit(*arguments)

    with pools.limit(limits=threads):
        yield from _side_by_side(limited, calls, n_jobs=workers, backend="threading")


def in_processes(fit: Callable, calls: Sequence[tuple], workers: int) -> Results:
    """Call `fit` in worker processes, which end with this one."""
    # max_nbytes=None sends the stays through a pipe, where joblib would use a temporary file.
    options = {"backend": "loky", "max_nbytes": None, "initializer": end_with_parent}
    try:
        yield from _side_by_side(fit, calls, n_jobs=workers, **options)
    except BrokenExecutor:
        raise UserError(WORKER_DIED) from None


def _side_by_side(fit: Callable, calls: Sequence[tuple], **options: Any) -> Results:
    pool = Parallel(return_as="generator_unordered", batch_size=1, **options)
    for i, outcome in pool(delayed(_numbered)(i, fit, call) for i, call in enumerate(calls)):
        yield calls[i][0], outcome


def _numbered(number: int, fit: Callable, call: tuple) -> tuple[int, Any]:
    return number, fit(*call)
