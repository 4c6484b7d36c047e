"""From each site's evidence to its flags, and to what it should do given how much it can show."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ood_icu.audit.typical import Typical
from ood_icu.audit.verdicts import (
    DROPS,
    MISCALIBRATIONS,
    Tests,
    Verdict,
    calibration,
    discrimination,
)
from ood_icu.config import Tolerance
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Z, auroc_interval, model_variance, wald
from ood_icu.stats.stays import Array, ratio

#: Each of three intervals must fit this often, for all to fit about four times in five.
_EACH_FITS = 0.9
#: Scores that are all but constant would ask for any number of stays.
MOST_NEEDED = 10_000_000


class Advice(StrEnum):
    """In order of urgency."""

    retrain = "retrain"
    check_inputs = "check_inputs"
    recalibrate = "recalibrate"
    collect_more = "collect_more"
    holds = "holds"


def advise(tests: Tests, verdict: Array, calibration: Array) -> dict[str, Array]:
    """The columns `advice` and `stays_needed`."""
    rules = {
        Advice.check_inputs: np.isin(verdict, (Verdict.missing_inputs, Verdict.narrow_scores)),
        Advice.retrain: verdict == Verdict.worse_discrimination,
        Advice.recalibrate: np.isin(calibration, MISCALIBRATIONS),
        Advice.holds: within_tolerances(tests),
    }
    advice = np.select(list(rules.values()), [a.value for a in rules], Advice.collect_more.value)
    needed = np.where(advice == Advice.collect_more, stays_needed(tests), np.nan)
    return {"advice": advice, "stays_needed": needed}


def within_tolerances(tests: Tests) -> Array:
    """Whether the site's 95% intervals of AUROC, level and slope all lie within the tolerances.

    Scores that are not probabilities are held to AUROC alone, and a lone site to the other two.
    """
    sites, typical, factor = tests.sites, tests.typical, tests.odds_tolerance
    own = auroc_interval(
        sites.auroc, sites.auroc_variance, sites.events, sites.non_events, sites.rank_effect
    )
    drop = tests.drop + typical.auroc_at_most - typical.auroc
    largest_drop = drop + np.sqrt((own.value - own.low) ** 2 + Z**2 * typical.auroc_variance)
    ranks_well = largest_drop <= tests.auroc_tolerance
    level_right = np.abs(sites.intercept) + Z * sites.intercept_error <= np.log(factor)
    margin = Z * sites.slope_error
    slope_right = (sites.slope - margin >= 1 / factor) & (sites.slope + margin <= factor)
    calibrated = level_right & slope_right
    lone, unscaled = np.isnan(typical.auroc), np.isnan(sites.expected_events)
    return (own.low > 0.5) & np.select(
        [unscaled, lone], [ranks_well, calibrated], ranks_well & calibrated
    )


def stays_needed(tests: Tests) -> Array:
    """The size in all at which a sound site like this one would get `holds` four times in five.

    A site that is near that size already has an estimate close to a tolerance, and needs double.
    """
    sites, typical, factor = tests.sites, tests.typical, tests.odds_tolerance
    events = np.clip(sites.events, 0.5, sites.stays - 0.5)
    counts = events / sites.rank_effect, (sites.stays - events) / sites.rank_effect
    auroc_variance = typical.auroc_noise * model_variance(typical.auroc.clip(0.01, 0.99), *counts)
    slope_error = np.where(np.isnan(sites.expected_events), np.nan, sites.slope_error)
    shortfalls = (
        ratio(np.sqrt(auroc_variance), tests.auroc_tolerance),
        ratio(sites.intercept_error, np.log(factor)),
        ratio(slope_error, 1 - 1 / factor),
    )
    growth = ((Z + ndtri(_EACH_FITS)) * np.fmax.reduce(shortfalls)) ** 2
    needed = np.minimum(sites.stays * np.maximum(growth, 2), MOST_NEEDED)
    step = 10 ** (np.floor(np.log10(needed)) - 1)  # two digits are all that it can claim
    return np.ceil(needed / step) * step


#: What each site is compared with, if the sites in a mask have no say in that.
TypicalWithout = Callable[[Array], Typical]


def judge(
    sites: Evidence,
    typical_without: TypicalWithout,
    tolerance: Tolerance,
    lacks_inputs: Array | bool = False,
    calibration_errors: tuple[Array | float, Array | float] = (0.0, 0.0),
) -> pd.DataFrame:
    """A row per site. `calibration_errors` are those of a trained model's level and slope."""
    typical = typical_without(np.zeros(len(sites), bool))
    tests = Tests(sites, typical, tolerance.auroc, tolerance.odds, *calibration_errors)
    # Sites that are clearly worse are not typical. Left in, they would hide the less clear ones.
    worse = np.isin(discrimination(tests)["verdict"], DROPS)
    if 0 < worse.sum() < np.isfinite(tests.drop).sum() / 2:
        tests = replace(tests, typical=(typical := typical_without(worse)))
    columns = discrimination(tests, lacks_inputs) | calibration(tests)
    columns |= advise(tests, columns["verdict"], columns["calibration"])
    are_risks = ~np.isnan(sites.expected_events)
    slope = np.where(are_risks, sites.slope, np.nan)
    table = pd.DataFrame(
        columns
        | wald(sites.intercept, sites.intercept_error).columns("intercept")
        | wald(slope, sites.slope_error).columns("calibration_slope")
        | {
            "typical_auroc": typical.auroc,
            "expected": tests.expected,
            "expected_p": tests.separation_p,
            "detectable_drop": tests.detectable_drop,
        }
    )
    table["calibration"] = table["calibration"].where(are_risks)
    return table
