"""The model that is validated is the one that is stored, and one fold's fault stays its own."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from torch import nn

from ood_icu.config import Kernel, Optimisation, TrainerSettings
from ood_icu.config.model import ModelSpec
from ood_icu.errors import UserError
from ood_icu.models.baseline import Baseline, Fit
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.data_module import SplitDataModule
from ood_icu.training.dispatch import log_odds
from ood_icu.training.job import Batches, Job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model import Model, auroc_or_none
from ood_icu.training.module import RiskModule
from ood_icu.training.networks import initial_network
from ood_icu.training.observer import ModelLabel
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays

VAL = np.arange(400, 500)
STAYS = StayRoles(np.arange(129), VAL, VAL, np.arange(500, 600))  # two batches, and one stay
PATHS = pytest.mark.parametrize("kernel", [Kernel.auto, Kernel.stock])


class Small(nn.Module):
    def __init__(self, shape, normalised=False, drawn=False, refuses=None):
        super().__init__()
        width, self.refuses = shape.hourly_numbers, refuses
        self.first = nn.BatchNorm1d(width) if normalised else nn.Identity()
        self.gain, self.head = torch.randn(width) if drawn else 1, nn.Linear(width, 2)

    def forward(self, inputs):
        if len(inputs.hourly_values) == self.refuses:
            raise ValueError("not these")
        return self.head(self.first(self.gain * inputs.hourly_values.mean(1)))


def network_job(*callbacks, **options):
    spec = ModelSpec("own", Small, options, batch_size=64, learning_rate=0.1)
    return Job(spec, STAYS, optimisation=Optimisation(callbacks=list(callbacks)))


class Transposed(Baseline):
    def fit(self, train, val, seed):
        return Fit({"mix": np.random.default_rng(seed).normal(size=(2, 3)).T / 100}, 1, 6)

    def log_odds(self, weights, summaries):
        return summaries[:, :3] @ weights["mix"] @ [1, -1]


class Forgetful(Transposed):
    shift = 0

    def fit(self, train, val, seed):
        self.shift = train.labels.mean()
        return super().fit(train, val, seed)

    def log_odds(self, weights, summaries):
        return super().log_odds(weights, summaries) + self.shift


class Fussy(LogisticRegression):
    def predict_proba(self, inputs):
        if len(inputs) == 7:
            raise ValueError("not these")
        return super().predict_proba(inputs)


def test_a_transposed_array_is_stored_as_it_is(fit, tmp_path):
    (model,) = fit([Job(ModelSpec("own", Transposed), STAYS)])
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        Model.load(tmp_path / "model").weights["mix"], model.weights["mix"]
    )


@pytest.mark.parametrize(
    ("job", "kernel"),
    [
        (Job(ModelSpec("own", Forgetful), STAYS), Kernel.auto),
        (network_job(drawn=True), Kernel.auto),
        (network_job(drawn=True), Kernel.stock),
    ],
    ids=["baseline", "stack", "plain"],
)
def test_a_model_that_would_not_reload_to_its_scores_is_refused(fit, job, kernel):
    with pytest.raises(UserError, match="other scores once it is saved and loaded"):
        fit([job], kernel=kernel, max_epochs=1)


def assert_validated_as_stored(model, cohort):
    raw = log_odds(model, ImputedCohort.of(cohort), VAL, TrainerSettings())
    loss = log_loss(cohort.labels[VAL], expit(raw))
    assert model.validation.val_loss == pytest.approx(loss, rel=1e-4)


def test_the_moving_average_that_is_validated_is_stored(fit, cohort):
    (model,) = fit([network_job(EMAWeightAveraging(decay=0.9))], max_epochs=3)
    assert_validated_as_stored(model, cohort)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("normalised", [False, True])
def test_stochastic_weight_averaging_keeps_what_lightning_ends_with(fit, cohort, normalised):
    averaging = StochasticWeightAveraging(0.1, swa_epoch_start=2)
    job = network_job(averaging, normalised=normalised)
    (model,) = fit([job], max_epochs=5, patience=1)
    assert_validated_as_stored(model, cohort)

    network = initial_network(job, model.scaler)
    scaled = ScaledStays(model.scaler, ImputedCohort.of(cohort))
    Trainer(accelerator="cpu", max_epochs=5, callbacks=[averaging], barebones=True).fit(
        RiskModule(network, optimizer=lambda weights: torch.optim.Adam(weights, 0.1)),
        SplitDataModule(scaled, cohort.labels, STAYS, Batches.of(job)),
    )
    for name, weights in network.state_dict().items():
        np.testing.assert_allclose(model.weights[name], weights, atol=1e-5)


@PATHS
def test_batch_normalisation_never_gets_a_last_batch_of_one_stay(fit, kernel):
    (model,) = fit([network_job(normalised=True)], kernel=kernel, max_epochs=1)
    assert model.weights["first.num_batches_tracked"] == 2


@pytest.mark.filterwarnings("ignore:lbfgs")
@pytest.mark.parametrize(
    ("job", "role"),
    [
        (Job(ModelSpec.of(Fussy(max_iter=1)), STAYS), "test"),
        (network_job(refuses=7), "test"),
        (network_job(refuses=7), "calibration"),
    ],
)
def test_an_error_in_scoring_fails_that_fold_alone(cohort, job, role):
    bad = replace(job, stays=STAYS._replace(**{role: VAL[:7]}), label=ModelLabel(holdout="bad"))
    runner = JobRunner(cohort, TrainerSettings(max_epochs=1, threads=1))
    assert [scored.record.holdout for scored in runner.fit("", [bad, job])] == [None]
    assert [record.failure for record in runner.records.failed] == [
        "It raised ValueError: not these"
    ]


def test_stays_that_a_forest_is_certain_of_are_tied():
    risks, labels = np.array([0, 0, 0, 0.5, 1, 1]), np.array([0, 0, 1, 0, 0, 1])
    assert auroc_or_none(logit(risks), labels) == roc_auc_score(labels, risks)
