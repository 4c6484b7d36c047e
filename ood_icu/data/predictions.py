"""A file of any model's predictions, a row per stay."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ood_icu.data.delimited import column_key
from ood_icu.data.tabular import read_table
from ood_icu.errors import UserError

#: Ignoring repeated stays would flag sites falsely, so these columns count without being named.
PATIENT_COLUMNS = ("patient", "patient_id")


@dataclass(frozen=True)
class Columns:
    """The file's names for the columns."""

    site: str = "site"
    label: str = "label"
    score: str = "score"
    patient: str | None = None

    def __post_init__(self) -> None:
        roles: dict[str, str] = {}
        for role, name in vars(self).items():
            if name is not None and (other := roles.setdefault(column_key(name), role)) != role:
                raise UserError(
                    f"columns.{other} and columns.{role} both name {name!r}. Give each its own."
                )


def read_predictions(path: Path, columns: Columns) -> pd.DataFrame:
    """The columns `site, label, score`, and `patient` if the file has one."""
    named = [name for name in vars(columns).values() if name is not None]
    table = read_table(path, named, () if columns.patient else PATIENT_COLUMNS)
    predictions = pd.DataFrame(
        {
            "site": table.text(columns.site),
            "label": table.labels(columns.label),
            "score": table.numbers(columns.score),
        }
    )
    if patient := columns.patient or next((n for n in PATIENT_COLUMNS if n in table), None):
        predictions["patient"] = table.text(patient)
    return predictions
