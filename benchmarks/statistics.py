"""How fast the statistics are. Exits with 1 if a target is missed.

python -m benchmarks.statistics
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.commands import run
from benchmarks.findings import Finding, show
from benchmarks.simulated.questions import draw
from benchmarks.simulated.sites import simulate, site_sizes, stays
from ood_icu.audit.pipeline import rank_folds
from ood_icu.config import AuditOptions, IntervalMethod, Intervals
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.models.logistic import Ridge
from ood_icu.questions.question import ask
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.stays import Stays
from ood_icu.workflows.audit import validate
from ood_icu.workflows.summaries import summarise

DRAWS = 500
#: The paper's median site, its scenarios' test set, its in-domain sample and its cohort.
BOOTSTRAP_SIZES = (140, 600, 6000, 29_082)


def seconds(work: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """The least processor time, which other jobs on the machine disturb less than the clock."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def million_rows() -> pd.DataFrame:
    sizes = site_sizes(np.random.default_rng(0), 1000)
    sizes = np.ceil(sizes * 1e6 / sizes.sum()).astype(int)
    return simulate(0, "degraded", sizes=sizes).predictions()


def whole_audit() -> Iterator[Finding]:
    """A million rows in 1,000 sites, from a CSV file to the report, in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "predictions.csv"
        million_rows().to_csv(file, index=False)
        elapsed, _, gigabytes = run(
            "audit", file.with_name("out"), folder, f"predictions={file}"
        ).cost
    yield Finding("audit of a million rows in 1,000 sites, seconds", elapsed, most=60)
    yield Finding("the same, peak GB", gigabytes, most=2)


def rankings() -> Iterator[Finding]:
    study = simulate(0, "degraded")
    folds, predictions = study.folds(), study.predictions()
    for method in IntervalMethod:
        loho = seconds(
            rank_folds, Predictions.of(folds), AuditOptions(intervals=Intervals(method)), ask()
        )
        audit = seconds(partial(validate, threshold=0.2, intervals=Intervals(method)), predictions)
        yield Finding(f"127 folds, {len(folds):,} rows, {method}, seconds", loho, most=5)
        yield Finding(f"127 sites, {len(predictions):,} rows, {method}, seconds", audit, most=5)
    folds = simulate(0, "degraded", sizes=10 * np.bincount(study.site)).folds()
    larger = seconds(rank_folds, Predictions.of(folds), AuditOptions(), ask())
    yield Finding(f"127 folds, {len(folds):,} rows, seconds", larger)


def stock_bootstrap(label: np.ndarray, score: np.ndarray) -> None:
    random = np.random.default_rng(0)
    for _ in range(DRAWS):
        rows = random.integers(len(label), size=len(label))
        roc_auc_score(label[rows], score[rows])


def bootstraps() -> Iterator[Finding]:
    def ours(label: np.ndarray, score: np.ndarray) -> None:
        percentile_interval(Stays.of(label, score), "auroc", DRAWS)

    for size in BOOTSTRAP_SIZES:
        data = stays(size, np.random.default_rng(0))
        times = seconds(stock_bootstrap, *data, repeats=2) / seconds(ours, *data, repeats=10)
        yield Finding(f"bootstrap of {size:,} stays, times as fast as scikit-learn", times, 50)


def whole_validation() -> Iterator[Finding]:
    """All of `validate`, against bootstrapping scikit-learn's AUROC at each site."""
    sizes = site_sizes(np.random.default_rng(0))
    frame = simulate(0, sizes=np.ceil(sizes * 30_000 / sizes.sum()).astype(int)).predictions()
    sites = [
        (rows["label"].to_numpy(), rows["score"].to_numpy()) for _, rows in frame.groupby("site")
    ]
    with warnings.catch_warnings(action="ignore"):  # some resamples hold one class
        stock = seconds(lambda: [stock_bootstrap(*site) for site in sites])
    times = stock / seconds(validate, frame, repeats=3)
    yield Finding("validate, 30,000 rows in 127 sites, times as fast as scikit-learn", times, 50)


def summaries() -> Iterator[Finding]:
    """Two columns of groups and 80 months, at one hospital and at many."""
    random = np.random.default_rng(0)
    keys = {"by": ["sex", "age"], "time": "time", "period": "month", "threshold": 0.2}
    for sizes in np.array([50_000]), site_sizes(random, 220):
        frame = draw(random, sizes, uneven=False, planted=False)
        frame["time"] = pd.Timestamp("2018") + pd.to_timedelta(
            random.random(len(frame)) * 2430, "D"
        )
        with tempfile.TemporaryDirectory() as folder:
            ours = seconds(partial(summarise, frame, folder, **keys), repeats=3)
        times = ours / seconds(partial(validate, frame, **keys), repeats=3)
        what = f"summarise, {len(frame):,} rows in {len(sizes)} sites, over validate's time"
        yield Finding(what, times, most=2)


def ridge() -> Iterator[Finding]:
    """The four penalties of `model=logistic`, each solved from the last one's answer."""
    random, penalties = np.random.default_rng(0), (1000, 100, 10, 1)

    def ours(problem: Ridge) -> None:
        solution, problem = None, copy(problem)
        for penalty in penalties:
            solution = problem.solve(penalty, solution)

    def stock(problem: Ridge) -> None:
        model = LogisticRegression(solver="newton-cholesky", warm_start=True, tol=1e-6)
        for penalty in penalties:
            model.set_params(C=1 / penalty).fit(problem.design[:, :-1], problem.labels)

    for count, width, levels in (9000, 3, 45), (25_000, 150, 20):
        numbers = random.normal(size=(count, width)) + random.normal(size=(count, 1))
        labels = random.random(count) < expit(numbers @ random.normal(size=width) / width**0.5 - 2)
        columns = width + random.integers(levels, size=(count, 1))
        problem = Ridge(numbers, columns, labels, np.ones(width + levels))
        with threadpool_limits(1):
            times = seconds(stock, problem, repeats=3) / seconds(ours, problem, repeats=3)
        yield Finding(f"ridge, {count:,} stays, times as fast as newton-cholesky", times, 2)


if __name__ == "__main__":
    parts = whole_audit, rankings, bootstraps, whole_validation, summaries, ridge
    sys.exit(show({part.__name__: part for part in parts}, sys.argv[1:]))
