from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from ood_icu.models.inputs import Inputs
from ood_icu.models.spec import SMALL, ModelSpec
from ood_icu.training.batches import epoch_batches
from ood_icu.training.encoder import Encoder
from ood_icu.training.filled import Filled
from ood_icu.training.fitting import log_odds, make_member
from ood_icu.training.history import Epoch, History
from ood_icu.training.job import Failure, Job, Kernel, TrainerSettings
from ood_icu.training.objectives.algorithm import Algorithm

KERNELS = pytest.mark.parametrize("kernel", [Kernel.auto, Kernel.torch])
VAL = np.arange(500, 600)
JOB = Job(SMALL, np.arange(10, 85), VAL)
DRO = Algorithm("groupdro", "ood_icu.training.objectives.groupdro.GroupDRO", environments=4)
DRO_JOB = replace(JOB, algorithm=DRO, strength=0.5, environments=np.arange(75) % 5)


class Noisy(nn.Module):
    """Has what the GRU has not: dropout, and buffers that training changes."""

    def __init__(self, shape):
        super().__init__()
        width = shape.hourly_numbers
        self.layers = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 2))

    def forward(self, inputs):
        return self.layers(inputs.hourly_values.mean(1))


NOISY_JOB = replace(JOB, model=ModelSpec("noisy", f"{__name__}:Noisy"))


def assert_same_weights(ours, theirs, tolerance=0.0):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance, err_msg=name)


@KERNELS
def test_an_epoch_equals_stock_pytorch_with_adam(fit, cohort, kernel):
    filled = Filled.of(cohort)
    _, encoder, network = make_member(JOB, filled)
    mean, scale = (torch.tensor(values) for values in (encoder.mean, encoder.scale))
    lookup, optimiser = encoder.lookup(filled), torch.optim.Adam(network.parameters(), 0.001)
    for rows in epoch_batches(JOB, 0)[0]:
        rows = rows[rows >= 0]
        hourly, hourly_codes, static, static_codes = (array[rows] for array in filled.arrays)
        inputs = Inputs(
            (torch.tensor(hourly) - mean[:10]) / scale[:10],
            torch.tensor(lookup[hourly_codes]),
            (torch.tensor(static) - mean[10:]) / scale[10:],
            torch.tensor(lookup[static_codes]),
        )
        optimiser.zero_grad()
        nn.functional.cross_entropy(
            network(inputs), torch.tensor(filled.labels[rows]).long()
        ).backward()
        optimiser.step()
    model = fit([JOB], max_epochs=1, kernel=kernel).outcomes[0]
    assert_same_weights(model.weights, network.state_dict(), 2e-5)


@KERNELS
@pytest.mark.parametrize("job", [JOB, DRO_JOB], ids=["erm", "groupdro"])
def test_a_member_alone_equals_itself_in_a_stack(fit, job, kernel):
    """Its neighbours have longer and shorter epochs, other vocabularies, and other stops."""

    def neighbour(rows, seed):
        environments = np.arange(len(rows)) % 7 if job is DRO_JOB else None
        return replace(job, train=rows, seed=seed, environments=environments)

    settings = {"kernel": kernel, "max_epochs": 4, "patience": 1}
    others = neighbour(np.arange(100, 230), 1), neighbour(np.arange(300, 335), 2)
    alone = fit([job], **settings).outcomes[0]
    together = fit([others[0], job, others[1]], **settings).outcomes
    assert len({model.encoder.shape for model in together.values()}) > 1
    assert (together[1].epochs, together[1].best_epoch) == (alone.epochs, alone.best_epoch)
    exact = kernel is Kernel.auto and job is JOB
    assert_same_weights(together[1].weights, alone.weights, 0 if exact else 5e-5)


@pytest.mark.parametrize(
    ("job", "kernel"),
    [(JOB, Kernel.auto), (JOB, Kernel.torch), (DRO_JOB, Kernel.auto), (NOISY_JOB, Kernel.auto)],
)
def test_resuming_from_a_checkpoint_changes_nothing(fit, job, kernel):
    whole = fit([job], max_epochs=4, kernel=kernel)
    resumed = fit([job], checkpoints={0: whole.saved[0, 2]}, max_epochs=4, kernel=kernel)
    assert list(resumed.saved) == [(0, 3)]
    assert resumed.outcomes[0].curve == whole.outcomes[0].curve
    assert_same_weights(resumed.outcomes[0].weights, whole.outcomes[0].weights)


