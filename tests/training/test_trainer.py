"""The Trainer's arguments each work or are refused, and its files are named for their fold."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

from ood_icu.config import Optimisation, TrainerSettings
from ood_icu.config.model import SMALL
from ood_icu.errors import UserError
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.job import Job
from ood_icu.training.model import History
from ood_icu.training.observer import ModelLabel
from ood_icu.training.stack.eligibility import why_not_stacked

VAL = np.arange(500, 560)
JOB = Job(SMALL, StayRoles(np.arange(16), VAL, VAL, VAL))
FOLDS = [replace(JOB, label=ModelLabel(stage="loho", holdout=name)) for name in ("H1", "A/B")]
NAMES = ["fold A%2FB", "fold H1"]


@pytest.fixture
def cohort(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return replace(cohort, hours=cohort.hours[:, :4].copy())


def with_parts(job, **parts):
    return replace(job, optimisation=Optimisation(**parts))


def folders(path):
    return sorted(folder.name for folder in Path(path).iterdir())


@pytest.mark.slow
def test_each_fold_has_its_own_run_in_each_of_a_list_of_loggers(fit):
    config = {"_target_": "pytorch_lightning.loggers.TensorBoardLogger", "save_dir": "boards"}
    models = fit(FOLDS, options={"logger": [CSVLogger("tables", "mine"), config]})
    assert folders("tables/mine") == folders("boards/lightning_logs") == NAMES
    run = Path("tables/mine/fold H1/version_0")
    assert yaml.safe_load((run / "hparams.yaml").read_text())["holdout"] == "H1"
    logged = pd.read_csv(run / "metrics.csv")["val_loss"].dropna()
    np.testing.assert_allclose(logged, [epoch.val_loss for epoch in models[0].curve])


def test_a_wandb_logger_gets_a_run_for_each_fold_and_stays_offline(fit, monkeypatch):
    monkeypatch.setattr("wandb.init", init := Mock())
    logger = {"_target_": "pytorch_lightning.loggers.WandbLogger", "offline": True, "id": "one"}
    fit(FOLDS, max_epochs=1, options={"logger": logger})
    runs = [call.kwargs for call in init.call_args_list]
    assert sorted(run["name"] for run in runs) == NAMES
    assert {(run["mode"], run["id"]) for run in runs} == {("offline", None)}
    assert init.return_value.finish.call_count == 2


@pytest.mark.parametrize(("given", "root"), [(None, "lightning_logs"), ("mine", "mine")])
def test_each_fold_keeps_its_own_checkpoints(fit, given, root):
    fit([with_parts(job, callbacks=[ModelCheckpoint(given)]) for job in FOLDS], max_epochs=1)
    assert sorted(path.parent.name for path in Path(root).glob("*/*.ckpt")) == NAMES


def test_without_checkpointing_nothing_is_written_and_the_stack_is_kept(fit):
    options = {"enable_checkpointing": False}
    assert why_not_stacked(JOB, TrainerSettings(options=options)) is None
    assert fit([JOB], kernel="stock", options=options)[0].epochs == 2
    assert folders(".") == []


def test_a_model_trained_in_bfloat16_is_stored_in_float32(fit):
    (half,), (full,) = fit([JOB], options={"precision": "bf16-true"}), fit([JOB])
    assert {weights.dtype for weights in half.weights.values()} == {np.dtype("float32")}
    assert 0 < abs(half.curve[0].val_loss - full.curve[0].val_loss) < 0.02


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"overfit_batches": 1}, "trainer.overfit_batches cannot be set.*limit_train_batches"),
        ({"precision": "16-true"}, "trainer.precision=16-true. Use bf16-true"),
        ({"enable_checkpointing": False}, "enable_checkpointing is false.*ModelCheckpoint"),
    ],
)
def test_what_cannot_work_is_refused_by_name(fit, options, said):
    with pytest.raises(UserError, match=said):
        fit([with_parts(JOB, callbacks=[ModelCheckpoint()])], options=options)


@pytest.mark.parametrize(
    ("options", "epochs", "validations"),
    [({"val_check_interval": 0.5}, 1 + 3, 8), ({"check_val_every_n_epoch": 2}, 2 + 4, 3)],
)
def test_patience_counts_epochs(fit, monkeypatch, options, epochs, validations):
    monkeypatch.setattr(History, "best_epoch", 1)  # no validation is better than the first
    (model,) = fit([JOB], max_epochs=20, patience=3, options=options)
    assert (model.epochs, len(model.curve)) == (epochs, validations)


class NoteRates(Callback):
    def on_train_epoch_start(self, trainer, module):
        with Path("rates").open("a") as file:
            print(trainer.optimizers[0].param_groups[0]["lr"], file=file)


def test_plateau_steps_once_for_each_validation(fit):
    never_better = {"name": "plateau", "patience": 0, "threshold": 0.9}
    job = with_parts(JOB, scheduler=never_better, callbacks=[NoteRates()])
    fit([job], max_epochs=7, options={"check_val_every_n_epoch": 2})
    assert list(np.loadtxt("rates") / SMALL.learning_rate) == [1, 1, 1, 1, 0.5, 0.5, 0.25]
