"""Scores as the decisions leave them: corrected, as they are, or blank."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ood_icu.audit.decision import Decision, Decisions
from ood_icu.data.reading.names import level_key
from ood_icu.stats.stays import Array


def apply_decisions(
    decisions: Decisions,
    risk: Array,
    site: pd.Series,
    region: pd.Series | None = None,
    log_odds: Array | None = None,
) -> pd.DataFrame:
    """Each row's `corrected_score`, its `site`, and the `basis` of that score.

    The basis is `site` or `unchanged` at a known site, `region` or `common` at a new one, and
    `none` where the score is blank. `log_odds` are the risks', if they were given so.
    """
    # Each row takes one of these: its site's decision, else its region's, else the common one.
    options = [*decisions.sites.values(), *decisions.regions.values(), decisions.common]
    bases = ["site" if each.correction else "unchanged" for each in decisions.sites.values()]
    bases += ["region"] * len(decisions.regions) + ["common"]
    basis = np.where([each.is_scored for each in options], bases, "none").astype(object)

    place = np.full(len(risk), len(options) - 1)
    if region is not None:
        in_region = _place_by_name(region, decisions.regions)
        place = np.where(in_region >= 0, len(decisions.sites) + in_region, place)
    at_site = _place_by_name(site, decisions.sites)
    place = np.where(at_site >= 0, at_site, place)

    intercept, slope = np.array([each.line or (np.nan, np.nan) for each in options])[place].T
    corrected = expit(intercept + slope * (logit(risk) if log_odds is None else log_odds))
    is_unchanged = (intercept == 0) & (slope == 1)
    return pd.DataFrame(
        {
            "corrected_score": np.where(is_unchanged, risk, corrected),
            "site": site.to_numpy(),
            "basis": basis[place],
        }
    )


def tally(applied: pd.DataFrame) -> dict[str, dict[str, object]]:
    """For each basis, its `rows` and `sites`. Small counts are not withheld, so it is not saved."""
    return {
        str(basis): {"rows": len(sites), "sites": sorted(sites.fillna("(blank)").unique())}
        for basis, sites in applied.groupby("basis", sort=False)["site"]
    }


def _place_by_name(names: pd.Series, known: Mapping[str, Decision]) -> Array:
    """Each name's place among the known ones, however it is spelled, or -1."""
    codes, spellings = pd.factorize(names)
    place = {level_key(name): place for place, name in enumerate(known)}
    return np.array([*(place.get(level_key(str(name)), -1) for name in spellings), -1])[codes]
