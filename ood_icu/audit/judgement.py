"""From each site's evidence to its flags, its chances and its decision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc, expit, ndtri

from ood_icu.audit.analysis import Analysis
from ood_icu.audit.decision import (
    Assessment,
    Decision,
    Decisions,
    Use,
    decide,
    scored_as_new,
    without_outcomes,
)
from ood_icu.audit.posteriors import (
    IMPROBABLE,
    PROBABLE,
    SitePosteriors,
    as_arcsine,
    as_auroc,
    improbable_outcomes,
)
from ood_icu.audit.sites import SiteSummaries, SiteSummary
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
from ood_icu.config import Tolerance
from ood_icu.stats.hypothesis_tests import q_values
from ood_icu.stats.intervals import Z, auroc_interval, model_variance, wald
from ood_icu.stats.regression import log_odds_of
from ood_icu.stats.stays import Array, ratio
from ood_icu.store.contents import Section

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
        chance_off = _chance_any_miscalibrated(flags["calibration"], posteriors)
        chances["chance_correction_helps"] = chance_off * posteriors.chance_correction_helps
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
                auroc_rests_on_own_stays=bool(auroc.own_share[place] >= 0.5),
                level_rests_on_own_stays=known.probabilities
                and bool(posteriors.level.own_share[place] >= 0.5),
            )
        )
    return Judgement(table.join(chances), chances, _unknown_as_new(decisions, posteriors))


def _chance_any_miscalibrated(calibration_flags: Array, posteriors: SitePosteriors) -> float:
    """The chance that the risks are off anywhere, which a flag settles.

    A site whose outcomes look miscoded says nothing about the model, so its flag does not count.
    """
    is_credible = ~improbable_outcomes(posteriors.sites, posteriors.tolerance)
    if (np.isin(calibration_flags, MISCALIBRATIONS) & is_credible).any():
        return 1.0
    return posteriors.chance_any_miscalibrated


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


class Concerns(NamedTuple):
    """Reasons to investigate a site before it uses the model, each by its name."""

    #: For each place of the posteriors.
    of_places: list[tuple[str, ...]]
    #: For every site by its name, even one with no outcomes.
    of_sites: dict[str, tuple[str, ...]]
    #: The questions that raised a flag over all sites.
    shared: list[str]


@dataclass(frozen=True)
class Decided:
    """The decisions, with what they rest on."""

    decisions: Decisions
    posteriors: SitePosteriors
    judgement: Judgement
    concerns: Concerns
    bent_curves: dict[str, dict[str, float]]


def decide_sites(
    summaries: SiteSummaries,
    tolerance: Tolerance,
    answers: Mapping[Analysis, Section] | None = None,
    typical_without: TypicalWithout | None = None,
    known: Circumstances | None = None,
) -> Decided:
    """Decide for every site, and for a new one. `known` has what the summaries cannot say."""
    answers = answers or {}
    names = [site.name for site in summaries.shown]
    regions = [site.region for site in summaries.shown]
    posteriors = SitePosteriors.of(summaries.evidence, tolerance, regions)
    concerns = find_concerns(summaries, posteriors, answers)
    bent = bent_curves(summaries, tolerance)
    known = (known or Circumstances())._replace(
        probabilities=summaries.probabilities,
        concerns=concerns.of_places,
        is_bent=np.isin(names, list(bent)),
        has_shared_flag=bool(concerns.shared),
        stays=summaries.counts["stays"].to_numpy(),
    )
    judgement = judge(posteriors, known, typical_without)

    def with_threshold(decision: Decision, site: SiteSummary) -> Decision:
        thresholds = (question.threshold_at(site, summaries) for question in answers)
        return replace(decision, threshold=next((t for t in thresholds if t is not None), None))

    *in_regions, common = (
        with_threshold(decision, SiteSummary("a new site"))
        for decision in judgement.decisions[len(names) :]
    )
    for_new_sites = Decisions({}, dict(zip(posteriors.regions, in_regions, strict=True)), common)
    judged = dict(zip(names, judgement.decisions, strict=False))
    sites = {}
    for site in summaries.sites:
        decision = judged.get(site.name) or for_new_sites.of_new_site(site.region)
        if site.is_unlabelled:
            decision = scored_as_new(without_outcomes(concerns.of_sites[site.name]), decision)
        sites[site.name] = with_threshold(decision, site)
    return Decided(replace(for_new_sites, sites=sites), posteriors, judgement, concerns, bent)


def with_decisions(
    summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], decisions: Decisions
) -> Section:
    """A ranking's summary and tables, with all that comes from the decisions written anew."""
    tables = dict(tables)
    ranking = tables["ranking"]
    rows = [decisions.sites[name] for name in ranking["environment"]]
    needed = pd.array([row.stays_needed for row in rows], "Int64")
    tables["ranking"] = ranking.assign(
        use=pd.array([row.use.value for row in rows], "str"),
        advice=pd.array([row.advice.value for row in rows], "str"),
        stays_needed=needed if needed.isna().any() else needed.astype(int),
        corrected_threshold=np.array([row.corrected_threshold for row in rows], float),
    )
    if summary["probabilities"]:
        lines = recalibration_table(decisions.sites)
        tables["recalibration"] = ranking[["environment"]].merge(lines)
    if "alarms" in tables:
        tables["alarms"] = _with_corrected_thresholds(tables["alarms"], decisions)
    sites = {column: names_by(tables["ranking"], column) for column in ("use", "advice")}
    return Section({"ranking": {**summary, **sites}, "decisions": decisions}, tables)


