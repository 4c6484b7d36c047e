"""The one decision that each site is given, the rules that make it, and the scores it leaves.

The tables, the page, the terminal, `correct` and `predict` all read a `Decision`, and decide
nothing themselves.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import TypeAdapter
from scipy.special import expit, logit

from ood_icu.audit.corrections import Correction
from ood_icu.audit.posteriors import PROBABLE
from ood_icu.audit.verdicts import MISCALIBRATIONS, Verdict
from ood_icu.data.reading.names import level_key
from ood_icu.stats.stays import Array

#: Two reasons that are neither a flag nor a concern: a flagged site lacks inputs that the model
#: leans on, or a band of its scores is off in a way that no correction mends.
LACKS_INPUTS, BENT_CURVE = "lacks_inputs", "bent_curve"


class Use(StrEnum):
    """Whether and how a site may use the model, in the order of the rules in `_use`."""

    no = "no"
    not_yet = "not_yet"
    unknown = "unknown"
    ranking_only = "ranking_only"
    as_is = "as_is"
    corrected = "corrected"
    provisional = "provisional"


class Advice(StrEnum):
    """The kinds of next step, in order of urgency."""

    retrain = "retrain"
    check_inputs = "check_inputs"
    investigate = "investigate"
    recalibrate = "recalibrate"
    collect_more = "collect_more"
    holds = "holds"


class Step(StrEnum):
    """What a site should do next."""

    replace_model = "replace_model"
    retrain = "retrain"
    correct_then_retrain = "correct_then_retrain"
    find_cause = "find_cause"
    check_coding = "check_coding"
    restore_inputs = "restore_inputs"
    check_stuck_input = "check_stuck_input"
    investigate = "investigate"
    apply_correction = "apply_correction"
    collect_stays = "collect_stays"
    collect_outcomes = "collect_outcomes"
    audit_again = "audit_again"
    heed_shared_flags = "heed_shared_flags"
    audit_on_change = "audit_on_change"


_STEPS = {
    Advice.retrain: (Step.replace_model, Step.retrain, Step.correct_then_retrain, Step.find_cause),
    Advice.check_inputs: (Step.check_coding, Step.restore_inputs, Step.check_stuck_input),
    Advice.investigate: (Step.investigate,),
    Advice.recalibrate: (Step.apply_correction,),
    Advice.collect_more: (
        Step.collect_stays,
        Step.collect_outcomes,
        Step.audit_again,
        Step.heed_shared_flags,
    ),
    Advice.holds: (Step.audit_on_change,),
}
_ADVICE = {step: advice for advice, steps in _STEPS.items() for step in steps}


@dataclass(frozen=True)
class Decision:
    """All that one site is told."""

    use: Use
    next_step: Step
    #: Its concerns, then its flags, then `LACKS_INPUTS` and `BENT_CURVE`.
    reasons: tuple[str, ...] = ()
    #: What `correct` applies. An `unknown` site has the one that a new site there would get.
    correction: Correction | None = None
    #: The score, as it is issued, from which the site alerts.
    threshold: float | None = None
    #: The size at which a further audit would probably settle it.
    stays_needed: int | None = None
    #: Whether most of the posterior's precision comes from the site's stays, and not from others'.
    auroc_rests_on_own_stays: bool = False
    level_rests_on_own_stays: bool = False
    #: Whether `correct` writes a score for it.
    is_scored: bool = True

    @property
    def advice(self) -> Advice:
        return _ADVICE[self.next_step]

    @property
    def line(self) -> tuple[float, float] | None:
        """The intercept and slope that `correct` applies, or None if it leaves a blank."""
        if not self.is_scored:
            return None
        return (self.correction.intercept, self.correction.slope) if self.correction else (0.0, 1.0)

    @property
    def corrected_threshold(self) -> float | None:
        if self.correction is None or self.threshold is None:
            return None
        return self.correction.threshold(self.threshold)


@dataclass(frozen=True)
class Decisions:
    """The entry `decisions` of run.json."""

    sites: Mapping[str, Decision]
    #: For a new site: in each region, and in none of them.
    regions: Mapping[str, Decision]
    common: Decision

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """The stored decisions. Raises ValueError if they are damaged."""
        return TypeAdapter(cls).validate_python(stored)

    def of_new_site(self, region: str | None) -> Decision:
        return self.regions.get(region or "", self.common)


@dataclass(frozen=True)
class Assessment:
    """What is known of one site. A new site has only its chances."""

    chance_ranks: float
    #: Both are None for scores that are not risks.
    chance_calibrated: float | None
    chance_correction_helps: float | None
    concerns: tuple[str, ...] = ()
    #: Its `verdict` and its `calibration`, where they are flags.
    flags: tuple[Verdict, ...] = ()
    lacks_inputs: bool = False
    is_bent: bool = False
    #: Whether its own intervals lie within the tolerances.
    is_proven: bool = False
    #: Whether a question raised a flag over all sites.
    has_shared_flag: bool = False
    stays_needed: int | None = None

    @property
    def reasons(self) -> tuple[str, ...]:
        reasons = [*self.concerns, *map(str, self.flags)]
        if self.flags and self.lacks_inputs:
            reasons.append(LACKS_INPUTS)
        if self.is_bent and not self.flags:  # a wrong line can look like a bend
            reasons.append(BENT_CURVE)
        return tuple(reasons)


def decide(site: Assessment) -> Decision:
    """A site's use and next step. The caller adds its correction and its threshold."""
    use = _use(site)
    step = _next_step(site, use)
    is_unsettled = step in (Step.collect_stays, Step.audit_again)
    return Decision(
        use,
        step,
        site.reasons,
        stays_needed=site.stays_needed if is_unsettled else None,
        is_scored=use not in (Use.no, Use.not_yet),
    )


