"""eICU's files: simulated, in every format, damaged, and downloaded."""

import gzip
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ood_icu.data.cohort.contents import Task
from ood_icu.data.eicu.demo import EicuDemo
from ood_icu.data.eicu.simulate import write_raw
from ood_icu.data.eicu.source import Eicu
from ood_icu.data.physionet2012 import PhysioNet2012
from ood_icu.data.reading import delimited
from ood_icu.data.synthetic import Synthetic
from ood_icu.errors import UserError
from ood_icu.store.files import sha256

ROWS = {"nurseCharting": 90_000, "lab": 9_000}


@pytest.fixture(scope="module")
def raw(simulated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    write_raw(simulated, folder, other_stays=400, rows=ROWS)
    return folder


@pytest.fixture
def unchecked(raw, tmp_path):
    """A copy with no list of checksums, so that the reader itself must find the damage."""
    return shutil.copytree(raw, tmp_path / "copy", ignore=shutil.ignore_patterns("SHA256*"))


def read(root, task=Task.mortality, **settings):
    source = Eicu(root, **settings)
    return source.read(task, {path: sha256(path) for path in source.files()})


def edit(path, change):
    lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    path.write_bytes(gzip.compress("\n".join(change(lines)).encode(), 1))


@pytest.mark.parametrize("paper", [False, True])
def test_simulated_files_read_back_to_their_cohort(raw, simulated, assert_same_cohort, paper):
    cohort = read(raw, paper_cohort=paper)
    assert_same_cohort(cohort, simulated, ignore=["stay_id"])
    assert cohort.simulated
    assert cohort.truth == simulated.truth
    steps = {step.step: step for step in cohort.attrition}
    assert {name: steps[f"{name}: all rows"].left for name in ROWS} == ROWS
    untested = {name for name, step in steps.items() if not step.dropped and ": " not in name}
    assert not untested & {"First stay", "Only stay", "Age 18-89", "In the unit at 48 h"}
    assert steps["Known outcome"].dropped > 0
    assert steps["lab: latest revision"].dropped > 0


def test_long_stays_read_back_and_sites_fill_the_papers_split(tmp_path):
    cohort = Synthetic(sites=4, stays=200).read(Task.long_stay, {})
    write_raw(cohort, tmp_path, rows=dict.fromkeys(ROWS, 0), paper_hospitals=True)
    back = read(tmp_path, Task.long_stay, paper_cohort=True)
    assert list(back.labels) == list(cohort.labels)
    assert all(set(part) & set(back.stays["site"]) for part in back.default_split.values())


@pytest.mark.slow
def test_real_values_read_back_too(real_data, tmp_path):
    real = PhysioNet2012(real_data / "physionet2012", sets=["a"]).read(Task.mortality, {})
    real = replace(real, stays=real.stays[:300], hours=real.hours[:300])
    write_raw(real, tmp_path)
    back = read(tmp_path)
    assert list(back.stays["stay_id"]) == list(real.stays["stay_id"])
    np.testing.assert_array_equal(back.hours[:, :, :11], real.hours)
    assert np.isnan(back.hours[:, :, 11:]).all()


def test_the_simulator_overwrites_nothing(raw, simulated):
    with pytest.raises(UserError, match="in use"):
        write_raw(simulated, raw)


@pytest.mark.parametrize("suffix", [".CSV", ".parquet"])
def test_any_format_letter_case_and_row_order(unchecked, simulated, assert_same_cohort, suffix):
    for path in list(unchecked.glob("*.gz")):
        table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype={"uniquepid": str})
        table = table.sample(frac=1, random_state=0).rename(columns=str.upper)
        save = table.to_parquet if suffix == ".parquet" else table.to_csv
        save(unchecked / (path.name.split(".")[0].upper() + suffix), index=False)
        path.unlink()
    assert_same_cohort(read(unchecked), simulated, ignore=["stay_id"])


def test_a_value_of_several_lines_survives_the_end_of_a_block(eicu, charted, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)
    note = (1, 0, 0, "Note", "Value", 'one\ntwo, "three"\n' * 4)
    rates = [(1, 60 * hour, 0, "Heart Rate", "Heart Rate", "80") for hour in range(20)]
    eicu.table("nurseCharting", *(row for rate in rates for row in (rate, note)))
    assert charted(eicu.read(), "heart_rate") == dict.fromkeys(range(20), 80)


