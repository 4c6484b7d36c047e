"""Write simulated files in eICU's raw layout, traps included, that read back to a known cohort."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.features import HOURLY
from ood_icu.data.eicu.layouts import LAB, NURSE_CHARTING
from ood_icu.data.eicu.simulate.admissions import hospital_table, paper_hospital_ids, patient_table
from ood_icu.data.eicu.simulate.charting import RowMaker
from ood_icu.data.eicu.source import CHECKSUMS, SIMULATED
from ood_icu.errors import UserError
from ood_icu.store.files import sha256

STAYS_PER_BLOCK = 2000
HEADERS = {
    NURSE_CHARTING.name: "nursingchartid,patientunitstayid,nursingchartoffset,"
    "nursingchartentryoffset,nursingchartcelltypecat,nursingchartcelltypevallabel,"
    "nursingchartcelltypevalname,nursingchartvalue\n",
    LAB.name: "labid,patientunitstayid,labresultoffset,labtypeid,labname,labresult,labresulttext,"
    "labmeasurenamesystem,labmeasurenameinterface,labresultrevisedoffset\n",
}


def write_raw(
    cohort: Cohort,
    folder: Path,
    *,
    other_stays: int | None = None,
    rows: Mapping[str, int] | None = None,
    paper_hospitals: bool = False,
    seed: int = 0,
) -> None:
    """Write `patient`, `hospital`, `nurseCharting` and `lab`, gzipped, into a new folder.

    `other_stays` are stays that the cohort rules drop, by default half as many as the cohort's.
    `rows` fills a table up to that many rows. Stay ids that are not whole numbers are renumbered
    in order, and with `paper_hospitals` the sites take the ids of Appendix A.1.
    """
    if "label" not in cohort.stays or not set(cohort.hourly) <= set(HOURLY):
        raise UserError("Only a cohort with labels and the paper's features fits eICU's tables.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} is in use. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    names = paper_hospital_ids(cohort) if paper_hospitals else {}
    truth = {names.get(site, site): planted for site, planted in cohort.truth.items()}
    (folder / SIMULATED).write_text(json.dumps({"truth": truth}, indent=1), "utf-8")

    patients = patient_table(cohort, len(cohort) // 2 if other_stays is None else other_stays, rng)
    for layout, rows_per_stay in ((NURSE_CHARTING, 400), (LAB, 60)):
        total = (rows or {}).get(layout.name, rows_per_stay * len(patients))
        with igzip.IGzipFile(folder / f"{layout.name}.csv.gz", "wb", 2, mtime=0) as file:
            file.write(HEADERS[layout.name].encode())
            for lines in _blocks(RowMaker(layout, cohort, rng), patients, total):
                file.write(lines)
    # Last, so that a folder left half-written cannot be read.
    for name, table in {"hospital": hospital_table(cohort), "patient": patients}.items():
        table = table.replace({"hospitalid": names}).sample(frac=1, random_state=rng)
        packing = {"method": "gzip", "mtime": 0}
        table.to_csv(folder / f"{name}.csv.gz", index=False, compression=packing)
    sums = [f"{sha256(path)} {path.name}\n" for path in sorted(folder.glob("*.csv.gz"))]
    (folder / CHECKSUMS).write_text("".join(sums), "utf-8")


def _blocks(maker: RowMaker, patients: pd.DataFrame, total: int) -> Iterator[pa.Buffer]:
    """The table's lines, a block of stays at a time, so that any size fits in memory."""
    ids, minutes = patients[["patientunitstayid", "unitdischargeoffset"]].to_numpy().T
    order = maker.rng.permutation(len(patients))
    written, minutes_done = 0, 0
    for stays in np.array_split(order, -(-len(order) // STAYS_PER_BLOCK)):
        minutes_done += int(minutes[stays].sum())
        due = total * minutes_done // int(minutes.sum())
        rows = maker.block(stays, minutes[stays], due - written)
        row_ids = 10**8 + written + maker.rng.permutation(len(rows))
        written += len(rows)
        numbers = [row_ids, ids[stays][rows["stay"]], rows["minute"], rows["entered"]]
        columns = [pa.array(np.asarray(values)).cast(pa.large_string()) for values in numbers]
        # `lab` has the time of revision last, and `nurseCharting` has its texts last.
        place = 3 if maker.layout.name == LAB.name else 4
        columns.insert(place, maker.texts.take(rows["cells"].to_numpy()))
        yield _csv_lines(columns)


def _csv_lines(columns: list[pa.Array]) -> pa.Buffer:
    """The bytes of the columns' texts, joined by commas and with no quotes added."""
    comma, newline, nothing = (pa.scalar(text, pa.large_string()) for text in (",", "\n", ""))
    last = pc.binary_join_element_wise(columns[-1], newline, nothing)
    lines = pc.binary_join_element_wise(*columns[:-1], last, comma)
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines), min_count=0).as_py()]
