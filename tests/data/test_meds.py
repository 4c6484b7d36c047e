import json
from dataclasses import replace

import meds
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ood_icu.data.cohort.input_schema import InputSchema
from ood_icu.data.meds.dataset import MINUTE, Timeline
from ood_icu.data.meds.source import Meds
from ood_icu.errors import UserError
from ood_icu.privacy.policy import DisclosureControl

NOON = pd.Timestamp("2150-06-01 12:00")
HOUR, MOMENT = pd.Timedelta(hours=1), pd.Timedelta(microseconds=1)


def write(root, events, labels, **metadata):
    """A dataset that is valid under the schemas of the `meds` package, in two shards."""
    events = pd.DataFrame(events).rename(columns=dict(enumerate(meds.DataSchema.schema().names)))
    events = events.astype({"time": "datetime64[us]", "numeric_value": "float32"})
    events = events.sort_values(["subject_id", "time"], na_position="first")
    for parity, shard in events.groupby(events["subject_id"] % 2):
        table = meds.DataSchema.align(pa.Table.from_pandas(shard, preserve_index=False))
        meds.DataSchema.validate(table)
        (root / "data" / str(parity)).mkdir(parents=True, exist_ok=True)
        pq.write_table(table, root / "data" / str(parity) / "0.parquet")
    labels = pd.DataFrame(labels, columns=["subject_id", "prediction_time", "boolean_value"])
    table = meds.LabelSchema.align(pa.Table.from_pandas(labels.astype({"boolean_value": bool})))
    meds.LabelSchema.validate(table)
    pq.write_table(table, root / "labels.parquet")
    (root / "metadata").mkdir(exist_ok=True)
    (root / "metadata/dataset.json").write_text(json.dumps(metadata))
    return root


EVENTS = [
    (1, None, "GENDER//F", None),
    (1, NOON - pd.Timedelta(days=365.25 * 70), "MEDS_BIRTH", None),
    (1, NOON - 30 * HOUR, "ICU_ADMISSION//North", None),
    (1, NOON - 24 * HOUR - MOMENT, "HR", 50),
    (1, NOON - 24 * HOUR, "HR", 60),
    (1, NOON, "HR", 70),
    (2, NOON - HOUR, "ICU_ADMISSION//South", None),
    (2, NOON - HOUR, "HR", 90),
]
LATER = [
    (1, NOON + MOMENT, "HR", 200),
    (1, NOON + MOMENT, "ICU_ADMISSION//South", None),
    (1, NOON + MOMENT, "MEDS_DEATH", None),
    (2, NOON + MOMENT, "GENDER//M", None),
    *[(2, NOON + MOMENT, "COMFORT_CARE", 1)] * 9,
]
LABELS = [(1, NOON, True), (2, NOON, False)]


def read(root, task="mortality", **keys):
    return Meds(root, "labels.parquet", **{"min_stays": 1} | keys).read(task, {})


def test_an_event_after_the_prediction_changes_nothing(tmp_path, charted, assert_same_cohort):
    cohort = read(write(tmp_path, EVENTS, LABELS))
    assert charted(cohort, "HR") == {0: 60, 23: 70}
    first = cohort.stays.iloc[0].tolist()
    assert first == ["1@2150-06-01T12:00:00", "1", "North", 1, pytest.approx(70), "female"]
    assert_same_cohort(read(write(tmp_path, EVENTS + LATER, LABELS)), cohort)


def test_each_label_of_a_subject_has_its_own_hours_and_site(tmp_path, charted):
    cohort = read(write(tmp_path, EVENTS + LATER, [(1, NOON + 24 * HOUR + MOMENT, False), *LABELS]))
    assert list(cohort.stays["site"]) == ["North", "South", "South"]
    assert list(cohort.stays["patient_id"]) == ["1", "1", "2"]
    assert (charted(cohort, "HR", 1), cohort.stays["gender"][1]) == ({0: 200}, "female")


def test_several_datasets_are_the_sites(tmp_path):
    cohort = read([write(tmp_path / name, EVENTS, LABELS) for name in ("east", "west")], "sepsis")
    assert list(cohort.stays["patient_id"]) == ["east/1", "east/2", "west/1", "west/2"]
    assert (set(cohort.stays["site"]), cohort.outcome) == ({"east", "west"}, "sepsis")


def test_only_codes_that_enough_patients_share_are_taken_and_a_model_keeps_them(tmp_path):
    rare = [(2, NOON, "NOTE//Mrs Jansen", 1)] * 20
    cohort = read(write(tmp_path, EVENTS + rare, LABELS), min_stays=2)
    assert "Jansen" not in str([cohort.hourly, cohort.attrition, cohort.reading])
    source = InputSchema.of(cohort, np.arange(2), DisclosureControl(10)).configure_source(
        Meds(tmp_path, "labels.parquet", min_stays=1)
    )
    assert source.read(None, {}).hourly == cohort.hourly


