import shutil

import numpy as np
import pandas as pd
import pytest

from ood_icu.data.physionet2019 import HEADER, PhysioNet2019
from ood_icu.errors import UserError


def record(first=1, last=20, sepsis_from=99, **values):
    rows = pd.DataFrame({"ICULOS": range(first, last + 1)}).reindex(columns=HEADER)
    usual = {"Age": 60, "Gender": 1, "Unit1": 1, "Unit2": 0, "HospAdmTime": -3}
    usual |= {"HR": 60 + rows["ICULOS"], "SepsisLabel": 1 * (rows["ICULOS"] >= sepsis_from)}
    return rows.assign(**usual | values)


def write(root, site, *records):
    (root / f"training_set{site}").mkdir(exist_ok=True)
    for i, rows in enumerate(records):
        path = root / f"training_set{site}" / f"p{int(site == 'B')}0000{i}.psv"
        rows.to_csv(path, sep="|", na_rep="NaN", index=False)


@pytest.mark.parametrize("packing", [None, "gztar", "zip"])
def test_stays_are_judged_at_the_landmark(tmp_path, charted, dropped, packing):
    excluded = record(Age=17), record(last=12), record(sepsis_from=12), record(first=13)
    write(tmp_path, "A", record(first=11, last=13, Age=100), *excluded)
    write(tmp_path, "B", record(sepsis_from=13, Gender=0, Unit1=np.nan, FiO2=4000))
    if packing:
        shutil.make_archive(tmp_path / "training_setA", packing, tmp_path, "training_setA")
        shutil.rmtree(tmp_path / "training_setA")
    cohort = PhysioNet2019(tmp_path).read("sepsis", {})
    assert cohort.stays.drop(columns="patient_id").to_numpy().tolist() == [
        ["p000000", "A", 0, 90, "male", 3, "A_medical"],
        ["p100000", "B", 1, 60, "female", 3, "B_unknown"],
    ]
    assert (cohort.hours.shape, cohort.outcome) == ((2, 12, 34), "sepsis")
    assert charted(cohort, "heart_rate") == {10: 71, 11: 72}
    assert list(dropped(cohort).values()) == [1, 1, 1, 1, 12]
    assert "set A has 5 of its 20,336 records" in cohort.attrition[0].note


@pytest.mark.parametrize("landmark", [12, 60])
def test_nothing_after_the_landmark_changes_an_input(tmp_path, assert_same_cohort, landmark):
    rows, source = record(last=80, sepsis_from=70), PhysioNet2019(tmp_path, hours=landmark)
    write(tmp_path, "A", rows)
    before = source.read("sepsis", {})
    rows = rows.astype(float)
    rows.loc[rows["ICULOS"] > landmark, HEADER[:-2]] = 7.0
    write(tmp_path, "A", rows[:-5])
    assert_same_cohort(source.read("sepsis", {}), before)


def test_what_cannot_be_read_is_named(tmp_path):
    for root in None, tmp_path:
        with pytest.raises(UserError, match="aws s3 sync --no-sign-request"):
            PhysioNet2019(root).files()
    write(tmp_path, "A", record(), record(HR="fast"))
    with pytest.raises(UserError, match=r"p000001\.psv cannot be read"):
        PhysioNet2019(tmp_path).read("sepsis", {})
    with pytest.raises(UserError, match=r"no task mortality\. Choose from: sepsis"):
        PhysioNet2019(tmp_path).read("mortality", {})


@pytest.mark.slow
def test_the_published_records_give_the_known_stays(real_data):
    stays = PhysioNet2019(real_data / "physionet2019").read("sepsis", {}).stays
    counts = stays.groupby("site")["label"].agg(["size", "sum"])
    assert counts.to_numpy().tolist() == [[19_530, 1_210], [19_170, 742]]
    assert stays["unit"].nunique() == 6
