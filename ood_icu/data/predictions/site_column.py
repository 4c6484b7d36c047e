"""The site of each row of predictions, as a category, from a column or from another table."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ood_icu.config import Columns
from ood_icu.data.cohort.features import GENDERS
from ood_icu.data.reading.input_table import MISSING, InputTable
from ood_icu.data.reading.names import column_key
from ood_icu.data.reading.outcomes import DIGITS, WORDS
from ood_icu.data.reading.patients import ID_COLUMNS
from ood_icu.data.reading.scan import read_table
from ood_icu.data.reading.times import read_timestamps
from ood_icu.errors import UserError, listing

STAY_COLUMNS = ("stay_id", "patientunitstayid", "icustay_id")
SITE_WORDS = ("site", "hosp", "center", "centre", "facility", "clinic", "institution", "country")
#: Columns that sort rows into a few groups, and are known not to be sites.
NOT_SITES = ("age", "sex", "gender", "race", "ethnicity", "year", "month", *ID_COLUMNS)
#: A column could hold sites if its values have this many rows each, on average.
ROWS_OF_A_SITE = 10


def read_sites(
    table: InputTable, column: str | None, read_unused: Callable[[], InputTable | None], only: str
) -> pd.Series:
    """Each row's site. With no `site` it is the `only` one, unless an unused column may be it."""
    if column and column in table:
        return table.names(column)
    if column:
        start = read_unused()
        likely = likely_sites(start, len(table)) if start else []
        if likely or column != "site":
            example = f"Could it be {listing(map(repr, map(table.spelled, likely)), 5)}? "
            raise UserError(
                f"{no_column(table, 'site', column)} {example if likely else ''}"
                "If all rows are one site's, set columns.site=null."
            )
    return pd.Series(only, range(len(table)), dtype="category")


def site_codes(sites: pd.Series) -> NDArray[np.intp]:
    """The codes of a category of sites, counted from 1, with 0 for no site."""
    return sites.cat.codes.to_numpy(np.intp) + 1


def likely_sites(start: InputTable, rows: int, not_these: Iterable[str] = ()) -> list[str]:
    """The columns that could hold sites: by their names, or by their values unless `not_these`.

    `start` is the first of the table's `rows`, which in a sorted table are all one site's.
    """
    known = set(map(column_key, not_these))
    return [
        name
        for name in start.columns
        if any(word in name for word in SITE_WORDS)
        or (name not in known and _has_few_names(start, name, rows))
    ]


def _has_few_names(start: InputTable, name: str, rows: int) -> bool:
    """Whether a column's values are as few as sites', and are no flags, measures or dates."""
    kind = start.column(name).type
    if name in NOT_SITES or pa.types.is_temporal(kind) or pa.types.is_nested(kind):
        return False
    text = start.distinct(name)[1].str.lower()
    text = text[~text.isin(MISSING)]
    is_whole_table = len(start) == rows
    is_flag = is_whole_table and text.isin([*WORDS, *DIGITS, *GENDERS]).all()
    is_measure = text.str.match(r"-?[0-9]*[.,][0-9]*[1-9]|[0-9]{1,4}[-/][0-9]{1,2}[-/][0-9]").any()
    is_few = (2 if is_whole_table else 1) <= len(text) <= len(start) / ROWS_OF_A_SITE
    return is_few and not (is_flag or is_measure)


def no_column(table: InputTable, role: str, name: str) -> str:
    return (
        f"{table.origin} has no column {name!r}. Its columns are: {listing(table.header, 30)}. "
        f"Set columns.{role} to the right one."
    )


def joined_sites(table: InputTable, path: Path, columns: Columns) -> pd.Series:
    """Each row's site from another table, matched on the ids that both have."""
    site = columns.site or "site"
    ids = [*STAY_COLUMNS, *filter(None, [columns.patient]), *ID_COLUMNS]
    sites = read_table(path, [site], [*ids, "prediction_time"], table.reading)
    key = next((name for name in ids if name in table and name in sites), None)
    if not key:
        raise UserError(
            f"{path} and {table.origin} share no column of ids. Give both a stay_id or a "
            "patient_id, or name theirs with columns.patient."
        )

    def keys(side: InputTable) -> pd.DataFrame:
        frame = pd.DataFrame({"id": side.text(key)})
        if "prediction_time" in table and "prediction_time" in sites:
            frame["time"] = read_timestamps(side, "prediction_time").seconds
        return frame

    known = keys(sites).assign(site=sites.names(site)).dropna(subset="site").drop_duplicates()
    twice = known.index[known.drop(columns="site").duplicated()]
    cure = "Give it one, or add the column prediction_time."
    sites.refuse(key, np.isin(np.arange(len(sites)), twice), f"has two sites. {cure}")
    return keys(table).merge(known, how="left")["site"].cat.remove_unused_categories()
