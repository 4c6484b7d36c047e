"""The worker process gives what the same call would give here, and ends with the command."""

import os
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor

import psutil
import pytest

from ood_icu.cli.explain import explain
from ood_icu.runtime.background import Background

KILLED = """
import os, time
from ood_icu.runtime.background import Background
background = Background(os.getpid)
background.start()
print(background.begin(os.getpid)(), flush=True)
time.sleep(60)
"""


@pytest.fixture
def background(capfd):
    worker = Background(os.getpid)
    worker.start()
    yield worker
    worker.stop()


def test_calls_run_elsewhere_only_while_it_is_running(background, capfd):
    large = "é" * 500_000
    calls = [background.begin(str.upper, f"{i}{large}") for i in range(4)]
    assert background.begin(print, "a library's own words")() is None
    assert [call() for call in reversed(calls)] == [f"{i}{large.upper()}" for i in (3, 2, 1, 0)]
    worker = background.begin(os.getpid)()
    assert worker != os.getpid()
    background.stop()
    assert not psutil.pid_exists(worker)
    assert background.begin(os.getpid)() == os.getpid()
    assert capfd.readouterr().out == ""


def test_a_fault_reaches_its_caller_and_a_death_is_explained(background):
    with pytest.raises(ValueError, match="invalid literal"):
        background.begin(int, "x")()
    assert background.begin(int, "7")() == 7
    with pytest.raises(BrokenExecutor) as death:
        background.begin(os._exit, 1)()
    assert "worker process died" in explain(death.value)


def test_stopping_finishes_the_work_that_is_left(background, tmp_path):
    background.begin(time.sleep, 0.1)
    background.begin(os.mkdir, tmp_path / "done")
    background.stop()
    assert (tmp_path / "done").exists()


def test_it_ends_when_the_command_is_killed():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLED], text=True, **pipes) as command:
        assert int(command.stdout.readline()) != command.pid
        command.kill()
        # The pipe of errors is the worker's too, and so closes only once the worker has ended.
        _, errors = command.communicate(timeout=30)
    assert "Traceback" not in errors
