"""Real hospitals, hundreds of them tiny: the International Stroke Trial and its own predictions."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, logit, logsumexp
from scipy.stats import norm
from sklearn.metrics import log_loss

from benchmarks.references import large_enough
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.stays import Stays
from ood_icu.workflows.audit import validate


def by_hospital(trial, **keys):
    return validate(trial, site="HOSPNUM", score="EXPDD", **keys)


@pytest.fixture(scope="module")
def hospitals(stroke_trial, tmp_path_factory):
    return by_hospital(stroke_trial, threshold=0.5).save(tmp_path_factory.mktemp("stroke"))


def halves(trial):
    for seed in range(4):
        shuffled = trial.sample(frac=1, random_state=seed)
        first = shuffled.groupby("HOSPNUM").cumcount() % 2 == 0
        yield shuffled[first], shuffled[~first]


def gain(stays, corrected):
    return log_loss(stays["label"], stays["EXPDD"]) - log_loss(stays["label"], corrected)


@pytest.mark.slow
def test_following_the_decisions_of_one_half_improves_the_other(stroke_trial):
    gains = []
    for first, rest in halves(stroke_trial):
        followed = by_hospital(first, within="COUNTRY").correct(rest).dropna()
        assert len(followed) > 0.98 * len(rest)
        gains.append(gain(followed, followed["corrected_score"]))
    assert np.mean(gains) >= 0.026


@pytest.mark.slow
def test_every_hospitals_best_line_improves_its_other_half_with_no_regions(stroke_trial):
    gains = []
    for first, rest in halves(stroke_trial):
        site, names = pd.factorize(first["HOSPNUM"])
        sites = Evidence.of(Stays.of(first["label"], first["EXPDD"], group=site), True)
        lines = np.array(SitePosteriors.of(sites, Tolerance()).recalibration)
        intercept, slope = lines[:, names.get_indexer(rest["HOSPNUM"])]
        gains.append(gain(rest, expit(intercept + slope * logit(rest["EXPDD"]))))
    assert np.mean(gains) >= 0.021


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
    assert list(pooled.loc["auroc", ends]) == approx([0.779, 0.769, 0.788, 0.706, 0.837], abs=0.011)
    assert list(pooled.loc["intercept", ends[:3]]) == approx([-0.066, -0.161, 0.029], abs=0.011)


def test_the_pooled_level_is_that_of_a_logistic_mixed_model_of_the_rows(stroke_trial):
    """Most of these hospitals are small, where a normal approximation would not do."""
    stays = stroke_trial[stroke_trial.groupby("HOSPNUM")["label"].transform("size") >= 10]
    offset, label = logit(stays["EXPDD"].to_numpy())[:, None], stays[["label"]].to_numpy()
    levels = np.linspace(-4, 4, 401)
    each_stay = label * (offset + levels) - np.logaddexp(0, offset + levels)
    each_site = pd.DataFrame(each_stay).groupby(stays["HOSPNUM"].to_numpy()).sum().to_numpy()
    exact = minimize(
        lambda fit: -logsumexp(each_site + norm.logpdf(levels, *fit), axis=1).sum(),
        [0, 0.5],
        method="Nelder-Mead",
    ).x
    pooled = by_hospital(stays).table("pooled").set_index("measure").loc["intercept"]
    assert [pooled["mean"], pooled["sd"]] == approx(exact, abs=0.015)
