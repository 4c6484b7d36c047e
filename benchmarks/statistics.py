"""How fast the statistics are. Exits with 1 if a target is missed.

python -m benchmarks.statistics
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.simulated_sites import Finding, simulate, site_sizes, stays
from ood_icu.analysis.audit import rank_predictions
from ood_icu.analysis.ranking import rank_folds
from ood_icu.analysis.settings import IntervalMethod, Intervals, RankingRule, Selection
from ood_icu.stats.bootstrap import percentile_interval
from ood_icu.stats.sample import Sample

DRAWS = 500
#: The paper's median site, its scenarios' test set, its in-domain sample and its cohort.
BOOTSTRAP_SIZES = (140, 600, 6000, 29_082)
AUDIT = "import sys; from ood_icu.workflows.audit import audit; audit(*sys.argv[1:])"


def seconds(work: Callable[..., object], *arguments: object, repeats: int = 1) -> float:
    """The least processor time, which other jobs on the machine disturb less than the clock."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def whole_audit() -> Iterator[Finding]:
    """A million rows in 1,000 sites, from a CSV file to the report, in a new process."""
    sizes = site_sizes(np.random.default_rng(0), 1000)
    sizes = np.ceil(sizes * 1e6 / sizes.sum()).astype(int)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "predictions.csv"
        simulate(0, "degraded", sizes=sizes).predictions().to_csv(file, index=False)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", AUDIT, file, file.with_name("out")], check=True)
        elapsed = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    gigabytes = peak / 1e9 * (1 if sys.platform == "darwin" else 1024)
    yield Finding("audit of a million rows in 1,000 sites, seconds", elapsed, most=60)
    yield Finding("the same, peak GB", gigabytes, most=2)


def rankings() -> Iterator[Finding]:
    study, rule = simulate(0, "degraded"), RankingRule()
    folds, predictions = study.folds(), study.predictions()
    for method in IntervalMethod:
        loho = seconds(rank_folds, folds, Selection.independent, rule, Intervals(method), {})
        audit = seconds(rank_predictions, predictions, (), 0.2, rule, Intervals(method))
        yield Finding(f"127 folds, {len(folds):,} rows, {method}, seconds", loho, most=5)
        yield Finding(f"127 sites, {len(predictions):,} rows, {method}, seconds", audit, most=5)
    folds = simulate(0, "degraded", sizes=10 * np.bincount(study.site)).folds()
    larger = seconds(rank_folds, folds, Selection.independent, rule, Intervals(), {})
    yield Finding(f"127 folds, {len(folds):,} rows, seconds", larger)


def bootstraps() -> Iterator[Finding]:
    def ours(label: np.ndarray, score: np.ndarray) -> None:
        percentile_interval(Sample.of(label, score), "auroc", DRAWS)

    def loop(label: np.ndarray, score: np.ndarray) -> None:
        random = np.random.default_rng(0)
        for _ in range(DRAWS):
            rows = random.integers(len(label), size=len(label))
            roc_auc_score(label[rows], score[rows])

    for size in BOOTSTRAP_SIZES:
        data = stays(size, np.random.default_rng(0))
        times = seconds(loop, *data, repeats=2) / seconds(ours, *data, repeats=10)
        yield Finding(f"bootstrap of {size:,} stays, times as fast as scikit-learn", times, 50)


def main() -> int:
    missed = 0
    for part in (whole_audit, rankings, bootstraps):
        for finding in part():
            print(finding, flush=True)
            missed += not finding.met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
