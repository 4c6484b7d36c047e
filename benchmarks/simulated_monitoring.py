"""How often monitoring signals falsely over ten sites and 36 months, and how soon it finds a step.

`monitor_sites` is the ten that there are, which is the hardest case for false alarms. Delays are
also measured at its default.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from benchmarks.findings import Finding
from benchmarks.simulated.months import draw_months
from ood_icu.config.questions import MonitorOptions
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.questions.monitor_cusum import Watch, month_of_look
from ood_icu.stats.stays import Stays

STUDIES, MOST_FALSE = 400, 0.07
SITES, MONTHS, STEP = 10, 36, 12
#: The median months that a step in the odds may take to be found, counting the month of the step.
MOST_DELAY = {2: 3, 1.5: 8, 0.5: None}
SEASONS = np.cos(np.arange(MONTHS) * np.pi / 6)
Random = np.random.Generator


def readmitted(random: Random) -> pd.DataFrame:
    """A third of the patients come back within three months, with the same score and outcome."""
    stays = draw_months(random, 150).rename_axis("patient").reset_index()
    again = stays.sample(frac=1 / 3, random_state=random)
    again["time"] += pd.to_timedelta(random.integers(90, size=len(again)), "D")
    return pd.concat([stays, again])


TRUE_MODELS: dict[str, Callable[[Random], pd.DataFrame]] = {
    "200 stays a month": lambda random: draw_months(random, 200),
    "the case mix moves with the seasons": lambda random: draw_months(
        random, 200 + 50 * SEASONS, mix=0.6 * SEASONS
    ),
    "3 to 600 stays a month": lambda random: draw_months(random, np.c_[np.geomspace(3, 600, 10)]),
    "1% events": lambda random: draw_months(random, 200, mix=-3),
    "50% events": lambda random: draw_months(random, 60, mix=3),
    "patients return": readmitted,
}


def watch(frame: pd.DataFrame) -> Watch:
    stays = Stays.of(frame["label"], frame["score"], frame.get("patient"), frame["site"])
    time = frame["time"].to_numpy()[stays.row]
    look = month_of_look(stays, time, DisclosureControl(10))
    kept = np.isfinite(look)
    return Watch.of(stays.where(kept), look[kept], MONTHS)


def watches(draw: Callable[[Random], pd.DataFrame], studies: int) -> Iterator[Watch]:
    return (watch(draw(np.random.default_rng(seed))) for seed in range(studies))


def with_odds(odds: np.ndarray | float, studies: int) -> list[Watch]:
    return [*watches(lambda random: draw_months(random, 200, odds), studies)]


def step(odds: float, studies: int) -> Iterator[Finding]:
    watched = with_odds(np.where(np.arange(MONTHS) >= STEP, odds, 1), studies)
    kind = "more_events" if odds > 1 else "fewer_events"
    for planned in SITES, MonitorOptions().monitor_sites:
        found = np.full((studies, SITES, 2), np.inf)
        for own, each in zip(found, watched, strict=True):
            for signal in reversed(each.signals(planned)):
                if signal.kind == kind and signal.month >= STEP:
                    own[signal.site] = signal.month - STEP + 1, signal.since - STEP
        what = f"odds x {odds}, monitor_sites={planned}: median months to a signal"
        yield Finding(what, np.median(found[..., 0]), most=MOST_DELAY[odds])
    yield Finding(f"odds x {odds}: `since` within two months", np.mean(abs(found[..., 1]) <= 2))


def flagged(watched: list[Watch]) -> float:
    """The share of sites that are told to investigate."""
    planned = MonitorOptions().monitor_sites
    return np.mean(
        [
            np.isin(range(SITES), [signal.site for signal in each.signals(planned)])
            & ~each.is_steadily_off()
            for each in watched
        ]
    )


def findings(studies: int = STUDIES) -> Iterator[Finding]:
    for world, draw in TRUE_MODELS.items():
        rate = np.mean([bool(each.signals(SITES)) for each in watches(draw, studies)])
        yield Finding(f"a true model, {world}: any signal", rate, most=MOST_FALSE)
    for odds in MOST_DELAY:
        yield from step(odds, studies // 8)
    month = np.arange(MONTHS)
    for world, odds in {
        "odds x 1.5 from the 13th month": np.where(month >= STEP, 1.5, 1),
        "odds x 2 for four months in the middle": np.where(abs(month - 17.5) < 2, 2, 1),
        "odds x 1.5 throughout": 1.5,
        "odds x 1.5, and x 3 from the 13th month": np.where(month >= STEP, 3, 1.5),
    }.items():
        yield Finding(f"{world}: told to investigate", flagged(with_odds(odds, studies // 8)))
