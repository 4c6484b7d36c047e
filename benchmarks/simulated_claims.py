"""How often a better rival, a worse subgroup or drift is claimed: falsely, and when planted."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from benchmarks.findings import Finding
from benchmarks.simulated.questions import draw
from benchmarks.simulated.sites import MEAN, site_sizes
from ood_icu.audit.site_statistics import summarise_sites
from ood_icu.audit.sites import Sites
from ood_icu.config import AuditOptions
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.questions.question import ask

STUDIES, MOST_FALSE = 400, 0.07
#: The mean log-odds that gives about 2% events.
RARE_MEAN = -5.3
CLAIMS = ("a better rival", "a worse subgroup", "drift")
Random = np.random.Generator
SHAPES: dict[str, Callable[[Random], np.ndarray]] = {
    "40 uneven sites": lambda random: site_sizes(random, 40),
    "4 sites of 2,500": lambda random: np.full(4, 2500),
    "one site of 3,000": lambda random: np.array([3000]),
}


def claims(stays: pd.DataFrame) -> list[bool]:
    """Whether each of the `CLAIMS` is made, over all sites or at any one."""
    options, questions = AuditOptions(), ask({"by": ["sex", "age"]})
    predictions = Predictions(stays, stays[["rival"]], stays[["sex", "age"]])
    sites = Sites.of(predictions, points=False, policy=options.privacy.policy)
    summaries = summarise_sites(sites, options, questions)
    tables = {
        k: v for each in questions for k, v in each.combine(summaries, options).tables.items()
    }
    flags = {"rivals": "better", "subgroups": "flag", "drift": "drift"}
    return [name in tables and tables[name][flag].notna().any() for name, flag in flags.items()]


def rates(
    shape: str, uneven: bool, planted: bool, studies: int, rare: bool = False
) -> Iterator[Finding]:
    randoms = map(np.random.default_rng, range(studies))
    mean = RARE_MEAN if rare else MEAN
    made = [
        claims(draw(random, SHAPES[shape](random), uneven, planted, mean)) for random in randoms
    ]
    world = "planted" if planted else "none true, uneven" if uneven else "none true"
    world += ", 2% events" if rare else ""
    for claim, rate in zip(CLAIMS, np.mean(made, axis=0), strict=True):
        yield Finding(f"{shape}, {world}: {claim}", rate, most=None if planted else MOST_FALSE)


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    for shape in SHAPES:
        yield from rates(shape, uneven=False, planted=False, studies=studies)
        yield from rates(shape, uneven=True, planted=False, studies=studies)
        yield from rates(shape, uneven=True, planted=False, studies=studies, rare=True)
        yield from rates(shape, uneven=False, planted=True, studies=studies // 2)
