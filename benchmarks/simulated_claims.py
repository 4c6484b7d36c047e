"""How often a better rival, a worse subgroup or drift is claimed: falsely, and when planted."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.findings import Finding
from benchmarks.simulated_sites import MEAN, SD, mixed, site_sizes
from ood_icu.analysis.drift import drift_table
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.rivals import rival_table
from ood_icu.analysis.scored_stays import ScoredStays
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.subgroups import subgroup_table
from ood_icu.analysis.summarising import summarise_sites

STUDIES, MOST_FALSE = 400, 0.07
CLAIMS = ("a better rival", "a worse subgroup", "drift")
Random = np.random.Generator
SHAPES: dict[str, Callable[[Random], np.ndarray]] = {
    "40 uneven sites": lambda random: site_sizes(random, 40),
    "4 sites of 2,500": lambda random: np.full(4, 2500),
    "one site of 3,000": lambda random: np.array([3000]),
}


def draw(random: Random, sizes: np.ndarray, uneven: bool, planted: bool) -> pd.DataFrame:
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
    label = random.random(len(site)) < expit(MEAN + mix + spread * normal + 0.5 * level + amiss)

    def model(fidelity: float) -> np.ndarray:
        logits = MEAN + mix + spread * fidelity * mixed(normal, fidelity, random)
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


def claims(stays: pd.DataFrame) -> list[bool]:
    """Whether each of the `CLAIMS` is made, over all sites or at any one."""
    rules = Rules()
    extras = Extras.of(rules, stays[["rival"]], stays[["sex", "age"]], stays["time"])
    sites = summarise_sites(ScoredStays.of(stays, probabilities=True), rules, extras)
    flags = (
        rival_table(sites)["better"],
        subgroup_table(sites, rules)["flag"],
        drift_table(sites, rules)["drift"],
    )
    return [bool(column.notna().any()) for column in flags]


def rates(shape: str, uneven: bool, planted: bool, studies: int) -> Iterator[Finding]:
    randoms = map(np.random.default_rng, range(studies))
    made = [claims(draw(random, SHAPES[shape](random), uneven, planted)) for random in randoms]
    world = "planted" if planted else "none true, uneven" if uneven else "none true"
    for claim, rate in zip(CLAIMS, np.mean(made, axis=0), strict=True):
        yield Finding(f"{shape}, {world}: {claim}", rate, most=None if planted else MOST_FALSE)


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    for shape in SHAPES:
        yield from rates(shape, uneven=False, planted=False, studies=studies)
        yield from rates(shape, uneven=True, planted=False, studies=studies)
        yield from rates(shape, uneven=False, planted=True, studies=studies // 2)
