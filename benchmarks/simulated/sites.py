"""Simulated studies of the paper's size, in which the truth about every site is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri, stdtrit

from ood_icu.audit.judgement import Circumstances, Judgement, judge
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.typical import Typical
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.stays import Array, Stays, Tally

SITES, PLANTED = 127, 12
MEAN, SD = -3.0, 1.75  # of the true log-odds: 11% deaths, and an AUROC near 0.86
NARROW_MEAN, NARROW_SD = -2.3, 0.75
#: Evenly weighted points of a standard normal, for true values without sampling error.
NORMAL = ndtri((np.arange(600) + 0.5) / 600)


def true_tally(fidelity: float = 1.0) -> Tally:
    """The population by level of a score whose logit has this correlation with the true one."""
    normal = fidelity * NORMAL[:, None] + np.sqrt(1 - fidelity**2) * NORMAL[1::3]
    risk = expit(MEAN + SD * normal).mean(axis=1)
    return Tally(risk, 1 - risk)


@cache
def true_auroc(fidelity: float = 1.0) -> float:
    return true_tally(fidelity).auroc.item()


@cache
def fidelity_for(auroc: float) -> float:
    return float(brentq(lambda fidelity: true_auroc(fidelity) - auroc, -1, 1))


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
class Kind:
    """A kind of site.

    Its patients' true log-odds are normal(`mean`, `sd`), and each site's own mean differs from
    that by `mean_sd`. The score sees them mixed with noise, if `auroc` is given, and keeps their
    spread. `distort` then turns that into the score's logit, and each site adds to it a constant
    with standard deviation `level_sd`, or of that scale from Student's t on `level_freedom`.
    """

    mean: float = MEAN
    sd: float = SD
    mean_sd: float = 0.0
    level_sd: float = 0.0
    level_freedom: float = np.inf
    auroc: float | None = None
    distort: Callable[[Array], Array] = np.asarray

    @cached_property
    def curve(self) -> tuple[Array, Array, float, float]:
        """At evenly weighted points, the score's logit and the true risk; then AUROC and slope.

        It is for a site of the usual mean and level.
        """
        fidelity, seen = fidelity_for(self.auroc) if self.auroc else 1, NORMAL[1::3]
        normal = fidelity * seen[:, None] + np.sqrt(1 - fidelity**2) * seen
        risk = expit(self.mean + self.sd * normal).mean(axis=1)
        logits = self.distort(self.mean + self.sd * seen)
        slope = np.polyfit(logits, logit(risk), 1, w=np.sqrt(risk * (1 - risk)))[0]
        return logits, risk, Tally(risk, 1 - risk).auroc.item(), slope


class Truth(NamedTuple):
    """`Kind.curve`, with a row for each site."""

    log_odds: Array
    risk: Array
    auroc: Array
    slope: Array


SOUND = Kind()
KINDS = {
    "degraded": Kind(auroc=0.70),
    "narrow": Kind(NARROW_MEAN, NARROW_SD),
    "inflated": Kind(distort=lambda logits: logits + 1),
}


@dataclass(frozen=True)
class Study:
    """`kind` is what was planted, per site. The other arrays are per stay, in order of site."""

    kind: Array
    truth: Truth
    site: Array
    patient: Array
    tested: Array
    label: Array
    score: Array

    def evidence(self, kept: Array | slice = slice(None)) -> Evidence:
        columns = (column[kept] for column in (self.label, self.score, self.patient, self.site))
        return Evidence.of(Stays.of(*columns, groups=len(self.kind)), probabilities=True)

    @cached_property
    def sites(self) -> Evidence:
        return self.evidence()

    @cached_property
    def posteriors(self) -> SitePosteriors:
        return SitePosteriors.of(self.sites, Tolerance())

    def as_audit(self) -> pd.DataFrame:
        """The verdicts, against all the other sites' stays."""
        return self._judged(self.sites, self.posteriors)

    def as_points(self) -> pd.DataFrame:
        """The same, for scores that only rank."""
        stays = Stays.of(self.label, logit(self.score), self.patient, self.site, len(self.kind))
        sites = Evidence.of(stays, probabilities=False)
        return self._judged(sites, SitePosteriors.of(sites, Tolerance()))

    def as_loho(self) -> pd.DataFrame:
        """The verdicts, against the other sites' test stays, had every fold learnt one model."""
        return self._judged(self.evidence(self.tested), self.posteriors)

    def _judged(self, standard: Evidence, posteriors: SitePosteriors) -> pd.DataFrame:
        def typical_without(odd: Array) -> Typical:
            return Typical.of(posteriors.sites, standard.without(odd), same_sites=True)

        risks = not np.isnan(posteriors.sites.expected_events).all()
        return with_decisions(judge(posteriors, Circumstances(risks), typical_without)).assign(
            kind=self.kind
        )

    def predictions(self) -> pd.DataFrame:
        """As an audit reads them."""
        names = np.array([f"site_{site:04}" for site in range(len(self.kind))])
        return pd.DataFrame({"site": names[self.site], "label": self.label, "score": self.score})

    def folds(self) -> pd.DataFrame:
        """As `loho` stores them, had every fold learnt the same model."""
        table = self.predictions().rename(columns={"site": "environment"})
        part = np.where(self.tested, "test", "train")
        table = table.assign(stay_id=table.index, patient=self.patient, part=part)
        table = table.astype({"environment": "category", "part": "category"})
        rows = [np.flatnonzero(self.tested | (self.site == s)) for s in range(len(self.kind))]
        fold = table["environment"].cat.categories.repeat([len(part) for part in rows])
        return table.iloc[np.concatenate(rows)].assign(fold=pd.Categorical(fold))


