import pandas as pd
import pytest
from omegaconf import OmegaConf

from ood_icu.config import TimeUnit, source
from ood_icu.data.cohort.contents import Task
from ood_icu.data.cohort.features import Feature
from ood_icu.data.reading import delimited
from ood_icu.data.table.source import Tables
from ood_icu.errors import UserError

STAYS = """stay_id,site,label,age,gender,weight,length_of_stay
01,007,0,70,F,61.5,3
1,NA,1,55,male,,9
2,Hôpital Nord,0,41,,999,4
"""
WIDE = """stay_id,hour,heart_rate,temperature,lactate,days_left
01,0.25,70,36.5,1.5,3
01,0.75,72,,,3
1,47.5,110,104,,7
1,48,150,,,7
2,-1,60,,,4
2,3,error,37.25,,4
9,0,80,,,1
"""


@pytest.fixture
def read(tmp_path):
    def write_and_read(stays=STAYS, measurements=WIDE, task=Task.mortality, **settings):
        (tmp_path / "stays.csv").write_bytes(stays.encode())
        (tmp_path / "measurements.csv").write_bytes(measurements.encode())
        return Tables(tmp_path, **settings).read(task, {})

    return write_and_read


def as_long(wide):
    header, *rows = (line.split(",") for line in wide.splitlines())
    cells = [(*row[:2], *cell) for row in rows for cell in zip(header[2:], row[2:], strict=True)]
    return "stay_id,hour,feature,value\n" + "\n".join(",".join(c) for c in cells if c[3])


def test_two_tables_into_a_cohort(read, charted, dropped):
    cohort = read()
    assert list(cohort.stays["stay_id"]) == list(cohort.stays["patient_id"]) == ["01", "1", "2"]
    assert list(cohort.stays["site"]) == ["007", "NA", "Hôpital Nord"]
    assert list(cohort.stays["gender"].fillna("")) == ["female", "male", ""]
    assert [charted(cohort, "heart_rate", i) for i in range(3)] == [{0: 72}, {47: 110}, {}]
    assert charted(cohort, "temperature", 1) == {47: 40}
    assert cohort.rejected == {"Hôpital Nord": {"heart_rate": 1, "weight": 1}}
    assert dropped(cohort)["Measurements: of a stay in the cohort"] == 1
    assert dropped(cohort)["Measurements: in the first 48 h"] == 2


def test_no_unknown_column_becomes_a_feature_unasked_and_each_is_named(read):
    cohort = read()
    names = [feature.name for feature in cohort.hourly + cohort.static]
    assert names == ["heart_rate", "temperature", "age", "gender", "weight"]
    notes = [step.note for step in cohort.attrition if step.unit == "columns"]
    assert notes == ["not used: length_of_stay", "not used: days_left, lactate"]


def test_long_equals_wide(read, assert_same_cohort):
    assert_same_cohort(read(measurements=as_long(WIDE)), read())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeffICU export\r\n\r\n" + text.replace("\n", "\r\n\r\n"),
        lambda text: (
            text.replace(",", "\t").replace("stay_id", "Stay ID").replace("heart", "HEART")
        ),
    ],
    ids=["semicolons and decimal commas", "title, mark, CRLF and empty rows", "tabs and capitals"],
)
@pytest.mark.parametrize("measurements", [WIDE, as_long(WIDE)], ids=["wide", "long"])
def test_a_table_as_people_save_it(read, assert_same_cohort, save, measurements):
    assert_same_cohort(read(save(STAYS), save(measurements)), read())


def test_the_users_own_names_and_features(read, charted):
    cohort = read(
        "visit,mrn,hospital,died,ward\na,p,x,0,04\nb,p,y,1,\n",
        "visit,t,item,result\na,61,HR,80\na,5,Lactate,31\nb,0,lactate,2\nb,0,rass,-2\nb,0,note,ok\n",
        columns={
            **{"stay_id": "visit", "patient_id": "mrn", "site": "hospital", "label": "died"},
            **{"time": "t", "feature": "item", "value": "result", "heart_rate": "HR"},
        },
        hourly=["heart_rate", "lactate", "rass"],
        static=["ward"],
        categorical=["rass", "ward"],
        ranges={"lactate": [0, 30]},
        normals={"lactate": 1},
        time_unit=TimeUnit.minutes,
        hours=24,
    )
    assert cohort.hourly[1:] == (Feature("lactate", 0, 30, 1), Feature("rass", categorical=True))
    assert cohort.hours.shape == (2, 24, 3)
    assert (charted(cohort, "heart_rate"), charted(cohort, "lactate")) == ({1: 80}, {})
    assert cohort.stays.loc[0, ["patient_id", "ward"]].tolist() == ["p", "04"]


