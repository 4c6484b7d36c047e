"""What offline W&B logging adds to a real sweep. Exits with 1 if it is 5% or more.

python -m benchmarks.logger [SITES STAYS]

The default is the paper's size. Two whole sweeps differ by more than the logging costs, so it runs
one, with no logger, and then repeats it from the store with and without. A repeat logs the same
runs, and has no training to hide them behind: the share is an upper bound.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.commands import run

MOST_SHARE, REPEATS = 0.05, 3


def main(folder: Path, sites: int = 127, stays: int = 29_082) -> int:
    def sweep(logger: str, out: str) -> float:
        size = f"data.sites={sites}", f"data.stays={stays}"
        return run("loho", folder / out, folder / "store", *size, f"logger={logger}").cost.seconds

    whole = sweep("none", "trained")
    added = median(sweep("wandb", f"on{i}") - sweep("none", f"off{i}") for i in range(REPEATS))
    runs = len(list(folder.glob("on0/wandb/offline-run-*")))
    print(f"{sites} sites, {stays:,} stays: the sweep takes {whole:.1f} s")
    print(f"Logging {runs} runs adds {added:.1f} s: {added / whole:.1%} (target {MOST_SHARE:.0%})")
    return int(runs != sites + 1 or added / whole >= MOST_SHARE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), *map(int, sys.argv[1:])))
