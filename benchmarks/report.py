"""Time and size of the report for the paper's 127 sites. Exits with 1 if a target is missed.

python -m benchmarks.report [KEEP]

It draws an audit, and a study of the paper's size whose models train for one epoch, which is
enough to fill the page. Give a folder to keep the reports in.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.commands import measure, run
from benchmarks.simulated.sites import simulate

MOST_SECONDS, MOST_MEGABYTES = 20, 5
STUDY = "data.sites=127 data.stays=29082 trainer.max_epochs=1 study.local_curve=true logger=none"


def main(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    scores = folder / "scores.parquet"
    simulate(0, "degraded", "inflated").predictions().to_parquet(scores)
    run("audit", folder / "audit", folder / "store", f"predictions={scores}", "threshold=0.2")
    run("study", folder / "study", folder / "store", *STUDY.split())
    met = True
    for name in ("audit", "study"):
        wall, cpu, _ = measure("-m", "ood_icu.report", f"run={folder / name}")
        megabytes = (folder / name / "report.html").stat().st_size / 1e6
        met &= wall < MOST_SECONDS and megabytes < MOST_MEGABYTES
        print(
            f"{name}: {wall:.1f} s ({cpu:.1f} s of CPU; target {MOST_SECONDS}), "
            f"{megabytes:.2f} MB (target {MOST_MEGABYTES})"
        )
    return int(not met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else scratch)))
