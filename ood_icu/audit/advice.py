"""From each site's evidence to its flags, its use of the model, and what it should do next."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ood_icu.audit.outlook import PROBABLE, Outlook, as_auroc
from ood_icu.audit.typical import Typical
from ood_icu.audit.verdicts import (
    DROPS,
    MISCALIBRATIONS,
    Tests,
    Verdict,
    calibration,
    discrimination,
    first_that_holds,
)
from ood_icu.stats.intervals import Z, auroc_interval, model_variance, wald
from ood_icu.stats.stays import Array, ratio

#: Each of three intervals must fit this often, for all to fit about four times in five.
_EACH_FITS = 0.9
#: Scores that are all but constant would ask for any number of stays.
MOST_NEEDED = 10_000_000


class Use(StrEnum):
    """In the order of their rules."""

    no = "no"
    not_yet = "not_yet"
    unknown = "unknown"
    ranking_only = "ranking_only"
    as_is = "as_is"
    corrected = "corrected"


class Advice(StrEnum):
    """In order of urgency."""

    retrain = "retrain"
    check_inputs = "check_inputs"
    investigate = "investigate"
    recalibrate = "recalibrate"
    collect_more = "collect_more"
    holds = "holds"


class Circumstances(NamedTuple):
    """What is known of each site beside its `Evidence`."""

    #: Whether it lacks inputs that the model leans on.
    lacks_inputs: Array | bool = False
    #: Whether a question flagged it, or its scores are suspect.
    concerned: Array | bool = False
    #: Whether a question raised a flag over all the sites.
    shared_flag: bool = False
    #: The standard errors of the level and the slope of a trained model's own calibration.
    calibration_errors: tuple[Array | float, Array | float] = (0.0, 0.0)
    #: Its stays, where the evidence counts something else.
    stays: Array | None = None


def use_of(
    chance_ranks: Array,
    chance_calibrated: Array,
    to_look_into: Array | bool = False,
    flagged: Array | bool = False,
) -> Array:
    """`chance_calibrated` is NaN for scores that are not probabilities."""
    rules = {
        Use.no: chance_ranks <= 1 - PROBABLE,
        Use.not_yet: np.broadcast_to(to_look_into, len(chance_ranks)),
        Use.unknown: chance_ranks < PROBABLE,
        Use.ranking_only: np.isnan(chance_calibrated),
        Use.as_is: (chance_calibrated >= PROBABLE) & ~np.asarray(flagged),
    }
    return first_that_holds(rules, Use.corrected)


def advise(tests: Tests, found: dict[str, Array], known: Circumstances) -> dict[str, Array]:
    """The columns `use`, `advice` and `stays_needed`, from the flags and the chances."""
    verdict, miscalibrated = found["verdict"], np.isin(found["calibration"], MISCALIBRATIONS)
    flagged = miscalibrated | ~np.isin(verdict, (Verdict.no_evidence, Verdict.too_few_events))
    suspect = np.isin(verdict, (Verdict.narrow_scores, Verdict.reversed))
    suspect |= flagged & known.lacks_inputs
    use = use_of(
        found["chance_ranks"], found["chance_calibrated"], suspect | known.concerned, flagged
    )
    settled = np.isin(use, (Use.as_is, Use.ranking_only)) & within_tolerances(tests)
    rules = {
        Advice.check_inputs: suspect,
        Advice.investigate: use == Use.not_yet,
        Advice.retrain: (use == Use.no) | (verdict == Verdict.worse_discrimination),
        Advice.recalibrate: (use == Use.corrected) & miscalibrated,
        Advice.holds: settled & (not known.shared_flag),
    }
    advice = first_that_holds(rules, Advice.collect_more)
    needed = np.where(
        (advice == Advice.collect_more) & ~settled, stays_needed(tests, known.stays), np.nan
    )
    return {"use": use, "advice": advice, "stays_needed": needed}


def within_tolerances(tests: Tests) -> Array:
    """Whether the site's 95% intervals of AUROC, level and slope all lie within the tolerances.

    Scores that are not probabilities are held to AUROC alone, and a lone site's AUROC only to the
    minimum.
    """
    sites, typical, factor = tests.sites, tests.typical, tests.tolerance.odds
    own = auroc_interval(
        sites.auroc, sites.auroc_variance, sites.events, sites.non_events, sites.rank_effect
    )
    drop = tests.drop + typical.auroc_at_most - typical.auroc
    largest_drop = drop + np.sqrt((own.value - own.low) ** 2 + Z**2 * typical.auroc_variance)
    ranks_well = (largest_drop <= tests.tolerance.auroc) | np.isnan(typical.auroc)
    level_right = np.abs(sites.intercept) + Z * sites.intercept_error <= np.log(factor)
    margin = Z * sites.slope_error
    slope_right = (sites.slope - margin >= 1 / factor) & (sites.slope + margin <= factor)
    calibrated = (level_right & slope_right) | np.isnan(sites.expected_events)
    return (own.low > tests.tolerance.min_auroc) & (sites.enough == 1) & ranks_well & calibrated


def stays_needed(tests: Tests, stays: Array | None = None) -> Array:
    """The size in all at which a sound site like this one would get `holds` four times in five.

    A site that is near that size already has an estimate close to a tolerance, and needs double.
    """
    sites, typical, factor = tests.sites, tests.typical, tests.tolerance.odds
    events = np.clip(sites.events, 0.5, sites.stays - 0.5)
    counts = events / sites.rank_effect, (sites.stays - events) / sites.rank_effect
    auroc_variance = typical.auroc_noise * model_variance(typical.auroc.clip(0.01, 0.99), *counts)
    slope_error = np.where(np.isnan(sites.expected_events), np.nan, sites.slope_error)
    shortfalls = (
        ratio(np.sqrt(auroc_variance), tests.tolerance.auroc),
        ratio(sites.intercept_error, np.log(factor)),
        ratio(slope_error, 1 - 1 / factor),
    )
    growth = ((Z + ndtri(_EACH_FITS)) * np.fmax.reduce(shortfalls)) ** 2
    needed = np.minimum(
        (sites.stays if stays is None else stays) * np.maximum(growth, 2), MOST_NEEDED
    )
    step = 10 ** (np.floor(np.log10(needed)) - 1)  # two digits are all that it can claim
    return np.ceil(needed / step) * step


#: What each site is compared with, if the sites in a mask have no say in that.
TypicalWithout = Callable[[Array], Typical]


def judge(outlook: Outlook, typical_without: TypicalWithout, known: Circumstances) -> pd.DataFrame:
    """A row per site."""
    sites, own = outlook.sites, slice(len(outlook.sites))
    typical = typical_without(np.zeros(len(sites), bool))
    tests = Tests(sites, typical, outlook.tolerance, *known.calibration_errors)
    # Sites that are clearly worse are not typical. Left in, they would hide the less clear ones.
    worse = np.isin(discrimination(tests)["verdict"], DROPS)
    if 0 < worse.sum() < np.isfinite(tests.drop).sum() / 2:
        tests = replace(tests, typical=(typical := typical_without(worse)))
    found = discrimination(tests, known.lacks_inputs) | calibration(tests)
    unfit = outlook.unfit[own] & (found["verdict"] != Verdict.missing_inputs)
    worst = {Verdict.reversed: outlook.reversed[own], Verdict.poor_discrimination: unfit}
    are_risks = ~np.isnan(sites.expected_events)
    found |= {
        "verdict": first_that_holds(worst, found["verdict"]),
        "chance_ranks": outlook.chance_ranks[own],
        "chance_calibrated": np.where(are_risks, outlook.chance_calibrated[own], np.nan),
    }
    slope = np.where(are_risks, sites.slope, np.nan)
    table = pd.DataFrame(
        found
        | advise(tests, found, known)
        | wald(sites.intercept, sites.intercept_error).columns("intercept")
        | wald(slope, sites.slope_error).columns("calibration_slope")
        | {
            "typical_auroc": typical.auroc,
            "shrunken": np.where(np.isnan(sites.auroc), np.nan, as_auroc(outlook.angle.mean[own])),
            "expected": tests.expected,
            "expected_p": tests.separation_p,
            "detectable_drop": tests.detectable_drop,
        }
    )
    table["calibration"] = table["calibration"].where(are_risks)
    return table
