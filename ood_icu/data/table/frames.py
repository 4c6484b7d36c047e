"""`Cohort.from_frames`: the tables of `data=table`, from memory."""

from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any

import pandas as pd

from ood_icu.data.cohort import Cohort, Task
from ood_icu.data.table.assemble import assemble
from ood_icu.data.table.columns import USUAL_NAMES
from ood_icu.data.table.settings import Defaults, Settings
from ood_icu.data.tabular.formats import Frame
from ood_icu.errors import UserError


def read_frames(
    stays: pd.DataFrame,
    measurements: pd.DataFrame | None = None,
    *,
    task: str | None = Task.mortality,
    outcome: str | None = None,
    site_table: pd.DataFrame | None = None,
    hospital_table: pd.DataFrame | None = None,
    **keys: Any,
) -> Cohort:
    known = [field.name for field in fields(Settings) if field.name not in ("root", "encoding")]
    for key in sorted(keys.keys() - known):
        close = [f'columns={{"{key}": ...}}'] * (key in USUAL_NAMES) or get_close_matches(
            key, known
        )
        cure = f"Did you mean {close[0]}?" if close else "It takes the keys of data=table."
        raise UserError(f"from_frames has no keyword {key}. {cure}")
    frames = {
        "stays": stays,
        "measurements": measurements,
        "site_table": site_table,
        "hospital_table": hospital_table,
    }
    tables = {
        role: Frame(frame, f"The DataFrame `{role}`")
        for role, frame in frames.items()
        if frame is not None or role == "stays"
    }
    cohort = assemble(tables, Settings(**keys), Defaults(), task)
    return replace(cohort, outcome=outcome) if outcome else cohort
