"""The real commands beside a stock Lightning loop. Exits with 1 if a target is missed.

    python -m benchmarks.training [speed] [changes] [audits] [own] [start] [sweeps]
    python -m benchmarks.training [plain] [paper] [scale] [gpu]    # only when they are named

A command's time is all of it, from starting Python to the last file, with an empty store.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from omegaconf import OmegaConf

from benchmarks.changes import steady, whole
from benchmarks.commands import measure, run
from benchmarks.findings import Finding, show
from benchmarks.released import audits
from benchmarks.sweeps import sweeps
from benchmarks.turns import Yardstick, stock_loop
from ood_icu.config.model import LARGE, SMALL, ModelSpec

PAPER_SIZE = "data.sites=127", "data.stays=29082"
SHORT_LARGE = "model=large", "data.sites=8", "data.stays=4000", "trainer.max_epochs=8"
SHORT = "data.sites=8", "data.stays=6000", "trainer.max_epochs=8"
ON_CPU = "trainer.accelerator=cpu"
EXAMPLE = Path(__file__).parent.parent / "examples" / "own_network"
POOLED = "examples.own_network.pooled.Pooled"
OWN_GRU = replace(SMALL, target="benchmarks.networks.OwnGru")
OWN_LSTM = replace(SMALL, target="benchmarks.networks.OwnLstm")


def one_a_core(spec):
    return Yardstick(stock_loop, spec, 1, processes=os.cpu_count())


def ours(title, command, *overrides, beside=()):
    """Training stays per second."""
    with tempfile.TemporaryDirectory() as scratch:
        places = Path(scratch, "out"), Path(scratch, "store")
        result, cost = run(command, *places, *overrides, beside=beside)
        models = result.table("models")
    rate = (models["epochs"] * models["train_stays"]).sum() / cost.seconds
    print(f"{title}: {cost.seconds:.0f} s, {cost.gigabytes:.2f} GB, {rate:,.0f} stays/s")
    return rate


def speed():
    for title, spec, command, least in (
        ("loho, small", SMALL, ["loho"], 100),
        ("loho, large", LARGE, ["loho", *SHORT_LARGE], 4),
        ("train, small", SMALL, ["train"], None),
    ):
        with Yardstick(stock_loop, spec) as alone, one_a_core(spec) as per_core:
            rate = ours(title, *command, ON_CPU, beside=[alone, per_core])
        yield Finding(f"against a stock loop's {alone.rate:,.0f}", rate / alone.rate, least)
        yield Finding(f"against {per_core.rate:,.0f} from one a core", rate / per_core.rate)


def changes():
    yield from whole()
    yield from steady()


def own():
    """A user's networks, as they train by default."""
    config = OmegaConf.to_container(OmegaConf.load(EXAMPLE / "conf/model/pooled.yaml"))
    example = ModelSpec.of(config | {"name": "pooled", "_target_": POOLED})
    yield against_one_a_core("A network with a GRU", OWN_GRU, *SHORT)
    yield against_one_a_core("A network with an LSTM", OWN_LSTM, *SHORT)
    found = "model=pooled", f"--config-dir={EXAMPLE}/conf"
    yield against_one_a_core("The example network", example, *found)


def plain():
    """The same, with settings that need a Lightning Trainer."""
    yield against_one_a_core("A GRU, with a callback", OWN_GRU, *SHORT, "callbacks=time_limit")
    yield against_one_a_core("An LSTM, with a callback", OWN_LSTM, *SHORT, "callbacks=time_limit")
    yield against_one_a_core("A GRU, with stock layers", OWN_GRU, *SHORT, "trainer.kernel=stock")


def against_one_a_core(title, spec, *overrides):
    """`loho` beside stock loops of the same network."""
    named = f"model._target_={spec.target}"
    with one_a_core(spec) as per_core:
        rate = ours(title, "loho", ON_CPU, named, *overrides, beside=[per_core])
    what = f"against {per_core.rate:,.0f} from one stock loop a core"
    return Finding(what, rate / per_core.rate, least=0.9)


def start():
    libraries = min(measure("-c", "import torch, pytorch_lightning").seconds for _ in range(3))
    for key, fails in ("--help", False), ("sed=1", True):
        seconds = min(measure("-m", "ood_icu", "loho", key, fails=fails).seconds for _ in range(3))
        what = f"loho {key}, against {libraries:.1f} s to import torch and Lightning"
        yield Finding(what, seconds / libraries, most=0.25)


def paper():
    with Yardstick(stock_loop, SMALL) as alone:
        rate = ours("The paper's size", "loho", *PAPER_SIZE, ON_CPU, beside=[alone])
    yield Finding(f"against a stock loop's {alone.rate:,.0f}", rate / alone.rate, least=100)


def scale():
    one_epoch = "loho", "data.sites=127", "trainer.max_epochs=1"
    few, many = (ours(f"{n:,} stays", *one_epoch, f"data.stays={n}") for n in (29_082, 290_820))
    yield Finding("the time of a stay, with ten times as many", few / many, most=1)


def gpu():
    for spec in SMALL, LARGE:
        for kernel in "torch", "triton":
            choices = f"model={spec.name}", "trainer.accelerator=gpu", f"trainer.kernel={kernel}"
            with Yardstick(stock_loop, spec, None, "gpu") as alone:
                rate = ours(f"{spec.name}, {kernel}", "loho", *PAPER_SIZE, *choices, beside=[alone])
            yield Finding(f"against a stock loop's {alone.rate:,.0f}", rate / alone.rate)


if __name__ == "__main__":
    ours("Building the kernel", "train", "data.stays=1200", "trainer.max_epochs=1")
    usual = speed, changes, audits, own, start, sweeps
    parts = {part.__name__: part for part in (*usual, plain, paper, scale, gpu)}
    sys.exit(show(parts, sys.argv[1:] or [part.__name__ for part in usual]))