@pytest.mark.parametrize("name", ["nurseCharting", "patient"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[: len(packed) // 2],
        lambda packed: packed[:-4],
        lambda packed: packed[:-8] + bytes(4) + packed[-4:],
        lambda packed: packed[:-900] + bytes(50) + packed[-850:],
        lambda packed: b"<html>Please log in</html>",
    ],
    ids=["half", "no length", "wrong checksum", "zeroed bytes", "no gzip"],
)
def test_a_damaged_gzip_is_refused(unchecked, name, damage):
    path = unchecked / f"{name}.csv.gz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=rf"{name}\.csv\.gz is truncated or corrupt"):
        read(unchecked)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("lab", lambda rows: [*rows[:8000], rows[8000] + ",9", *rows[8001:]], "8001: too many"),
        ("lab", lambda rows: [*rows, "1,2,3"], "row 9002: too few fields"),
        ("lab", lambda rows: [*rows, "1,2,soon,1,pH,7,7,,,3"], "'soon' is not a number"),
        ("lab", lambda rows: [rows[0].replace("labname", "x"), *rows[1:]], "no column 'labname'"),
        ("lab", lambda rows: rows[:1], "no rows"),
        ("nurseCharting", lambda rows: [rows[0], '1,2,3,3,a,b,c,"d', rows[0]], "a quote"),
        ("patient", lambda rows: [*rows, rows[1]], "row 602: '[0-9]+' is a duplicate"),
        ("hospital", lambda rows: [*rows, rows[1]], "is a duplicate"),
    ],
)
def test_a_bad_table_is_refused_by_name(unchecked, monkeypatch, name, change, message):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200_000)
    edit(unchecked / f"{name}.csv.gz", change)
    with pytest.raises(UserError, match=rf"{name}\.csv\.gz.*{message}"):
        read(unchecked)


def test_a_file_that_differs_from_the_published_checksum_is_refused(raw, unchecked):
    shutil.copy(raw / "SHA256SUMS.txt", unchecked)
    assert unchecked / "SHA256SUMS.txt" in Eicu(unchecked).files()
    edit(unchecked / "lab.csv.gz", lambda rows: rows[:-1])
    with pytest.raises(UserError, match=r"lab\.csv\.gz does not match its checksum"):
        read(unchecked)
    assert len(read(unchecked, tables=["nursecharting"])) > 0


def test_what_is_missing_is_named(raw):
    with pytest.raises(
        UserError, match=r"no table vitalPeriodic.*data\.tables=\[nurseCharting,lab"
    ):
        read(raw, tables=["vitalPeriodic"])
    with pytest.raises(UserError, match="Choose among nurseCharting"):
        read(raw, tables=["notes"])
    with pytest.raises(UserError, match="is not a folder"):
        read(raw / "nowhere")
    with pytest.raises(UserError, match=r"Set data\.root"):
        read(None)


def test_the_demo_downloads_once_and_keeps_only_published_files(raw, server, tmp_path):
    shutil.copytree(raw, server.folder, dirs_exist_ok=True)
    settings = {"url": server.url, "cache": tmp_path / "cache", "tables": ["lab"]}
    with pytest.raises(UserError, match=r"patient\.csv\.gz arrived damaged"):
        EicuDemo(**settings).files()
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]

    server.requests.clear()
    hashes = {path.name.split(".")[0]: sha256(path) for path in raw.glob("*.gz")}
    demo = EicuDemo(**settings, sha256=hashes)
    assert len(demo.files()) == 3
    assert len(demo.read(Task.mortality, {})) > 0
    assert server.requests == ["/patient.csv.gz", "/hospital.csv.gz", "/lab.csv.gz"]


def test_the_real_demo_files_match_the_published_checksums(real_data, server, tmp_path):
    shutil.copytree(real_data / "eicu-demo", server.folder, dirs_exist_ok=True)
    tables = ["vitalAperiodic", "respiratoryCharting"]
    assert len(EicuDemo(url=server.url, cache=tmp_path, tables=tables).files()) == 4


@pytest.mark.parametrize("name", ["nurseCharting", "patient"])
def test_damage_that_garbles_a_row_is_still_named_as_damage(unchecked, monkeypatch, name):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200_000)
    path = unchecked / f"{name}.CSV.GZ"
    (unchecked / f"{name}.csv.gz").rename(path)
    stored = gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0)
    path.write_bytes(stored[:2000] + b",,,," + stored[2004:])
    with pytest.raises(UserError, match=rf"{name}\.CSV\.GZ is truncated or corrupt"):
        read(unchecked)
