"""Are the model's alerts worth it?"""

import math
from typing import Any

from ood_icu.errors import UserError
from ood_icu.keys import Keys, as_list, key

MOST_THRESHOLDS = 100


def _numbers(given: Any) -> float | list[float] | None:
    try:
        numbers = [*dict.fromkeys(map(float, as_list(given)))]
    except (TypeError, ValueError):
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)) or len(numbers) > MOST_THRESHOLDS:
        raise UserError(
            f"threshold is {given!r}. Give a number, or up to {MOST_THRESHOLDS} of them."
        )
    return numbers if len(numbers) > 1 else next(iter(numbers), None)


class AlertOptions(Keys):
    threshold: Any = key(
        None, "The score from which the model alerts, or a list, of which the first leads", _numbers
    )

    @property
    def thresholds(self) -> list[float]:
        return as_list(self.threshold)

    @property
    def main_threshold(self) -> float | None:
        return next(iter(self.thresholds), None)
