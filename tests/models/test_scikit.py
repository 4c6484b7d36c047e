"""A scikit-learn model gives what it gives its author, and is stored safely."""

import copy
from pydoc import locate

import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneGroupOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer
from xgboost import XGBClassifier

from ood_icu import Cohort, UserError
from ood_icu.config import TrainerSettings
from ood_icu.config.model import ModelSpec
from ood_icu.models.baseline import Examples
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.handover import check_model
from ood_icu.training.job import Job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model import Model
from ood_icu.training.preprocessing import ImputedCohort, Scaler

FEATURES = ["lactate", "source", "weight"]
TRAIN, VAL, TEST = np.split(np.arange(600), [400, 500])


def table():
    rng = np.random.default_rng(0)
    stays = pd.DataFrame({"site": "A", "lactate": rng.lognormal(size=600)})
    stays["source"] = rng.choice(["ED", "theatre", "ward"], 600)
    stays["weight"] = rng.normal(80, 9, 600)
    stays.loc[::5, "weight"] = np.nan
    odds = np.log(stays["lactate"]) + 2 * (stays["source"] == "theatre") + stays["weight"].isna()
    stays["label"] = (rng.random(600) < expit(odds - 1.5)).astype(int)
    return stays.astype({"source": object})


STAYS = table()


def fitted(estimator, stays=STAYS, features=FEATURES, seed=0, **keys):
    """Its weights from the training stays, and a function from weights to the test stays' risks."""
    imputed = ImputedCohort.of(Cohort.from_frames(stays, static=features, **keys))
    scaler, model = (
        Scaler.fit(imputed, TRAIN, DisclosureControl(10)),
        ModelSpec.of(estimator).build(),
    )
    train, val, test = (
        Examples(scaler.summaries(imputed, rows), imputed.labels[rows])
        for rows in (TRAIN, VAL, TEST)
    )
    model.prepare()
    weights = model.fit(train, val, seed).weights
    return weights, lambda weights: expit(model.log_odds(weights, test.summaries))


def ours(estimator, *arguments, **keys):
    weights, risks = fitted(estimator, *arguments, **keys)
    return risks(weights)


def theirs(estimator, inputs=STAYS[FEATURES], **arguments):
    model = copy.deepcopy(estimator).fit(inputs.iloc[TRAIN], STAYS["label"][TRAIN], **arguments)
    return model.predict_proba(inputs.iloc[TEST])[:, 1]


def by_columns(numbers=("lactate", "weight"), words=("source",), last=None):
    steps = (SimpleImputer(add_indicator=True), numbers), (OneHotEncoder(), words)
    last = LogisticRegression(solver="newton-cholesky") if last is None else last
    return make_pipeline(make_column_transformer(*steps), last)


def by_dtypes(numbers, words):
    return by_columns(*(make_column_selector(dtype_include=each) for each in (numbers, words)))


class Derived(TransformerMixin, BaseEstimator):
    def fit(self, frame, labels):
        return self

    def transform(self, frame):
        return frame.assign(source=frame["source"] == "theatre", weight=frame["weight"].isna())


PIPELINE, PENALTIES = by_columns(), {"logisticregression__C": [0.01, 1]}
AS_WRITTEN = {
    "float64 and object": by_dtypes(["int64", "float64"], object),
    "by position": by_columns([0, 2], [1]),
    "search": GridSearchCV(PIPELINE, PENALTIES, cv=2),
    "calibrated search": CalibratedClassifierCV(GridSearchCV(PIPELINE, PENALTIES, cv=2), cv=2),
    "voting": VotingClassifier([("a", PIPELINE), ("b", by_columns(["lactate"]))], voting="soft"),
    "stacking": StackingClassifier([("a", PIPELINE), ("b", by_columns(["lactate"]))], cv=2),
    "second step": make_pipeline(FunctionTransformer(), PIPELINE),
    "own step": make_pipeline(Derived(), LogisticRegression()),
    "own categories": HistGradientBoostingClassifier(categorical_features=["source"], max_iter=5),
}


@pytest.mark.parametrize("estimator", AS_WRITTEN.values(), ids=AS_WRITTEN)
def test_an_estimator_gives_the_scores_that_it_gives_on_its_authors_frame(estimator):
    np.testing.assert_allclose(ours(estimator), theirs(estimator))


@pytest.mark.parametrize(
    "estimator",
    [by_dtypes("number", "category"), XGBClassifier(n_estimators=5, enable_categorical=True)],
    ids=["selector", "xgboost"],
)
def test_text_becomes_a_category_for_an_estimator_that_asks_for_one(estimator):
    expected = theirs(estimator, STAYS[FEATURES].astype({"source": "category"}))
    np.testing.assert_allclose(ours(estimator), expected, rtol=1e-6)


