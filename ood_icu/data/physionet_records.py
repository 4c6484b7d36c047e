"""PhysioNet 2012's records, one small CSV for each stay, read into one table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ood_icu.data.archives import read_small_files
from ood_icu.errors import UserError

RECORD_NAME = re.compile(r"[0-9]+\.txt")
HEADER = b"Time,Parameter,Value"


def read_records(files: list[Path]) -> tuple[list[str], pd.DataFrame]:
    """The ids of the records in these archives and files, and all their rows.

    The columns are `record` (a position among the ids), `minute`, `parameter` and `value`.
    """
    places: dict[str, str] = {}
    bodies = []
    for place, stay_id, text in read_small_files(files, RECORD_NAME):
        if stay_id in places:
            raise UserError(f"{place} is a duplicate of {places[stay_id]}. Remove one of them.")
        header, *lines = [line for line in text.splitlines() if line.strip()] or [b""]
        if not header.endswith(HEADER) or not lines:
            raise UserError(f"{place} is not a record: it must start with {HEADER.decode()}.")
        places[stay_id] = place
        bodies.append(b"\n".join(lines) + b"\n")
    if not bodies:
        raise UserError(f"{files[0]} holds no record, such as 132539.txt. Download it again.")
    try:
        rows = _parse(b"".join(bodies))
    except ValueError:
        for place, body in zip(places.values(), bodies, strict=True):
            try:
                _parse(body)
            except ValueError as error:
                raise UserError(f"{place} cannot be read: {error}. Download it again.") from None
        raise
    record = np.arange(len(bodies)).repeat([body.count(b"\n") for body in bodies])
    return list(places), rows.assign(record=record)


def _parse(text: bytes) -> pd.DataFrame:
    words = pa.dictionary(pa.int32(), pa.string())
    types = {"time": words, "parameter": words, "value": pa.float64()}
    rows = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=list(types)),
        pyarrow.csv.ParseOptions(quote_char=False),
        pyarrow.csv.ConvertOptions(column_types=types),
    ).to_pandas()
    return rows.assign(minute=rows.pop("time").map(_minute).astype(np.int64))


def _minute(time: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,4}):([0-9]{2})", time)):
        raise ValueError(f"{time!r} is not a time such as 07:30")
    return 60 * int(match[1]) + int(match[2])