def with_decisions(judgement: Judgement) -> pd.DataFrame:
    """Each site's flags and chances, with what it is told."""
    told = judgement.decisions[: len(judgement.table)]
    return judgement.table.assign(
        use=[str(each.use) for each in told],
        advice=[str(each.advice) for each in told],
        stays_needed=np.array([each.stays_needed for each in told], float),
    )


def simulate(
    seed: int,
    *planted: str | Kind,
    each: int = PLANTED,
    sizes: Array | None = None,
    rest: Kind = SOUND,
    cuts: tuple[float, ...] = (),
    repeats: bool = False,
) -> Study:
    """A study with `each` sites of every `planted` kind, first in the order of `sizes`.

    `cuts` rounds the scores into bands, each of which scores its patients' mean risk. `repeats`
    gives a patient one to three stays with one outcome and like scores.
    """
    random = np.random.default_rng(seed)
    sizes = site_sizes(random) if sizes is None else sizes
    names = np.full(len(sizes), "sound", dtype=object)
    site = np.repeat(np.arange(len(sizes)), sizes)
    label, logits = np.empty(len(site), bool), np.empty(len(site))
    groups = [(rest, site >= each * len(planted))]
    for place, kind in enumerate(planted):
        names[place * each : (place + 1) * each] = kind if isinstance(kind, str) else "planted"
        groups.append((KINDS[kind] if isinstance(kind, str) else kind, site // each == place))
    curves = {}
    for kind, rows in groups:
        means, levels = random.standard_normal((2, len(sizes)))
        levels = kind.level_sd * stdtrit(kind.level_freedom, ndtr(levels))
        curves |= {i: (kind.curve[0] + levels[i], *kind.curve[1:]) for i in np.unique(site[rows])}
        label[rows], logits[rows] = _draw_stays(kind, means[site[rows]], random)
        logits[rows] += levels[site[rows]]
    tested = random.random(len(site)) < 0.2
    patient = np.arange(len(site))
    if repeats:
        patient = patient.repeat(random.integers(1, 4, len(site)))
    score = expit(logits[patient] + repeats * 0.3 * random.standard_normal(len(patient)))
    if cuts:
        score = _banded(score, cuts)
    truth = Truth(*map(np.array, zip(*(curves[i] for i in sorted(curves)), strict=True)))
    return Study(names, truth, site[patient], patient, tested[patient], label[patient], score)


def _draw_stays(kind: Kind, site_effects: Array, random: np.random.Generator):
    """Each stay's outcome, and the logit of its score."""
    mean = kind.mean + kind.mean_sd * site_effects
    normal = random.standard_normal(len(mean))
    label = random.random(len(normal)) < expit(mean + kind.sd * normal)
    seen = mixed(normal, fidelity_for(kind.auroc), random) if kind.auroc else normal
    return label, kind.distort(mean + kind.sd * seen)


def _banded(score: Array, cuts: tuple[float, ...]) -> Array:
    """Each score as the mean risk of its band."""
    risks = expit(MEAN + SD * NORMAL)
    bands = np.searchsorted(cuts, risks)
    return (np.bincount(bands, risks) / np.bincount(bands))[np.searchsorted(cuts, score)]


def odds_times(factor: float) -> Kind:
    return Kind(distort=lambda logits: logits + np.log(factor))


def slope_of(slope: float) -> Kind:
    """Scores with this calibration slope, which still predict the right number of events."""
    true = MEAN + SD * NORMAL
    shifts = np.linspace(-6, 6, 1201)
    rates = expit(shifts[:, None] + true / slope).mean(axis=1)
    shift = np.interp(expit(true).mean(), rates, shifts)
    return Kind(distort=lambda logits: shift + logits / slope)


def narrower(drop: float) -> Kind:
    """True risks, of patients so alike that AUROC is lower by `drop`."""

    def excess(sd: float) -> float:
        risk = expit(MEAN + sd * NORMAL)
        return Tally(risk, 1 - risk).auroc.item() - (true_auroc() - drop)

    return Kind(sd=brentq(excess, 0.1, SD))


#: What the score's logit is, for a true one.
BENDS = {
    "too extreme at high risks": lambda logits: logits + 1.5 * np.logaddexp(0, logits + 2),
    "too extreme at low risks": lambda logits: logits - 1.5 * np.logaddexp(0, -logits - 2),
}
