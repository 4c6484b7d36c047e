"""Counting what each rule drops."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.errors import UserError


class AttritionStep(NamedTuple):
    """A line of `attrition.csv`: a rule, and how many stays (or rows) it dropped and left."""

    step: str
    dropped: int
    left: int
    unit: str = "stays"
    note: str = ""


class Attrition:
    """The steps from everything in a file to what is left of it."""

    def __init__(self, start: str, count: int, unit: str = "stays", note: str = "") -> None:
        self.steps = [AttritionStep(start, 0, int(count), unit, note)]

    def drop(self, step: str, count: int, note: str = "") -> None:
        last = self.steps[-1]
        self.steps.append(AttritionStep(step, int(count), last.left - int(count), last.unit, note))

    def keep(self, step: str, stays: pd.DataFrame, rule: ArrayLike, note: str = "") -> pd.DataFrame:
        """The stays that meet `rule`. A rule that leaves none is an error."""
        kept = stays[np.asarray(rule)]
        if kept.empty:
            raise UserError(
                f"The cohort is empty: the step '{step}' dropped the last {len(stays):,} stays. "
                + (f"It keeps: {note}. " if note else "")
                + "Check the columns that it reads."
            )
        self.drop(step, len(stays) - len(kept), note)
        return kept
