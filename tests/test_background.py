"""The second process gives what the same call would give here, and ends with the command."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from ood_icu.errors import UserError
from ood_icu.runtime.background import Background

KILLED = """
import os, time
from ood_icu.runtime.background import Background
with (background := Background(os.getpid)).running():
    print(background.begin(os.getpid)(), flush=True)
    time.sleep(60)
"""


def test_calls_run_elsewhere_only_while_it_is_running(capfd):
    background, large = Background(os.getpid), "é" * 500_000
    with background.running():
        calls = [background.begin(str.upper, f"{i}{large}") for i in range(4)]
        assert background.begin(print, "a library's own words")() is None
        assert [call() for call in reversed(calls)] == [f"{i}{large.upper()}" for i in (3, 2, 1, 0)]
        assert (other := background.begin(os.getpid)()) != os.getpid()
    assert not psutil.pid_exists(other)
    assert background.begin(os.getpid)() == os.getpid()
    assert capfd.readouterr().out == ""


def test_a_fault_reaches_its_caller_and_a_death_is_explained():
    with (background := Background(os.getpid)).running():
        with pytest.raises(RuntimeError, match="invalid literal"):
            background.begin(int, "x")()
        assert background.begin(int, "7")() == 7
        background.begin(os._exit, 1)
        with pytest.raises(UserError, match="worker process died"):
            background.begin(len, "x" * 500_000)()


@pytest.mark.parametrize("must_finish", [True, False])
def test_work_that_is_left_is_finished_only_if_it_must_be(tmp_path, must_finish):
    with (background := Background(os.getpid, must_finish)).running():
        background.begin(time.sleep, 0.1 if must_finish else 60)
        background.begin(os.mkdir, tmp_path / "done")
    assert (tmp_path / "done").exists() == must_finish


def test_it_ends_silently_when_the_command_is_killed():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", KILLED], text=True, **pipes) as command:
        assert int(command.stdout.readline()) != command.pid
        command.kill()
        # The pipe of errors is the second process's too, and so closes only once that has ended.
        assert command.communicate(timeout=30) == ("", "")