def test_a_wrapped_classifier_gets_codes_one_hot_and_means_only_if_it_cannot_take_nan():
    coded = STAYS.assign(source=pd.factorize(STAYS["source"], sort=True)[0])
    inputs = pd.get_dummies(STAYS[FEATURES], dtype=float)
    trees = GridSearchCV(HistGradientBoostingClassifier(max_iter=5), {"max_depth": [2]}, cv=2)
    np.testing.assert_allclose(ours(trees, coded, categorical=["source"]), theirs(trees, inputs))
    line = GridSearchCV(PIPELINE[-1], {"C": [1]}, cv=2)
    filled = inputs.fillna(inputs.iloc[TRAIN].mean())
    np.testing.assert_allclose(ours(line, coded, categorical=["source"]), theirs(line, filled))


def test_a_step_sees_the_authors_own_names_dtypes_and_spellings():
    rng, seen = np.random.default_rng(0), []
    columns = {
        "Age": rng.integers(20, 90, 600),
        "Gender": rng.choice(["M", "F"], 600),
        "ventilated": rng.random(600) < 0.3,
        "stage": pd.Categorical(rng.choice(["low", "high"], 600), ["low", "high"], ordered=True),
        "ward": pd.Categorical(rng.choice([10, 9, 2], 600)),
        "unit": rng.choice([1, 2, 3], 600),
        "count": pd.array(rng.choice([1, 2, None], 600), "Int64"),
        "lactate": STAYS["lactate"].astype("float32"),
    }
    stays, features = STAYS.assign(**columns), [*columns, "weight"]
    step = FunctionTransformer(lambda frame: seen.append(frame) or frame[["Age"]])
    fitted(make_pipeline(step, LogisticRegression()), stays, features, categorical=["ward", "unit"])
    for name in "stage", "ward":
        seen[0][name] = seen[0][name].cat.remove_unused_categories()
    pd.testing.assert_frame_equal(seen[0], stays[features].iloc[TRAIN])


@pytest.mark.parametrize(
    "estimator",
    [by_dtypes("int64", "category"), HistGradientBoostingClassifier(max_iter=5)],
    ids=["selector", "trees"],
)
def test_a_model_that_goes_by_dtype_gets_whole_numbers_and_a_category_of_codes(estimator):
    codes = pd.Categorical(pd.factorize(STAYS["source"])[0] + 9)
    stays = STAYS.assign(source=codes, lactate=STAYS["lactate"].round().astype(int))
    expected = theirs(estimator, stays[FEATURES])
    np.testing.assert_allclose(ours(estimator, stays, categorical=["source"]), expected)


@pytest.mark.parametrize("dtype", ["int64", "uint8", "category"])
def test_a_rare_code_becomes_minus_one(dtype):
    codes = pd.Series(np.where(STAYS.index == 0, 77, STAYS.index % 2)).astype(dtype)
    weights, _ = fitted(PIPELINE, STAYS.assign(source=codes), categorical=["source"])
    (levels,) = weights.parts[0][0].named_transformers_["onehotencoder"].categories_
    assert list(levels) == [-1, 0, 1]


def test_a_selector_that_finds_nothing_and_loses_columns_is_refused():
    with pytest.raises(UserError, match=r"no step reads lactate \(float64\), weight"):
        ours(by_dtypes("float32", object))


def test_a_rare_level_is_neither_stored_nor_taken_for_a_missing_one():
    stays = STAYS.copy()
    stays.loc[0, "source"], stays.loc[1, "source"] = "aardvark", None
    weights, _ = fitted(PIPELINE, stays)
    (levels,) = weights.parts[0][0].named_transformers_["onehotencoder"].categories_
    assert list(levels[:-1]) == ["(other)", "ED", "theatre", "ward"]
    assert b"aardvark" not in weights["skops"].tobytes()


@pytest.mark.parametrize("cv", [3, KFold(3, shuffle=True), GroupKFold(3)], ids=str)
@pytest.mark.parametrize("is_nested", [False, True])
def test_inner_cross_validation_keeps_a_patients_stays_together(cv, is_nested):
    """One neighbour would be always right if a patient's other stay were among those it knows."""
    twins = STAYS.iloc[np.tile(np.arange(200), 3)].reset_index(names="patient_id")
    twins["lactate"] = np.random.default_rng(1).random(200)[twins["patient_id"]]
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=cv)
    wrapped = GridSearchCV(search, {}, cv=5, scoring=lambda s, *_: s.best_score_)
    weights, _ = fitted(wrapped if is_nested else search, twins, ["lactate"])
    assert 0.35 < weights.parts[0].best_score_ < 0.65


def test_leaving_out_one_patient_at_a_time_is_refused():
    with pytest.raises(UserError, match="Use GroupKFold"):
        ours(GridSearchCV(PIPELINE, PENALTIES, cv=LeaveOneGroupOut()))


