import tracemalloc
from pydoc import locate

import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from ood_icu.errors import UserError
from ood_icu.models.baseline import Examples, StaySummaries
from ood_icu.models.boosting import LightGbm
from ood_icu.models.logistic import Logistic
from ood_icu.models.scikit import ScikitLearn, _is_safe, untrusted_types


def examples(stays, levels, seed=0):
    rng = np.random.default_rng(seed)
    numbers = rng.normal([0, 50], [1, 10], (stays, 2)).astype(np.float32)
    codes = rng.integers(0, [3, levels + 1], (stays, 2))
    labels = rng.random(stays) < expit(numbers[:, 0] + (codes[:, 0] == 1) + codes[:, 1] % 2 - 2)
    names = {"sex": ["f", "m"], "code": [str(level) for level in range(levels)]}
    return Examples(StaySummaries(numbers, ["a", "b"], codes, names), labels.astype(np.int8))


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
    assert (
        f"[num_threads: {threads}]"
        in model.fit(stays, stays, 0).weights["trees"].tobytes().decode()
    )


@pytest.mark.parametrize(
    "estimator",
    [HistGradientBoostingClassifier(max_iter=2), KNeighborsClassifier(), CalibratedClassifierCV()],
)
def test_scikit_learns_own_estimators_are_stored_without_pickle_and_trusted(estimator):
    stays, model = examples(200, 3), ScikitLearn(estimator)
    fitted = model.fit(stays, stays, 0).weights
    stored = dict(fitted)
    assert untrusted_types(stored, []) == []
    np.testing.assert_array_equal(*(model.log_odds(w, stays.summaries) for w in (fitted, stored)))


@pytest.mark.parametrize("name", ["sklearn.base.defaultdict", "sklearn.base.clone", "numpy.save"])
def test_no_function_is_trusted_nor_a_class_that_scikit_learn_only_imports(name):
    assert locate(name)
    assert not _is_safe(name)
