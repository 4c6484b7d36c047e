"""The built-in networks, and ensembles of them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from ood_icu.config import TrainerSettings
from ood_icu.config.keys import chosen
from ood_icu.config.model import SMALL, ModelSpec
from ood_icu.errors import UserError
from ood_icu.models.inputs import Inputs, Shape
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.calibration import calibrate
from ood_icu.training.dispatch import log_odds
from ood_icu.training.job import Job
from ood_icu.training.job_runner import JobRunner, member_jobs
from ood_icu.training.model import members
from ood_icu.training.observer import ModelLabel

VAL = np.arange(400, 500)
STAYS = StayRoles(np.arange(100), VAL, VAL, np.arange(500, 600))
TRIO = Job(replace(SMALL, ensemble=3), STAYS)
TRAINER = TrainerSettings(max_epochs=2)


def spec(name, **changes):
    return ModelSpec.of(chosen("model", {"name": name, **changes}))


@pytest.mark.parametrize("name", ["small", "lstm", "tcn", "transformer"])
def test_a_network_reads_every_input_of_its_own_stay_and_drops_out_only_in_training(name):
    torch.manual_seed(0)
    network = spec(name, dropout=0.5).build(Shape(6, 2, (3,), 1, (3,)))
    codes = torch.ones(2, 6, 1, dtype=torch.int64)
    inputs = Inputs(torch.randn(2, 6, 2), codes, torch.randn(2, 1), codes[:, 0])
    assert not torch.equal(network(inputs), network(inputs))

    before = network.eval()(inputs)
    for field, part in inputs._asdict().items():
        changed = part.clone()
        changed[0, 0] += 1  # of an hourly input, the first hour
        after = network(inputs._replace(**{field: changed}))
        assert (after != before).any(1).tolist() == [True, False], field


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"dropout": 1}, "model.dropout is 1"),
        ({"ensemble": 0}, "model.ensemble is 0"),
        ({"heads": 5}, "not a multiple of heads=5"),
    ],
)
def test_a_bad_option_is_named(changes, said):
    with pytest.raises(UserError, match=said):
        spec("transformer", **changes).build(Shape(6, 2, (), 1, ()))


def test_a_network_with_an_ensemble_option_of_its_own_keeps_it():
    class Own(nn.Module):
        def __init__(self, shape, ensemble):
            super().__init__()

    own = ModelSpec.of({"_target_": Own, "ensemble": 4})
    assert (own.ensemble, own.options) == (1, {"ensemble": 4})


def test_an_ensemble_is_the_calibrated_mean_of_its_seeds(cohort, fit):
    runner = JobRunner(cohort, TRAINER)
    (scored,) = runner.fit("", [TRIO], keep_models=True)
    alone = fit([Job(SMALL, STAYS, member.seed) for member in member_jobs(TRIO)])
    val, test = (
        np.mean([log_odds(model, runner.imputed, rows, TRAINER) for model in alone], axis=0)
        for rows in (VAL, STAYS.test)
    )
    np.testing.assert_array_equal(scored.log_odds, test)
    assert scored.calibration == calibrate(val, cohort.labels[VAL], cohort.labels[STAYS.train])
    assert scored.record.val_auroc == pytest.approx(roc_auc_score(cohort.labels[VAL], val))
    assert scored.record.parameters == 3 * alone[0].parameters
    assert len(runner.records.tables["models"]) == 1


def test_the_ensembles_of_two_seeds_share_no_member():
    first, second = ([job.seed for job in member_jobs(replace(TRIO, seed=s))] for s in (0, 1))
    assert (first[0], second[0], len({*first, *second})) == (0, 1, 6)


def test_each_member_is_fine_tuned_from_its_own_weights(cohort):
    runner = JobRunner(cohort, TRAINER)
    local = STAYS._replace(train=np.arange(100, 140))
    tuned = replace(TRIO, stays=local, adapts=TRIO, label=ModelLabel(scenario="finetune"))
    before, after = (
        np.array([member.weights["head.weight"] for member in members(runner.model(job))])
        for job in (TRIO, tuned)
    )
    moved = np.abs(after - before).max((1, 2))
    assert 0 < moved.min() <= moved.max() < 0.02 < np.abs(before[0] - before[1]).max()
