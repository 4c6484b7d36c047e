"""`data.features=all`: every feature that the user's table of measurements has."""

import numpy as np
import pandas as pd

from ood_icu.data.table.columns import ColumnMap
from ood_icu.data.table.measurements import is_long, measurement_header
from ood_icu.data.tabular.names import column_key
from ood_icu.data.tabular.scan import TableSource, scan
from ood_icu.data.tabular.table import InputTable
from ood_icu.data.tally import Tally

#: What R and pandas call a column of row numbers.
ROW_NUMBERS = ("", "Unnamed: 0")


def all_feature_names(source: TableSource, columns: ColumnMap, stays: pd.DataFrame) -> list[str]:
    """A wide table's columns that play no other part, or a long one's numeric features."""
    names = measurement_header(source, columns)
    if is_long(names, columns):
        names = sorted(_numeric_features(source, columns, stays).shared())
    roles = ("stay_id", "patient_id", "site", "time", "label", "long_stay", "discharge")
    taken = [*map(columns.column, roles), columns.label, *ROW_NUMBERS]
    taken += [name for wanted in (*columns.static, *columns.attributes) for name in wanted.columns]
    skipped = set(map(column_key, taken))
    feature_of = {column_key(name): w.name for w in columns.hourly for name in w.columns}
    found = {column_key(name): name for name in names if column_key(name) not in skipped}
    return list(dict.fromkeys(feature_of.get(key, name) for key, name in found.items()))


def _numeric_features(source: TableSource, columns: ColumnMap, stays: pd.DataFrame) -> Tally:
    stay_id, feature, value = (columns.column(role) for role in ("stay_id", "feature", "value"))
    ids, patients = pd.Index(stays["stay_id"]), pd.factorize(stays["patient_id"])[0]
    ids.get_indexer(ids[:1])  # builds its hash table before threads share it

    def count(block: InputTable) -> Tally:
        codes, distinct = block.distinct_names(stay_id)
        stay = ids.get_indexer(distinct)[codes]
        rows = (stay >= 0) & ~np.isnan(block.readings(value).values)
        codes, names = block.distinct_names(feature)
        tally = Tally(columns.settings.min_stays)
        return tally.count(codes[rows], names.fillna("").tolist(), patients[stay[rows]])

    total = Tally(columns.settings.min_stays)
    for tally in scan(source, [stay_id, feature, value], (), count, columns.reading):
        total.add(tally)
    return total