@pytest.mark.parametrize(
    ("job", "kernel"),
    [
        (JOB, Kernel.auto),
        (JOB, Kernel.torch),
        (DRO_JOB, Kernel.auto),
        (
            replace(
                JOB, model=ModelSpec("l", "ood_icu.models.logistic.Logistic", {"penalties": [1]})
            ),
            Kernel.auto,
        ),
    ],
)
def test_held_out_stays_shape_no_weight_scaler_or_vocabulary(fit, cohort, job, kernel):
    held_out = np.setdiff1d(np.arange(len(cohort)), [*job.train, *job.val])
    stays, hours = cohort.stays.copy(), cohort.hours.copy()
    stays.loc[held_out, ["age", "diagnosis", "gender"]] = 1e6, "Aardvark bite", None
    stays.loc[held_out, "label"] = 1 - stays.loc[held_out, "label"]
    hours[held_out] = 99
    before = fit([job], kernel=kernel).outcomes[0]
    after = fit([job], replace(cohort, stays=stays, hours=hours), kernel=kernel).outcomes[0]
    assert after.encoder == before.encoder
    assert_same_weights(after.weights, before.weights)


def test_the_best_epoch_is_kept_and_seven_more_are_tried(fit, cohort):
    model = fit([JOB], max_epochs=100).outcomes[0]
    aurocs = [epoch.val_auroc for epoch in model.curve]
    assert model.epochs == np.argmax(aurocs) + 1 + 7
    scores = log_odds(model, Filled.of(cohort), VAL, TrainerSettings())
    assert roc_auc_score(cohort.labels[VAL], scores) == pytest.approx(max(aurocs))


def test_an_equal_auroc_is_not_better():
    history = History(100, 2, [Epoch(0, 0, auroc) for auroc in (0.6, 0.7, 0.7, 0.7)])
    assert (history.best_epoch, history.is_over) == (2, True)


def test_one_class_in_validation_stops_on_loss(fit, cohort):
    model = fit([replace(JOB, val=VAL[cohort.labels[VAL] == 0])], max_epochs=5).outcomes[0]
    assert {epoch.val_auroc for epoch in model.curve} == {None}
    assert model.best_epoch == np.argmin([epoch.val_loss for epoch in model.curve]) + 1


@KERNELS
def test_a_member_that_turns_nan_fails_alone(fit, cohort, kernel):
    hours = cohort.hours.copy()
    hours[400, :, 0] = np.inf
    poisoned = replace(JOB, train=np.arange(380, 450))
    with np.errstate(invalid="ignore"):
        outcomes = fit([poisoned, JOB], replace(cohort, hours=hours), kernel=kernel).outcomes
    assert isinstance(outcomes[0], Failure)
    assert "NaN in epoch 1" in outcomes[0].reason
    assert_same_weights(outcomes[1].weights, fit([JOB], kernel=kernel).outcomes[0].weights, 5e-5)


def test_filling_is_forward_and_normal_before_the_first_value(cohort):
    hours = np.full_like(cohort.hours, np.nan)
    hours[0, [2, 4], 0] = 100, 120
    filled = Filled.of(replace(cohort, hours=hours))
    assert filled.arrays.hourly_values[0, :6, 0].tolist() == [86, 86, 100, 100, 120, 120]
    assert filled.levels[filled.arrays.hourly_codes[0, 0, 0]] == ("gcs_total", "15.0")


def test_the_scaler_is_numpys_and_unseen_levels_are_unknown(cohort):
    filled, rows = Filled.of(cohort), np.arange(5)
    encoder = Encoder.fit(filled, rows)
    values = filled.arrays.hourly_values[rows].astype(float)
    np.testing.assert_allclose(encoder.mean[:10], values.mean((0, 1)))
    np.testing.assert_allclose(encoder.scale[:10], values.std((0, 1)))
    diagnoses = cohort.stays["diagnosis"]
    codes = encoder.lookup(filled)[filled.arrays.static_codes[:, 1]]
    assert ((codes == 0) == ~diagnoses.isin(diagnoses[rows])).all()


def test_an_epoch_holds_each_stay_once_and_a_step_each_environment_once():
    rows, _ = epoch_batches(JOB, 0)
    assert sorted(rows[rows >= 0]) == list(JOB.train)
    assert (rows != epoch_batches(JOB, 1)[0]).any()
    rows, environments = epoch_batches(DRO_JOB, 0)
    assert all(len(set(step)) == 4 for step in environments)
    assert (DRO_JOB.environments[rows - 10] == environments[..., None]).all()
    matched = replace(DRO_JOB, algorithm=DRO.matched_erm(), strength=0)
    assert (epoch_batches(matched, 0)[0] == rows).all()
