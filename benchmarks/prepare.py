"""Time `prepare` on simulated eICU files of the real size, against `zcat` of the same files.

python -m benchmarks.prepare --scale 0.1
python -m benchmarks.prepare --folder DIR   # keeps the files in DIR, and reuses them
"""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

from benchmarks.commands import measure

ALL_STAYS = 200_859
#: The share of stays that the cohort rules keep in the open demo: 652 of 2,520.
COHORT_STAYS = 52_000
HOSPITALS = 208
ROWS = {"nurseCharting": 151_604_232, "lab": 39_132_531}
#: Python that becomes the command given to it.
RUN = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"


def generate(folder: Path, scale: float) -> None:
    from ood_icu.data.cohort.contents import Task
    from ood_icu.data.eicu.simulate import write_raw
    from ood_icu.data.synthetic import Synthetic

    stays = max(200, round(scale * COHORT_STAYS))
    cohort = Synthetic(sites=max(4, min(HOSPITALS, stays // 100)), stays=stays)
    write_raw(
        cohort.read(Task.mortality, {}),
        folder,
        other_stays=round(scale * (ALL_STAYS - COHORT_STAYS)),
        rows={name: round(scale * count) for name, count in ROWS.items()},
        paper_hospitals=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scale", type=float, default=1.0, help="1 is the real size: 3 GB on disk")
    parser.add_argument("--folder", type=Path, help="where to keep the files between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (args.folder or Path(scratch)).resolve() / f"scale-{args.scale:g}"
        if not (root / "SHA256SUMS.txt").exists():
            print(f"Writing simulated files into {root}", flush=True)
            # In its own process: a child's peak memory starts from its parent's.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(generate, (root, args.scale))
        files = sorted(root.glob("*.csv.gz"))
        measure("-c", RUN, "cat", *files)  # so that neither side pays for the disk
        prepare = ["-m", "ood_icu.prepare", "data=eicu", f"data.root='{root}'"]
        prepare.append(f"store='{scratch}/store'")
        costs = {
            "zcat": measure("-c", RUN, "gzip", "-dc", *files),
            "prepare": measure(*prepare, f"out='{scratch}/first'"),
            "second prepare": measure(*prepare, f"out='{scratch}/second'"),
        }
        size = sum(path.stat().st_size for path in files)
    print(f"Scale {args.scale:g}: {size / 1e9:.2f} GB gzipped, simulated; {os.cpu_count()} cores")
    print(f"{'':16}{'seconds':>9}{'CPU s':>9}{'peak GB':>9}{'x zcat':>9}")
    for name, (seconds, cpu, peak) in costs.items():
        print(f"{name:16}{seconds:9.1f}{cpu:9.1f}{peak:9.2f}{seconds / costs['zcat'].seconds:9.2f}")


if __name__ == "__main__":
    main()
