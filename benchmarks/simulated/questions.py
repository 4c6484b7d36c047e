"""Simulated stays with a rival, groups and dates, in which what is amiss is known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.simulated.sites import MEAN, SD, mixed

Random = np.random.Generator


def draw(
    random: Random, sizes: np.ndarray, uneven: bool, planted: bool, mean: float = MEAN
) -> pd.DataFrame:
    """Two models that see the same share of the truth, for patients over four years.

    Where it is `uneven`, nothing is amiss in a group or over time, though much looks so. Men, the
    old and later patients are sicker; the old are more alike; the model is too extreme at high
    risks; and each site is off in level, has its own share of women, and joined in its own year.
    What is `planted` is a rival with an AUROC 0.015 lower, odds 1.5 times as high for women, and
    odds that rise by a factor of 1.5 over the four years.
    """
    site = np.repeat(np.arange(len(sizes)), sizes)
    level, women, joined = uneven * random.standard_normal((3, len(sizes)))[:, site]
    female = random.random(len(site)) < expit(women + level)
    age = random.normal(65, 15, len(site))
    years = random.uniform(3 * uneven * expit(2 * level + joined), 4)
    normal = random.standard_normal(len(site))
    mix = uneven * (0.03 * (age - 65) - 0.6 * female + 0.3 * (years - 2))
    spread = SD * np.where(uneven & (age > 75), 0.6, 1)
    amiss = planted * np.log(1.5) * (female - 0.5 + (years - 2) / 4)
    label = random.random(len(site)) < expit(mean + mix + spread * normal + 0.5 * level + amiss)

    def model(fidelity: float) -> np.ndarray:
        logits = mean + mix + spread * fidelity * mixed(normal, fidelity, random)
        return expit(logits + uneven * 0.5 * np.logaddexp(0, logits + 2))

    return pd.DataFrame(
        {
            "site": site,
            "label": label,
            "score": model(0.95),
            "rival": model(0.90 if planted else 0.95),
            "sex": np.where(female, "F", "M"),
            "age": age,
            "time": pd.Timestamp("2020-01-01") + pd.to_timedelta(years * 365, "D"),
        }
    )
