"""What stops a site from using the model until it is looked into, and what no line can mend."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betainc, expit

from ood_icu.audit.posteriors import IMPROBABLE, SitePosteriors, improbable_outcomes
from ood_icu.audit.sites import SiteSummaries
from ood_icu.config import Tolerance
from ood_icu.questions.question import Question
from ood_icu.results.folder import Section
from ood_icu.stats.regression import log_odds_of
from ood_icu.stats.testing import q_values


class Concerns(NamedTuple):
    #: For each place of the posteriors.
    of_places: list[tuple[str, ...]]
    #: For every site by its name, those with no outcomes included.
    of_sites: dict[str, tuple[str, ...]]
    #: The questions that raised a flag over all sites.
    shared: list[str]


def find_concerns(
    summaries: SiteSummaries, posteriors: SitePosteriors, answers: Mapping[Question, Section]
) -> Concerns:
    """Each site's concerns: those that its own figures raise, and then the questions' flags."""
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
    of_sites = dict.fromkeys((site.name for site in summaries.sites), ()) | dict(
        zip(names, of_places, strict=False)
    )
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
        {"site": site.name, "effect": site.figures["outcome_effect"]} | site.evidence | point
        for site in summaries.shown
        if np.isfinite(site.evidence["slope"])
        for point in site.bins
    )
    if bins.empty:
        return {}
    predicted, margin = log_odds_of(bins["predicted"]), np.log(tolerance.odds)
    on_line = bins["line_height"] + bins["slope"] * (predicted - bins["line_centre"])
    lowest, highest = np.minimum(predicted, on_line), np.maximum(predicted, on_line)
    events = bins["events"] / bins["effect"]
    non_events = (bins["stays"] - bins["events"]).clip(lower=0) / bins["effect"]
    too_many = betainc(events.clip(lower=1e-9), non_events + 1, expit(highest))
    too_few = betainc(non_events.clip(lower=1e-9), events + 1, expit(-lowest))
    p_value = 2 * np.minimum(too_many, too_few) * bins.groupby("site")["stays"].transform("size")
    is_near = bins["observed"].between(expit(lowest - margin), expit(highest + margin))
    bins["p_value"] = p_value.mask(is_near, 1)
    worst = bins.loc[bins.groupby("site")["p_value"].idxmin()].set_index("site")
    bent = worst[q_values(worst["p_value"].to_numpy()) <= IMPROBABLE]
    return {
        str(name): {"predicted": row["predicted"], "observed": row["observed"]}
        for name, row in bent.iterrows()
    }
