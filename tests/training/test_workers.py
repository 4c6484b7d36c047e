"""Threads and processes keep to their limits, and end with the run."""

import io
import os
import subprocess
import sys
import time
from contextlib import suppress

import lightgbm
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from sklearn.dummy import DummyClassifier
from threadpoolctl import ThreadpoolController
from torch import nn

from ood_icu import Cohort, leave_one_out
from ood_icu.config import Kernel
from ood_icu.config.model import ModelSpec
from ood_icu.data.sample import sample_tables
from ood_icu.errors import UserError
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.job import Job
from ood_icu.training.workers import in_processes

#: Two workers, of which one gives its process's id and the other would sleep for a minute.
RUN = """
import os, time
from ood_icu.training.workers import in_processes
for _, pid in in_processes(lambda seconds: time.sleep(seconds) or os.getpid(), [(60,), (0,)], 2):
    print(pid, flush=True)
"""


def test_a_workers_thread_keeps_to_its_share_of_the_cores(fit):
    openmp, limits = ThreadpoolController().select(user_api="openmp"), set()

    class Counting(DummyClassifier):
        def fit(self, inputs, labels):
            limits.update(pool["num_threads"] for pool in openmp.info())
            return super().fit(inputs, labels)

    rows = np.arange(300)
    jobs = [Job(ModelSpec.of(Counting()), StayRoles(rows, rows, rows, rows)) for _ in range(2)]
    fit(jobs, threads=14)  # a share that no thread has by default
    assert limits == {7}


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_threads": 3}])
def test_lightgbm_is_given_one_number_of_threads_as_folds_train_and_score(monkeypatch, options):
    """It keeps that number for the whole process, and can crash if another thread changes it."""
    numbers, train, predict = set(), lightgbm.train, lightgbm.Booster.predict

    def training(parameters, *arguments, **keywords):
        numbers.add(parameters["num_threads"])
        return train(parameters, *arguments, **keywords)

    def scoring(booster, inputs, **keywords):
        numbers.add(keywords["num_threads"])
        return predict(booster, inputs, **keywords)

    monkeypatch.setattr(lightgbm, "train", training)
    monkeypatch.setattr(lightgbm.Booster, "predict", scoring)
    cohort = Cohort.from_frames(sample_tables()["stays"], static=["age", "sofa"])
    leave_one_out(cohort, {"name": "lightgbm", "rounds": 2, **options}, trainer={"threads": 2})
    assert len(numbers) == 1


@pytest.mark.parametrize("kernel", [Kernel.auto, Kernel.stock])
def test_a_network_is_built_and_run_within_the_limit_on_threads(fit, kernel):
    class Counting(nn.Linear):
        def __init__(self, shape):
            super().__init__(shape.static_numbers, 2)
            limits.add(torch.get_num_threads())

        def forward(self, inputs):
            limits.add(torch.get_num_threads())
            return super().forward(inputs.static_values)

    limits, before, rows = set(), torch.get_num_threads(), np.arange(40)
    job = Job(ModelSpec("own", Counting), StayRoles(rows, rows, rows, rows))
    torch.set_num_threads(3)
    try:
        fit([job], max_epochs=1, threads=1, kernel=kernel)
    finally:
        torch.set_num_threads(before)
    assert limits == {1}


@pytest.mark.slow
def test_a_worker_that_dies_gives_a_short_error():
    with pytest.raises(UserError, match=r"worker process died.*trainer\.threads=1"):
        list(in_processes(os._exit, [(1,), (1,)], 2))


@pytest.mark.slow
def test_workers_end_when_the_run_is_killed():
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    with subprocess.Popen([sys.executable, "-c", RUN], stdout=subprocess.PIPE) as run:
        worker = int(run.stdout.readline())
        children = psutil.Process(run.pid).children()
        run.kill()
        deadline = time.monotonic() + 15
        while (left := list(filter(is_alive, children))) and time.monotonic() < deadline:
            time.sleep(0.05)
        for child in left:
            child.kill()
    assert worker in [child.pid for child in children]
    assert not left


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_show_is_escaped(command, monkeypatch):
    rng = np.random.default_rng(0)
    score = rng.random(400)
    scores = {"site": ["Łódź", "Paris"] * 200, "score": score, "label": rng.random(400) < score}
    score[::2] /= 3  # only a flagged site is named
    pd.DataFrame(scores).to_csv("scores.csv", index=False)
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    command("audit", "predictions=scores.csv")
    assert "\\u0141ód\\u017a" in terminal.buffer.getvalue().decode("cp1252")
