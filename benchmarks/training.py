"""The real commands beside a stock Lightning loop, in one run.

    python -m benchmarks.training [speed] [start] [paper] [scale] [gpu]

A command's time is all of it, from starting Python to the last file, with an empty store.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import measure, run

STOCK_STEPS = {"small": 1000, "large": 200}
PAPER_SIZE = ("data.sites=127", "data.stays=29082")
#: A user's own network takes this way. The GRU stands in for one, to match the stock loop.
PLAIN = ("trainer.kernel=stock", "data.sites=8", "data.stays=6000", "trainer.max_epochs=8")
#: What is timed, the model, and the command. The large sweep is cut short.
CASES = (
    ("loho, small", "small", ("loho",)),
    ("loho, large", "large", ("loho", "data.sites=8", "data.stays=4000", "trainer.max_epochs=8")),
    ("loho, plain module", "small", ("loho", *PLAIN)),
    ("train, small", "small", ("train",)),
)


def stock(model, processes=1, accelerator="cpu"):
    """Training stays per second of that many stock loops at once, one thread each if several."""
    threads = "1" if processes > 1 else "0"
    command = [sys.executable, "-m", "benchmarks.stock", model, str(STOCK_STEPS[model]), threads]
    loops = [
        subprocess.Popen([*command, accelerator], stdout=subprocess.PIPE) for _ in range(processes)
    ]
    return sum(float(loop.communicate()[0]) for loop in loops)


def ours(command, *overrides):
    """Training stays per second, and the run."""
    with tempfile.TemporaryDirectory() as scratch:
        done = run(command, Path(scratch, "out"), Path(scratch, "store"), *overrides)
        models = done.result.table("models")
    return (models["epochs"] * models["train_stays"]).sum() / done.cost.seconds, done


def speed():
    for title, model, command in CASES:
        # A machine's speed drifts, so the stock loop runs on either side, and its best counts.
        before = stock(model)
        rate, done = ours(*command, f"model={model}", "trainer.accelerator=cpu")
        alone, per_core = max(before, stock(model)), stock(model, os.cpu_count())
        print(
            f"{title}: {rate:,.0f} stays/s in {done.cost.seconds:.0f} s; {rate / alone:.1f} x "
            f"stock ({alone:,.0f}), {rate / per_core:.1f} x one a core ({per_core:,.0f})"
        )


def start():
    """Help and a mistyped key, beside importing torch and Lightning."""
    libraries = min(measure("-c", "import torch, pytorch_lightning").seconds for _ in range(3))
    for key, fails in ("--help", False), ("sed=1", True):
        seconds = min(measure("-m", "ood_icu", "loho", key, fails=fails).seconds for _ in range(3))
        print(f"loho {key}: {seconds:.2f} s, {seconds / libraries:.2f} x importing the two")


def paper():
    rate, done = ours("loho", *PAPER_SIZE)
    cost = done.cost
    print(f"The paper's size: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB, {rate:,.0f} stays/s")


def scale():
    for stays in 29_082, 290_820:
        _, done = ours("loho", "data.sites=127", f"data.stays={stays}", "trainer.max_epochs=1")
        print(
            f"One epoch, {stays:,} stays: {done.cost.seconds:.0f} s, {done.cost.gigabytes:.2f} GB"
        )


def gpu():
    for model in STOCK_STEPS:
        alone = stock(model, accelerator="gpu")
        for kernel in "torch", "triton":
            choices = f"model={model}", "trainer.accelerator=gpu", f"trainer.kernel={kernel}"
            rate, done = ours("loho", *PAPER_SIZE, *choices)
            print(f"{model}, {kernel}: {done.cost.seconds:.0f} s, {rate / alone:.1f} x stock")


if __name__ == "__main__":
    ours("train", "data.stays=1200", "trainer.max_epochs=1")  # the kernel compiles once per machine
    parts = {part.__name__: part for part in (speed, start, paper, scale, gpu)}
    for name in sys.argv[1:] or ["speed"]:
        parts[name]()
