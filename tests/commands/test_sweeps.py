"""Sweeps that are split, killed, raced or out of space all end in the same ranking."""

import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from ood_icu.training.stack import loop

pytestmark = pytest.mark.slow
SWEEP = ("data.sites=4", "data.stays=3000", "trainer.max_epochs=12", "logger=none")


def start(out, *arguments, **options):
    line = [sys.executable, "-m", "ood_icu.loho", *arguments, *SWEEP, f"out={out}"]
    return subprocess.Popen(
        line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **options
    )


def ranking(out):
    return Path(out, "ranking.csv").read_text()


def epochs_saved():
    saved = {f.name: loop.read_checkpoint(f) for f in Path("outputs/store").glob("models/*")}
    return {key: len(checkpoint[2]) for key, checkpoint in saved.items() if checkpoint}


@pytest.fixture
def whole(command):
    return command("loho", *SWEEP, "store=undisturbed")


def test_killed_twice_and_restarted(whole, command, monkeypatch):
    for epochs in 1, 3:
        with start("killed") as process:
            while max(epochs_saved().values(), default=0) < epochs and process.poll() is None:
                time.sleep(0.005)
            process.kill()
        assert process.returncode == -signal.SIGKILL

    reached, first_saved, save = epochs_saved(), {}, loop.write_checkpoint

    def watched(folder, state, best, curve):
        first_saved.setdefault(folder.name, len(curve))
        save(folder, state, best, curve)

    monkeypatch.setattr(loop, "write_checkpoint", watched)
    assert ranking(command("loho", *SWEEP, out="killed").out) == ranking(whole.out)
    assert first_saved == {key: reached.get(key, 0) + 1 for key in first_saved}
    assert max(first_saved.values()) > 3


def test_two_sweeps_racing_on_one_store(whole):
    racers = [start(out, "trainer.width=2") for out in ("first", "second")]
    for racer in racers:
        _, errors = racer.communicate()
        assert racer.returncode == 0, errors
    assert ranking("first") == ranking("second") == ranking(whole.out)
    models = pd.concat(pd.read_csv(f"{out}/models.csv") for out in ("first", "second"))
    assert (~models["reused"]).sum() == 4


def test_a_write_that_finds_no_room(whole, command):
    command("prepare", *SWEEP[:2])

    def limit():  # less than a checkpoint
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    with start("full", preexec_fn=limit) as process:
        errors = process.stderr.read()
    assert process.returncode == 1
    assert "The disk is full" in errors
    assert "Traceback" not in errors
    assert ranking(command("loho", *SWEEP, out="full").out) == ranking(whole.out)


def test_shards_under_joblib_then_a_plain_loho(whole, command):
    with start("shards", "-m", "+sweep=shards", "launcher=joblib") as process:
        errors = process.stderr.read()
    assert process.returncode == 0, errors
    assert [len(pd.read_csv(f"shards/{job}/models.csv")) for job in range(2)] == [2, 2]
    assembled = command("loho", *SWEEP)
    assert assembled.csv("models")["reused"].all()
    assert ranking(assembled.out) == ranking(whole.out)


def test_train_holdout_is_lohos_fold(whole, command):
    alone = command("train", *SWEEP, "holdout=H3", "store=own")
    assert not alone.csv("models")["reused"].any()
    fold = whole.predictions("loho_predictions").query(
        "fold == 'H3' and site == 'H3' and part == 'test'"
    )
    assert list(fold["score"]) == list(alone.predictions()["score"])
