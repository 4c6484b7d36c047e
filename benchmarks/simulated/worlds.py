"""Worlds drawn at random, in which every stay's true risk is known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from benchmarks.simulated import follow_up, hourly

DESIGNS = {"plain": 1 / 2, "sampled controls": 1 / 6, "censored": 1 / 6, "hourly": 1 / 6}
#: A world with more rows than this is drawn again.
MOST_ROWS = 2_000_000
CONTROLS_ONE_IN = 4
#: An hourly stay has this many rows on average, which correlate so much with its patient's state.
HOURS, FIDELITY = 12, 0.9
#: Evenly weighted points of a standard normal.
POINTS = ndtri((np.arange(100) + 0.5) / 100)


@dataclass(frozen=True)
class World:
    """A site's true log-odds are normal(`mean`, `spread`). The arrays have a value for each site.

    The model's log-odds lie `level` under the true ones, and have the calibration slope `slope`.
    """

    design: str
    event_rate: float
    sizes: np.ndarray
    #: None where sites are not nested.
    region: np.ndarray | None
    mean: np.ndarray
    spread: float
    level: np.ndarray
    slope: np.ndarray

    @property
    def is_sound(self) -> bool:
        return not self.level.any()

    def keys(self, stays: pd.DataFrame) -> dict:
        """What `validate` needs in order to read these stays."""
        has_competing = "label" in stays and (stays["label"] == 2).any()
        designs = {
            "sampled controls": {"weight": "w"},
            "censored": follow_up.KEYS | ({} if has_competing else {"competing": []}),
            "hourly": hourly.KEYS,
        }
        within = {} if self.region is None else {"within": "region"}
        return designs.get(self.design, {}) | within

    def stays(self, random: np.random.Generator) -> pd.DataFrame:
        """The table to audit."""
        sizes = self.sizes
        if self.design == "sampled controls":  # so that about `sizes` are left
            sizes = sizes / (self.event_rate + (1 - self.event_rate) / CONTROLS_ONE_IN)
        site = np.arange(len(sizes)).repeat(sizes.astype(int))
        state = random.standard_normal(len(site))
        label = 1 * (random.random(len(site)) < expit(self.mean[site] + self.spread * state))
        if self.design == "hourly":
            return self._hourly(random, site, state, label)
        stays = self._scored(site, state).drop(columns="risk").assign(label=label)
        if self.design == "sampled controls":
            return follow_up.sampled(random, stays, CONTROLS_ONE_IN)
        if self.design == "censored":
            return follow_up.followed(random, stays, random.uniform(0, 0.5, len(sizes)))
        return stays

    def new_stays(self) -> pd.DataFrame:
        """Evenly weighted stays of each site, with their true `risk`."""
        site = np.arange(len(self.sizes)).repeat(len(POINTS))
        return self._scored(site, np.tile(POINTS, len(self.sizes)))

    def true_risk(self, site: int, score: float) -> float:
        centre = logit(self.event_rate)
        return expit(centre + self.level[site] + self.slope[site] * (logit(score) - centre))

    def _scored(self, site: np.ndarray, seen: np.ndarray) -> pd.DataFrame:
        """`seen` is what the model sees of each patient's state, as a standard normal."""
        if self.design == "hourly":  # the risk is the mean over the states that could look so
            grid = np.linspace(-25, 25, 2001)
            unseen = self.spread * np.sqrt(1 - FIDELITY**2) * POINTS
            curve = logit(expit(grid[:, None] + unseen).mean(axis=1))
            true = np.interp(self.mean[site] + self.spread * FIDELITY * seen, grid, curve)
        else:
            true = self.mean[site] + self.spread * seen
        centre = logit(self.event_rate)
        score = expit(centre + (true - centre - self.level[site]) / self.slope[site])
        stays = pd.DataFrame({"site": site, "score": score, "risk": expit(true)})
        return stays if self.region is None else stays.assign(region=self.region[site])

    def _hourly(self, random, site, state, label) -> pd.DataFrame:
        """Every stay is shorter than the window, and any event ends it."""
        hours = random.integers(1, 2 * HOURS, len(site))
        stay = np.arange(len(site)).repeat(hours)
        noise = np.sqrt(1 - FIDELITY**2) * random.standard_normal(len(stay))
        rows = self._scored(site[stay], FIDELITY * state[stay] + noise).drop(columns="risk")
        return rows.assign(
            stay=stay,
            hour=np.arange(len(stay)) - (hours.cumsum() - hours)[stay],
            onset=np.where(label == 1, hours, np.nan)[stay],
        )


def draw_world(random: np.random.Generator) -> World:
    """It has 0.3% to 70% events, and 1 to 300 sites of 12 to 20,000 stays.

    In half of the worlds the model is true. In the rest its level differs by site and by any
    region, and its slope by site; half the time, each is also off at all sites together.
    """

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    design = str(random.choice(list(DESIGNS), p=list(DESIGNS.values())))
    rows_a_stay = {"hourly": HOURS, "sampled controls": CONTROLS_ONE_IN}.get(design, 1)
    while True:
        count = int(log_uniform(1, 301))
        sizes = log_uniform(12, 20_000) * random.lognormal(0, random.uniform(0, 1), count)
        sizes = sizes.clip(12, 20_000).astype(int)
        if sizes.sum() * rows_a_stay <= MOST_ROWS:
            break
    rate, spread = log_uniform(0.003, 0.7), random.uniform(0.9, 2)
    centre = brentq(lambda mean: expit(mean + spread * POINTS).mean() - rate, -20, 20)
    mean = random.normal(centre, random.uniform(0, 0.4), count)
    regions = int(random.integers(2, 9))
    region = random.integers(regions, size=count) if count > 5 and random.random() < 0.4 else None

    level, slope = np.zeros(count), np.ones(count)
    if random.random() < 0.5:
        shared_level, shared_slope = random.normal(0, [0.5, 0.25]) * (random.random(2) < 0.5)
        level = random.normal(shared_level, random.uniform(0.1, 0.8), count)
        if region is not None:
            level += random.normal(0, random.uniform(0, 0.6), regions)[region]
        slope = random.lognormal(shared_slope, random.uniform(0, 0.15), count)
    return World(design, rate, sizes, region, mean, spread, level, slope)
