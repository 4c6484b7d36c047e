"""Real hospitals, hundreds of them tiny: the International Stroke Trial and its own predictions."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import log_loss

from benchmarks.references import large_enough
from ood_icu.workflows.audit import validate


def by_hospital(trial, **keys):
    return validate(trial, site="HOSPNUM", score="EXPDD", **keys)


@pytest.fixture(scope="module")
def hospitals(stroke_trial, tmp_path_factory):
    return by_hospital(stroke_trial, threshold=0.5).save(tmp_path_factory.mktemp("stroke"))


@pytest.mark.slow
@pytest.mark.parametrize(("within", "least"), [(None, 0.021), ("COUNTRY", 0.026)])
def test_corrections_learnt_on_one_half_improve_the_other(stroke_trial, within, least):
    gains = []
    for seed in range(4):
        shuffled = stroke_trial.sample(frac=1, random_state=seed)
        first = shuffled.groupby("HOSPNUM").cumcount() % 2 == 0
        rest = by_hospital(shuffled[first], within=within).correct(shuffled[~first])
        before, after = (
            log_loss(rest["label"], rest[name]) for name in ("EXPDD", "corrected_score")
        )
        gains.append(before - after)
    assert np.mean(gains) >= least


@pytest.mark.slow
def test_no_figure_of_a_small_hospital_is_in_any_file(stroke_trial, hospitals):
    sizes = stroke_trial["HOSPNUM"].astype(str).value_counts()
    small, checked = sizes.index[sizes < 10], set()
    assert set(small) == set(hospitals.sites["environment"][-len(small) :])
    for path in (*hospitals.path.rglob("*.csv"), *hospitals.path.rglob("*.parquet")):
        table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        if "environment" in table:
            rows = table[table["environment"].astype(str).isin(small)]
            assert rows.drop(columns="environment").select_dtypes("number").isna().all(axis=None), (
                path
            )
            checked.add(path.stem)
    assert {"ranking", "recalibration", "calibration", "sites", "alerts"} <= checked


def test_small_hospitals_shape_nothing_but_the_totals_and_the_pooled_rest(stroke_trial, hospitals):
    totals = hospitals.facts["ranking"]["totals"]
    assert (totals["stays"], totals["events"]) == (19_285, stroke_trial["label"].sum())
    is_small = stroke_trial.groupby("HOSPNUM")["label"].transform("size") < 10
    other = by_hospital(stroke_trial.assign(label=stroke_trial["label"] ^ is_small), threshold=0.5)
    pooled_rest = hospitals.sites.filter(regex="^in_domain|p_rank|candidate").columns
    first, second = (
        result.sites.drop(columns=pooled_rest).sort_values("environment", ignore_index=True)
        for result in (hospitals, other)
    )
    pd.testing.assert_frame_equal(first, second)


def test_one_small_hospital_cannot_be_had_by_subtraction(stroke_trial):
    sizes = stroke_trial.groupby("HOSPNUM")["label"].transform("size")
    lone = stroke_trial[sizes == 1].head(1)
    found = by_hospital(pd.concat([stroke_trial[sizes > 300], lone]))
    assert found.facts["ranking"]["totals"]["stays"] == found.sites["stays"].sum()


def test_pooled_figures_agree_with_metafor(stroke_trial):
    """The references are what `python -m benchmarks.references` prints."""
    pooled = by_hospital(large_enough(stroke_trial)).table("pooled").set_index("measure")
    ends = ["mean", "mean_low", "mean_high", "new_low", "new_high"]
    metafor = {
        "auroc": [0.779, 0.769, 0.788, 0.706, 0.837],
        "intercept": [-0.066, -0.161, 0.029, -1.259, 1.127],
    }
    for measure, reference in metafor.items():
        assert list(pooled.loc[measure, ends]) == approx(reference, abs=0.011)
