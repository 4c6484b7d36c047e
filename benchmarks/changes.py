"""What one usual change costs, against the default. Exits with 1 if a target is missed.

    python -m benchmarks.changes [whole] [steady]

`whole` times a short `loho` from start to end. `steady` times training alone, at another size, with
its validation and checkpoints: the default, each change and a stock loop take turns on the machine.
"""

import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from benchmarks.commands import run
from benchmarks.findings import Finding, show
from benchmarks.turns import Yardstick, stock_loop
from ood_icu.config.model import SMALL

DEFAULT = ""
#: Each change, what it is set against, and the most times as long that it may take.
CHANGES = (
    ("scheduler=cosine", DEFAULT, 1.2),
    ("scheduler=plateau", DEFAULT, 1.2),
    ("trainer.gradient_clip_val=1", DEFAULT, 1.3),
    ("model.dropout=0.2", DEFAULT, 1.3),
    ("model.hidden=48", "model.hidden=64", 1.1),
    ("model.hidden=27", DEFAULT, 1.1),
    ("algorithm=vrex algorithm.strengths=[100]", DEFAULT, 2),
    ("algorithm=irm algorithm.strengths=[100]", DEFAULT, 3),
    ("algorithm=coral algorithm.strengths=[1]", DEFAULT, 3),
    ("algorithm=groupdro algorithm.strengths=[0.01]", DEFAULT, 3),
)
CASES = [*dict.fromkeys(case for change, other, _ in CHANGES for case in (other, change))]
SHORT = "data.sites=8", "data.stays=3000", "trainer.max_epochs=4", "trainer.accelerator=cpu"
#: No fold stops, and no learning rate falls to nothing, in the time that the turns take.
ENDLESS = (
    *("data.sites=12", "data.stays=9000", "trainer.max_epochs=10000", "trainer.patience=10000"),
    "trainer.accelerator=cpu",
)
REPEATS, TURNS = 2, 20
#: How many times a stock loop's rate the small model must reach: version 0.2's 150 to
#: 185, less the noise.
LEAST_SPEED = 140


def whole():
    seconds(DEFAULT)  # builds the kernel
    rounds = [{case: seconds(case) for case in CASES} for _ in range(REPEATS)]
    yield from compared({case: min(each[case] for each in rounds) for case in CASES}, "loho")


def seconds(case):
    with tempfile.TemporaryDirectory() as scratch:
        places = Path(scratch, "out"), Path(scratch, "store")
        return run("loho", *places, *SHORT, *case.split()).cost.seconds


def steady():
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as started:
        ours = {
            case: started.enter_context(Yardstick(loho_for_ever, case, Path(scratch, str(i))))
            for i, case in enumerate(CASES)
        }
        stock = started.enter_context(Yardstick(stock_loop, SMALL))
        for each in [*ours.values(), stock] * TURNS:
            each.take_turn()
    yield from compared({case: 1 / each.rate for case, each in ours.items()}, "steady")
    what = f"steady: {ours[DEFAULT].rate:,.0f} stays/s, against a stock loop's {stock.rate:,.0f}"
    yield Finding(what, ours[DEFAULT].rate / stock.rate, least=LEAST_SPEED)


def loho_for_ever(done, case, folder):
    """The command itself, made to count in `done` the stays that its compiled stack trains on."""
    import runpy

    from ood_icu.training.stack.compiled import CompiledStack, ObjectiveStack

    def count_stays(kind, name):
        """Its own reports of progress are too far apart for turns this short."""
        method = getattr(kind, name)

        def counting(stack, models, rows, *rest):
            loss = method(stack, models, rows, *rest)
            with lock:
                done.value += int((rows >= 0).sum())
            return loss

        setattr(kind, name, counting)

    lock = threading.Lock()
    count_stays(CompiledStack, "_train")
    count_stays(ObjectiveStack, "_step")
    places = f"out='{folder / 'out'}'", f"store='{folder / 'store'}'"
    sys.argv[1:] = [*ENDLESS, *places, "logger=none", *case.split()]
    folder.mkdir()
    with (folder / "progress").open("w") as sys.stderr:
        runpy.run_module("ood_icu.loho", run_name="__main__")


def compared(times, title):
    for change, other, most in CHANGES:
        what = f"{title}: {change}, against {other or 'the default'}"
        yield Finding(what, times[change] / times[other], most=most)


if __name__ == "__main__":
    sys.exit(show({"whole": whole, "steady": steady}, sys.argv[1:]))
