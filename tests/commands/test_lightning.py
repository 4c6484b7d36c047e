"""Lightning's own settings, from the command line."""

import json
import logging
import os
from pathlib import Path

import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor

TINY = (
    "data.sites=4",
    "data.stays=400",
    "data.hours=6",
    "trainer.max_epochs=1",
    "model.batch_size=32",
)
SPY = """
import json, os, torch
from pytorch_lightning import Callback

class Spy(Callback):
    def __init__(self, path):
        self.path, self.norms = path, []

    def on_train_batch_end(self, trainer, module, *_):
        self.norms.append(float(torch.nn.utils.get_total_norm(p.grad for p in module.parameters())))

    def on_train_end(self, trainer, module):
        seen = {
            "optimizer": type(trainer.optimizers[0]).__name__,
            "decay": trainer.optimizers[0].defaults["weight_decay"],
            "weights": module.loss.weight.tolist(),
            "norm": max(self.norms),
            "process": os.getpid(),
        }
        with open(self.path, "a") as file:
            print(json.dumps(seen), file=file)
"""
WATCHED = """
import json, os, pathlib, sys
from ood_icu.models.gru import Gru

class Watched(Gru):
    def forward(self, inputs):
        seen = {"process": os.getpid(), "lightning": "pytorch_lightning" in sys.modules}
        with open(pathlib.Path(__file__).with_name("seen"), "a") as file:
            print(json.dumps(seen), file=file)
        return super().forward(inputs)
"""


@pytest.fixture
def spy(tmp_path, monkeypatch):
    (tmp_path / "own_callbacks.py").write_text(SPY)
    monkeypatch.syspath_prepend(tmp_path)
    return "+callbacks.spy._target_=own_callbacks.Spy", f"+callbacks.spy.path={tmp_path / 'seen'}"


def seen():
    return pd.DataFrame(map(json.loads, Path("seen").read_text().splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "models"), [("train", 1), ("loho", 4)])
def test_optimiser_loss_clipping_and_callback_each_take_effect(command, spy, name, models):
    done = command(
        name, *TINY, *spy, "optimizer=adamw", "loss=weighted", "trainer.gradient_clip_val=1"
    )
    assert done.stderr.count("plain Lightning module, because of a callback") == 1
    fits = seen()
    assert (len(fits), set(fits["optimizer"]), set(fits["decay"])) == (models, {"AdamW"}, {0.01})
    assert all(event > 3 * other for other, event in fits["weights"])
    assert fits["norm"].max() == pytest.approx(1, abs=1e-4)  # so it was clipped, and to 1


@pytest.mark.slow
def test_folds_in_processes_of_their_own_are_the_same_folds(command, spy, monkeypatch):
    arguments = *TINY, *spy, "loss=weighted", "trainer.threads=2"
    here = command("loho", *arguments, "store=here").predictions("loho_predictions")
    monkeypatch.setattr("ood_icu.training.dispatch.STEPS_WORTH_PROCESSES", 0)
    apart = command("loho", *arguments, "store=apart").predictions("loho_predictions")
    pd.testing.assert_frame_equal(apart, here, atol=1e-4)
    assert set(seen()["process"][:4]).isdisjoint(seen()["process"][4:])


@pytest.mark.slow
def test_your_own_network_in_processes_of_its_own_needs_no_lightning(
    command, tmp_path, monkeypatch
):
    (tmp_path / "watched.py").write_text(WATCHED)
    monkeypatch.syspath_prepend(tmp_path)
    arguments = *TINY, "model._target_=watched.Watched", "trainer.threads=2"
    here = command("loho", *arguments, "store=here").predictions("loho_predictions")
    monkeypatch.setattr("ood_icu.training.dispatch.STEPS_WORTH_PROCESSES", 0)
    get_reusable_executor().shutdown()  # an earlier test's workers may have imported it
    apart = command("loho", *arguments, "store=apart").predictions("loho_predictions")
    pd.testing.assert_frame_equal(apart, here, atol=1e-4)
    elsewhere = seen().query(f"process != {os.getpid()}")
    assert set(elsewhere["lightning"]) == {False}


@pytest.mark.slow
def test_tuning_a_network_and_the_table_that_ends_a_multirun(command):
    tune = "+tune.learning_rate=[0.0001,0.01]", "+tune.optimizer.weight_decay=[0,0.1]"
    done = command("train", "-m", *TINY, *tune, "model.masks=false,true", "seed=0,1")
    jobs = done.csv("jobs")
    assert list(jobs)[:3] == ["job", "seed", "model.masks"]
    assert (len(jobs), jobs["val_auroc"].is_monotonic_decreasing) == (4, True)
    assert "Jobs, best first" in done.stdout
    assert done.stdout.splitlines()[-1] == str(done.out)

    best = done._replace(out=done.out / str(jobs["job"][0]))
    models = best.csv("models")
    assert models["val_auroc"].max() == pytest.approx(jobs["val_auroc"][0])
    assert best.csv("learning_curves")["val_loss"].nunique() == 4
    rate = best.json("model/model")["spec"]["learning_rate"]
    assert f"learning_rate={rate} " in best.json("metrics")["tuned"]


@pytest.mark.slow
def test_the_final_model_learns_from_every_stay_and_claims_no_test_figure(command):
    done = command("train", *TINY, "scenario=final", "environment.min_stays=70")
    models, metrics = done.csv("models").query("stage == 'train'"), done.json("metrics")
    assert models["train_stays"].item() + models["val_stays"].item() == 400
    assert (metrics["auroc"], metrics["oe_ratio"], models["auroc"].count()) == (None, None, 0)
    assert not (done.out / "predictions.parquet").exists()
    assert command("predict", f"run={done.out}").predictions()["trained_on"].all()


def test_a_csv_run_has_its_rate_sizes_and_test_figure_once(command):
    keys = (
        "data.sites=4",
        "data.stays=600",
        "trainer.max_epochs=2",
        "logger=csv",
        "scheduler=cosine",
    )
    monitor = "+callbacks.rate._target_=pytorch_lightning.callbacks.LearningRateMonitor"
    for _ in range(2):
        done = command("train", *keys, monitor, out="resumed")
    (path,) = done.out.glob("lightning_logs/*/*/metrics.csv")
    logged = pd.read_csv(path)
    assert logged["learning_rate"].dropna().is_monotonic_decreasing
    assert logged["learning_rate"].nunique() == 2
    assert logged["test_auroc"].dropna().item() == pytest.approx(done.json("metrics")["auroc"])
    assert logged["train_stays"].dropna().item() == done.json("metrics")["train_stays"]


def test_a_profiler_prints_its_report(command, caplog):
    keys = "data.sites=4", "data.stays=600", "trainer.max_epochs=1"
    logging.getLogger("pytorch_lightning").addHandler(caplog.handler)
    try:
        command("train", *keys, "+trainer.profiler=simple")
    finally:
        logging.getLogger("pytorch_lightning").removeHandler(caplog.handler)
    assert "Profiler Report" in caplog.text