def read_dated(read, admitted, taken, **settings):
    return read(
        f"stay_id,site,label,in\n1,a,0,{admitted}\n",
        f"stay_id,at,heart_rate\n1,{taken},80\n",
        columns={"time": "at", "admission": "in"},
        **settings,
    )


@pytest.mark.parametrize(
    ("admitted", "taken", "time_format"),
    [
        ("2024-02-28 23:30", "2024-03-01T00:29:59", None),
        ("2024-02-28 23:30+01:00", "2024-02-29 22:30Z", None),
        ("28/02/2024 23:30", "01/03/2024 00:00", "%d/%m/%Y %H:%M"),
    ],
)
def test_dates_count_from_admission(read, charted, admitted, taken, time_format):
    cohort = read_dated(read, admitted, taken, time_format=time_format)
    assert charted(cohort, "heart_rate") == {24: 80}


@pytest.mark.parametrize(
    ("taken", "message"),
    [
        ("01/03/2024 00:00", "time_format"),
        ("2024-03-01", "is not a date and time"),
        ("2024-03-01 00:00Z", "only one has a time zone"),
    ],
)
def test_an_ambiguous_date_is_refused(read, taken, message):
    with pytest.raises(UserError, match=message):
        read_dated(read, "2024-02-28 23:30", taken)


def test_parquets_own_times_and_booleans(tmp_path, charted):
    taken = pd.to_datetime(["2024-03-01 13:00+01:00", None])
    rows = pd.DataFrame({"stay_id": 1, "at": taken, "ventilated": [True, None]})
    rows.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "stays.csv").write_text("stay_id,site,label,in\n1,a,0,2024-03-01 10:00Z\n")
    tables = Tables(
        tmp_path,
        measurements=tmp_path / "rows.parquet",
        columns={"time": "at", "admission": "in"},
        hourly=["ventilated"],
    )
    assert charted(tables.read(Task.mortality, {}), "ventilated") == {2: 1}


def test_a_range_from_the_command_line_keeps_the_users_unit(read, charted):
    node = OmegaConf.from_dotlist([f"_target_={Tables.__module__}.Tables", "ranges.fio2=[21,100]"])
    percent = "stay_id,hour,fio2\n1,0,40\n"
    assert charted(read(measurements=percent), "fio2") == {0: 0.4}
    in_percent = read(measurements=percent, ranges=source(OmegaConf.to_container(node)).ranges)
    assert (charted(in_percent, "fio2"), in_percent.hourly) == (
        {0: 40},
        (Feature("fio2", 21, 100),),
    )


def test_each_task_has_its_own_label_and_prediction_needs_none(read):
    with pytest.raises(UserError, match=r"no column 'long_stay'.*data\.columns\.long_stay"):
        read(task=Task.long_stay)
    assert list(read(task=Task.long_stay, columns={"long_stay": "label"}).labels) == [0, 1, 0]
    assert "label" not in read(STAYS.replace("label", "other"), task=None).stays


