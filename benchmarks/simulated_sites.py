"""Simulated studies of the paper's size, in which the truth about every site is known."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from ood_icu.stats.remainder import Pool
from ood_icu.stats.sample import Sample
from ood_icu.stats.tally import Array, Tally
from ood_icu.stats.verdicts import Contrast

SITES, PLANTED = 127, 12
MEAN, SD = -3.0, 1.75  # of the true log-odds: 11% deaths, and an AUROC near 0.86
NARROW_MEAN, NARROW_SD = -2.3, 0.75
#: Evenly weighted points of a standard normal, for true values without sampling error.
NORMAL = ndtri((np.arange(600) + 0.5) / 600)


@dataclass(frozen=True)
class Finding:
    """A simulated figure, and the range that it must lie in if it has a target."""

    what: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        least, most = self.least, self.most
        return (least is None or self.value >= least) and (most is None or self.value <= most)

    def __str__(self) -> str:
        bounds = {"at least": self.least, "at most": self.most}
        target = ", ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
        return f"  {self.what:<78}{self.value:6.3f}  {target}{'' if self.met else '  MISSED'}"


def true_tally(fidelity: float = 1.0) -> Tally:
    """The population by level of a score whose logit has this correlation with the true one."""
    logit = MEAN + SD * (fidelity * NORMAL[:, None] + np.sqrt(1 - fidelity**2) * NORMAL[1::3])
    risk = expit(logit).mean(axis=1)
    return Tally(risk, 1 - risk)


@cache
def true_auroc(fidelity: float = 1.0) -> float:
    return float(true_tally(fidelity).auroc)


@cache
def fidelity_for(auroc: float) -> float:
    return float(brentq(lambda fidelity: true_auroc(fidelity) - auroc, 0, 1))


def mixed(normal: Array, fidelity: float | Array, random: np.random.Generator) -> Array:
    """`normal` mixed with noise, keeping its spread."""
    return fidelity * normal + np.sqrt(1 - fidelity**2) * random.standard_normal(len(normal))


def stays(
    count: int, random: np.random.Generator, fidelity: float | Array = 1.0
) -> tuple[Array, Array]:
    """Labels and scores. At a fidelity of 1 the score is the true risk."""
    normal = random.standard_normal(count)
    label = random.random(count) < expit(MEAN + SD * normal)
    return label, expit(MEAN + SD * mixed(normal, fidelity, random))


def site_sizes(random: np.random.Generator, sites: int = SITES) -> Array:
    return 50 + random.lognormal(np.log(110), 1, sites).astype(int)


@dataclass(frozen=True)
class Study:
    """`kind` is what was planted, per site. The other arrays are per stay, in order of site."""

    kind: Array
    site: Array
    patient: Array
    tested: Array
    label: Array
    score: Array

    def samples(self, keep: Array | bool = True) -> list[Sample]:
        rows = np.flatnonzero(np.broadcast_to(keep, self.site.shape))
        starts = self.site[rows].searchsorted(np.arange(1, len(self.kind)))
        return [self._sample(part) for part in np.split(rows, starts)]

    def as_audit(self) -> Contrast:
        """All of each site's stays against all the others'."""
        sites, pool = self.samples(), Pool(self._sample(slice(None)))
        return Contrast(sites, [pool.without(site) for site in sites])

    def as_loho(self) -> Contrast:
        """Each site's train and validation stays against the others' test stays."""
        pool = Pool(self._sample(self.tested))
        homes = [pool.without(site) for site in self.samples(self.tested)]
        return Contrast(self.samples(~self.tested), homes)

    def predictions(self) -> pd.DataFrame:
        """As an audit reads them."""
        names = np.array([f"site_{site:04}" for site in range(len(self.kind))])
        return pd.DataFrame({"site": names[self.site], "label": self.label, "score": self.score})

    def folds(self) -> pd.DataFrame:
        """As `loho` stores them, had every fold learnt the same model."""
        table = self.predictions().rename(columns={"site": "environment"})
        part = np.where(self.tested, "test", "train")
        table = table.assign(stay_id=table.index, patient_id=self.patient, part=part)
        table = table.astype({"environment": "category", "part": "category"})
        rows = [np.flatnonzero(self.tested | (self.site == s)) for s in range(len(self.kind))]
        fold = table["environment"].cat.categories.repeat([len(part) for part in rows])
        return table.iloc[np.concatenate(rows)].assign(fold=pd.Categorical(fold))

    def _sample(self, rows: Array | slice) -> Sample:
        return Sample.of(self.label[rows], self.score[rows], self.patient[rows])


def simulate(
    seed: int,
    *kinds: str,
    sizes: Array | None = None,
    planted: int = PLANTED,
    bias: float = 0.0,
    cuts: tuple[float, ...] = (),
    repeats: bool = False,
) -> Study:
    """A study with each of `kinds` (degraded, narrow, inflated) at `planted` random sites.

    `bias` is added to every logit, `cuts` rounds the scores into bands, and `repeats` gives a
    patient one to three stays with one outcome and like scores.
    """
    random = np.random.default_rng(seed)
    sizes = site_sizes(random) if sizes is None else sizes
    kind = np.full(len(sizes), "unchanged", dtype=object)
    kind[random.permutation(len(sizes))[: planted * len(kinds)]] = np.repeat(kinds, planted)
    site = np.repeat(np.arange(len(sizes)), sizes)
    narrow, degraded, inflated = ((kind == k)[site] for k in ("narrow", "degraded", "inflated"))
    mean, sd = np.where(narrow, NARROW_MEAN, MEAN), np.where(narrow, NARROW_SD, SD)
    normal = random.standard_normal(len(site))
    label = random.random(len(site)) < expit(mean + sd * normal)
    seen = mixed(normal, np.where(degraded, fidelity_for(0.70), 1), random)
    logit = mean + sd * seen + inflated + bias
    tested = random.random(len(site)) < 0.2
    patient = np.arange(len(site))
    if repeats:
        patient = patient.repeat(random.integers(1, 4, len(site)))
    score = expit(logit[patient] + repeats * 0.3 * random.standard_normal(len(patient)))
    if cuts:
        edges = np.array([0, *cuts, 1])
        score = ((edges[1:] + edges[:-1]) / 2)[np.searchsorted(cuts, score)]
    return Study(kind, site[patient], patient, tested[patient], label[patient], score)