def test_a_simulated_cohort_reads_back_as_itself(simulated, tmp_path, assert_same_cohort):
    stays, names = simulated.stays, np.array([feature.name for feature in simulated.hourly])
    stay, hour, feature = np.nonzero(~np.isnan(simulated.hours))
    subjects = 1000 + stays.index
    measured = {
        "subject_id": subjects[stay],
        "time": NOON - pd.to_timedelta(47.5 - hour, unit="h"),
        "code": np.char.add("LAB//", names[feature]),
        "numeric_value": simulated.hours[stay, hour, feature],
        "hospital": stays["site"].to_numpy()[stay],
    }
    parts = [pd.DataFrame(measured)]
    static = [feature.name for feature in simulated.static]
    for name in (*static, *simulated.attributes):
        known = stays[name].dropna()
        fact = (
            {"code": f"{name}//" + known}
            if known.dtype == "str"
            else {"code": name, "numeric_value": known}
        )
        parts.append(pd.DataFrame(fact).assign(subject_id=subjects[known.index]))
    labels = zip(subjects, [NOON] * len(stays), stays["label"], strict=True)
    write(tmp_path, pd.concat(parts), labels, site_id_columns=["hospital"])

    codes = {name: f"LAB//{name}" for name in names.tolist()} | {"age": "age", "gender": "gender"}
    cohort = read(tmp_path, hours=48, codes=codes, static=static, attributes=simulated.attributes)
    numbers = ["age", "height", "weight"]  # MEDS stores them as float32
    assert_same_cohort(
        replace(cohort, simulated=True), simulated, ignore=["stay_id", "patient_id", *numbers]
    )
    np.testing.assert_allclose(cohort.stays[numbers], stays[numbers], rtol=1e-6)


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(UserError, match=r"data\.labels"):
        Meds(tmp_path).files()
    with pytest.raises(UserError, match="has no data/ folder"):
        Meds(tmp_path, "labels.parquet").files()
    with pytest.raises(UserError, match="two labels at one prediction_time"):
        read(write(tmp_path, EVENTS, LABELS * 2))
    write(tmp_path, EVENTS, LABELS)
    with pytest.raises(UserError, match=r"'Site recorded'.*data\.site=WARD"):
        read(tmp_path, site="WARD")
    with pytest.raises(UserError, match="No numeric code is shared by 10 patients"):
        read(tmp_path, min_stays=10)
    with pytest.raises(UserError, match="no value of the code 'Hr'"):
        read(tmp_path, codes={"heart_rate": "Hr", "pulse": "HR"})


def test_the_demo_gives_the_known_stays_and_heart_rates(real_data):
    codes = {"heart_rate": "LAB//220045//bpm"}
    cohort = Meds(real_data / "meds-demo", "icu_mortality_labels.parquet", codes=codes).read(
        "x", {}
    )
    assert (len(cohort), cohort.stays["patient_id"].nunique(), cohort.labels.sum()) == (74, 56, 9)
    assert np.count_nonzero(~np.isnan(cohort.hours)) == 1719
    assert np.nanmean(cohort.hours) == pytest.approx(92.7, abs=0.05)


MOMENTS = st.tuples(st.integers(0, 2), st.integers(-3, 3))


@given(st.sets(MOMENTS, min_size=1), st.lists(MOMENTS, min_size=1))
def test_events_meet_the_labels_that_a_plain_loop_finds(labels, events):
    labels = sorted(labels)
    subjects = sorted({subject for subject, _ in labels})
    events = [(subjects[subject % len(subjects)], minute) for subject, minute in events]
    timeline = Timeline(pd.DataFrame(labels, columns=["subject", "time"]) * [1, MINUTE])
    subject, minute = np.array(events).T
    matches = timeline.labels_within(np.searchsorted(subjects, subject), MINUTE * minute, 2)
    assert list(zip(*matches, strict=True)) == [
        (i, j)
        for i, (who, when) in enumerate(events)
        for j, (whose, due) in enumerate(labels)
        if who == whose and 0 <= due - when <= 2
    ]


def test_eicus_sources_of_admission_are_not_taken_for_hospitals(tmp_path):
    events = [
        {0: subject, 1: NOON, 2: code, 3: 70, "hadm_id": 72 + subject}
        for subject in (1, 2)
        for code in ("ICU_ADMISSION//Floor//admit", "HR")
    ]
    root = write(tmp_path, events, LABELS)
    with pytest.raises(UserError, match=r"data\.site=hadm_id"):
        read(root)
    assert list(read(root, site="hadm_id").stays["site"]) == ["73", "74"]


def test_gender_as_omop_spells_it(tmp_path):
    events = [*EVENTS[1:], (1, None, "Gender/F", None), (2, None, "Gender/M", None)]
    assert list(read(write(tmp_path, events, LABELS)).stays["gender"]) == ["female", "male"]
