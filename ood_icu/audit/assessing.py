"""From each site's evidence to its flags, its chances and its decision."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ood_icu.audit.decision import Assessment, Decision, Use, decide, scored_as_new
from ood_icu.audit.posteriors import IMPROBABLE, PROBABLE, SitePosteriors, as_arcsine, as_auroc
from ood_icu.audit.typical import Typical
from ood_icu.audit.verdicts import (
    DROPS,
    MISCALIBRATIONS,
    UNFIT,
    Tests,
    Verdict,
    calibration,
    discrimination,
    first_that_holds,
)
from ood_icu.stats.intervals import Z, auroc_interval, model_variance, wald
from ood_icu.stats.stays import Array, ratio

#: Scores run the wrong way if AUROC is probably under this. Noise lies on either side of 0.5.
REVERSED = 0.45
CHANCES = ["chance_ranks", "chance_calibrated", "chance_correction_helps"]

#: Each of three intervals must fit this often, for all to fit about four times in five.
_EACH_FITS = 0.9
#: Scores that are all but constant would ask for any number of stays.
MOST_NEEDED = 10_000_000

#: What each site is compared with, if the sites in a mask have no say in that.
TypicalWithout = Callable[[Array], Typical]


class Circumstances(NamedTuple):
    """What is known beside the sites' `Evidence`."""

    #: Whether the scores are risks.
    probabilities: bool = True
    #: Whether each site lacks inputs that the model leans on.
    lacks_inputs: Array | bool = False
    #: Each site's concerns, then those of a new site in each region, and in none.
    concerns: Sequence[tuple[str, ...]] = ()
    #: Whether each site's calibration curve is clearly bent.
    is_bent: Array | bool = False
    #: Whether a question raised a flag over all the sites.
    has_shared_flag: bool = False
    #: The standard errors of the level and the slope of a trained model's own calibration.
    calibration_errors: tuple[Array | float, Array | float] = (0.0, 0.0)
    #: Each site's stays, where the evidence counts something else.
    stays: Array | None = None


@dataclass(frozen=True)
class Judgement:
    """The result of `judge`. A place is a site, or a new site in a region or in none."""

    #: A row for each site, with its flags and the figures behind them.
    table: pd.DataFrame
    #: These two have an item for each place, with the sites first.
    chances: pd.DataFrame
    decisions: list[Decision]


def judge(
    posteriors: SitePosteriors,
    known: Circumstances,
    typical_without: TypicalWithout | None = None,
) -> Judgement:
    """Flag the sites and decide for them. By default each is compared with all the others."""
    sites, count = posteriors.sites, len(posteriors.sites)
    tests = _tests(posteriors, known, typical_without)
    flags = discrimination(tests, known.lacks_inputs) | calibration(tests)
    is_flagged = np.isin(flags["verdict"], DROPS)
    chance_so_low = np.fmin(flags["p_value"], posteriors.arcsine_auroc.lower_tail[:count])
    auroc = posteriors.arcsine_auroc_given(is_flagged | (chance_so_low < IMPROBABLE))
    chances = pd.DataFrame(np.nan, range(posteriors.places), CHANCES)
    chances["chance_ranks"] = 1 - auroc.below(as_arcsine(posteriors.tolerance.min_auroc))
    if known.probabilities:
        chances["chance_calibrated"] = posteriors.chance_calibrated
        chances["chance_correction_helps"] = posteriors.chance_correction_helps
    chance_ranks = chances["chance_ranks"].to_numpy()[:count]
    flags["verdict"] = _with_unfit_flags(flags["verdict"], chance_ranks, posteriors)

    slope = sites.slope if known.probabilities else np.full(count, np.nan)
    table = pd.DataFrame(
        flags
        | wald(sites.intercept, sites.intercept_error).columns("intercept")
        | wald(slope, sites.slope_error).columns("calibration_slope")
        | {
            "typical_auroc": tests.typical.auroc,
            "shrunken": np.where(np.isnan(sites.auroc), np.nan, as_auroc(auroc.mean[:count])),
            "expected": tests.expected,
            "expected_p": tests.separation_p,
            "detectable_drop": tests.detectable_drop,
        }
    )
    if not known.probabilities:
        table["calibration"] = pd.Series(dtype="str")

    decisions = []
    for place, assessment in enumerate(_assessments(table, chances, tests, known)):
        decision = decide(assessment)
        decisions.append(
            replace(
                decision,
                correction=posteriors.correction(place) if decision.use == Use.corrected else None,
                own_auroc=bool(auroc.own_share[place] >= 0.5),
                own_level=known.probabilities and bool(posteriors.level.own_share[place] >= 0.5),
            )
        )
    return Judgement(table.join(chances), chances, _unknown_as_new(decisions, posteriors))


def _with_unfit_flags(verdict: Array, chance_ranks: Array, posteriors: SitePosteriors) -> Array:
    """The verdicts, with a flag wherever AUROC is probably under the minimum."""
    # One site in a hundred is improbably low by luck, which may deny it the model but is no flag.
    auroc = posteriors.arcsine_auroc_given(np.isin(verdict, DROPS))[: len(verdict)]
    minimum = as_arcsine(posteriors.tolerance.min_auroc)
    is_unfit = (chance_ranks <= 1 - PROBABLE) & (auroc.below(minimum) >= PROBABLE)
    rules = {
        Verdict.reversed: is_unfit & (auroc.below(as_arcsine(REVERSED)) >= PROBABLE),
        Verdict.poor_discrimination: is_unfit & (verdict != Verdict.missing_inputs),
    }
    return first_that_holds(rules, verdict)


