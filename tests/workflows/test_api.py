"""`leave_one_out` on DataFrames."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping
from scipy.special import expit
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from ood_icu import Cohort, Result, UserError, leave_one_out
from ood_icu.protocol.environments import Part, assign_parts

FEATURES = ["severity", "score_a", "ward"]


def frame(count=1500, seed=0):
    rng = np.random.default_rng(seed)
    stays = pd.DataFrame(
        {
            "stay_id": [f"s{i:05}" for i in range(count)],
            "site": rng.choice(list("ABC"), count, p=[0.5, 0.3, 0.2]),
            "severity": rng.normal(size=count),
            "score_a": rng.normal(10, 2, count),
            "ward": rng.choice(["east", "west [<65]"], count),
        }
    )
    risk = expit(1.5 * stays["severity"] + (stays["ward"] == "east") - 2)
    stays.loc[::9, "score_a"] = np.nan
    return stays.assign(label=(rng.random(count) < risk).astype(int))


def cohort_of(stays):
    return Cohort.from_frames(stays, static=FEATURES, categorical=["ward"])


STAYS = frame()
COHORT = cohort_of(STAYS)


def held_out(result, site):
    stays = result.predictions["loho_predictions"]
    return stays[(stays["fold"] == site) & (stays["site"] == site)]


class Linear(torch.nn.Module):
    def __init__(self, shape, bias):
        super().__init__()
        self.head = torch.nn.Linear(shape.static_numbers, 2, bias)

    def forward(self, inputs):
        return self.head(inputs.static_values)


@pytest.mark.slow
def test_a_forest_gives_the_scores_of_a_hand_written_loop_and_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = leave_one_out(COHORT, RandomForestClassifier(15))
    assert not list(tmp_path.iterdir())

    inputs = pd.get_dummies(STAYS[FEATURES]).to_numpy(float)
    spare = assign_parts(STAYS["stay_id"], 0) != Part.test
    for site in "ABC":
        here = STAYS["site"] == site
        forest = RandomForestClassifier(15, random_state=0)
        forest.fit(inputs[spare & ~here], STAYS["label"][spare & ~here])
        ours, theirs = held_out(result, site), forest.predict_proba(inputs[here])[:, 1]
        np.testing.assert_allclose(ours["raw_score"], theirs, atol=1e-12)
        assert list(ours["score"].rank()) == list(pd.Series(theirs).rank())
        assert ours["score"].between(0, 1, "neither").all()

    saved = result.save("saved")
    assert (saved.path / "report.html").is_file()
    pd.testing.assert_frame_equal(Result.open("saved").sites, result.sites)
    with pytest.raises(UserError, match="different inputs"):
        leave_one_out(cohort_of(frame(seed=1)), RandomForestClassifier(15)).save("saved")


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(class_weight="balanced"),
        make_pipeline(SimpleImputer(), StandardScaler(), LinearSVC()),
        make_pipeline(
            ColumnTransformer(
                [("a", OneHotEncoder(), ["ward"]), ("b", "passthrough", ["severity"])]
            ),
            LogisticRegression(),
        ),
        XGBClassifier(n_estimators=30, max_depth=2),
        {"name": "lightgbm", "rounds": 60},
        "logistic",
    ],
    ids=["weighted", "svm", "own columns", "xgboost", "lightgbm", "logistic"],
)
def test_any_classifier_comes_out_calibrated(model):
    stays = leave_one_out(COHORT, model).predictions["loho_predictions"]
    sums = stays.groupby("fold")[["label", "score"]].sum()
    assert (sums["label"] / sums["score"]).between(0.8, 1.25).all()
    assert stays["label"].corr(stays["score"]) > 0.4


def test_a_network_class_with_lightnings_own_objects(capsys):
    result = leave_one_out(
        COHORT,
        partial(Linear, bias=False, batch_size=256, learning_rate=0.1),
        optimizer=partial(torch.optim.SGD, momentum=0.9),
        scheduler="cosine",
        loss=torch.nn.CrossEntropyLoss(label_smoothing=0.1),
        callbacks=[EarlyStopping("val_loss", min_delta=9, patience=2)],
    )
    assert list(result.table("models")["epochs"]) == [3, 3, 3]  # each fold has its own callback
    assert list(result.table("models")["parameters"]) == [4, 4, 4]
    assert result.sites["in_domain"].min() > 0.7
    assert capsys.readouterr().err.count("plain Lightning module, because of this optimizer") == 1


def test_logistic_gives_its_coefficients_and_their_spread():
    table = leave_one_out(COHORT, "logistic").table("coefficients").set_index("feature")
    assert list(table.index) == ["severity", "score_a", "ward=east", "ward=west [<65]", "intercept"]
    assert table.loc["severity", "coefficient"] == pytest.approx(1.5, abs=0.3)
    east, west = table["coefficient"].iloc[2:4]
    assert east - west == pytest.approx(1, abs=0.35)
    assert (table["lowest"] < table["highest"]).all()
    assert set(table["models"]) == {3}


@pytest.mark.slow
def test_a_held_out_stay_changes_neither_the_tuned_setting_nor_any_score():
    def fold_a(stays):
        tune = {"max_depth": [1, 3, 20], "min_samples_leaf": [1, 30]}
        result = leave_one_out(cohort_of(stays), RandomForestClassifier(3), tune=tune)
        scores = result.predictions["loho_predictions"].query("fold == 'A' and site != 'A'")
        return result.table("models").query("holdout == 'A'"), list(scores["score"])

    models, scores = fold_a(STAYS)
    assert (len(models), models["chosen"].sum(), models["auroc"].count()) == (6, 1, 1)
    assert models.loc[models["chosen"], "val_auroc"].item() == models["val_auroc"].max()
    assert models["val_auroc"].nunique() > 3

    changed = STAYS.copy()
    here, tested = changed["site"] == "A", assign_parts(STAYS["stay_id"], 0) == Part.test
    changed.loc[here | tested, "label"] = 1 - changed["label"]
    changed.loc[here, "severity"] = changed.loc[here, "severity"].to_numpy()[::-1]
    after, after_scores = fold_a(changed)
    on_tests = ["auroc", "held_out_auroc"]
    pd.testing.assert_frame_equal(after.drop(columns=on_tests), models.drop(columns=on_tests))
    assert after_scores == scores


def test_a_small_sites_model_shows_no_count_and_no_figure():
    stays = STAYS.copy()
    stays.loc[:8, "site"] = "tiny"
    result = leave_one_out(cohort_of(stays), "logistic", environment={"min_stays": 1})
    models = result.table("models").set_index("holdout")
    shown = ["train_stays", "val_stays", "val_auroc", "auroc"]
    assert models.loc["tiny", shown].isna().all()
    assert models.loc["A", shown].notna().all()
    assert "fold tiny" not in set(result.table("learning_curves")["name"])


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        ("small", {}, "Use model=logistic, model=lightgbm or model=sklearn"),
        ({"name": "logistic", "masks": True}, {}, "hourly measurements"),
        ("huge", {}, "no model named huge"),
        (LinearRegression(), {}, "Give a classifier"),
        (torch.nn.Linear(2, 2), {}, "network's class"),
        (make_pipeline(StandardScaler(), LogisticRegression()), {}, "contains NaN"),
        ("logistic", {"optimizer": "adamw"}, "optimizer has no effect on model logistic"),
        ("logistic", {"tolerance": {"auroc_": 1}}, "Did you mean tolerance.auroc"),
        ("logistic", {"tune": {"penalties": 3}}, "List the values"),
        (LinearSVC(), {"tune": {"depth": [1, 2]}}, "Invalid parameter 'depth'"),
    ],
)
def test_bad_arguments_say_what_to_do(model, keywords, message):
    with pytest.raises(UserError, match=message):
        leave_one_out(COHORT, model, **keywords)


class Fussy(LogisticRegression):
    def fit(self, inputs, labels):
        if len(labels) > 900:
            raise ValueError(f"cannot use {inputs.iloc[0, 0]}, the severity of Ada Lovelace")
        return super().fit(inputs, labels)


@pytest.mark.slow
def test_a_failed_fold_is_named_and_its_errors_text_stays_out_of_the_report(tmp_path):
    with pytest.warns(UserWarning, match="fold C failed.*Ada Lovelace"):
        result = leave_one_out(COHORT, Fussy())
    assert "It raised ValueError" in result.sites.set_index("environment").loc["C", "reason"]
    saved = result.save(tmp_path)
    for name in "report.html", "run.json", "ranking.csv":
        assert "Lovelace" not in (saved.path / name).read_text("utf-8")
