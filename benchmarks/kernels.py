"""The CPU kernel beside OpenBLAS, in each form of x86 that this processor has.

python -m benchmarks.kernels [product] [training]

It exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np

from benchmarks.commands import run
from benchmarks.simulated_sites import Finding

#: What makes Numba and OpenBLAS keep to each set of instructions.
FORMS = {
    "this processor's own": {},
    "AVX2": {
        "NUMBA_CPU_NAME": "haswell",
        "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
        "OPENBLAS_CORETYPE": "Haswell",
    },
}
ROWS, DEPTH, COLUMNS = 768, 256, 768
FLOP_A_STAY = 158e6
LARGE = "model=large", "data.sites=8", "data.stays=4000", "logger=none", "trainer.accelerator=cpu"
EPOCHS = 1, 6


def product_rate(library):
    """Floating-point operations a second, on one core."""
    from ood_icu.models.cpu.matrices import matmul

    random = np.random.default_rng(0)
    left, right, out = (
        random.standard_normal(shape, "f4")
        for shape in [(ROWS, DEPTH), (DEPTH, COLUMNS), (ROWS, COLUMNS)]
    )
    products = {
        "ours": lambda: matmul(out, left, right, False),
        "openblas": lambda: np.matmul(left, right, out=out),
    }
    seconds = min(timeit.repeat(products[library], number=10, repeat=30)) / 10
    return 2 * ROWS * DEPTH * COLUMNS / seconds


def rate(library, cores=1):
    """Of that many processes at once, added up."""
    code = f"from benchmarks.kernels import product_rate; print(product_rate({library!r}))"
    single = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    loops = [
        subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, env=single)
        for _ in range(cores)
    ]
    return sum(float(loop.communicate()[0]) for loop in loops)


def product(form):
    ours, theirs = rate("ours"), rate("openblas")
    what = f"{form}: a product, against OpenBLAS's {theirs / 1e9:.0f} GFLOP/s"
    return Finding(what, ours / theirs, least=0.85)


def training(form):
    """Steady training is what a longer run adds to a shorter one, validation included."""
    stays, seconds, before = [], [], rate("openblas", os.cpu_count())
    for epochs in (EPOCHS[0], *EPOCHS):  # the first builds the kernel
        with tempfile.TemporaryDirectory() as scratch:
            places = Path(scratch, "out"), Path(scratch, "store")
            done = run("loho", *places, *LARGE, f"trainer.max_epochs={epochs}")
        models = done.result.table("models")
        stays.append((models["epochs"] * models["train_stays"]).sum())
        seconds.append(done.cost.seconds)
    ours = FLOP_A_STAY * (stays[2] - stays[1]) / (seconds[2] - seconds[1])
    theirs = max(before, rate("openblas", os.cpu_count()))
    what = f"{form}: loho model=large, against OpenBLAS's {theirs / 1e9:.0f} GFLOP/s"
    return Finding(what, ours / theirs, least=0.70)


def main(names):
    parts, missed = {part.__name__: part for part in (product, training)}, 0
    for form, variables in FORMS.items():
        os.environ.update(variables)
        for name in names or parts:
            print(finding := parts[name](form), flush=True)
            missed += not finding.met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
