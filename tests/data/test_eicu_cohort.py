"""The cohort rules, each on a few hand-written stays."""

import pandas as pd
import pytest

from ood_icu.data.cohort.contents import Task
from ood_icu.data.eicu.source import APPENDIX_A1, Eicu
from ood_icu.errors import UserError


def kept(eicu, *patients, minutes=(0,), **settings):
    eicu.patients(*patients)
    eicu.heart_rates(range(1, len(patients) + 1), minutes)
    return eicu.read(**settings)


def ids(cohort):
    return [int(stay) for stay in cohort.stays["stay_id"]]


@pytest.mark.parametrize(
    ("later", "first", "tied"),
    [
        ({"hospitaldischargeyear": 2015, "age": "59"}, {"patienthealthsystemstayid": 9}, 0),
        ({"age": "61"}, {"patienthealthsystemstayid": 9}, 0),
        ({"age": "> 89"}, {"age": "89", "patienthealthsystemstayid": 9}, 0),
        (
            {"patienthealthsystemstayid": 10},
            {"patienthealthsystemstayid": 9, "unitvisitnumber": 2},
            1,
        ),
        ({"unitvisitnumber": 10}, {"unitvisitnumber": 2}, 0),
    ],
)
def test_the_first_stay_is_by_year_age_admission_and_visit(eicu, later, first, tied):
    cohort = kept(eicu, later | {"uniquepid": "p"}, first | {"uniquepid": "p"})
    assert ids(cohort) == [2]
    assert f"decided for {tied} patients" in cohort.attrition[2].note


def test_the_first_stay_is_chosen_before_any_other_rule(eicu, dropped):
    short = {"uniquepid": "p", "unitdischargeoffset": 100}
    cohort = kept(eicu, short, {"uniquepid": "p", "unitvisitnumber": 2}, {})
    assert ids(cohort) == [3]
    assert dropped(cohort).items() >= {"First stay": 1, "In the unit at 48 h": 1}.items()


def test_age_is_18_to_89(eicu):
    assert ids(kept(eicu, *({"age": age} for age in ["17", "18", "89", "> 89", ""]))) == [2, 3]


def test_a_stay_must_reach_minute_2880(eicu):
    assert ids(kept(eicu, {"unitdischargeoffset": 2879}, {"unitdischargeoffset": 2880})) == [2]


OUTCOMES = [
    {},
    {"hospitaldischargestatus": "Expired"},
    {"hospitaldischargestatus": ""},
    {"unitdischargestatus": "Expired"},
]


def test_the_outcome_must_be_known_and_possible(eicu, dropped):
    cohort = kept(eicu, *OUTCOMES)
    assert (ids(cohort), list(cohort.labels)) == ([1, 2], [0, 1])
    assert dropped(cohort)["Known outcome"] == 2


def test_without_a_task_no_stay_is_dropped_for_its_outcome(eicu):
    cohort = kept(eicu, *OUTCOMES, task=None)
    assert ids(cohort) == [1, 2, 3, 4]
    assert "label" not in cohort.stays


def test_a_long_stay_is_over_seven_days_however_it_ends(eicu):
    stays = [
        {"unitdischargeoffset": minutes, "hospitaldischargestatus": status}
        for status in ("Alive", "Expired")
        for minutes in (10080, 10081)
    ]
    assert list(kept(eicu, *stays, task=Task.long_stay).labels) == [0, 1, 0, 1]
    assert list(eicu.read(Task.long_stay, horizon=6).labels) == [1, 1, 1, 1]


def test_a_stay_needs_one_valid_value(eicu, dropped):
    eicu.patients({}, {}, {})
    eicu.table("lab", (1, 0, 0, "pH", 7.4, "7.4"), (2, 0, 0, "pH", 74, "74"))
    cohort = eicu.read()
    assert (ids(cohort), dropped(cohort)["Measured"]) == ([1], 2)


def test_static_features_and_site_attributes(eicu):
    odd = {"hospitalid": 92, "gender": "Unknown", "admissionheight": 1.7, "admissionweight": 251}
    cohort = kept(eicu, {}, odd, {"hospitalid": 5})
    usual, odd, unlisted = cohort.stays.to_dict("records")
    assert list(usual.values()) == [
        *("1", "p1", "73", 0, 60, "female", 165, 70, "Sepsis, pulmonary"),
        *("Midwest", ">= 500", "yes"),
    ]
    assert pd.isna([odd["gender"], odd["height"], odd["weight"]]).all()
    assert (odd["region"], odd["teaching"], unlisted["region"]) == ("Missing", "no", "Missing")
    assert cohort.rejected == {"92": {"height": 1, "weight": 1}}


def test_the_paper_keeps_patients_with_one_adult_stay_and_a_known_gender(eicu):
    twice = [{"uniquepid": "a"}, {"uniquepid": "a", "unitdischargeoffset": 10}]
    once_as_adult = [{"uniquepid": "b", "age": "17"}, {"uniquepid": "b", "age": "18"}]
    stays = [*twice, *once_as_adult, {"gender": "Other"}, {}]
    assert ids(kept(eicu, *stays, minutes=range(0, 900, 60), paper_cohort=True)) == [4, 6]


