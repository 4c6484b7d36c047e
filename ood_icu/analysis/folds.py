"""The ranking of environments that were each left out in turn."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from ood_icu.analysis.extras import Extras
from ood_icu.analysis.paper_ranking import p_rank, paper_columns
from ood_icu.analysis.ranking import Context, Ranking, evidence_of, rank_sites, with_withheld_totals
from ood_icu.analysis.scored_stays import ScoredStays, check_scores
from ood_icu.analysis.settings import Rules, Selection
from ood_icu.analysis.summarising import summarise_sites, summarise_whole
from ood_icu.stats.sample import Measure
from ood_icu.stats.tally import Array
from ood_icu.stats.typical import Typical


def rank_folds(
    predictions: pd.DataFrame,
    rules: Rules,
    missing_inputs: Mapping[str, Sequence[str]],
    extras_of: Callable[[Array], Extras] = lambda rows: Extras(),
) -> Ranking:
    """Judge each held-out environment on all its stays, against the same model at the others.

    `predictions` has `fold, patient_id, environment, part, label, score`: for each fold, every stay
    of its held-out environment and the test stays of the others. It may have the `level_error` and
    `slope_error` of each fold's calibration. `extras_of` gives the `Extras` of some of its rows.
    """
    roles = {"environment": "site", "patient_id": "patient", "label": "label", "score": "score"}
    every = ScoredStays.of(predictions[list(roles)].rename(columns=roles), probabilities=True)
    check_scores(every, rules)
    folds = {str(fold): rows for fold, rows in predictions.groupby("fold").indices.items()}
    code = {name: site for site, name in enumerate(every.names)}
    own = {name: rows[every.site[rows] == code[name]] for name, rows in folds.items()}
    held_out_rows = np.concatenate(list(own.values()))
    held_out = every.take(held_out_rows)
    summaries = summarise_sites(held_out, rules, extras_of(held_out_rows))
    sites = evidence_of(summaries)

    is_test, measure = (predictions["part"] == "test").to_numpy(), Measure(rules.ranking.measure)
    errors = predictions.filter(["level_error", "slope_error"]).astype(float).fillna(0)
    shown = [summary.name for summary in summaries if not summary.withheld]
    other_sites, contexts = [], {}
    for name in shown:
        rows = folds[name]
        others = rows[(every.site[rows] != code[name]) & is_test[rows]]
        other_sites.append(every.evidence(every.site[others], len(code), others))

        # Algorithm 1 ranks on only some of the stays, so that the rest can test the scenarios.
        in_domain, tested = every.sample(others), is_test[own[name]]
        ranked = {
            Selection.independent: every.sample(own[name][~tested]),
            Selection.paper: every.sample(own[name][tested]),
        }
        columns = paper_columns(in_domain, ranked[rules.selection], measure, rules.intervals)
        columns |= {f"p_rank_{how}": p_rank(in_domain, ranked[how], measure) for how in Selection}
        calibration = errors.iloc[rows[0]].to_dict()
        contexts[name] = Context(columns, missing_inputs.get(name, ()), **calibration)

    def typical_without(odd: Array) -> Typical:
        left_out = np.isin(every.names, np.array(shown, str)[odd])
        folds = (
            Typical.of(sites[[i]], each.without(left_out)) for i, each in enumerate(other_sites)
        )
        return Typical.join([Typical.of(sites[:0]), *folds])

    whole = summarise_whole(held_out, rules)
    ranking = rank_sites(summaries, typical_without, rules, True, contexts, whole)
    ranking = with_withheld_totals(ranking, held_out, rules)
    return ranking.adding(selection=rules.selection)
