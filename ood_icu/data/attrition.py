"""Counting what each rule drops."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ood_icu.data.cohort import Step
from ood_icu.errors import UserError


class Attrition:
    """The steps from everything in a file to what is left of it."""

    def __init__(self, start: str, count: int, unit: str = "stays") -> None:
        self.steps = [Step(start, 0, int(count), unit)]

    def drop(self, step: str, count: int, note: str = "") -> None:
        last = self.steps[-1]
        self.steps.append(Step(step, int(count), last.left - int(count), last.unit, note))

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
