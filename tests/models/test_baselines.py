import tracemalloc

import lightgbm
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from ood_icu.config.model import LIGHTGBM, ModelSpec
from ood_icu.errors import UserError
from ood_icu.models import boosting
from ood_icu.models.baseline import Examples, StaySummaries
from ood_icu.models.boosting import LightGbm
from ood_icu.models.logistic import Logistic
from ood_icu.training.job import Job
from ood_icu.training.job_runner import candidates


def examples(stays, levels, seed=0):
    rng = np.random.default_rng(seed)
    numbers = rng.normal([0, 50], [1, 10], (stays, 2)).astype(np.float32)
    codes = rng.integers(0, [3, levels + 1], (stays, 2))
    labels = rng.random(stays) < expit(numbers[:, 0] + (codes[:, 0] == 1) + codes[:, 1] % 2 - 2)
    names = {"sex": ["f", "m"], "code": [str(level) for level in range(levels)]}
    return Examples(
        StaySummaries(numbers, ["a", "b"], codes, names, np.arange(stays), dict),
        labels.astype(np.int8),
    )


@pytest.mark.parametrize("levels", [5, 300], ids=["dense", "sparse"])
@pytest.mark.parametrize("penalty", [0.1, 100])
def test_logistic_is_scikit_learns_on_standardised_columns(levels, penalty):
    train, val, model = examples(4000, levels), examples(300, levels, 1), Logistic([penalty])
    first = model.fit(val, val, 0)
    scaler = StandardScaler().fit(train.summaries.dense().astype(float))
    theirs = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-10)
    theirs.fit(scaler.transform(train.summaries.dense().astype(float)), train.labels)
    expected = theirs.decision_function(scaler.transform(val.summaries.dense().astype(float)))
    for fit in model.fit(train, val, 0), model.refit(train, first, 0):
        np.testing.assert_allclose(model.log_odds(fit.weights, val.summaries), expected, atol=2e-3)
        np.testing.assert_allclose(fit.weights["coefficients"], theirs.coef_[0], atol=1e-3)


def test_logistic_keeps_the_penalty_that_validation_prefers():
    model, val = Logistic([0.01, 300]), examples(2000, 150, 1)
    assert model.fit(examples(400, 150), val, 0).weights["penalty"] == 300
    assert model.fit(examples(400, 2), examples(2000, 2, 1), 0).weights["penalty"] == 0.01


def test_logistic_never_forms_a_square_of_the_levels():
    train, val = examples(40_000, 20_000), examples(1000, 20_000, 1)
    tracemalloc.start()
    Logistic([1, 1000]).fit(train, val, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6  # that square takes 3.2 GB


def test_a_sparse_matrix_holds_what_the_dense_one_does():
    summaries = examples(50, 300).summaries
    summaries.numbers[0, 0] = np.nan
    np.testing.assert_array_equal(summaries.matrix().toarray(), summaries.dense())
    assert (summaries.frame()["sex"].isna() == (summaries.codes[:, 0] == 0)).all()


def test_lightgbm_refuses_a_parameter_that_it_would_ignore():
    with pytest.raises(UserError, match=r"num_leafs\. Did you mean num_lea"):
        LightGbm(1, 1, {"num_leafs": 3})


@pytest.mark.parametrize(("platform", "threads"), [("linux", 2), ("darwin", 1)])
def test_lightgbm_keeps_to_its_threads_and_to_one_beside_torch_on_a_mac(
    monkeypatch, platform, threads
):
    pytest.importorskip("torch")
    model, stays = LightGbm(2, 1, {}), examples(200, 3)
    model.threads, stays = 2, stays._replace(summaries=stays.summaries.dense())
    monkeypatch.setattr("ood_icu.models.boosting.sys.platform", platform)
    limits, train = set(), lightgbm.train

    def watched(*arguments, **options):
        limits.update(pool["num_threads"] for pool in boosting._OPENMP.info())
        return train(*arguments, **options)

    monkeypatch.setattr(lightgbm, "train", watched)
    model.fit(stays, stays, 0)
    assert limits == {threads}


@pytest.mark.parametrize(
    ("alias", "name", "value"),
    [
        ("min_child_samples", "min_data_in_leaf", 90),
        ("subsample", "bagging_fraction", 0.3),
        ("colsample_bytree", "feature_fraction", 1.0),
        ("random_state", "seed", 5),
    ],
)
def test_a_lightgbm_alias_replaces_the_default_of_its_main_name(alias, name, value):
    defaults = {"min_data_in_leaf": 20, "feature_fraction": 0.5, "bagging_fraction": 0.8}
    defaults |= {"bagging_freq": 1, "deterministic": True, "seed": 0, "verbosity": -1}
    stays = examples(400, 3)
    stays = stays._replace(summaries=stays.summaries.dense())

    def theirs(**changes):
        parameters = defaults | changes | {"objective": "binary", "num_threads": 1}
        booster = lightgbm.train(parameters, lightgbm.Dataset(*stays), 5)
        return booster.predict(stays.summaries, raw_score=True)

    model = LightGbm(5, 5, defaults | {alias: value})
    ours = model.log_odds(model.fit(stays, stays, 0).weights, stays.summaries)
    np.testing.assert_allclose(ours, theirs(**{name: value}))
    assert not np.allclose(ours, theirs())


def test_a_tuned_lightgbm_parameter_wins_under_any_name():
    options = {"rounds": 5, "patience": 5, "parameters": {"subsample": 0.7}}
    for name in "bagging_fraction", "parameters.bagging_fraction", "subsample", "sub_row":
        job = Job(ModelSpec("trees", LIGHTGBM, options), None, tune={name: [0.2, 0.9]})
        built = [candidate.model.build() for candidate in candidates(job)]
        assert [model.parameters["bagging_fraction"] for model in built] == [0.2, 0.9]
    with pytest.raises(UserError, match="subsample and sub_row are one parameter"):
        LightGbm(1, 1, {"subsample": 0.5, "sub_row": 0.6})
