import shutil

import pandas as pd
import pytest

from ood_icu.data.cohort.contents import Task
from ood_icu.data.physionet2012 import PhysioNet2012
from ood_icu.errors import UserError

RECORDS = {
    # Descriptors out of order, an empty parameter, a later weight, and a row at 48:00.
    "101": "00:00,HR,70 00:00,ICUType,3 00:00,Weight,-1 00:00,Gender,1 00:00,Age,89 "
    "00:00,Height,180 00:30,,1.9 01:10,MAP,60 01:10,NIMAP,80 01:20,MAP,0 02:00,Weight,90 "
    "02:00,Temp,-1 47:59,HR,75 48:00,HR,200",
    "102": "00:00,Age,18 00:00,Gender,-1 00:00,ICUType,2 00:00,Weight,61 00:05,GCS,9",
    "103": "00:00,Age,90 00:00,ICUType,1 00:05,HR,80",
    "104": "00:00,Age,50 00:00,ICUType,4",
    "105": "00:00,Age,50 00:00,ICUType,4 00:05,HR,80",
}
OUTCOMES = (
    "RecordID,Length_of_stay,In-hospital_death\n101,14,1\n102,15,0\n103,3,0\n104,3,0\n105,-1,0\n"
)


def write_set(root, packed=False):
    (root / "set-a").mkdir(parents=True)
    for name, rows in RECORDS.items():
        (root / "set-a" / f"{name}.txt").write_text(
            "\n".join(["Time,Parameter,Value", *rows.split()])
        )
    (root / "Outcomes-a.txt").write_text(OUTCOMES)
    if packed:
        shutil.make_archive(root / "set-a", "gztar", root, "set-a")
        shutil.rmtree(root / "set-a")
    return root


def read(root, task=Task.mortality):
    return PhysioNet2012(root).read(task, {})


@pytest.mark.parametrize("packed", [False, True])
def test_records_into_a_cohort(tmp_path, charted, dropped, packed):
    cohort = read(write_set(tmp_path, packed))
    assert list(cohort.stays["site"]) == ["medical", "cardiac_surgery", "surgical"]
    assert list(cohort.labels) == [1, 0, 0]
    first, second, _ = cohort.stays.to_dict("records")
    assert (first["age"], first["gender"], first["height"], second["weight"]) == (
        89,
        "male",
        180,
        61,
    )
    assert pd.isna([first["weight"], second["gender"]]).all()
    assert charted(cohort, "heart_rate") == {0: 70, 47: 75}
    assert charted(cohort, "map") == {1: 70}
    assert cohort.rejected == {"medical": {"map": 1}}
    assert dropped(cohort).items() >= {"Age 18-89": 1, "Measured": 1}.items()
    assert {"gcs_eyes", "diagnosis"}.isdisjoint(f.name for f in cohort.hourly + cohort.static)
    assert cohort.default_split == {"test": ["medical"]}


def test_a_long_stay_is_over_14_days_and_an_unknown_one_is_dropped(tmp_path, dropped):
    cohort = read(write_set(tmp_path), Task.long_stay)
    assert (list(cohort.labels), dropped(cohort)["Known outcome"]) == ([0, 1], 1)


def test_the_horizon_is_the_cut_of_a_long_stay_and_of_no_other_task(tmp_path):
    source = PhysioNet2012(write_set(tmp_path), horizon=13)
    cohort = source.read(Task.long_stay, {})
    assert (list(cohort.labels), cohort.outcome) == ([1, 1], "long stay (over 13 days)")
    with pytest.raises(UserError, match="task=mortality takes no horizon"):
        source.read(Task.mortality, {})


def test_outcomes_are_needed_only_for_labels(tmp_path):
    (write_set(tmp_path) / "Outcomes-a.txt").unlink()
    assert all(path.exists() for path in PhysioNet2012(tmp_path).files())
    assert "label" not in read(tmp_path, None).stays
    with pytest.raises(UserError, match=r"Outcomes-a\.txt is missing"):
        read(tmp_path)


@pytest.mark.parametrize("row", ["00:05,HR,80,1", "00:05,HR,fast", "noon,HR,80"])
def test_a_bad_row_names_its_record(tmp_path, row):
    (write_set(tmp_path) / "set-a/103.txt").write_text(f"Time,Parameter,Value\n{row}\n")
    with pytest.raises(UserError, match=r"103\.txt cannot be read"):
        read(tmp_path)


def test_a_truncated_archive_a_repeated_record_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(UserError, match="holds no set-a"):
        read(tmp_path)
    archive = write_set(tmp_path, packed=True) / "set-a.tar.gz"
    shutil.copy(archive, tmp_path / "set-b.tar.gz")
    with pytest.raises(UserError, match="is a duplicate"):
        read(tmp_path)
    archive.write_bytes(archive.read_bytes()[:-4])
    with pytest.raises(UserError, match=r"set-a\.tar\.gz is truncated or corrupt"):
        read(tmp_path)


def test_a_download_is_kept_only_when_whole_and_then_never_repeated(server, tmp_path):
    source = PhysioNet2012(sets=["a"], url=server.url, cache=tmp_path / "cache")
    with pytest.raises(UserError, match=r"set-a\.tar\.gz \(HTTP 404\)"):
        source.files()
    archive = write_set(server.folder, packed=True) / "set-a.tar.gz"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-20])
    with pytest.raises(UserError, match="arrived damaged"):
        source.files()

    archive.write_bytes(whole)
    server.requests.clear()
    assert len(source.files()) == 2
    assert len(source.read(Task.mortality, {})) == 3
    assert server.requests == ["/set-a.tar.gz", "/Outcomes-a.txt"]


@pytest.mark.slow
def test_sets_a_and_b_hold_the_known_stays(real_data):
    cohort = read(real_data / "physionet2012")
    assert [step.left for step in cohort.attrition[:5]] == [8000, 7678, 7678, 7678, 7667]
    assert cohort.labels.sum() == 1038


def test_fewer_hours_and_all_features(tmp_path, charted):
    write_set(tmp_path)
    rows = "00:00,Age,50 00:00,ICUType,4 23:59,Lactate,2.5 24:00,Lactate,9"
    (tmp_path / "set-a/104.txt").write_text("\n".join(["Time,Parameter,Value", *rows.split()]))
    cohort = PhysioNet2012(tmp_path, hours=24, features="all").read(Task.mortality, {})
    assert (cohort.hours.shape, charted(cohort, "lactate", 2)) == ((4, 24, 33), {23: 2.5})
    with pytest.raises(UserError, match="from 1 to 48"):
        PhysioNet2012(tmp_path, hours=49)
