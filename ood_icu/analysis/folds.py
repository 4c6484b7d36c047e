"""The ranking of environments that were each left out in turn."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ood_icu.analysis import ranking
from ood_icu.analysis.settings import Rules


def rank_folds(
    predictions: pd.DataFrame, rules: Rules, missing_inputs: Mapping[str, Sequence[str]]
) -> ranking.Ranking:
    """`predictions` has `fold, patient_id, environment, part, label, score`."""
    return ranking.rank_folds(
        predictions, rules.selection, rules.ranking, rules.intervals, missing_inputs
    )
