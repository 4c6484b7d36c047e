"""Keeping the scores of a few patients secret, where only those few had the outcome."""

from dataclasses import replace

import numpy as np

from ood_icu.stats.stays import FEWEST_EVENTS, Array, Stays


def has_enough_events(stays: Stays) -> Array:
    """Whether each group may show a figure that joins scores with outcomes, such as a Brier score.

    A group whose patients all had the same outcome may, since it has no few to give away.
    """
    return (stays.rarer_class >= FEWEST_EVENTS) | ((stays.rarer_class == 0) & (stays.stays > 0))


def has_telling_weights(stays: Stays) -> Array:
    """Whether each group's weighted sums of scores would tell the scores of a few patients.

    Weights go by outcome, so such a sum joins scores with outcomes.
    """
    return ~has_enough_events(stays) & (stays.stays > 0) & stays.is_weighted


def with_typical_events(stays: Stays) -> Stays:
    """The stays, with the few outcomes of a group that `has_telling_weights` moved to other stays.

    They go to the stays whose scores are nearest to the usual score of such a patient. So sums of
    scores stay about right, and no longer depend on who had the outcome.
    """
    if not stays.is_weighted:
        return stays
    label, weight = stays.label.copy(), stays.case_weight.copy()
    for group in np.flatnonzero(has_telling_weights(stays)):
        rows = np.arange(len(label))[stays.slices[group]]
        is_rare, score = stays.in_rarer_class[rows], stays.score[rows]
        outcome = label[rows][is_rare][0]
        rare_weights = np.sort(weight[rows][is_rare])

        # The few become like all the others.
        label[rows] = not outcome
        weight[rows[is_rare]] = np.median(weight[rows[~is_rare]])

        # The most typical stays take their outcome and their weights.
        chance = np.clip(score if outcome else 1 - score, 1e-12, 1)
        typical = np.abs(score - np.average(score, weights=chance)).argsort(kind="stable")
        chosen = rows[typical[: len(rare_weights)]]
        label[chosen], weight[chosen] = outcome, rare_weights

        # The group keeps its total weight.
        others = rows[label[rows] != outcome]
        weight[others] *= (stays.stays[group] - rare_weights.sum()) / weight[others].sum()
    return replace(stays, label=label, weight=weight)
