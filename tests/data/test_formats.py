"""A workbook, a statistical package's file or a frame is read as its own program shows it."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from ood_icu import Cohort, UserError
from ood_icu.config import ParseOptions, PredictionOptions
from ood_icu.data.predictions.reader import read_predictions
from ood_icu.data.reading.scan import read_table
from ood_icu.data.reading.times import read_seconds
from ood_icu.data.table.source import Tables
from tests.data.test_who_is_who import audit, draw

STAYS = draw(80).round(3).sort_values("site", ignore_index=True)
CLEAN = audit(STAYS).stays


def workbook(path, **sheets):
    path = path / "t.xlsx"
    with pd.ExcelWriter(path) as writer:
        for name, sheet in sheets.items():
            sheet.to_excel(writer, sheet_name=name, index=False)
    return path


def test_a_sheet_for_each_site_is_read_whole(tmp_path):
    sheets = dict(iter(STAYS.groupby("site")))
    sheets["B"] = sheets["B"].assign(patient_id=range(20)).rename(columns=str.upper)
    sheets["about"] = pd.DataFrame({"column": list(STAYS)})
    sheets["means"] = STAYS.groupby("site")["score"].mean().reset_index().assign(stays=20)
    pd.testing.assert_frame_equal(audit(workbook(tmp_path, **sheets)).stays, CLEAN)


def test_sheets_that_no_column_tells_apart_are_refused_until_they_are_the_sites(tmp_path):
    sheets = {site: stays.drop(columns="site") for site, stays in STAYS.groupby("site")}
    path = workbook(tmp_path, **sheets)
    with pytest.raises(UserError, match=r"columns\.site=sheet"):
        audit(path)
    pd.testing.assert_frame_equal(audit(path, columns={"site": "sheet"}).stays, CLEAN)
    with pytest.raises(UserError, match="in the sheets data, copy"):
        audit(workbook(tmp_path, data=STAYS.assign(mrn=STAYS.index), copy=STAYS))


def formatted(path, values, number_format):
    book = openpyxl.Workbook()
    for row, value in enumerate(["x", *values], 3):
        book.active.cell(row, 2, value).number_format = number_format
    book.save(path / "t.xlsx")
    return read_table(path / "t.xlsx", ["x"])


@pytest.mark.parametrize(("stored", "shown_as"), [([0.98, 1], "0%"), ([98, 100], '0"%"')])
def test_a_cell_that_shows_a_percentage_is_that_number(tmp_path, stored, shown_as):
    assert formatted(tmp_path, stored, shown_as).readings("x").values.tolist() == [98, 100]


@pytest.mark.parametrize("shown_as", ["h:mm", "[h]:mm:ss"])
@pytest.mark.parametrize("hours", [[0, 2.5], [2.5, 26.5, 1700]])
def test_excels_durations(tmp_path, hours, shown_as):
    table = formatted(tmp_path, [hour / 24 for hour in hours], shown_as)
    assert (read_seconds(table, "x", None) / 3600).tolist() == hours


@pytest.mark.parametrize(
    ("name", "write", "shown_as"),
    [
        ("t.sav", pyreadstat.write_sav, "TIME8"),
        ("t.sav", pyreadstat.write_sav, "DTIME11"),
        ("t.xpt", pyreadstat.write_xport, "TIME8."),
    ],
)
def test_a_duration_of_spss_or_sas_can_pass_a_day(tmp_path, name, write, shown_as):
    write(pd.DataFrame({"x": [9000, 95400]}), tmp_path / name, variable_format={"x": shown_as})
    assert read_seconds(read_table(tmp_path / name, ["x"]), "x", None).tolist() == [9000, 95400]


@pytest.mark.parametrize(
    ("name", "shown_as", "stored", "day"),
    [
        ("t.dta", "%tdDD/NN/CCYY", 23342, "2023-11-28"),
        ("t.dta", "%tcDDmonCCYY_HH:MM", 23342.5 * 86_400_000, "2023-11-28 12:00"),
        ("t.dta", "%tm", 766, "2023-11-01"),
        ("t.dta", "%tq", 255, "2023-10-01"),
        ("t.sav", "EDATE10", 161117 * 86_400, "2023-11-28"),
        ("t.xpt", "MONYY7.", 23342, "2023-11-28"),
        ("t.xpt", "DATETIME20.", 23342 * 86_400, "2023-11-28"),
    ],
)
def test_a_display_format_makes_a_number_a_date(tmp_path, name, shown_as, stored, day):
    write = getattr(pyreadstat, f"write_{name[2:].replace('xpt', 'xport')}")
    frame = STAYS.assign(day=np.r_[np.nan, [stored] * 79])
    write(frame, tmp_path / name, variable_format={"day": shown_as})
    times = audit(tmp_path / name, columns={"time": "day"}).stays["time"]
    assert times[:2].tolist() == [pd.NaT, pd.Timestamp(day)]


def stata(path, frame, **labels):
    frame.to_stata(path / "t.dta", write_index=False, value_labels=labels)
    return path / "t.dta"


@pytest.mark.parametrize("keys", [{}, {"event": [1]}, {"event": [1], "non_event": [0]}])
def test_an_encoded_outcome_is_what_stata_shows(tmp_path, keys):
    path = stata(tmp_path, STAYS.assign(label=STAYS["label"] + 1), label={1: "0", 2: "1"})
    pd.testing.assert_frame_equal(audit(path, **keys).stays, CLEAN)


def test_an_outcome_in_words_is_not_taken_from_its_codes(tmp_path):
    frame = STAYS.assign(label=1 - STAYS["label"])
    path = stata(tmp_path, frame, label={0: "Dead", 1: "Survived"})
    with pytest.raises(UserError, match=r"shows Dead, Survived.*event="):
        audit(path)
    pd.testing.assert_frame_equal(audit(path, event=["dead"]).stays, CLEAN)


@pytest.mark.parametrize(
    ("shown", "groups"), [(["1", "2"], [1, 2]), (["0-17", "18-99"], ["0-17", "18-99"])]
)
def test_groups_are_what_stata_shows(tmp_path, shown, groups):
    path = stata(tmp_path, STAYS.assign(band=STAYS.index % 2), band=dict(enumerate(shown)))
    read = read_predictions(path, PredictionOptions(), ["band"])
    assert read.groups["band"][:2].tolist() == groups


def test_the_encoding_reaches_a_statistical_file(tmp_path):
    path = stata(tmp_path, pd.DataFrame({"site": ["Łódź".encode("cp1250").decode("latin-1")]}))
    table = read_table(path, ["site"], reading=ParseOptions(encoding="cp1250"))
    assert table.text("site").tolist() == ["Łódź"]


@pytest.mark.parametrize("kind", ["frame", "parquet", "sav"])
def test_a_category_of_codes_is_a_categorical_input(tmp_path, kind):
    frame, path = STAYS.assign(source=STAYS.index % 3, dose=STAYS.index), tmp_path / f"t.{kind}"
    coded, static = frame.astype({"source": "category"}), ["source", "dose"]
    if kind == "sav":
        words = {"source": {0: "Home", 1: "Ward", 2: "ED"}, "dose": {0: "None"}}
        pyreadstat.write_sav(frame, path, variable_value_labels=words)
    else:
        coded.to_parquet(path)
    if kind == "frame":
        cohort = Cohort.from_frames(coded, static=static)
    else:
        cohort = Tables(stays=path, static=static).read("mortality", {})
    assert [feature.categorical for feature in cohort.static] == [True, False]
    assert cohort.stays["source"].nunique() == 3


class Polars:
    """As a polars frame is seen from outside: a stream, with views for its text."""

    def __arrow_c_stream__(self, requested_schema=None):
        sites = pa.array(STAYS["site"].tolist()).dictionary_encode()
        sites = pa.DictionaryArray.from_arrays(sites.indices, sites.dictionary.cast("string_view"))
        return pa.table(STAYS).set_column(0, "site", sites).__arrow_c_stream__(requested_schema)


@pytest.mark.parametrize("frame", [pa.table(STAYS), Polars()])
def test_a_frame_of_arrow_or_polars(frame):
    pd.testing.assert_frame_equal(audit(frame).stays, CLEAN)
    assert Cohort.from_frames(frame, static=["score"]).labels.tolist() == STAYS["label"].tolist()
