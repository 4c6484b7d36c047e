"""Any model's predictions, once they are read and checked."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ood_icu.data.reading.ledger import InputRecord, Ledger


@dataclass(frozen=True, eq=False)
class Predictions:
    """The rows that have a score and a label. `stays`, `rivals` and `groups` each have them all."""

    #: `site`, `label` (0 or 1) and `score`; `patient` if any has several rows; `time` if it was
    #: named; and from a file of `loho`, its `fold`, `part`, `environment` and calibration errors.
    #: Scores that were given as log-odds keep those in `log_odds`.
    #: Weighted stays have a `weight`, which is 0 if censored, and then their `sampling` weight too.
    #: With a horizon, `lost` and `competing` mark the stays that ended so before it.
    #: Repeated scores have a row for each score, with the columns of `Repeated.rows`.
    stays: pd.DataFrame
    #: The other scores, by their columns' names, and NaN where one of them is missing.
    rivals: pd.DataFrame
    #: The columns named in `by`, as floats or text, and null where missing.
    groups: pd.DataFrame
    #: What became of each row of the table.
    ledger: Ledger = field(default_factory=Ledger)
    #: If any patient has several rows: the patients of each site that has no row to judge.
    unjudged_patients: pd.Series | None = None
    #: What was read, if they came from a table.
    record: InputRecord = field(default_factory=InputRecord)
    #: The scored rows of the sites that have no outcome at all, or too few at the horizon.
    unlabelled: "Predictions | None" = None
    #: The time by which the event counts, if the label comes from follow-up.
    horizon: float | None = None
    #: For repeated scores, each site's events that no judged row could warn of.
    unscored_events: pd.Series | None = None
    simulated: bool = False

    @property
    def is_repeated(self) -> bool:
        return "stay" in self.stays

    def patients_read(self, unjudged: pd.Index) -> pd.Series:
        """How many patients each of these sites had, though none of its rows could be judged."""
        rows = self.ledger.rows.loc[unjudged, "rows"]
        return rows if self.unjudged_patients is None else self.unjudged_patients[unjudged]

    @classmethod
    def of(cls, stays: pd.DataFrame) -> Self:
        """Predictions with no rival and no subgroup."""
        return cls(stays, stays[[]], stays[[]])

    def unweighted(self) -> Self:
        return replace(self, stays=self.stays.drop(columns=["weight", "sampling"], errors="ignore"))

    def take(self, rows: np.ndarray) -> Self:
        """The rows at these positions, or where a mask is true."""
        parts = self.stays, self.rivals, self.groups
        stays, rivals, groups = (part.iloc[rows].reset_index(drop=True) for part in parts)
        return replace(self, stays=stays, rivals=rivals, groups=groups)
