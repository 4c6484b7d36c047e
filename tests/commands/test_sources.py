"""A study finishes on every source."""

import gzip

import pandas as pd
import pytest

from ood_icu.data.cohort.contents import Task
from ood_icu.data.eicu.simulate import write_raw
from ood_icu.data.synthetic import Synthetic

QUICK = ("trainer.max_epochs=2", "study.seeds=[0]")


@pytest.mark.slow
def test_the_eicu_demo_by_region(command, real_data):
    tables = "data.tables=[lab,vitalAperiodic,respiratoryCharting]"
    done = command(
        "study", "data=eicu_demo", f"data.root={real_data / 'eicu-demo'}", tables, *QUICK
    )
    assert {1794, 1708, 659, 648} < set(done.csv("attrition")["left"])
    assert {"Midwest", "South", "West"} <= set(done.csv("ranking")["environment"])
    assert len(done.csv("scenarios")) == 6


@pytest.mark.slow
def test_the_yaib_demo_with_region_as_the_site(command, real_data):
    done = command(
        "study",
        "data=yaib",
        f"data.root={real_data / 'yaib-eicu-demo'}",
        f"data.site_table={real_data / 'eicu-demo/patient.csv.gz'}",
        f"data.hospital_table={real_data / 'eicu-demo/hospital.csv.gz'}",
        "data.columns.site_table_id=patientunitstayid",
        "data.columns.hospital_id=hospitalid",
        "data.columns.site=region",
        *QUICK,
    )
    assert (done.json("run")["hours"], done.json("run")["stays"]) == (25, 1367)
    assert len(done.csv("scenarios")) == 6


@pytest.mark.slow
def test_the_papers_experiment_on_simulated_eicu_files(command, tmp_path):
    write_raw(Synthetic(6, 800).read(Task.mortality, {}), tmp_path / "raw", paper_hospitals=True)
    done = command("study", "experiment=paper", "data=eicu", "data.root=raw", *QUICK)
    assert {"loho", "appendix_a1"} < set(done.csv("scenarios")["split"])
    assert done.json("run")["splits"]["appendix_a1"]["absent"]
    assert "The data is simulated." in done.stdout


@pytest.mark.slow
def test_a_table_with_one_feature_and_nothing_static(command, tmp_path):
    cohort = command("prepare", "data.sites=4", "data.stays=600").out
    (tmp_path / "own").mkdir()
    stays = pd.read_parquet(cohort / "stays.parquet")[["stay_id", "site", "label"]]
    hours = pd.read_parquet(cohort / "hours.parquet")[["stay_id", "hour", "glucose"]]
    stays.to_csv("own/stays.csv", index=False)
    hours.rename(columns={"glucose": "lactate"}).to_csv("own/hours.csv", index=False)
    own = "data=table", "data.root=own", "data.hourly=[lactate]", "data.hours=6"
    done = command("study", *own, "study.models=[small,logistic]", *QUICK)
    assert len(done.csv("scenarios")) == 12
    assert set(done.csv("feature_shift")["feature"]) == {"lactate"}


@pytest.mark.slow
def test_the_stroke_trial_is_downloaded_once_and_only_if_whole(command, real_data, server):
    keys = "data=ist", f"data.url={server.url}", "data.cache=cache"
    (server.folder / "IST_corrected.csv").write_text("<html>Please log in</html>")
    assert "arrived damaged" in command("prepare", *keys, status=1).stderr
    packed = (real_data / "ist/IST_corrected.csv.gz").read_bytes()
    text = (
        gzip.decompress(packed)
        .decode()
        .replace("sty-", "pa\N{LATIN SMALL LETTER Y WITH DIAERESIS}-")
    )
    (server.folder / "IST_corrected.csv").write_bytes(text.encode("latin-1", "replace"))
    server.requests.clear()
    stays = command("prepare", *keys).predictions("stays")
    assert server.requests == ["/IST_corrected.csv"]

    sites = stays.groupby("site")["label"].agg(["size", "sum"])
    large = sites[sites["size"] >= 50]
    assert (len(stays), len(sites), len(large), *large.sum()) == (19_285, 464, 118, 13_056, 8_329)
    local = command("prepare", "data=ist", f"data.root={real_data / 'ist'}")
    assert local.predictions("stays").equals(stays)
    assert local.json("run")["outcome"] == "dead or dependent"


def test_the_top_level_keys_reach_the_tables(command, tmp_path):
    text = "site;label;nihss\nZürich;EXPIRED;-1\nBern;ALIVE;4\n"
    (tmp_path / "stays.csv").write_bytes(text.encode("cp1252"))
    keys = "data=table", "data.stays=stays.csv", "data.static=[nihss]", "encoding=cp1252"
    stays = command("prepare", *keys, "missing=[-1]", "event=[EXPIRED]").predictions("stays")
    assert stays[["site", "label"]].to_numpy().tolist() == [["Zürich", 1], ["Bern", 0]]
    assert stays["nihss"].isna().tolist() == [True, False]
    mistyped = command("prepare", *keys, "+data.columns.lable=died", status=1)
    assert "Did you mean data.columns.label?" in mistyped.stderr


def test_prepare_gives_no_figure_for_a_small_site_and_keeps_rows_private(command, tmp_path):
    (tmp_path / "stays.csv").write_text("site,label,age\nA,0,50\nA,1,999\nB,1,60\n")
    done = command("prepare", "data=table", "data.stays=stays.csv", "privacy.min_stays=2")
    coverage = done.csv("coverage").set_index("site")[["measured", "rejected"]]
    assert coverage.loc["A"].tolist() == [0.5, 1] and coverage.loc["B"].isna().all()
    assert "age (1)" in done.stdout
    for path in done.out / "stays.parquet", *tmp_path.glob("outputs/store/cohorts/*/*"):
        assert not path.stat().st_mode & 0o077