def test_xgboost_stops_on_the_validation_stays_alone_or_in_a_pipeline():
    booster = XGBClassifier(n_estimators=50, early_stopping_rounds=2, n_jobs=1)
    pipeline = by_columns(last=booster)
    encoded = clone(pipeline[0]).fit(STAYS[FEATURES].iloc[TRAIN]).transform(STAYS[FEATURES])
    cases = (booster, pd.get_dummies(STAYS[FEATURES])), (pipeline, pd.DataFrame(encoded))
    runner = JobRunner(Cohort.from_frames(STAYS, static=FEATURES), TrainerSettings(threads=1))
    for estimator, inputs in cases:
        stopping = [(inputs.iloc[VAL], STAYS["label"][VAL])]
        (scored,) = runner.fit("", [Job(ModelSpec.of(estimator), StayRoles(TRAIN, VAL, VAL, TEST))])
        expected = theirs(booster, inputs, eval_set=stopping, verbose=False)
        np.testing.assert_allclose(expit(scored.log_odds), expected, rtol=1e-6)


def test_a_booster_that_the_validation_stays_cannot_reach_is_refused():
    search = GridSearchCV(by_columns(last=XGBClassifier(early_stopping_rounds=2)), {})
    with pytest.raises(UserError, match="last step of the outermost pipeline"):
        ours(search)


@pytest.mark.slow
def test_catboost_takes_the_seed_and_writes_nothing(tmp_path, monkeypatch, capfd):
    catboost = pytest.importorskip("catboost")
    monkeypatch.chdir(tmp_path)
    model = catboost.CatBoostClassifier(iterations=5, cat_features=["source"])
    weights, risks = fitted(model, seed=3)
    assert (list(tmp_path.iterdir()), capfd.readouterr().out) == ([], "")
    np.testing.assert_allclose(risks(dict(weights)), theirs(model.set_params(random_seed=3)))


STOCK = {
    "splines": make_pipeline(SelectKBest(k=2), SplineTransformer(), LogisticRegression()),
    "search": GridSearchCV(by_dtypes(np.number, object), PENALTIES, scoring="roc_auc", cv=2),
    "trees": HistGradientBoostingClassifier(max_iter=2, categorical_features=["source"]),
    "neighbours": KNeighborsClassifier(),
    "lightgbm": LGBMClassifier(n_estimators=2, verbosity=-1),
    "calibrated": CalibratedClassifierCV(cv=2),
}


@pytest.mark.parametrize("estimator", STOCK.values(), ids=STOCK)
def test_a_stock_estimator_is_stored_without_pickle_and_needs_no_trust(estimator):
    stays = STAYS.fillna(80).assign(patient_id=STAYS.index // 2)
    weights, risks = fitted(estimator, stays)
    check_model(Model(ModelSpec.of(estimator), None, dict(weights), 0, 0, 0, []), [])
    np.testing.assert_array_equal(risks(dict(weights)), risks(weights))


def test_a_pipeline_stored_with_no_layout_gets_the_frame_that_it_was_fitted_on():
    former = STAYS[FEATURES].fillna(81).astype({"source": "category"})  # with the normal weight
    pipeline = clone(PIPELINE).fit(former, STAYS["label"])
    weights = {"skops": np.frombuffer(skops.io.dumps((pipeline, None)), np.uint8)}
    expected = pipeline.predict_proba(former.iloc[TEST])[:, 1]
    np.testing.assert_allclose(fitted(PIPELINE)[1](weights), expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["sklearn.base.defaultdict", "sklearn.base.clone", "numpy.save"])
def test_no_other_function_is_trusted_nor_a_class_that_scikit_learn_only_imports(name):
    step = FunctionTransformer(locate(name))
    weights = {"skops": np.frombuffer(skops.io.dumps(step), np.uint8)}
    with pytest.raises(UserError, match="could run any code"):
        check_model(Model(ModelSpec.of(step), None, weights, 0, 0, 0, []), [])


FOREST, BOOSTED = RandomForestClassifier(2), GradientBoostingClassifier(n_estimators=2)
BINNED = HistGradientBoostingClassifier(max_iter=2)


@pytest.mark.parametrize(
    ("estimator", "indices", "value"),
    [
        (FOREST, lambda model: model.estimators_[1].tree_.children_left, 10**6),
        (FOREST, lambda model: model.estimators_[1].tree_.children_right, 0),
        (BOOSTED, lambda model: model.estimators_[1, 0].tree_.feature, 5),
        (BINNED, lambda model: model._predictors[1][0].nodes["right"], 10**6),
        (BINNED, lambda model: model._predictors[1][0].nodes["feature_idx"], -1),
        (KNeighborsClassifier(), lambda model: model._tree.get_arrays()[1], 400),
    ],
)
def test_a_stored_tree_with_an_index_out_of_bounds_is_not_run(estimator, indices, value):
    weights, risks = fitted(estimator)
    indices(weights.parts[0])[0] = value
    with pytest.raises(ValueError, match="points outside"):
        risks(dict(weights))
