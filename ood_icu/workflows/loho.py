"""Leave one hospital out: the paper's Algorithm 1."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd

from ood_icu.analysis.environments import describe_environments, feature_shift, missing_inputs
from ood_icu.analysis.ranking import Ranking, rank_folds
from ood_icu.errors import UserError
from ood_icu.protocol.scenarios import Scenario
from ood_icu.protocol.splits import Split, candidate_split, named_split
from ood_icu.results.folder import RunFolder
from ood_icu.results.observer import Observer
from ood_icu.workflows.lab import Lab
from ood_icu.workflows.prepare import describe_cohort
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.train import write_split
from ood_icu.workflows.trial import Trial, check_pair

TITLE = "Leaving each environment out"


@dataclass(frozen=True)
class Shard:
    """Every `count`-th fold, from `index`."""

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UserError(
                f"shard.index is {self.index} and shard.count is {self.count}. "
                "The index runs from 0 to one less than the count."
            )


def loho(
    settings: Settings, out: Path, observers: Sequence[Observer] = (), shard: Shard | None = None
) -> RunFolder:
    """Write `ranking.csv` and `split.yaml`. A `shard` only trains its folds into the store."""
    check_pair(settings.model, Scenario.erm, settings.algorithm)
    lab = Lab(settings, observers)
    config = settings.config("scenario", "holdout") | {"shard": shard and asdict(shard)}
    with lab.writing("loho", out, config) as folder:
        if shard:
            lab.runner.run(TITLE, folds(lab)[shard.index :: shard.count])
        else:
            find_shifted_environments(lab, folder)
    lab.raise_if_incomplete()
    return folder


def find_shifted_environments(lab: Lab, folder: RunFolder) -> Split | None:
    """Algorithm 1. Gives no split if too few environments have the events to be ranked."""
    s, groups = lab.settings, lab.environments.of()

    # For each environment, train on all the others, and score stays both in and out of domain.
    results = lab.runner.run(TITLE, folds(lab))
    if not results:
        raise UserError(lab.failure_message())
    predictions = lab.predictions(results, fold=[result.record.holdout for result in results])

    # Rank by P_rank, the difference between the two, and take the worst share T as candidates.
    shift, traits = feature_shift(lab.cohort, groups), describe_environments(lab.cohort, groups)
    ranking = rank_folds(predictions, s.selection, s.ranking, s.intervals, missing_inputs(shift))
    candidates = list(ranking.table.loc[ranking.table["candidate"], "environment"])

    # The candidates test and validate, and the rest train. Those with no P_rank are left out.
    ranked = set(ranking.table.dropna(subset="p_rank")["environment"])
    sizes = {name: size for name, size in lab.environments.sizes().items() if name in ranked}
    split = candidate_split(sizes, candidates) if len(sizes) > len(candidates) else None

    folder.write_predictions("loho_predictions", predictions)
    _with_failed_folds(ranking, lab, traits).write(folder)
    folder.write_table("environments", traits)
    folder.write_table("feature_shift", shift)
    folder.add(describe_cohort(lab.cohort, lab.environments.attrition))
    if split:
        write_split(folder, split, lab.cohort.simulated)
    folder.update(splits={"loho": split.as_lists()} if split else {})
    return split


def folds(lab: Lab) -> list[Trial]:
    s, names = lab.settings, lab.environments.names
    splits = [named_split(names, {"test": [name]}) for name in names]
    return [
        Trial(
            "loho", lab.environments, split, s.model, s.seed, Scenario.erm, s.sampling, s.algorithm
        )
        for split in splits
    ]


def _with_failed_folds(ranking: Ranking, lab: Lab, traits: pd.DataFrame) -> Ranking:
    """Give each environment whose fold failed a last row, with the reason and no figures."""
    reasons = {r.holdout: f"Its fold failed. {r.failure}" for r in lab.runner.failed()}
    failed = traits.loc[traits["environment"].isin(reasons), ["environment", "stays", "events"]]
    if failed.empty:
        return ranking
    rows = failed.assign(candidate=False, reason=failed["environment"].map(reasons))
    return replace(ranking, table=pd.concat([ranking.table, rows], ignore_index=True))
