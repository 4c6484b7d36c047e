"""Recognising the patients that a model has seen, without keeping their ids.

An id alone will not do: another hospital may also number its patients from 1. So a stay is known by
hashes of its patient's id together with what was recorded about it. Someone who could guess all of
that could test the guess, so the hashes are private, and lie beside the model's folder, not in it.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort import Cohort
from ood_icu.protocol.environments import Rows
from ood_icu.results import files

FILE = "fingerprints.safetensors"


def write_fingerprints(folder: Path, cohort: Cohort, rows: Rows) -> None:
    files.write_arrays(folder / FILE, {"seen": np.unique(_fingerprints(cohort)[rows])})


def trained_on(folder: Path, cohort: Cohort) -> pd.Series | None:
    """Whether the folder's model has seen each stay's patient. None if the folder cannot say.

    `cohort` must have the model's own features and hours.
    """
    if not (folder / FILE).exists():
        return None
    seen = np.isin(_fingerprints(cohort), files.read_arrays(folder / FILE)["seen"]).any(1)
    patients = cohort.stays["patient_id"]
    return patients.isin(patients[seen])


def _fingerprints(cohort: Cohort) -> NDArray[np.uint64]:
    """Two for each stay. One survives a change to its charts, and one a new name for its site."""
    stays = cohort.stays
    patient = stays[["patient_id"]].astype(str)
    for feature in cohort.static:
        patient[f"static {feature.name}"] = stays[feature.name].astype(
            str if feature.categorical else np.float32
        )
    charts = pd.DataFrame(np.nansum(cohort.hours, axis=1, dtype=float)).add_prefix("hourly ")
    views = patient.assign(site=stays["site"].astype(str)), patient.join(charts)
    return np.column_stack([pd.util.hash_pandas_object(view, index=False) for view in views])
