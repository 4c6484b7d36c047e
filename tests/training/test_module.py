"""The LightningModule and the LightningDataModule, in a Trainer of the user's own."""

import os
import signal
from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from sklearn.metrics import roc_auc_score

from ood_icu.config import Kernel, Optimisation
from ood_icu.config.model import SMALL
from ood_icu.models.gru import Gru
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.data_module import SplitDataModule
from ood_icu.training.job import Job
from ood_icu.training.module import RiskModule

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
VAL = np.arange(500, 600)
STAYS = StayRoles(np.arange(40), VAL, VAL, VAL)


def small_gru(data):
    torch.manual_seed(0)
    return Gru(data.shape, layers=1, hidden=32, embedding=16)


@pytest.mark.slow
def test_own_trainer_with_early_stopping_and_a_reloaded_checkpoint(cohort, tmp_path):
    data = SplitDataModule.holding_out(cohort, "H2", batch_size=32)
    module = RiskModule(small_gru(data), optimizer=partial(torch.optim.AdamW, lr=0.01))
    best = ModelCheckpoint(tmp_path, monitor="val_auroc", mode="max")
    stopping = EarlyStopping("val_auroc", patience=1, mode="max")
    trainer = Trainer(accelerator="cpu", max_epochs=50, callbacks=[stopping, best], **QUIET)
    trainer.fit(module, data)
    assert 1 < trainer.current_epoch < 50

    reloaded = RiskModule.load_from_checkpoint(best.best_model_path, network=small_gru(data))
    (validated,) = trainer.validate(reloaded, data, verbose=False)
    assert validated["val_auroc"] == pytest.approx(float(best.best_model_score))
    (tested,) = trainer.test(reloaded, data, verbose=False)
    risks, test = torch.cat(trainer.predict(reloaded, data)), data.stays.test
    assert set(cohort.stays["site"][test]) == {"H2"}
    assert tested["test_auroc"] == pytest.approx(roc_auc_score(cohort.labels[test], risks))


@pytest.mark.slow
def test_the_stack_equals_a_users_own_trainer_after_two_epochs(cohort, fit):
    data = SplitDataModule.holding_out(cohort, "H2")
    # Validated on its own training stays, the second epoch is the best, and so the one kept.
    (stacked,) = fit(
        [Job(SMALL, data.stays._replace(val=data.stays.train), policy=DisclosureControl(10))]
    )
    assert stacked.best_epoch == 2
    module = RiskModule(small_gru(data))
    Trainer(accelerator="cpu", max_epochs=2, enable_checkpointing=False, **QUIET).fit(module, data)
    for name, weights in module.network.state_dict().items():
        np.testing.assert_allclose(stacked.weights[name], weights, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("steps", [1, 37, 1.0])
def test_the_logged_training_loss_is_the_mean_over_the_epochs_stays(cohort, steps):
    class Watch(Callback):
        def on_train_epoch_start(self, *_):
            seen.clear()

        def on_train_batch_end(self, trainer, module, outputs, batch, _):
            seen.extend([float(outputs["loss"])] * len(batch[1]))

    data, seen = SplitDataModule.holding_out(cohort, "H2", batch_size=17), []
    limits = {"max_epochs": 2, "limit_train_batches": steps, "limit_val_batches": 0}
    trainer = Trainer(
        accelerator="cpu", callbacks=Watch(), enable_checkpointing=False, **limits, **QUIET
    )
    trainer.fit(RiskModule(small_gru(data)), data)
    assert float(trainer.callback_metrics["train_loss"]) == pytest.approx(np.mean(seen), rel=1e-5)


class Terminate(Callback):
    def on_train_batch_end(self, *_):
        os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.slow
def test_a_sigterm_that_the_process_means_to_survive_is_survived(fit):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
    try:
        (model,) = fit([Job(SMALL, STAYS, 0, Optimisation(callbacks={"t": Terminate()}))])
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (model.epochs, len(heard)) == (2, 10)


def test_under_slurm_a_stray_checkpoint_is_left_alone(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another project's")
    assert fit([Job(SMALL, STAYS)], kernel=Kernel.stock)[0].epochs == 2
