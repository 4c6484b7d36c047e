"""What a multirun costs beside `loho`, and what logging to a W&B server costs.

The server is the tests' mock, on the loopback address. WANDB_BASE_URL and WANDB_API_KEY can name
another, which the runs are then sent to.
"""

import os
import tempfile
from unittest.mock import patch

from benchmarks.commands import measure
from benchmarks.findings import Finding
from benchmarks.wandb_server import mock_wandb

MOST_TIMES_LOHO, MOST_ONLINE_SECONDS = 1.3, 20


def seconds(command, *overrides):
    with tempfile.TemporaryDirectory() as scratch:
        places = f"out='{scratch}/out'", f"store='{scratch}/store'"
        return measure("-m", f"ood_icu.{command}", *overrides, *places).seconds


def sweeps():
    on_cpu = "trainer.accelerator=cpu"
    together, in_turn = seconds("loho", on_cpu), seconds("train", "-m", "+sweep=loho", on_cpu)
    what = f"train -m +sweep=loho, against loho's {together:.0f} s"
    yield Finding(what, in_turn / together, most=MOST_TIMES_LOHO)

    offline = seconds("loho", "model=logistic")
    with mock_wandb() as server, patch.dict(os.environ, server.environment | dict(os.environ)):
        online = seconds("loho", "model=logistic", "logger.mode=online")
    what = f"seconds for 24 folds of logistic online, against {offline:.0f} offline"
    yield Finding(what, online, most=MOST_ONLINE_SECONDS)
