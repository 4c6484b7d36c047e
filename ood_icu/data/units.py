"""The two features whose unit shows in the value itself."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

HIGHEST_CELSIUS = 46


def in_standard_unit(feature: str, values: ArrayLike) -> NDArray[np.float64]:
    """Fahrenheit into Celsius, and FiO2 from percent into a fraction."""
    values = np.asarray(values, np.float64)
    if feature == "temperature":
        return np.where(values > HIGHEST_CELSIUS, (values - 32) / 1.8, values)
    if feature == "fio2":
        return np.where(values > 1, values / 100, values)
    return values
