"""One model's scores as arrays: the form in which analysis reads a table of predictions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ood_icu.analysis.settings import Rules
from ood_icu.errors import UserError
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.sample import Measure, Sample
from ood_icu.stats.strata import Strata
from ood_icu.stats.tally import Array

Rows = Array | slice


@dataclass(frozen=True, eq=False)
class ScoredStays:
    """`site` is each stay's place in `names`, and `patient` a code that no two sites share."""

    names: list[str]
    site: Array
    label: Array
    score: Array
    patient: Array
    #: Whether the scores are risks.
    probabilities: bool
    #: Whether a slope is fitted to the ranks of scores that are not risks, and so is fair to
    #: points of any shape. Only a table that holds every site can rank them alike.
    by_rank: bool = True

    @classmethod
    def of(cls, stays: pd.DataFrame, probabilities: bool) -> Self:
        """`stays` has `site, label, score`, and `patient` where a patient can have several."""
        codes, found = pd.factorize(stays["site"])
        names, places = np.unique([str(name) for name in found], return_inverse=True)
        site = places[codes]
        label, score = stays["label"].to_numpy(bool), stays["score"].to_numpy(float)
        if "patient" in stays:  # two sites may number their patients alike
            patient = pd.factorize(stays["patient"], sort=True)[0] * len(names) + site
        else:  # numbered so that the order of the rows makes no difference to a bootstrap
            patient = np.lexsort((label, score, site)).argsort()
        return cls(names.tolist(), site, label, score, patient, probabilities)

    def take(self, rows: Array) -> Self:
        """These rows, and only the sites that they hold."""
        kept, site = np.unique(self.site[rows], return_inverse=True)
        columns = {name: getattr(self, name)[rows] for name in ("label", "score", "patient")}
        return replace(self, names=[self.names[code] for code in kept], site=site, **columns)

    def rows_by_site(self) -> list[Array]:
        ends = np.bincount(self.site, minlength=len(self.names)).cumsum()
        return np.split(self.site.argsort(kind="stable"), ends[:-1])

    def sample(self, rows: Rows) -> Sample:
        return Sample.of(self.label[rows], self.score[rows], self.patient[rows])

    def evidence(self, group: Array, groups: int, rows: Rows = slice(None)) -> Evidence:
        return Evidence.of(self.strata(group, groups, rows), self.probabilities)

    def strata(self, group: Array, groups: int, rows: Rows = slice(None)) -> Strata:
        """The stays in `rows`, each of which has its code in `group`."""
        columns = self.label[rows], self._predictor[rows], self.patient[rows]
        return Strata.of(group, *columns, groups=groups)

    @cached_property
    def _predictor(self) -> Array:
        if self.probabilities or not self.by_rank:
            return self.score
        return ndtri(pd.Series(self.score).rank().to_numpy() / (len(self.score) + 1))


def check_scores(stays: ScoredStays, rules: Rules) -> None:
    """Refuse `rules` that these scores cannot serve."""
    low, high, threshold = stays.score.min(), stays.score.max(), rules.threshold
    span = f"they run from {low:g} to {high:g}"
    if rules.ranking.measure == Measure.brier and not stays.probabilities:
        raise UserError(
            f"ranking.measure=brier needs probabilities, and the scores are not: {span}. "
            "Use auroc or auprc."
        )
    if threshold is None:
        return
    if stays.probabilities and not 0 < threshold < 1:
        raise UserError(
            f"threshold is {threshold:g}, but the scores are probabilities. "
            "Give one between 0 and 1, such as 0.2 for 20%."
        )
    if not stays.probabilities and not low <= threshold <= high:
        raise UserError(f"threshold is {threshold:g}. Give it on the scale of the scores: {span}.")
