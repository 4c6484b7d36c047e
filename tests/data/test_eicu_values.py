"""The rules and traps of charted values, each on a few hand-written rows."""

import numpy as np
import pytest

from ood_icu.data.cohort.features import HOURLY

HEART_RATE = ("Heart Rate", "Heart Rate")
GCS = "Glasgow coma score"


@pytest.mark.parametrize(
    ("label", "name", "text", "feature", "value"),
    [
        (*HEART_RATE, "72", "heart_rate", 72),
        *(
            (kind, f"{kind} {part}", "90", feature, 90)
            for kind in ("Invasive BP", "Non-Invasive BP")
            for part, feature in zip(
                ("Mean", "Systolic", "Diastolic"),
                ("map", "systolic_bp", "diastolic_bp"),
                strict=True,
            )
        ),
        ("MAP (mmHg)", "Value", "65", "map", 65),
        ("Arterial Line MAP (mmHg)", "Value", "66", "map", 66),
        ("O2 Saturation", "O2 Saturation", " 97 ", "spo2", 97),
        ("Respiratory Rate", "Respiratory Rate", "18", "respiratory_rate", 18),
        ("Temperature", "Temperature (C)", "37.5", "temperature", 37.5),
        ("Temperature", "Temperature (F)", "98.6", "temperature", 37),
        ("Temperature", "Temperature (C)", "104", "temperature", 40),
        ("Temperature", "Temperature (F)", "36.5", "temperature", 36.5),
        ("Bedside Glucose", "Bedside Glucose", "140", "glucose", 140),
        (GCS, "GCS Total", "14", "gcs_total", 14),
        ("Score (Glasgow Coma Scale)", "Value", "9", "gcs_total", 9),
        (GCS, "Eyes", "3", "gcs_eyes", 3),
        (GCS, "Motor", "5", "gcs_motor", 5),
        (GCS, "Verbal", "4", "gcs_verbal", 4),
        ("Best Eye Response", "Value", "4-->(E4) spontaneous", "gcs_eyes", 4),
        ("Best Motor Response", "Any name", "6-->(M6) obeys commands", "gcs_motor", 6),
        ("Best Motor Response", "Value", "Flaccid", "gcs_motor", 1),
        ("Best Motor Response", "Value", "Abnormal extension", "gcs_motor", 2),
        ("Best Motor Response", "Value", "Abnormal flexion", "gcs_motor", 3),
        ("Best Motor Response", "Value", "Withdraws", "gcs_motor", 4),
        ("Best Motor Response", "Value", "Localizes to noxious stimuli", "gcs_motor", 5),
        ("Best Motor Response", "Value", "Obeys simple commands", "gcs_motor", 6),
        ("Best Verbal Response", "Value", "None", "gcs_verbal", 1),
        ("Best Verbal Response", "Value", "Clearly unresponsive", "gcs_verbal", 1),
        ("Best Verbal Response", "Value", "Incomprehensible sounds", "gcs_verbal", 2),
        ("Best Verbal Response", "Value", "Inappropriate words", "gcs_verbal", 3),
        ("Best Verbal Response", "Value", "Confused", "gcs_verbal", 4),
        ("Best Verbal Response", "Value", "Oriented", "gcs_verbal", 5),
    ],
)
def test_nurse_charting(eicu, charted, label, name, text, feature, value):
    eicu.table("nurseCharting", (1, 70, 70, label, name, text), (1, 0, 0, "Pain", "Value", "5"))
    cohort = eicu.read()
    assert charted(cohort, feature) == {1: value}
    assert np.count_nonzero(~np.isnan(cohort.hours)) == 1


@pytest.mark.parametrize(
    ("label", "name", "text", "feature"),
    [
        (*HEART_RATE, "301", "heart_rate"),
        (*HEART_RATE, "0", "heart_rate"),
        (*HEART_RATE, "irregular", "heart_rate"),
        (*HEART_RATE, "", "heart_rate"),
        ("Temperature", "Temperature (F)", "60", "temperature"),
        (GCS, "GCS Total", "Unable to score due to medication", "gcs_total"),
        (GCS, "GCS Total", "2", "gcs_total"),
        (GCS, "Eyes", "2.5", "gcs_eyes"),
        ("Best Verbal Response", "Value", "Trached or intubated", "gcs_verbal"),
    ],
)
def test_a_bad_value_is_missing_and_counted_not_clipped(eicu, charted, label, name, text, feature):
    eicu.table(
        "nurseCharting", (1, 0, 0, label, name, text), (1, 0, 0, "MAP (mmHg)", "Value", "70")
    )
    cohort = eicu.read()
    assert charted(cohort, feature) == {}
    assert cohort.coverage().set_index("feature").loc[feature].tolist() == ["73", 0, 1]


def test_an_hour_takes_its_latest_valid_value_and_averages_one_minute(eicu, charted):
    rows = [(59, "70"), (0, "60"), (60, "80"), (61, "999"), (130, "90"), (130, "100"), (129, "50")]
    eicu.table("nurseCharting", *((1, minute, minute, *HEART_RATE, text) for minute, text in rows))
    assert charted(eicu.read(), "heart_rate") == {0: 70, 1: 80, 2: 95}


def test_gcs_takes_the_lowest_of_one_minute(eicu, charted):
    rows = [(1, "3"), (5, "15"), (5, "8"), (5, "12")]
    eicu.table("nurseCharting", *((1, minute, 5, GCS, "GCS Total", text) for minute, text in rows))
    assert charted(eicu.read(), "gcs_total") == {0: 8}


