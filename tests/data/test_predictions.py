"""Predictions are checked alike, whether they come from a file or a DataFrame."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from ood_icu.config import Columns, PredictionOptions
from ood_icu.data.predictions.reader import read_predictions
from ood_icu.errors import UserError

CLEAN = pd.DataFrame(
    {
        "site": ["North"] * 30 + ["South"] * 30,
        "label": np.int8([0, 0, 1] * 20),
        "score": np.linspace(0.02, 0.9, 60).round(4),
    }
)


@pytest.fixture(params=["csv", "parquet", "frame"])
def read(request, tmp_path):
    def save_and_read(frame, columns=None, by=(), **keys):
        options = PredictionOptions(columns=columns, **keys)
        if request.param == "frame":
            return read_predictions(frame, options, by)
        path = tmp_path / f"site.{request.param}"
        getattr(frame, f"to_{request.param}")(path, index=False)
        return read_predictions(path, options, by)

    return save_and_read


def changed(name, rows, value, kind=float):
    frame = CLEAN.astype({name: kind})
    frame.loc[rows, name] = value
    return frame


def test_rows_without_a_score_or_label_or_that_trained_the_model_are_counted(read):
    frame = changed("label", [0, 1, 40], np.nan).assign(trained_on=CLEAN.index >= 55)
    frame.loc[[1, 2, 59], "score"] = np.nan
    result = read(frame)
    left = CLEAN.drop([0, 1, 2, 40, *range(55, 60)]).reset_index(drop=True)
    pd.testing.assert_frame_equal(result.stays.astype({"site": "str"}), left)
    assert result.ledger.rows.iloc[:, :4].to_dict("index") == {
        "North": {"rows": 30, "trained_on": 0, "no_score": 2, "no_label": 1},
        "South": {"rows": 30, "trained_on": 5, "no_score": 0, "no_label": 1},
    }


@pytest.mark.parametrize(
    ("frame", "keys"),
    [
        (CLEAN.assign(label=CLEAN["label"].map({0: "No", 1: "YES"})), {}),
        (CLEAN.assign(label=CLEAN["label"].map({0: "Alive", 1: "Expired"})), {"event": "EXPIRED"}),
        (CLEAN.assign(label=[3, 4, 1] * 20), {"event": [1], "non_event": [3, 4]}),
        (CLEAN.assign(score=100 * CLEAN["score"]), {"scale": "percent"}),
        (CLEAN.assign(score=CLEAN["score"].map("{:.2%}".format)), {}),
        (CLEAN.assign(score=CLEAN["score"].map("{:.2%}".format)), {"scale": "percent"}),
        (CLEAN.assign(score=logit(CLEAN["score"])), {"scale": "logit"}),
        (changed("site", [3, 4], "NORTH ", "str"), {}),
        (CLEAN.assign(patient_id=["NA"] * 50 + list("abcdefghij")), {}),
        (CLEAN.assign(stay_id=[*range(30)] * 2), {}),
        (CLEAN.astype({"site": "category", "label": "boolean"}), {}),
        (CLEAN.set_axis(["site", "boolean_value", "predicted_boolean_probability"], axis=1), {}),
    ],
)
def test_other_spellings_give_the_clean_table(read, frame, keys):
    stays = read(frame, **keys).stays.drop(columns="log_odds", errors="ignore")
    pd.testing.assert_frame_equal(stays.astype({"site": "str"}), CLEAN)


@pytest.mark.parametrize(
    ("frame", "keys", "message"),
    [
        (changed("score", [1, 2, 3], -1), {}, r"3 scores are -1.*missing=\[-1\]"),
        (changed("score", [1], 99), {}, r"1 scores are 99"),
        (changed("score", slice(30, 59), 100 * CLEAN["score"]), {}, "South look like percent"),
        (changed("score", [4], 1.5), {"scale": "probability"}, "'1.5' is no probability"),
        (changed("score", slice(None), np.nan), {}, "60 have no score"),
        (changed("label", [4], 2), {}, r"is not 0 or 1.*event=\["),
        (CLEAN.assign(label=list("abc") * 20), {"event": ["a"]}, "non_event"),
        (CLEAN.assign(stay_id=CLEAN.index // 2), {}, "repeated stay.*columns.patient=stay_id"),
        (CLEAN.rename(columns={"site": "Hospital"}), {}, "no column 'site'.*Hospital"),
    ],
)
def test_what_would_mislead_is_refused(read, frame, keys, message):
    with pytest.raises(UserError, match=message):
        read(frame, **keys)


def test_the_cures_that_the_messages_name(read):
    unscored = changed("score", [1, 2, 3], -1)
    assert read(unscored, missing=[-1]).ledger.rows["no_score"].tolist() == [3, 0]
    assert read(unscored, scale="points").stays["score"].min() == -1
    twice = read(CLEAN.assign(stay_id=CLEAN.index // 2), Columns(patient="stay_id"))
    assert twice.stays["patient"].nunique() == 30


def test_rounding_does_not_carry_a_probability_past_one(read):
    assert read(changed("score", [5], 1 + 2e-16)).stays["score"].max() == 1


def test_a_table_with_no_site_is_one_site(read):
    assert set(read(CLEAN.drop(columns="site")).stays["site"]) == {"site"}


def test_rivals_groups_and_times_follow_their_rows(read):
    frame = changed("score", [0], np.nan).assign(
        old=CLEAN["score"].where(CLEAN.index != 2) / 2,
        age=["> 89", "NA", "41"] * 20,
        sex=["F", "f", "F", "M", "NULL"] * 12,
        year=[2019, 2020] * 30,
    )
    result = read(frame, Columns(score=["score", "old"], time="year"), by=["age", "sex"])
    np.testing.assert_equal(result.rivals["old"][:2].to_numpy(), [CLEAN["score"][1] / 2, np.nan])
    np.testing.assert_equal(result.groups["age"][:2].to_numpy(), [np.nan, 41])
    assert list(result.groups["sex"][:4].fillna("")) == ["F", "F", "M", ""]
    assert list(result.stays["time"][:2]) == [
        pd.Timestamp("2020-01-01"),
        pd.Timestamp("2019-01-01"),
    ]


@pytest.mark.parametrize("spell", [int, str, float])
def test_ids_that_never_repeat_add_no_patients(read, spell):
    ids = CLEAN.index.map(spell)
    assert "patient" not in read(CLEAN.assign(stay_id=ids, patient_id=ids)).stays


def test_a_stay_repeats_once_in_each_fold(read):
    stays = CLEAN.assign(stay_id=CLEAN.index, environment=CLEAN["site"], part="test")
    folds = pd.concat([stays.assign(fold=name, level_error=0.1) for name in ("North", "South")])
    result = read(folds).stays
    assert result.groupby("fold").size().tolist() == [60, 60]
    assert set(result["level_error"]) == {0.1}


def test_a_folder_of_shards_with_the_site_in_its_names(tmp_path):
    CLEAN.to_parquet(tmp_path / "shards", partition_cols=["site"])
    pd.testing.assert_frame_equal(
        read_predictions(tmp_path / "shards", PredictionOptions()).stays.astype({"site": "str"}),
        CLEAN,
    )


def test_sites_from_a_table_of_subjects(tmp_path):
    frame = CLEAN.assign(subject_id=CLEAN.index // 2)
    frame.drop(columns="site").to_parquet(tmp_path / "scores.parquet")
    sites = frame[["subject_id", "site"]].drop_duplicates()

    def read(sites):
        sites.to_csv(tmp_path / "sites.csv", index=False)
        return read_predictions(
            tmp_path / "scores.parquet", PredictionOptions(site_table=tmp_path / "sites.csv")
        )

    assert list(read(sites[::-1]).stays["site"]) == list(CLEAN["site"])
    assert (len(read(sites[1:]).stays), read(sites[1:]).record.no_site) == (58, 2)
    with pytest.raises(UserError, match="'0' has two sites"):
        read(pd.concat([sites, sites[:1].assign(site="West")]))