def _use(site: Assessment) -> Use:
    if site.chance_ranks <= 1 - PROBABLE:
        return Use.no
    if site.concerns or LACKS_INPUTS in site.reasons:
        return Use.not_yet
    if site.chance_ranks < PROBABLE:
        return Use.unknown
    if site.chance_calibrated is None or site.chance_correction_helps is None:
        return Use.ranking_only
    if site.chance_calibrated >= PROBABLE and not site.reasons:
        return Use.as_is
    if site.chance_correction_helps >= PROBABLE or set(site.flags) & set(MISCALIBRATIONS):
        return Use.corrected
    return Use.provisional


def _next_step(site: Assessment, use: Use) -> Step:
    reasons = site.reasons
    needs_retraining = Verdict.worse_discrimination in reasons or BENT_CURVE in reasons
    if Verdict.reversed in reasons:
        return Step.check_coding
    if LACKS_INPUTS in reasons:
        return Step.restore_inputs
    if use == Use.not_yet:
        return Step.investigate
    if use == Use.corrected:
        return Step.correct_then_retrain if needs_retraining else Step.apply_correction
    if Verdict.narrow_scores in reasons:
        return Step.check_stuck_input
    if use == Use.no:
        return Step.replace_model
    if needs_retraining:
        return Step.retrain
    if use == Use.unknown:
        return Step.collect_stays
    if use == Use.provisional or not site.is_proven:
        return Step.audit_again
    return Step.heed_shared_flags if site.has_shared_flag else Step.audit_on_change


def without_outcomes(concerns: tuple[str, ...]) -> Decision:
    """The decision for a site that has only scores. They can raise a concern, and no more."""
    if concerns:
        return Decision(Use.not_yet, Step.investigate, concerns, is_scored=False)
    return Decision(Use.unknown, Step.collect_outcomes)


def scored_as_new(decision: Decision, new_site: Decision) -> Decision:
    """The decision, in which an `unknown` site is scored as a new site there would be."""
    if decision.use != Use.unknown:
        return decision
    return replace(decision, correction=new_site.correction, is_scored=new_site.is_scored)


@dataclass(frozen=True)
class RemedyResults:
    """What a study showed by trying the remedies on one site's own stays."""

    correction_helps: bool = False
    correction_hurts: bool = False
    retraining_helps: bool = False
    #: Whether retraining did harm, or clearly won back under half of the site's drop in AUROC.
    retraining_fails: bool = False

    @classmethod
    def by_site(cls, remedies: pd.DataFrame | None, ranking: pd.DataFrame) -> dict[str, Self]:
        """Each site's results, from remedies.csv and the drops in ranking.csv."""
        sites = ranking.set_index("environment")
        drop = sites["typical_auroc"] - sites["auroc"]
        results: dict[str, Self] = {}
        for row in [] if remedies is None else remedies.to_dict("records"):
            name = row["environment"]
            helps, hurts = row["helps"] is True, row["hurts"] is True
            before = results.get(name, cls())
            if row["remedy"] == "retrain":
                fails = not helps and (hurts or bool(row["delta_auroc_high"] < drop[name] / 2))
                results[name] = replace(before, retraining_helps=helps, retraining_fails=fails)
            else:
                results[name] = replace(before, correction_helps=helps, correction_hurts=hurts)
        return results


def after_remedies(decision: Decision, tried: RemedyResults) -> Decision:
    """The decision, revised by what the remedies did."""
    if tried.correction_hurts:
        decision = replace(decision, correction=None)
        if decision.use == Use.corrected:
            step = Step.retrain if decision.reasons else Step.audit_again
            decision = replace(decision, use=Use.provisional, next_step=step)
    is_corrected = decision.use == Use.corrected
    if decision.advice == Advice.retrain and tried.retraining_fails:
        return replace(decision, next_step=Step.find_cause)
    may_retrain = decision.advice in (Advice.recalibrate, Advice.collect_more)
    only_retraining_helps = tried.retraining_helps and not tried.correction_helps
    if may_retrain and only_retraining_helps and decision.use != Use.as_is:
        step = Step.correct_then_retrain if is_corrected else Step.retrain
        return replace(decision, next_step=step, stays_needed=None)
    return decision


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
