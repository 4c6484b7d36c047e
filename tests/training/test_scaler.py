from dataclasses import replace

import numpy as np
import pytest

from ood_icu.config import Kernel, TrainerSettings
from ood_icu.config.model import SMALL, ModelSpec
from ood_icu.data.cohort.features import Feature
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.splits import StayRoles
from ood_icu.training.dispatch import log_odds
from ood_icu.training.job import Job
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays, Scaler


def charted_twice(cohort):
    hours = np.full_like(cohort.hours, np.nan)
    hours[0, [2, 4], 0] = 100, 120
    return ImputedCohort.of(replace(cohort, hours=hours))


def with_wild_values(cohort):
    """Heart rate and age have no valid range here, and three stays have a 9999 in both."""
    hourly = (Feature("heart_rate"), *cohort.hourly[1:])
    static = tuple(Feature("age") if each.name == "age" else each for each in cohort.static)
    clean = replace(cohort, hourly=hourly, static=static)
    hours, stays = cohort.hours.copy(), cohort.stays.copy()
    hours[[3, 4, 5], 10:, 0] = stays.loc[[3, 4, 5], "age"] = 9999
    return clean, replace(clean, hours=hours, stays=stays)


def test_filling_is_forward_and_normal_before_the_first_value(cohort):
    imputed = charted_twice(cohort)
    assert imputed.arrays.hourly_values[0, :6, 0].tolist() == [86, 86, 100, 100, 120, 120]
    assert imputed.levels[imputed.arrays.hourly_codes[0, 0, 0]] == ("gcs_total", "15.0")


def test_masks_say_when_a_feature_was_measured_and_how_long_ago(cohort):
    masked = charted_twice(cohort).for_model(masks=True)
    measured, since = masked.arrays.hourly_values[0, :7, [10, 10 + len(cohort.hourly)]]
    assert (measured.tolist(), since.tolist()) == ([0, 0, 1, 0, 1, 0, 0], [1, 2, 0, 1, 0, 1, 2])
    summaries = Scaler.fit(masked, np.arange(9)).summaries(masked, np.arange(1)).frame()
    assert summaries["heart_rate_measured"].item() == pytest.approx(2 / 48)
    assert summaries["heart_rate_hours_since"].item() == 43


def test_the_scaler_is_numpys_and_unseen_levels_are_unknown(cohort):
    imputed, rows = ImputedCohort.of(cohort), np.arange(5)
    scaler = Scaler.fit(imputed, rows)
    values = imputed.arrays.hourly_values[rows].astype(float)
    np.testing.assert_allclose(scaler.mean[:10], values.mean((0, 1)))
    np.testing.assert_allclose(scaler.scale[:10], values.std((0, 1)))
    diagnoses = cohort.stays["diagnosis"]
    codes = scaler.lookup(imputed)[imputed.arrays.static_codes[:, 1]]
    assert ((codes == 0) == ~diagnoses.isin(diagnoses[rows])).all()


def test_a_category_counts_by_its_patients_and_not_by_its_stays(cohort):
    stays = cohort.stays.copy()
    stays.loc[:19, ["diagnosis", "patient_id"]] = "One patient's", "frequent visitor"
    stays.loc[20:29, "diagnosis"] = "Ten patients'"
    stays.loc[20:29, "patient_id"] = list("abcdefghij")
    scaler = Scaler.fit(
        ImputedCohort.of(replace(cohort, stays=stays)), np.arange(30), DisclosureControl(10)
    )
    assert scaler.vocabulary["diagnosis"] == ["Ten patients'"]


def test_a_few_wild_values_set_no_scale(cohort):
    clean, wild = map(ImputedCohort.of, with_wild_values(cohort))
    rows = np.arange(400)
    before, after = Scaler.fit(clean, rows), Scaler.fit(wild, rows)
    np.testing.assert_allclose([after.mean, after.scale], [before.mean, before.scale], rtol=0.02)
    scaled = ScaledStays(after, wild)[rows]
    assert max(scaled.hourly_values[..., 0].max(), scaled.static_values.max()) < 30


@pytest.mark.parametrize(
    "spec", [SMALL, ModelSpec("l", "ood_icu.models.logistic.Logistic", {"penalties": [10]})]
)
def test_a_few_wild_values_leave_the_other_stays_scores_alone(fit, cohort, spec):
    clean, wild = with_wild_values(cohort)
    val, test = np.arange(400, 500), np.arange(500, 600)
    job = Job(spec, StayRoles(np.arange(400), val, val, test))
    models = [fit([job], each)[0] for each in (clean, wild)]
    scores = [log_odds(m, ImputedCohort.of(clean), test, TrainerSettings()) for m in models]
    assert np.corrcoef(scores)[0, 1] > 0.97
    each_way = [
        log_odds(models[1], ImputedCohort.of(wild), np.arange(8), TrainerSettings(kernel=kernel))
        for kernel in (Kernel.auto, Kernel.torch, Kernel.stock)
    ]
    np.testing.assert_allclose(each_way[1:], [each_way[0]] * 2, atol=1e-4)
