"""The CPU kernel beside OpenBLAS, in each form of x86 that this processor has.

python -m benchmarks.kernels [product] [training]

It exits with 1 if a target is missed.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.commands import run
from benchmarks.findings import Finding, show
from benchmarks.turns import Yardstick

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
PRODUCT_TURNS = 25
FLOP_A_STAY = 158e6
LARGE = "model=large", "data.sites=8", "data.stays=4000", "logger=none", "trainer.accelerator=cpu"
FEW_EPOCHS, MANY_EPOCHS = 1, 6


def multiply_for_ever(done, library):
    """Counts its floating-point operations in `done`."""
    random = np.random.default_rng(0)
    left, right, out = (
        random.standard_normal(shape, "f4")
        for shape in [(ROWS, DEPTH), (DEPTH, COLUMNS), (ROWS, COLUMNS)]
    )
    multiply = partial(np.matmul, left, right, out=out)
    if library == "ours":
        from ood_icu.models.cpu.matrices import matmul

        multiply = partial(matmul, out, left, right, False)
    threadpool_limits(1)
    while True:
        multiply()
        done.value += 2 * ROWS * DEPTH * COLUMNS


def product(form):
    with Yardstick(multiply_for_ever, "ours") as ours, openblas(1) as theirs:
        for yardstick in [ours, theirs] * PRODUCT_TURNS:
            yardstick.take_turn()
    what = f"{form}: a product, against OpenBLAS's {theirs.rate / 1e9:.0f} GFLOP/s"
    return Finding(what, ours.rate / theirs.rate, least=0.85)


def training(form):
    """Steady training is what a longer run adds to a shorter one, validation included."""
    sweep(FEW_EPOCHS)  # builds the kernel
    ours, theirs = sweep(MANY_EPOCHS) - sweep(FEW_EPOCHS)
    return Finding(f"{form}: loho model=large, against OpenBLAS", ours / theirs, least=0.70)


def sweep(epochs):
    """The operations that it trains with, and those that OpenBLAS does in as long on all cores."""
    with tempfile.TemporaryDirectory() as scratch, openblas(os.cpu_count()) as theirs:
        places = Path(scratch, "out"), Path(scratch, "store")
        result, cost = run("loho", *places, *LARGE, f"trainer.max_epochs={epochs}", beside=[theirs])
        models = result.table("models")
    stays = (models["epochs"] * models["train_stays"]).sum()
    return np.array([FLOP_A_STAY * stays, theirs.rate * cost.seconds])


def openblas(cores):
    return Yardstick(multiply_for_ever, "openblas", processes=cores)


def in_each_form(part):
    for form, variables in FORMS.items():
        with patch.dict(os.environ, variables):
            yield part(form)


if __name__ == "__main__":
    parts = {part.__name__: partial(in_each_form, part) for part in (product, training)}
    sys.exit(show(parts, sys.argv[1:]))