def recalibration_table(decisions: Mapping[str, Decision]) -> pd.DataFrame:
    """recalibration.csv: the line that `correct` applies at each site, and the site's use."""
    rows = [(name, *(each.line or (None, None)), each.use) for name, each in decisions.items()]
    dtypes = {"environment": "str", "intercept": float, "slope": float, "use": "str"}
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)


def names_by(table: pd.DataFrame, column: str) -> dict[str, list[str]]:
    """The sites that have each value of a column."""
    return {str(value): list(rows["environment"]) for value, rows in table.groupby(column)}


def _with_corrected_thresholds(alarms: pd.DataFrame, decisions: Decisions) -> pd.DataFrame:
    """The alarms with a `corrected_threshold`, which a row over all sites cannot have."""
    corrected = [
        None if overall else replace(decisions.sites[site], threshold=issued).corrected_threshold
        for site, issued, overall in alarms[["environment", "threshold", "overall"]].to_numpy()
    ]
    return alarms.assign(corrected_threshold=np.array(corrected, float))


def find_concerns(
    summaries: SiteSummaries, posteriors: SitePosteriors, answers: Mapping[Analysis, Section]
) -> Concerns:
    """Each site's concerns: first from its own figures, and then from the questions' flags."""
    names = [site.name for site in summaries.shown]
    outcomes = improbable_outcomes(posteriors.sites, posteriors.tolerance)
    suspicions = {
        "classes": np.full(posteriors.places, bool(summaries.settings.get("classes"))),
        "leak": posteriors.leaky,
        "outcomes": np.pad(outcomes, (0, posteriors.places - len(names))),
    }
    of_places = [
        tuple(concern for concern, places in suspicions.items() if places[place])
        for place in range(posteriors.places)
    ]
    of_sites: dict[str, tuple[str, ...]] = {site.name: () for site in summaries.sites}
    of_sites.update(zip(names, of_places, strict=False))
    shared = []
    for question, answer in answers.items():
        flagged = set(question.flagged(answer, summaries, posteriors))
        if None in flagged and len(names) == 1:  # all the sites are this one
            flagged.add(names[0])
        elif None in flagged:
            shared.append(question.name)
        for name in flagged & of_sites.keys():
            of_sites[str(name)] += (question.name,)
    of_places[: len(names)] = [of_sites[name] for name in names]
    return Concerns(of_places, of_sites, shared)


def bent_curves(summaries: SiteSummaries, tolerance: Tolerance) -> dict[str, dict[str, float]]:
    """The sites whose calibration curve is clearly bent, each with its worst bin of scores.

    That bin's events are beyond the tolerance both from its scores and from the site's own line.
    """
    bins = pd.DataFrame(
        {"site": site.name, "effect": site.figures["outcome_effect"], "place": place} | point
        for place, site in enumerate(summaries.shown)
        if np.isfinite(site.evidence["slope"])
        for point in site.bins
    )
    if bins.empty:
        return {}
    predicted = log_odds_of(bins["predicted"])
    lines = summaries.evidence[bins["place"].to_numpy()]
    on_line = lines.line_height + lines.slope * (predicted - lines.line_centre)
    lowest, highest = np.minimum(predicted, on_line), np.maximum(predicted, on_line)
    # An exact binomial test of each bin, with Bonferroni's correction for its site's bins.
    events = bins["events"] / bins["effect"]
    non_events = (bins["stays"] - bins["events"]).clip(lower=0) / bins["effect"]
    too_many = betainc(events.clip(lower=1e-9), non_events + 1, expit(highest))
    too_few = betainc(non_events.clip(lower=1e-9), events + 1, expit(-lowest))
    p_value = 2 * np.minimum(too_many, too_few) * bins.groupby("site")["stays"].transform("size")
    margin = np.log(tolerance.odds)
    is_near = bins["observed"].between(expit(lowest - margin), expit(highest + margin))
    bins["p_value"] = p_value.mask(is_near, 1)
    worst = bins.loc[bins.groupby("site")["p_value"].idxmin()].set_index("site")
    bent = worst[q_values(worst["p_value"].to_numpy()) <= IMPROBABLE]
    return bent[["predicted", "observed"]].to_dict("index")
