"""Limits that keep a few wild values, such as 9999, from setting a scale or swamping a score."""

import numpy as np
from numpy.typing import NDArray

#: Up to this share of stays, or this many, may be wild at either end.
WILD_SHARE, WILD_STAYS = 0.01, 3
#: A fence stands this many times the range of the other stays beyond them, so that the long tail
#: of a real laboratory value stays inside it.
REACH = 3
NO_FENCE = float(np.finfo(np.float32).max)


def fences(lowest: NDArray, highest: NDArray) -> tuple[float, float]:
    """The limits of one feature, from each training stay's lowest and highest value of it."""
    known = ~np.isnan(lowest)
    lowest, highest = lowest[known], highest[known]
    wild = max(WILD_STAYS, int(WILD_SHARE * len(lowest)))
    if len(lowest) >= 10 * wild:
        low = float(np.partition(lowest, wild)[wild])
        high = float(np.partition(highest, -wild - 1)[-wild - 1])
        if low < high:  # a rare yes among noes is no wild value
            return low - REACH * (high - low), high + REACH * (high - low)
    return -NO_FENCE, NO_FENCE
