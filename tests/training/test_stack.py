"""The plain module is the definition, and the stack is held to it."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from torch import nn

from ood_icu.config import ADAM, ADAMW, CROSS_ENTROPY, Kernel, Optimisation, TrainerSettings
from ood_icu.config.algorithm import Algorithm
from ood_icu.config.model import SMALL, ModelSpec
from ood_icu.errors import UserError
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.dispatch import group_jobs, log_odds
from ood_icu.training.job import Batches, Failure, Job
from ood_icu.training.model import Epoch, History
from ood_icu.training.preprocessing import ImputedCohort
from ood_icu.training.stack import compiled
from ood_icu.training.stack.eligibility import shares_a_stack, why_not_stacked
from ood_icu.training.stack.hardware import build_stack

KERNELS = pytest.mark.parametrize("kernel", [Kernel.auto, Kernel.torch, Kernel.stock])
VAL = np.arange(500, 600)


@pytest.fixture(scope="module")
def cohort(cohort):
    """Stock layers take their time by the hour. `test_module.py` compares over all 48."""
    return replace(cohort, hours=cohort.hours[:, :8].copy())


def trained_on(rows, val=VAL):
    return StayRoles(rows, val, val, val[:0])


def drawn(name, strength, **options):
    target = f"ood_icu.training.objectives.{name.lower()}.{name}"
    algorithm = Algorithm(name, target, options, environments=4)
    return replace(JOB, algorithm=algorithm, strength=strength, environments=np.arange(600) % 5)


def optimised(job=None, **parts):
    return replace(job or JOB, optimisation=Optimisation(**parts))


class Noisy(nn.Module):
    """Has what the GRU has not: dropout, and buffers that training changes."""

    def __init__(self, shape, same_start=False):
        super().__init__()
        width = shape.hourly_numbers
        self.layers = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 2))
        if same_start:
            for weights in self.layers[2].parameters():
                nn.init.constant_(weights, 0.1)

    def forward(self, inputs):
        return self.layers(inputs.hourly_values.mean(1))


class Awkward(nn.Module):
    """A GRU, a lazy layer, a frozen one, one that only full batches use, and one never used."""

    def __init__(self, shape):
        super().__init__()
        self.gru = nn.GRU(shape.hourly_numbers, 5, 2, batch_first=True, dropout=0.2)
        self.frozen = nn.BatchNorm1d(5).eval().requires_grad_(False)
        self.sometimes, self.never, self.head = nn.Linear(5, 5), nn.Linear(1, 1), nn.LazyLinear(2)

    def forward(self, inputs):
        last = self.frozen(self.gru(inputs.hourly_values)[1][-1])
        return self.head(self.sometimes(last) if len(last) == 8 else last)


class Faulty(nn.Module):
    def __init__(self, shape, sparse=False, width=2):
        super().__init__()
        self.table, self.gru = nn.Embedding(99, 2, sparse=sparse), nn.GRU(width, 2)

    def forward(self, inputs):
        return self.gru(self.table(inputs.hourly_codes[..., 0]))[0][:, -1]


def sized(job, **options):
    return replace(job, model=replace(job.model, options={**job.model.options, **options}))


JOB = Job(SMALL, trained_on(np.arange(10, 85)))
DRO_JOB = drawn("GroupDRO", 0.5)
VREX_JOB = drawn("VREx", 30, warm_up=2, smoothing=0.5)
DROPOUT_JOB = sized(JOB, layers=2, hidden=20, dropout=0.3)
NOISY_JOB = replace(JOB, model=ModelSpec("noisy", f"{__name__}:Noisy"))
AWKWARD_JOB = replace(JOB, model=ModelSpec("awkward", f"{__name__}:Awkward"))
ADAMW_CONFIG = {"_target_": ADAMW, "weight_decay": 0.5, "betas": [0.8, 0.9]}
L2 = {"_target_": ADAM, "weight_decay": 0.1}
BALANCED = {"_target_": CROSS_ENTROPY, "weight": "balanced"}
PLATEAU = {"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "patience": 0, "mode": "max"}
STEP = {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 1, "gamma": 0.5}
COSINE = {"_target_": "torch.optim.lr_scheduler.CosineAnnealingLR", "T_max": 3}
CYCLE = {"_target_": "torch.optim.lr_scheduler.OneCycleLR", "max_lr": 0.01, "total_steps": 5}
RECIPES = {
    "paper": JOB,
    "adamw": optimised(optimizer=ADAMW_CONFIG),
    "l2": optimised(optimizer=L2),
    "weighted": optimised(loss=BALANCED),
    "masks": replace(JOB, model=replace(SMALL, masks=True)),
    "groupdro": DRO_JOB,
    "weighted irm": optimised(drawn("IRM", 10, warm_up=2, smoothing=0.5), loss=BALANCED),
    "coral": drawn("CORAL", 10),
    "mldg": drawn("MLDG", 0.1),
    "own": NOISY_JOB,
    "own, l2": optimised(NOISY_JOB, optimizer=L2),
    "own, weighted adamw": optimised(AWKWARD_JOB, optimizer=ADAMW_CONFIG, loss=BALANCED),
}


def assert_same_weights(ours, theirs, tolerance=0.0):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("job", RECIPES.values(), ids=RECIPES)
def test_the_stack_trains_the_plain_modules_weights(fit, job):
    assert why_not_stacked(job, TrainerSettings()) is None
    (plain,) = fit([job], kernel=Kernel.stock)
    for kernel in Kernel.auto, Kernel.torch:
        (stacked,) = fit([job], kernel=kernel)
        assert_same_weights(stacked.weights, plain.weights, 5e-5)
        assert stacked.parameters == plain.parameters
        np.testing.assert_allclose(stacked.curve, plain.curve, atol=2e-3)
        assert stacked.calibration.intercept == pytest.approx(plain.calibration.intercept, abs=0.01)
    if job is not JOB:
        assert plain.curve[-1].val_loss != pytest.approx(fit([JOB])[0].curve[-1].val_loss, 1e-4)


CHANGES = {
    "cosine": (optimised(scheduler=COSINE, optimizer=ADAMW_CONFIG), {}),
    "plateau": (optimised(scheduler=PLATEAU), {}),
    "clipping": (optimised(optimizer=L2), {"gradient_clip_val": 1}),
    "any size": (sized(JOB, hidden=48), {}),
    "dropout": (DROPOUT_JOB, {}),
    "vrex": (optimised(VREX_JOB, loss=BALANCED), {}),
    "vrex, dropout": (sized(VREX_JOB, dropout=0.3), {}),
    "groupdro, dropout": (sized(DRO_JOB, dropout=0.3, layers=2), {}),
    "matched erm": (replace(VREX_JOB, algorithm=VREX_JOB.algorithm.matched_erm()), {}),
    "own": (optimised(NOISY_JOB, scheduler=COSINE), {"gradient_clip_val": 0.5}),
}


@pytest.mark.parametrize(("job", "options"), CHANGES.values(), ids=CHANGES)
def test_a_usual_change_stays_compiled_and_trains_the_plain_modules_weights(
    fit, cohort, monkeypatch, job, options
):
    job = replace(job, stays=trained_on(np.arange(10, 47), VAL[:40]))
    monkeypatch.setattr(History, "best_epoch", property(len))  # so every epoch shows in the weights
    monkeypatch.setattr(compiled, "TURNS", 2)
    monkeypatch.setattr(compiled, "MAX_NOISE", 6000)  # two of a turn's three steps
    settings = {"max_epochs": 3, "options": options}
    trainer = TrainerSettings(accelerator="cpu", **settings)
    assert why_not_stacked(job, trainer) is None
    if job.model.is_gru:
        assert shares_a_stack(job, trainer)
        assert isinstance(
            build_stack([job], ImputedCohort.of(cohort), trainer), compiled.CompiledStack
        )

    (plain,) = fit([job], kernel=Kernel.stock, **settings)
    assert plain.best_epoch == 3
    for kernel in (
        [Kernel.auto] if job.model.options.get("dropout") else [Kernel.auto, Kernel.torch]
    ):
        (stacked,) = fit([job], kernel=kernel, **settings)
        assert_same_weights(stacked.weights, plain.weights, 2e-5)
        losses_and_rate = (np.array(each.curve, float)[:, [0, 1, 3]] for each in (stacked, plain))
        np.testing.assert_allclose(*losses_and_rate, 1e-3)


def test_dropout_leaves_the_stack_where_the_kernel_is_not_used():
    assert not shares_a_stack(DROPOUT_JOB, TrainerSettings(accelerator="gpu"))
    assert not shares_a_stack(DROPOUT_JOB, TrainerSettings(kernel="torch"))
    on_torch = TrainerSettings(kernel="torch")
    assert why_not_stacked(sized(DRO_JOB, dropout=0.1), on_torch) == "GroupDRO with dropout"


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (optimised(optimizer={"_target_": ADAM, "amsgrad": True}), {}),
        (optimised(optimizer={"_target_": "torch.optim.SGD"}), {}),
        (optimised(loss={"_target_": CROSS_ENTROPY, "label_smoothing": 0.2}), {}),
        (optimised(scheduler=CYCLE), {}),
        (JOB, {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"}),
        (JOB, {"accumulate_grad_batches": 2}),
        (JOB, {"precision": "bf16-mixed", "gradient_clip_val": 1}),
    ],
)
def test_what_the_stack_does_not_compute_is_not_ignored(fit, job, options):
    assert why_not_stacked(job, TrainerSettings(options=options))
    assert fit([job], options=options)[0].curve != fit([JOB], kernel=Kernel.stock)[0].curve


@pytest.mark.slow
def test_your_own_network_under_an_algorithm_trains_on_the_plain_module(fit):
    """MLDG takes second derivatives, here through the compiled recurrence."""
    job = replace(RECIPES["mldg"], model=replace(SMALL, target="benchmarks.networks.OwnGru"))
    assert why_not_stacked(job, TrainerSettings()) == "MLDG with this network"
    assert_same_weights(fit([job])[0].weights, fit([RECIPES["mldg"]])[0].weights, 5e-5)


@pytest.mark.parametrize(("kernel", "sizes"), [(Kernel.auto, [4]), (Kernel.torch, [3, 1])])
def test_only_batched_pytorch_keeps_far_shorter_epochs_apart(cohort, kernel, sizes):
    jobs = [replace(JOB, stays=trained_on(np.arange(stays))) for stays in (500, 260, 250, 40)]
    trainer = TrainerSettings(kernel=kernel, accelerator="cpu")
    groups = group_jobs(jobs, ImputedCohort.of(cohort), trainer)
    assert [len(group) for group, *_ in groups] == sizes


@pytest.mark.parametrize(
    ("job", "kernel", "tolerance"),
    [
        (JOB, Kernel.auto, 0),
        (optimised(sized(VREX_JOB, dropout=0.3), scheduler=PLATEAU), Kernel.auto, 0),
        (optimised(scheduler=PLATEAU), Kernel.torch, 5e-5),
        (DRO_JOB, Kernel.auto, 5e-5),
        (DRO_JOB, Kernel.torch, 5e-5),
    ],
)
def test_a_model_alone_equals_itself_in_a_stack(fit, job, kernel, tolerance):
    """Its neighbours have longer and shorter epochs, other vocabularies, and other stops."""

    def neighbour(rows, seed):
        return replace(job, stays=trained_on(rows), seed=seed, environments=np.arange(600) % 7)

    settings = {
        "kernel": kernel,
        "max_epochs": 4,
        "patience": 1,
        "options": {"gradient_clip_val": 1},
    }
    others = neighbour(np.arange(100, 230), 1), neighbour(np.arange(300, 335), 2)
    (alone,) = fit([job], **settings)
    together = fit([others[0], job, others[1]], **settings)
    assert len({model.scaler.shape for model in together}) > 1
    assert (together[1].epochs, together[1].best_epoch) == (alone.epochs, alone.best_epoch)
    assert_same_weights(together[1].weights, alone.weights, tolerance)


@pytest.mark.parametrize(
    ("job", "kernel"),
    [
        (JOB, Kernel.auto),
        (JOB, Kernel.torch),
        (DRO_JOB, Kernel.auto),
        (DRO_JOB, Kernel.stock),
        (NOISY_JOB, Kernel.auto),
        (NOISY_JOB, Kernel.stock),
        (AWKWARD_JOB, Kernel.auto),
        (optimised(NOISY_JOB, scheduler=STEP), Kernel.stock),
        (optimised(NOISY_JOB, scheduler=PLATEAU), Kernel.stock),
        (optimised(sized(VREX_JOB, dropout=0.3), scheduler=PLATEAU), Kernel.auto),
    ],
)
def test_resuming_after_ctrl_c_changes_nothing(fit, tmp_path, job, kernel):
    epochs = []

    def count(job, done, left):
        epochs.append(done)

    def interrupt(*arguments):
        count(*arguments)
        if sum(epochs) > 2.01:
            raise KeyboardInterrupt

    settings = {"max_epochs": 5, "kernel": kernel}
    with pytest.raises(KeyboardInterrupt):
        fit([job], folder=tmp_path, progress=interrupt, **settings)
    epochs.clear()
    (resumed,), (whole,) = (
        fit([job], folder=tmp_path, progress=count, **settings),
        fit([job], **settings),
    )
    assert sum(epochs) == pytest.approx(3)
    assert (resumed.curve, resumed.epochs) == (whole.curve, 5)
    assert_same_weights(resumed.weights, whole.weights)


def test_a_fault_in_your_own_network_is_named(fit):
    def faulty(**options):
        return [replace(JOB, model=ModelSpec("faulty", f"{__name__}:Faulty", options))]

    assert "must be equal to input_size" in fit(faulty(width=3))[0].reason
    with pytest.raises(UserError, match=r"table\.weight.*sparse=False"):
        fit(faulty(sparse=True))


def test_dropout_differs_by_seed(fit):
    """The start is the same and so is the one batch, which leaves dropout alone to differ."""
    model = replace(NOISY_JOB.model, options={"same_start": True}, batch_size=75)
    losses = [fit([replace(JOB, model=model, seed=s)])[0].curve[1].train_loss for s in (0, 0, 1)]
    assert losses[0] == losses[1] != pytest.approx(losses[2], abs=1e-4)


@KERNELS
def test_finetuning_starts_from_the_given_weights(fit, kernel):
    (erm,) = fit([JOB])
    still = replace(SMALL, learning_rate=1e-12)
    (tuned,) = fit([Job(still, trained_on(np.arange(200, 300)), 7, start=erm)], kernel=kernel)
    assert tuned.scaler == erm.scaler
    assert_same_weights(tuned.weights, erm.weights, 1e-9)


@pytest.mark.parametrize(
    ("job", "kernel"),
    [
        (JOB, Kernel.auto),
        (JOB, Kernel.torch),
        (JOB, Kernel.stock),
        (DRO_JOB, Kernel.auto),
        (RECIPES["weighted"], Kernel.auto),
        (NOISY_JOB, Kernel.auto),
        (
            replace(
                JOB, model=ModelSpec("l", "ood_icu.models.logistic.Logistic", {"penalties": [1]})
            ),
            Kernel.auto,
        ),
    ],
)
def test_held_out_stays_shape_no_weight_scaler_or_calibration(fit, cohort, job, kernel):
    held_out = np.setdiff1d(np.arange(len(cohort)), [*job.stays.train, *job.stays.val])
    stays, hours = cohort.stays.copy(), cohort.hours.copy()
    stays.loc[held_out, ["age", "diagnosis", "gender"]] = 1e6, "Aardvark bite", None
    stays.loc[held_out, "label"] = 1 - stays.loc[held_out, "label"]
    hours[held_out] = 99
    (before,) = fit([job], kernel=kernel)
    (after,) = fit([job], replace(cohort, stays=stays, hours=hours), kernel=kernel)
    assert (after.scaler, after.calibration) == (before.scaler, before.calibration)
    assert_same_weights(after.weights, before.weights)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [Kernel.auto, Kernel.stock])
def test_the_best_epoch_is_kept_and_seven_more_are_tried(fit, cohort, kernel):
    (model,) = fit([JOB], max_epochs=100, kernel=kernel)
    aurocs = [epoch.val_auroc for epoch in model.curve]
    assert model.epochs == model.best_epoch + 7 == np.argmax(aurocs) + 1 + 7
    scores = log_odds(model, ImputedCohort.of(cohort), VAL, TrainerSettings())
    assert roc_auc_score(cohort.labels[VAL], scores) == pytest.approx(max(aurocs))


def test_an_equal_auroc_is_not_better():
    history = History(100, 2, [Epoch(0, 0, auroc) for auroc in (0.6, 0.7, 0.7, 0.7)])
    assert (history.best_epoch, history.is_over) == (2, True)


@pytest.mark.parametrize("kernel", [Kernel.auto, Kernel.stock])
def test_one_class_in_validation_stops_on_loss(fit, cohort, kernel):
    stays = trained_on(JOB.stays.train, VAL[cohort.labels[VAL] == 0])
    (model,) = fit([replace(JOB, stays=stays)], max_epochs=5, kernel=kernel)
    assert {epoch.val_auroc for epoch in model.curve} == {None}
    assert model.best_epoch == np.argmin([epoch.val_loss for epoch in model.curve]) + 1


@KERNELS
def test_a_model_that_turns_nan_fails_alone(fit, cohort, kernel):
    hours = cohort.hours.copy()
    hours[400, :, 0] = np.inf
    poisoned = replace(JOB, stays=trained_on(np.arange(380, 450)))
    with np.errstate(invalid="ignore"):
        outcomes = fit([poisoned, JOB], replace(cohort, hours=hours), kernel=kernel)
    assert isinstance(outcomes[0], Failure)
    assert "NaN in epoch 1" in outcomes[0].reason
    assert_same_weights(outcomes[1].weights, fit([JOB], kernel=kernel)[0].weights, 5e-5)


def test_an_epoch_holds_each_stay_once_and_a_step_each_environment_once():
    rows, _ = Batches.of(JOB).epoch(0)
    assert sorted(rows[rows >= 0]) == list(JOB.stays.train)
    assert (rows != Batches.of(JOB).epoch(1)[0]).any()
    rows, environments = Batches.of(DRO_JOB).epoch(0)
    assert all(len(set(step)) == 4 for step in environments)
    assert (DRO_JOB.environments[rows] == environments[..., None]).all()
    matched = replace(DRO_JOB, algorithm=DRO_JOB.algorithm.matched_erm(), strength=0)
    assert (Batches.of(matched).epoch(0)[0] == rows).all()