def test_sites_from_joined_tables(read, tmp_path, dropped):
    (tmp_path / "where.csv").write_text("id,hospital_id\n1,8\n01,9\n")
    pd.DataFrame({"hospital_id": [8, 9], "site": ["West", None]}).to_parquet(tmp_path / "h.parquet")
    cohort = read(
        STAYS.replace("site", "ward"),
        site_table=tmp_path / "where.csv",
        hospital_table=tmp_path / "h.parquet",
        columns={"site_table_id": "id"},
    )
    assert list(cohort.stays["site"]) == ["Missing", "West"]
    assert dropped(cohort)["Site recorded"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stays": STAYS + "1,a,0,,,,\n"}, r"stays\.csv.*row 5: '1' is a duplicate"),
        ({"stays": STAYS + "3,a,2,,,,\n"}, r"stays\.csv.*'2' is not 0 or 1"),
        ({"stays": STAYS + "3,a,,,,,\n"}, r"stays\.csv, column 'label', row 5.*missing"),
        ({"stays": STAYS.replace("site", "ward")}, r"stays\.csv: no column 'site'"),
        ({"measurements": WIDE + "1,0,1,2,3,4,5\n"}, r"measurements\.csv, row 9: too many"),
        ({"measurements": "stay_id,hour,pulse\n1,0,80\n"}, "none of the usual.*It has: pulse"),
        ({"measurements": "stay_id,hour,ph\nx,0,7\n"}, "gives no stay a value"),
        ({"measurements": "stay_id,hour,glucose\n" + "1,0,5.5\n" * 10}, "Convert their unit"),
        ({"measurements": "stay_id,t,ph\n1,0,7\n", "columns": {"time": "t"}}, r"data\.time_unit"),
        ({"hourly": ["urine"]}, "has no feature 'urine'"),
        ({"columns": {"patient_id": "mrn"}}, "no column 'mrn'"),
        ({"columns": {"ph": "acidity"}}, "has no feature 'acidity'"),
        ({"static": ["label"]}, "'label' cannot name a feature"),
        ({"columns": {"age": "label"}}, "reads the label"),
        ({"ranges": {"lactate": [0, 30]}}, "which is no feature"),
        ({"ranges": {"ph": [8, 7]}}, r"\[low,high\]"),
        ({"hours": 721}, "from 1 to 720"),
    ],
)
def test_bad_input_is_named(read, change, message):
    with pytest.raises(UserError, match=message):
        read(**change)


def test_the_files_must_be_there_and_beyond_doubt(tmp_path):
    with pytest.raises(UserError, match=r"holds no stays\.parquet or \.csv"):
        Tables(tmp_path).files()
    (tmp_path / "stays.csv").touch()
    (tmp_path / "Stays.parquet").touch()
    with pytest.raises(UserError, match=r"Stays\.parquet and stays\.csv\. Set data\.stays"):
        Tables(tmp_path).files()


def test_an_export_from_r_or_sql(read, charted, dropped):
    cohort = read(
        '"","stay_id","patient_id","site","label","age"\n'
        '"1",1e+05,NA,"NA",TRUE,"> 89"\n"2",99999,NA,"a",FALSE,NA\n"3",7,NA,NULL,FALSE,50\n',
        "stay_id,hour,heart_rate,glucose\n100000.0,1,80,>600\n99999,2,\\N,90\n,3,70,\n99999,NA,1,\n",
    )
    assert cohort.stays[["patient_id", "site"]].to_numpy().tolist() == [
        ["100000", "NA"],
        ["99999", "a"],
    ]
    assert (cohort.stays["age"][0], charted(cohort, "glucose")) == (90, {1: 600})
    steps = "Site recorded", "Measurements: of a stay in the cohort", "Measurements: known time"
    assert [dropped(cohort)[step] for step in steps] == [1, 1, 1]
    assert "1 were limits" in str(cohort.attrition) and not cohort.rejected


def test_several_codes_feed_one_feature_on_a_clock_with_its_own_origin(read, charted):
    cohort = read(
        "stay_id,site,label,admitted\n1,a,0,7200000\n",
        "stay_id,at,itemid,value\n1,7200000,223761,104\n1,10800000,223762.0,37\n",
        columns={
            **{"time": "at", "admission": "admitted", "feature": "itemid"},
            "temperature": [223761, 223762],
        },
        time_unit=TimeUnit.milliseconds,
    )
    assert charted(cohort, "temperature") == {0: 40, 1: 37}


@pytest.mark.parametrize("measurements", [WIDE, as_long(WIDE)], ids=["wide", "long"])
def test_all_features_and_blocks_of_any_size(read, assert_same_cohort, monkeypatch, measurements):
    whole = read(measurements=measurements, features="all", min_stays=1)
    assert {f.name for f in whole.hourly} == {"heart_rate", "temperature", "lactate", "days_left"}
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 40)
    assert_same_cohort(read(measurements=measurements, features="all", min_stays=1), whole)


def test_any_label_is_a_task(read):
    stays = STAYS.replace("label", "sep3")
    assert read(stays, task="sep3").outcome == "sep3"
    cohort = read(stays, task="septic_shock", tasks={"septic_shock": "sep3"})
    assert (list(cohort.labels), cohort.outcome) == ([0, 1, 0], "septic shock")
    with pytest.raises(UserError, match=r"no column 'sepsis'.*\+data\.tasks\.sepsis"):
        read(task="sepsis")