def _tests(
    posteriors: SitePosteriors, known: Circumstances, typical_without: TypicalWithout | None
) -> Tests:
    """Each site's tests against the typical site."""
    sites = posteriors.sites

    def among_themselves(left_out: Array) -> Typical:
        return Typical.of(sites, sites.without(left_out), same_sites=True)

    typical_without = typical_without or among_themselves
    typical = typical_without(np.zeros(len(sites), bool))
    tests = Tests(sites, typical, posteriors.tolerance, *known.calibration_errors)
    # Sites that are clearly worse are not typical. Left in, they would hide the less clear ones.
    worse = np.isin(discrimination(tests)["verdict"], DROPS)
    if 0 < worse.sum() < np.isfinite(tests.drop).sum() / 2:
        return replace(tests, typical=typical_without(worse))
    return tests


def _assessments(
    table: pd.DataFrame, chances: pd.DataFrame, tests: Tests, known: Circumstances
) -> list[Assessment]:
    """What the rules of `decide` need to know about each place."""
    count = len(table)
    flags = {*UNFIT, *DROPS, *MISCALIBRATIONS}
    verdicts = table[["verdict", "calibration"]].to_numpy().tolist()
    lacks_inputs = np.broadcast_to(known.lacks_inputs, count)
    is_bent = np.broadcast_to(known.is_bent, count)
    is_proven = within_tolerances(tests)
    needed = stays_needed(tests, known.stays)
    assessments = []
    for place, (ranks, calibrated, helps) in enumerate(chances.to_numpy().tolist()):
        assessment = Assessment(
            chance_ranks=ranks,
            chance_calibrated=calibrated if known.probabilities else None,
            chance_correction_helps=helps if known.probabilities else None,
            concerns=known.concerns[place] if known.concerns else (),
            has_shared_flag=known.has_shared_flag,
        )
        if place < count:
            assessment = replace(
                assessment,
                flags=tuple(Verdict(each) for each in verdicts[place] if each in flags),
                lacks_inputs=bool(lacks_inputs[place]),
                is_bent=bool(is_bent[place]),
                is_proven=bool(is_proven[place]),
                stays_needed=None if np.isnan(needed[place]) else int(needed[place]),
            )
        assessments.append(assessment)
    return assessments


def _unknown_as_new(decisions: list[Decision], posteriors: SitePosteriors) -> list[Decision]:
    """The decisions, in which each `unknown` site is scored as a new site in its region is."""
    count, regions = len(posteriors.sites), len(posteriors.regions)
    region = np.full(count, regions) if posteriors.region is None else posteriors.region[:count]
    new_sites = [decisions[count + min(code, regions)] for code in region]
    return [*map(scored_as_new, decisions[:count], new_sites), *decisions[count:]]


def within_tolerances(tests: Tests) -> Array:
    """Whether the site's 95% intervals of AUROC, level and slope all lie within the tolerances.

    Scores that are not probabilities are held to AUROC alone, and a lone site's AUROC only to the
    minimum.
    """
    sites, typical, odds = tests.sites, tests.typical, tests.tolerance.odds
    auroc = auroc_interval(
        sites.auroc, sites.auroc_variance, sites.events, sites.non_events, sites.rank_effect
    )
    drop = tests.drop + typical.auroc_at_most - typical.auroc
    largest_drop = drop + np.sqrt((auroc.value - auroc.low) ** 2 + Z**2 * typical.auroc_variance)
    ranks_well = (largest_drop <= tests.tolerance.auroc) | np.isnan(typical.auroc)
    level_right = np.abs(sites.intercept) + Z * sites.intercept_error <= np.log(odds)
    margin = Z * sites.slope_error
    slope_right = (sites.slope - margin >= 1 / odds) & (sites.slope + margin <= odds)
    calibrated = (level_right & slope_right) | np.isnan(sites.expected_events)
    return (auroc.low > tests.tolerance.min_auroc) & (sites.enough == 1) & ranks_well & calibrated


def stays_needed(tests: Tests, stays: Array | None) -> Array:
    """The sample size at which a sound site like this one would get `holds` four times in five.

    A site that is near that size already has an estimate close to a tolerance, and needs double.
    """
    sites, typical, odds = tests.sites, tests.typical, tests.tolerance.odds
    events = np.clip(sites.events, 0.5, sites.stays - 0.5)
    counts = events / sites.rank_effect, (sites.stays - events) / sites.rank_effect
    auroc_variance = typical.auroc_noise * model_variance(typical.auroc.clip(0.01, 0.99), *counts)
    slope_error = np.where(np.isnan(sites.expected_events), np.nan, sites.slope_error)
    shortfalls = (
        ratio(np.sqrt(auroc_variance), tests.tolerance.auroc),
        ratio(sites.intercept_error, np.log(odds)),
        ratio(slope_error, 1 - 1 / odds),
    )
    growth = ((Z + ndtri(_EACH_FITS)) * np.fmax.reduce(shortfalls)) ** 2
    stays = sites.stays if stays is None else stays
    needed = np.minimum(stays * np.maximum(growth, 2), MOST_NEEDED)
    step = 10 ** (np.floor(np.log10(needed)) - 1)  # two digits are all that it can claim
    return np.ceil(needed / step) * step