def test_the_paper_keeps_15_to_200_charted_hours_over_the_whole_stay(eicu, charted):
    eicu.patients(*[{"unitdischargeoffset": 60 * 300}] * 4)
    hours = {1: 14, 2: 15, 3: 200, 4: 201}
    rows = [(s, 60 * (47 + h), 0, "pH", 7.4, "") for s in hours for h in range(hours[s])]
    uncounted = [(1, -1, 7.4), (1, 60 * 47 + 1, 7.4), (1, 0, 74), (1, 60 * 300, 7.4)]
    eicu.table("lab", *rows, *((s, minute, 0, "pH", ph, "") for s, minute, ph in uncounted))
    cohort = eicu.read(paper_cohort=True)
    assert ids(cohort) == [2, 3]
    assert charted(cohort, "ph") == {47: 7.4}


def test_a_rule_that_leaves_no_stay_is_named(eicu):
    with pytest.raises(UserError, match="'Age 18-89' dropped the last 1 stays"):
        kept(eicu, {"age": "5"})


def test_the_default_split_is_appendix_a1(eicu):
    split = kept(eicu, {}).default_split
    assert split == APPENDIX_A1
    assert [len(split[part]) for part in ("train", "val", "test")] == [104, 8, 12]
    assert len({*split["train"], *split["val"], *split["test"]}) == 124
    assert "281" in split["train"]


def test_the_open_demo_passes_through_the_known_counts(real_data):
    tables = ["lab", "vitalAperiodic", "respiratoryCharting"]
    cohort = Eicu(real_data / "eicu-demo", tables).read(Task.mortality, {})
    assert [s.left for s in cohort.attrition[:7]] == [2520, 2241, 1794, 1708, 1697, 659, 648]
    assert set(cohort.stays["region"]) == {"Midwest", "Missing", "Northeast", "South", "West"}
    assert not cohort.simulated


def transfer(patient, start, minutes, kind="transfer"):
    return {
        "uniquepid": patient,
        "unitvisitnumber": 1 + (start > 0),
        "unitstaytype": kind,
        "hospitaladmitoffset": -start,
        "unitdischargeoffset": minutes,
    }


def test_a_step_down_stay_is_no_icu_stay_and_no_first_stay(eicu, dropped):
    stays = transfer("p", 0, 4000, "stepdown/other"), transfer("p", 4000, 4000, "admit")
    cohort = kept(eicu, *stays)
    assert (ids(cohort), dropped(cohort)["ICU stay"]) == ([2], 1)


def test_time_in_back_to_back_icus_counts_towards_a_long_stay(eicu, dropped):
    moved = [transfer("a", 0, 5000), transfer("a", 5000, 3000), transfer("a", 8001, 3000)]
    came_back = [transfer("b", 0, 5000), transfer("b", 6000, 9000)]
    stepped_down = [transfer("c", 0, 5000), transfer("c", 5000, 9000, "stepdown/other")]
    moved_early = [transfer("d", 0, 1500), transfer("d", 1500, 9000)]
    cohort = kept(eicu, *moved, *came_back, *stepped_down, *moved_early, task=Task.long_stay)
    assert (ids(cohort), list(cohort.labels)) == ([1, 4, 6], [1, 0, 0])
    assert dropped(cohort)["No transfer to another ICU before 48 h"] == 1


def test_other_hours_and_the_common_labs(eicu, charted):
    eicu.patients({"unitdischargeoffset": 4320}, {"unitdischargeoffset": 4319})
    rows = [(1, 4319, 4319, "troponin - I", None, "<0.01"), (1, 0, 0, "pH", 7.4, "")]
    eicu.table("lab", *rows, (2, 0, 0, "pH", 7.4, ""))
    cohort = eicu.read(hours=72, features="all")
    assert (ids(cohort), charted(cohort, "troponin_i")) == ([1], {71: 0.01})
    assert [f.name for f in eicu.read(features=["lactate", "ph"]).hourly] == ["ph", "lactate"]
    with pytest.raises(UserError, match="or a list from: glucose"):
        eicu.read(features=["heart_rate"])


def test_labels_that_stand_alone_are_read_and_the_rest_are_listed(eicu, charted):
    eicu.patients({}, {})
    read = {
        "Pulse": ("heart_rate", "80", 80),
        "SpO2": ("spo2", "97", 97),
        "Eye Opening": ("gcs_eyes", "3-->(E3) to speech", 3),
        "Motor Response": ("gcs_motor", "Withdraws", 4),
        "Verbal Response": ("gcs_verbal", "Orientation/ability to communicate questionable", 5),
    }
    rows = [(1, 0, 0, label, "Value", text) for label, (_, text, _) in read.items()]
    for stay in 1, 2:
        rows += [(stay, 0, 0, "CVP", "CVP", "8"), (stay, 70, 70, "Pulse", "Value", "irregular")]
    eicu.table("nurseCharting", *rows, *[(1, 80, 80, "Pulse", "Value", "see Dr Jansen")] * 3)
    eicu.table("respiratoryCharting", (1, 0, 0, "O2 Percentage", "40"))
    cohort = eicu.read(min_stays=2)
    for feature, _, value in [*read.values(), ("fio2", "", 0.4)]:
        assert charted(cohort, feature) == {0: value}
    notes = [step.note for step in cohort.attrition if step.unit != "stays" and step.note]
    assert notes == [
        "commonest labels not read: CVP (2)",
        "commonest texts not read: irregular (2)",
    ]
