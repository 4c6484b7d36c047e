"""What the sites say together: the `ranking` entry of run.json.

A part that cannot be had is None. A `_low` and `_high` pair is a 95% range.

measure, threshold   Algorithm 1's P and T
probabilities        whether the scores are probabilities; if not, nothing is said of calibration
sites, judged        how many there are, and how many have a p-value
verdicts             the names of the sites under each verdict, worst first
calibration_verdicts the same for calibration
heterogeneity        `q, freedom, p_value` of the test that sites' AUROCs differ, and `differ`
random_effects       AUROC: `mean, mean_low, mean_high`; `sd` between sites; and `new_low,
                     new_high`, the range of the true AUROC at a new site like these
chance               P_rank's `sd` over sites, its `worst` and its mean over the `candidates`:
                     each as `observed`, and as the `median`, `low` and `high` of studies in which
                     no site differs; and `low, high`, which hold 95% of sites in such studies
calibration          in-domain `oe_ratio, oe_low, oe_high, slope`, as the median over folds, and
                     `oe_min, oe_max` over them; in an audit, of the reference sites or of all
sentence             the answer to "do sites differ, and which?"
notes                sentences that a reader of the table needs

`rank_folds` adds `selection`; an audit adds `reference` and `alert_threshold`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.analysis.metrics import counted
from ood_icu.analysis.settings import RankingRule
from ood_icu.errors import listing
from ood_icu.stats.calibration import calibration_slope
from ood_icu.stats.chance import chance_p_ranks
from ood_icu.stats.heterogeneity import sites_differ
from ood_icu.stats.intervals import oe_interval
from ood_icu.stats.sample import Sample
from ood_icu.stats.verdicts import FALSE_DISCOVERY_RATE, Contrast, Verdict

_DROPS = (Verdict.missing_inputs, Verdict.worse_discrimination, Verdict.narrow_scores)


def heterogeneity(contrast: Contrast) -> dict[str, Any] | None:
    if (test := sites_differ(contrast)) is None:
        return None
    return vars(test) | {"differ": test.p_value <= FALSE_DISCOVERY_RATE}


def chance(contrast: Contrast, p_rank: pd.Series, rule: RankingRule) -> dict[str, Any] | None:
    """The observed spread of P_rank beside that of studies where no site differs."""
    if p_rank.count() < 2:
        return None
    imagined = pd.DataFrame(chance_p_ranks(contrast, rule.measure, p_rank.notna().to_numpy()))
    observed = p_rank.dropna().to_frame()
    top = rule.candidates(len(observed))
    spreads = {
        "sd": lambda studies: studies.std(),
        "worst": lambda studies: studies.max(),
        "candidates": lambda studies: studies.where(
            studies.rank(ascending=False, method="first") <= top
        ).mean(),
    }
    tails = {"median": 0.5, "low": 0.025, "high": 0.975}
    summary: dict[str, Any] = {
        name: {"observed": spread(observed).item()}
        | dict(zip(tails, spread(imagined).quantile(list(tails.values())), strict=True))
        for name, spread in spreads.items()
    }
    return summary | {end: imagined.stack().quantile(tails[end]) for end in ("low", "high")}


def overall_calibration(in_domain: Sequence[Sample]) -> dict[str, float]:
    """`in_domain` holds one sample per model."""
    models = pd.DataFrame(
        oe_interval(sample).columns("oe_ratio", "oe") | {"slope": calibration_slope(sample)}
        for sample in in_domain
    )
    span = {"oe_min": models["oe_ratio"].min(), "oe_max": models["oe_ratio"].max()}
    return {name: column.dropna().median() for name, column in models.items()} | span


def names_by(table: pd.DataFrame, column: str) -> dict[str, list[str]]:
    return {str(verdict): list(rows["environment"]) for verdict, rows in table.groupby(column)}


def sentence(table: pd.DataFrame, test: dict[str, Any] | None) -> str:
    judged = int(table["p_value"].count())
    if table["verdict"].isna().all():
        return "There is one site and no other to compare it with, so only its figures are given."
    if judged == 0:
        return "There are too few events to tell whether the model ranks worse at any site."
    sites = counted(judged, "site") + ("" if judged == len(table) else " with enough events")
    if len(flagged := table.loc[table["verdict"].isin(_DROPS), "environment"]):
        return (
            f"At {len(flagged)} of {sites}, AUROC is lower than chance explains: "
            f"{listing(flagged, 6)}."
        )
    if test and test["differ"]:
        return (
            f"AUROC varies over the {sites} by more than chance explains, but no single site "
            "can be named as worse."
        )
    drop = np.nanmedian(table["detectable_drop"])
    return (
        f"Among {sites}, none has an AUROC lower than chance explains. A typical one would "
        f"need a drop of {drop:.2f} to be flagged reliably."
    )


def notes(table: pd.DataFrame, probabilities: bool, calibration: dict[str, float]) -> list[str]:
    found = []
    if not probabilities:
        found.append("The scores are not probabilities, so only discrimination is assessed.")
    elif calibration["oe_high"] < 1 or calibration["oe_low"] > 1:
        found.append(
            f"Overall the model predicts too {'many' if calibration['oe_high'] < 1 else 'few'} "
            f"events (observed/expected {calibration['oe_ratio']:.2f}). A site's calibration "
            "verdict says whether it departs from that, not from 1."
        )
    over, under = (table["calibration"] == v for v in (Verdict.overpredicts, Verdict.underpredicts))
    relative = (over & (table["oe_high"] >= 1)) | (under & (table["oe_low"] <= 1))
    if relative.any():
        found.append(
            f"At {listing(table.loc[relative, 'environment'], 6)} the calibration verdict holds "
            "only against the in-domain stays: observed/expected itself does not show it."
        )
    if table["auroc_high"].dropna().median() < 0.5:
        found.append("AUROC is below 0.5 at most sites. A higher score should mean a higher risk.")
    if len(undefined := table.loc[table["auroc"].isna(), "environment"]):
        found.append(f"AUROC is undefined, so there is no rank, at {listing(undefined, 6)}.")
    return found
