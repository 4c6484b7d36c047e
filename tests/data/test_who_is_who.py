"""Patients and sites are found alike in predictions and cohorts, by their data and their names."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ood_icu import Cohort, UserError, leave_one_out
from ood_icu.config import EnvironmentRule, PredictionOptions, Sampling, Scenario
from ood_icu.data.predictions.reader import read_predictions
from ood_icu.protocol.environments import assign_environments
from ood_icu.protocol.splits import fold_split, scenario_stays


def draw(rows=1200, seed=0):
    random = np.random.default_rng(seed)
    score = expit(random.normal(-1.5, 1.2, rows))
    label = 1 * (random.random(rows) < score)
    return pd.DataFrame({"site": np.resize(list("ABCD"), rows), "label": label, "score": score})


STAYS = draw()
THRICE = STAYS.iloc[np.arange(3600) % 1200].reset_index(names="who").sample(frac=1, random_state=0)
#: The same patients, with another score in each of their rows.
RESCORED = THRICE.assign(score=THRICE["score"] * np.linspace(0.9, 1, 3600))


def audit(frame, **keys):
    return read_predictions(frame, PredictionOptions.of(keys))


def audited_patients(frame, patient=None, **keys):
    stays = audit(frame, columns={"patient": patient}, **keys).stays
    return stays["patient"].nunique() if "patient" in stays else len(stays)


def cohort_patients(frame, patient=None, **keys):
    cohort = Cohort.from_frames(frame, static=["score"], columns={"patient_id": patient}, **keys)
    return cohort.stays["patient_id"].nunique()


@pytest.fixture(params=[audited_patients, cohort_patients])
def patients(request):
    return request.param


@pytest.mark.parametrize("name", ["mrn", "encounter_id", "subjectId", "Patient", "subject_id"])
def test_a_usual_name_keeps_a_patients_rows_together(patients, name):
    assert patients(RESCORED.rename(columns={"who": name})) == 1200


def test_a_count_of_visits_is_no_id(patients):
    assert patients(STAYS.assign(visit_id=STAYS.index % 3)) == 1200


@pytest.mark.parametrize("spell", [int, "K-{}".format, lambda who: who // 4])
def test_ids_under_any_other_name_are_refused_until_named(patients, spell):
    frame = RESCORED.assign(who=RESCORED["who"].map(spell))
    with pytest.raises(UserError, match=r"columns\.patient(_id)?=who"):
        patients(frame)
    assert patients(frame, "who") == 1200


@pytest.mark.parametrize(
    "frame",
    [
        THRICE.drop(columns="who"),
        pd.concat([STAYS, STAYS[::2]]),
        pd.concat([STAYS, STAYS[STAYS["site"] == "B"]]),
        pd.concat([STAYS.round(2)] * 2),
    ],
    ids=["all", "half", "one site", "rounded"],
)
def test_copied_rows_are_refused(patients, frame):
    with pytest.raises(UserError, match="copies of each other"):
        patients(frame)
    assert patients(frame, patient_ids="none") == len(frame)


def test_row_numbers_do_not_vouch_for_copied_predictions():
    with pytest.raises(UserError, match="copies of each other"):
        audit(THRICE.drop(columns="who").assign(patient_id=range(3600)))


@pytest.mark.parametrize("digits", [1, 2, 3])
def test_values_that_repeat_for_other_reasons_pass(patients, digits):
    frame, random = draw(6000).round(digits).sort_values("label"), np.random.default_rng(1)
    frame["days_lived"] = random.integers(0, 180, 6000) + 180 * (1 - frame["label"])
    frame["cause"] = pd.Series(random.integers(0, 99, 6000)).map("I{}".format)[frame["label"] == 1]
    assert patients(frame) == 6000


def test_the_day_that_defines_the_outcome_is_no_id(patients):
    frame = draw(12_000).assign(site=np.arange(12_000) // 100, day=np.arange(12_000) % 100 // 2)
    assert patients(frame.assign(label=frame["day"] < 14)) == 12_000


def numbered(**columns):
    return STAYS.assign(**{"patient_id": STAYS.index // 4 + 1} | columns)


AGES = np.random.default_rng(0).uniform(20, 90, 1200)
SCATTERED = STAYS.index // 4 * 977


@pytest.mark.parametrize(
    ("frame", "keys"),
    [
        (numbered(), {}),
        (numbered(patient_id=SCATTERED, age=AGES), {}),
        (numbered(patient_id=SCATTERED), {"patient_ids": "per_site"}),
    ],
)
def test_patients_numbered_at_each_site_all_train(frame, keys):
    cohort = Cohort.from_frames(frame, static=["score"], **keys)
    environments = assign_environments(cohort, EnvironmentRule(), 0)
    split = fold_split(environments.names, "A")
    stays = scenario_stays(environments, split, Scenario.erm, Sampling.imbalanced, 0)
    assert len(stays.train) == pytest.approx(0.7 * 900, rel=0.1)


def test_patients_who_move_between_sites_stay_one():
    assert cohort_patients(numbered(age=AGES[STAYS.index // 4])) == 300
    assert cohort_patients(numbered(patient_id=np.r_[0:1100, 1:101])) == 1100
    with pytest.raises(UserError, match="patient_ids=per_site"):
        cohort_patients(numbered(patient_id=SCATTERED))
    assert cohort_patients(numbered(patient_id=SCATTERED), patient_ids="shared") == 300


LONG = 123_456_000_000 + 20_011 * STAYS.index


@pytest.mark.parametrize(
    "ids",
    [
        LONG.map("{:.5E}".format),
        LONG.map("{:g}".format),
        np.float32(30_000_000 + STAYS.index),
        (10**17 + STAYS.index) // 1000 * 1000,
    ],
)
def test_ids_that_lost_their_last_digits_are_refused(patients, ids):
    with pytest.raises(UserError, match="lost its last digits"):
        patients(STAYS.assign(patient_id=ids))
    assert patients(STAYS.assign(patient_id=LONG)) == 1200


@pytest.mark.parametrize("sites", [STAYS["site"], STAYS.index % 4 + 1])
def test_sites_under_an_unfamiliar_name_are_not_pooled(sites):
    frame = STAYS.drop(columns="site").assign(klinik=sites)
    with pytest.raises(UserError, match="Could it be 'klinik'"):
        audit(frame)
    assert audit(frame, columns={"site": None}).stays["site"].nunique() == 1


def test_one_sites_usual_columns_are_not_taken_for_sites():
    usual = {
        "age": AGES // 1,
        "geschlecht": ["F", "M"] * 600,
        "day": ["2024-03-01", "2024-03-02"] * 600,
    }
    assert audit(STAYS.drop(columns="site").assign(**usual, bmi=AGES)).stays["site"].nunique() == 1


def test_unrelated_columns_are_not_the_folds_of_loho():
    frame = STAYS.assign(fold=STAYS.index % 5, part="test", environment="production")
    pd.testing.assert_frame_equal(audit(frame).stays, audit(STAYS).stays)


def test_rows_with_no_site_are_left_out_and_counted():
    frame = STAYS.assign(site=STAYS["site"].mask(STAYS.index < 7))
    read, cohort = audit(frame), Cohort.from_frames(frame, static=["score"])
    assert read.stays["score"].tolist() == STAYS["score"][7:].tolist()
    assert (read.record.no_site, cohort.record.no_site) == (7, 7)


@pytest.mark.slow
def test_no_step_of_a_study_s_attrition_is_listed_twice():
    frame = STAYS.assign(site=STAYS["site"].mask(STAYS.index < 7))
    result = leave_one_out(Cohort.from_frames(frame, static=["score"]), "logistic")
    assert result.table("attrition")["step"].is_unique
