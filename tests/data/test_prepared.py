"""What `prepare` wrote, and YAIB's folders, as input."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ood_icu.data.cohort.cohort import load_cohort, save_cohort
from ood_icu.data.cohort.contents import Task
from ood_icu.data.cohort.features import Feature
from ood_icu.data.table.source import Tables
from ood_icu.data.yaib import Yaib
from ood_icu.errors import UserError


@pytest.fixture
def own(simulated):
    """A cohort with its own features, hours and task."""
    hourly = (Feature("Blood sugar", 20, 900, 100), Feature("fio2"))
    hours = simulated.hours[:, :25, 7:9] * np.float32([1, 100])
    return replace(simulated, hourly=hourly, hours=hours, task=Task.long_stay)


def test_a_prepared_folder_loads_as_it_is(simulated, tmp_path, assert_same_cohort):
    save_cohort(simulated, tmp_path)
    cohort = Tables(tmp_path).read(Task.mortality, {})
    assert_same_cohort(cohort, simulated)
    assert (cohort.default_split, cohort.truth) == (simulated.default_split, simulated.truth)
    assert tmp_path / "cohort.json" in Tables(tmp_path).files()


@pytest.mark.parametrize("described", [True, False])
def test_it_loads_filtered_and_reordered(own, tmp_path, assert_same_cohort, described):
    save_cohort(own, tmp_path)
    if not described:
        (tmp_path / "cohort.json").unlink()
    own.stays.iloc[::2].iloc[::-1].to_parquet(tmp_path / "stays.parquet")
    rows = pd.read_parquet(tmp_path / "hours.parquet").dropna(thresh=3)
    rows.sample(frac=1, random_state=0).to_parquet(tmp_path / "hours.parquet")
    expected = replace(own, stays=own.stays.iloc[::2], hours=own.hours[::2])
    assert_same_cohort(Tables(tmp_path).read(Task.long_stay, {}), expected)


def test_another_task_is_refused(own, tmp_path):
    save_cohort(own, tmp_path)
    with pytest.raises(UserError, match="prepared for task=long_stay, not task=mortality"):
        Tables(tmp_path).read(Task.mortality, {})


@pytest.fixture
def yaib(tmp_path):
    times = pd.to_timedelta([0, 2, 1], unit="h")
    tables = {
        "sta": {"stay_id": [5, 6, 7], "age": 60.0, "sex": "Male", "unit": list("abb"), "los": 3},
        "outc": {"stay_id": [6, 5], "label": [1, 0]},
        "dyn": {"stay_id": [5, 5, 6], "time": times, "fio2": [21, 40, 60], "los_left": 2},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_parquet(tmp_path / f"{name}.parquet")
    return Yaib(tmp_path, columns={"site": "unit"})


def test_yaib_keeps_its_own_features_units_and_hours(yaib, charted, dropped):
    cohort = yaib.read(Task.mortality, {})
    assert [feature.name for feature in cohort.hourly + cohort.static] == ["fio2", "age", "gender"]
    assert cohort.hours.shape == (2, 3, 1)
    assert charted(cohort, "fio2") == {0: 21, 2: 40}
    assert (list(cohort.stays["site"]), list(cohort.labels)) == (["a", "b"], [0, 1])
    assert dropped(cohort)["Known outcome"] == 1


def test_yaib_is_cut_at_48_hours(yaib, dropped):
    dyn = {"stay_id": 5, "time": pd.to_timedelta([47, 48], unit="h"), "hr": 80}
    pd.DataFrame(dyn).to_parquet(yaib.root / "dyn.parquet")
    cohort = yaib.read(Task.mortality, {})
    assert cohort.hours.shape[1] == 48
    assert dropped(cohort)["Measurements: in the first 48 h"] == 1


def test_yaib_needs_a_site_and_needs_labels_only_for_a_task(yaib):
    with pytest.raises(UserError, match=r"data\.site_table"):
        Yaib(yaib.root).read(Task.mortality, {})
    (yaib.root / "outc.parquet").unlink()
    assert "label" not in yaib.read(None, {}).stays
    with pytest.raises(UserError, match=r"holds no outc\.parquet"):
        yaib.read(Task.mortality, {})


def test_the_yaib_demo_by_region(real_data):
    cohort = Yaib(
        real_data / "yaib-eicu-demo",
        site_table=real_data / "eicu-demo/patient.csv.gz",
        hospital_table=real_data / "eicu-demo/hospital.csv.gz",
        columns={
            "site_table_id": "patientunitstayid",
            "hospital_id": "hospitalid",
            "site": "region",
        },
    ).read(Task.mortality, {})
    assert cohort.hours.shape == (1367, 25, 48)
    assert set(cohort.stays["site"]) == {"Midwest", "Missing", "Northeast", "South", "West"}


def test_yaibs_hourly_labels_are_named_as_such(yaib):
    outc = {"stay_id": 5, "time": pd.to_timedelta([0, 1], unit="h"), "label": [0, 1]}
    pd.DataFrame(outc).to_parquet(yaib.root / "outc.parquet")
    with pytest.raises(UserError, match="a label for each hour"):
        yaib.read(Task.mortality, {})


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("cohort.json", lambda content: content[:50]),
        ("cohort.json", lambda content: b"[]"),
        ("cohort.json", lambda content: content.replace(b'"static"', b'"other"')),
        ("cohort.json", lambda content: content.replace(b'"hours": 25', b'"hours": "25"')),
        ("cohort.json", lambda content: content.replace(b'"low": 20', b'"low": "x"')),
        ("stays.parquet", lambda content: content[:-20]),
        ("hours.parquet", lambda content: content[:2500] + bytes(8) + content[2508:]),
    ],
)
def test_a_damaged_folder_gives_a_message(own, tmp_path, name, damage):
    save_cohort(own, tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(UserError, match=r"is (damaged|truncated or corrupt)"):
        Tables(tmp_path).read(Task.long_stay, {})
    with pytest.raises(UserError, match="is damaged"):
        load_cohort(tmp_path)
