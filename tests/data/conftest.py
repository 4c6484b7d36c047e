import numpy as np
import pandas as pd
import pytest

from ood_icu.data.cohort.contents import Task
from ood_icu.data.eicu.layouts import LAYOUTS
from ood_icu.data.eicu.source import Eicu
from ood_icu.data.synthetic import Synthetic

PATIENT = {
    "patientunitstayid": 1,
    "patienthealthsystemstayid": 1,
    "hospitalid": 73,
    "gender": "Female",
    "age": "60",
    "apacheadmissiondx": "Sepsis, pulmonary",
    "admissionheight": 165,
    "admissionweight": 70,
    "hospitaldischargeyear": 2014,
    "unitvisitnumber": 1,
    "unitdischargeoffset": 4000,
    "unitdischargestatus": "Alive",
    "hospitaldischargestatus": "Alive",
}


class TinyEicu:
    """A folder of hand-written eICU tables."""

    def __init__(self, root):
        self.root = root
        self.tables = []
        (root / "hospital.csv").write_text(
            "hospitalid,numbedscategory,teachingstatus,region\n73,>= 500,t,Midwest\n92,,f,\n"
        )
        self.patients({})

    def patients(self, *changes):
        """Stays 1, 2, ... of separate patients, each with these changes to a usual one."""
        rows = [
            PATIENT | {"patientunitstayid": i, "uniquepid": f"p{i}"} | change
            for i, change in enumerate(changes, 1)
        ]
        pd.DataFrame(rows).to_csv(self.root / "patient.csv", index=False)

    def table(self, name, *rows):
        """Each row holds the stay, the offset, the time entered if any, and then the texts."""
        columns = LAYOUTS[name].number_columns + LAYOUTS[name].text_columns
        pd.DataFrame(rows, columns=columns).to_csv(self.root / f"{name}.csv", index=False)
        self.tables.append(name)

    def heart_rates(self, stays, minutes=(0,)):
        rows = [(s, m, m, "Heart Rate", "Heart Rate", "80") for s in stays for m in minutes]
        self.table("nurseCharting", *rows)

    def read(self, task=Task.mortality, **settings):
        return Eicu(self.root, self.tables, **settings).read(task, {})


@pytest.fixture
def eicu(tmp_path):
    return TinyEicu(tmp_path)


@pytest.fixture(scope="session")
def simulated():
    return Synthetic(sites=4, stays=200).read(Task.mortality, {})


@pytest.fixture(scope="session")
def charted():
    """A feature's measured hours in one stay of a cohort, as {hour: value}."""

    def values(cohort, feature, stay=0):
        hours = cohort.hours[stay, :, [f.name for f in cohort.hourly].index(feature)]
        return {int(h): round(float(hours[h]), 4) for h in np.flatnonzero(~np.isnan(hours))}

    return values


@pytest.fixture(scope="session")
def dropped():
    """The steps of a cohort's attrition that dropped anything, as {step: count}."""
    return lambda cohort: {step.step: step.dropped for step in cohort.attrition if step.dropped}


@pytest.fixture(scope="session")
def assert_same_cohort():
    def check(got, expected, ignore=()):
        pd.testing.assert_frame_equal(
            got.stays.drop(columns=list(ignore)), expected.stays.drop(columns=list(ignore))
        )
        np.testing.assert_array_equal(got.hours, expected.hours)
        for name in ("hourly", "static", "attributes", "task", "simulated"):
            assert getattr(got, name) == getattr(expected, name)

    return check