def test_nothing_from_minute_2880_enters_and_every_row_is_counted(eicu, charted, dropped):
    rows = [(1, -1, -1), (1, 2879, 2879), (1, 2880, 2880), (1, 0, 2880), (1, 60, None), (7, 0, 0)]
    eicu.table("nurseCharting", *((*row, *HEART_RATE, "80") for row in rows), (1, 0, 0, "", "", ""))
    cohort = eicu.read()
    assert charted(cohort, "heart_rate") == {1: 80, 47: 80}
    assert dropped(cohort) == {
        "nurseCharting: of a stay in the cohort": 1,
        "nurseCharting: in the first 48 h": 2,
        "nurseCharting: entered or revised before 48 h": 1,
        "nurseCharting: of a feature": 1,
    }


@pytest.mark.parametrize(
    ("name", "result", "text", "feature", "value"),
    [
        ("glucose", 110, "110", "glucose", 110),
        ("bedside glucose", None, "95", "glucose", 95),
        ("pH", 7.35, "", "ph", 7.35),
        ("FiO2", 0.4, ".40", "fio2", 0.4),
        ("FiO2", 1, "1.00", "fio2", 1),
        ("FiO2", 40, "40", "fio2", 0.4),
        ("FiO2", 50, "", "fio2", 0.5),
        ("FiO2", 3000, "30.0", "fio2", 0.3),
        ("FiO2", 10000, "100.0", "fio2", 1),
    ],
)
def test_lab(eicu, charted, name, result, text, feature, value):
    eicu.table("lab", (1, 0, 5, name, result, text), (1, 60, 60, "glucose - CSF", 60, "60"))
    assert charted(eicu.read(), feature) == {0: value}


def test_a_lab_keeps_its_latest_revision_before_48_hours(eicu, charted, dropped):
    revised = [(1, 10, at, "glucose", mg, "") for at, mg in [(90, 110), (20, 100), (2880, 120)]]
    withdrawn = [(1, 70, 70, "glucose", 100, ""), (1, 70, 80, "glucose", None, "cancelled")]
    eicu.table("lab", *revised, *withdrawn, (1, 10, 10, "bedside glucose", 130, ""))
    cohort = eicu.read()
    assert charted(cohort, "glucose") == {0: 120}
    assert dropped(cohort)["lab: latest revision"] == 2


def test_the_monitor_tables(eicu, charted):
    eicu.table("vitalPeriodic", (1, 0, 81, 97, 18, 98.6, 121, 61, 80), (1, 5, *[None] * 7))
    eicu.table("vitalAperiodic", (1, 0, None, None, 90), (1, 60, 130, 70, 91))
    cohort = eicu.read()
    assert {feature.name: charted(cohort, feature.name) for feature in cohort.hourly} == {
        "heart_rate": {0: 81},
        "spo2": {0: 97},
        "respiratory_rate": {0: 18},
        "temperature": {0: 37},
        "systolic_bp": {0: 121, 1: 130},
        "diastolic_bp": {0: 61, 1: 70},
        "map": {0: 85, 1: 91},
    }
    assert cohort.rejected == {}


def test_respiratory_charting(eicu, charted):
    eicu.table(
        "respiratoryCharting",
        (1, 0, 0, "FiO2", "40"),
        (1, 60, 60, "FIO2 (%)", "50%"),
        (1, 120, 120, "Set Fraction of Inspired Oxygen (FIO2)", "0.6"),
        (1, 180, 2880, "FiO2", "70"),
        (1, 240, 240, "LPM O2", "1"),
        (1, 300, 300, "FiO2", "1%"),
    )
    assert charted(eicu.read(), "fio2") == {0: 0.4, 1: 0.5, 2: 0.6}


def test_the_tables_decide_the_features_and_the_values_do_not(eicu):
    eicu.table("lab", (1, 0, 0, "pH", 7.4, ""))
    assert [feature.name for feature in eicu.read().hourly] == ["glucose", "fio2", "ph"]
    eicu.heart_rates([1])
    assert eicu.read().hourly == HOURLY


def test_a_hospital_with_no_charting_interface_shows_in_coverage(eicu):
    eicu.patients({}, {"hospitalid": 92})
    eicu.heart_rates([1])
    eicu.table("lab", (2, 0, 0, "pH", 7.4, ""))
    measured = eicu.read().coverage().set_index(["feature", "site"])["measured"]
    assert measured["heart_rate"].to_dict() == {"73": 1, "92": 0}


def test_real_rows_of_nurse_charting(eicu, charted, real_data):
    eicu.patients({"patientunitstayid": 143870})
    (eicu.root / "nurseCharting.csv").symlink_to(real_data / "nurseCharting_excerpt.csv")
    eicu.tables.append("nurseCharting")
    assert charted(eicu.read(), "respiratory_rate") == {16: 16, 18: 15}


def test_a_base_deficit_is_a_negative_excess(eicu, charted):
    results = ("Base Deficit", "4"), ("Base Deficit", "-3"), ("Base Excess", "2")
    eicu.table("lab", *((1, 60 * i, 60 * i, name, x, x) for i, (name, x) in enumerate(results)))
    assert charted(eicu.read(features=["base_excess"]), "base_excess") == {0: -4, 1: -3, 2: 2}
