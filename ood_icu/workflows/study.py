"""The whole study: rank the environments, compare the scenarios on a split, and report."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from ood_icu.analysis.comparison import compare_scenarios
from ood_icu.analysis.local_data import local_data_curve
from ood_icu.errors import UserError
from ood_icu.protocol.feature_splits import feature_splits
from ood_icu.protocol.scenarios import Sampling, Scenario
from ood_icu.protocol.splits import named_split, source_split
from ood_icu.results.folder import RunFolder
from ood_icu.results.observer import Observer
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.lab import Lab
from ood_icu.workflows.loho import find_shifted_environments
from ood_icu.workflows.report import report
from ood_icu.workflows.runner import Result
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.train import split_facts
from ood_icu.workflows.trial import Trial, check_pair

COMPARED = "split", "scenario", "sampling", "model", "algorithm", "seed", "train_stays"


def study(
    settings: Settings, out: Path, grid: Grid | None = None, observers: Sequence[Observer] = ()
) -> RunFolder:
    """The scenarios run on the ranking's split, unless `settings` name another."""
    grid = grid or Grid()
    grid = replace(grid, models=grid.models or [settings.model])
    check_pair(settings.model, Scenario.erm, settings.algorithm)
    named = settings.split.lists(settings.holdout)
    lab = Lab(settings, observers)
    environments = lab.environments
    given = named_split(environments.names, named) if named else None
    paper_trials = _paper_trials(lab, grid) if grid.paper_splits else []

    with lab.writing("study", out, settings.config("scenario") | {"study": asdict(grid)}) as folder:
        ranked = find_shifted_environments(lab, folder)
        name, split = ("given", given) if given else ("loho", ranked)
        trials = (grid.trials(name, environments, split) if split else []) + paper_trials
        if results := lab.runner.run("Comparing scenarios", trials):
            predictions = labelled(lab, results, COMPARED)
            folder.write_predictions("scenario_predictions", predictions)
            compare_scenarios(predictions, settings.intervals).write(folder)
        if split and grid.wants_local_curve:
            _draw_curve(lab, folder, grid.curve_trials(name, environments, split))
        splits = {t.split_name: split_facts(t.environments, t.split) for t in trials}
        folder.update(splits=folder.facts["splits"] | splits, main_split=split and name)
    report(folder.path)
    lab.raise_if_incomplete()
    return folder


def _paper_trials(lab: Lab, grid: Grid) -> list[Trial]:
    """Appendix A.1's split, where the cohort has its hospitals, and Appendix D.3's test sets."""
    if not {"age", "gender"} <= set(lab.cohort.stays):
        raise UserError("Appendix D.3's splits need age and gender. Set study.paper_splits=false.")
    trials, names, published = [], lab.environments.names, lab.cohort.default_split
    if "train" in published and set(published["test"]) & set(names):
        trials += grid.trials("appendix_a1", lab.environments, source_split(names, published))
    resampled = replace(grid, samplings=[Sampling.resampled], models=grid.models[:1])
    for name, environments, split in feature_splits(lab.cohort, lab.settings.split.seed):
        trials += resampled.trials(name, environments, split)
    return trials


def _draw_curve(lab: Lab, folder: RunFolder, trials: list[Trial]) -> None:
    # A few local stays may hold no death to learn from. That is a gap in the curve, not a failure.
    def learnable(trial: Trial) -> bool:
        trains = trial.scenario in (Scenario.finetune, Scenario.ermid)
        return not (trains and trial.jobs(trial.stays(), None)[0].obstacle(lab.labels))

    if results := lab.runner.run("Adding local data", [*filter(learnable, trials)]):
        predictions = labelled(lab, results, ("scenario", "local_stays", "seed"))
        predictions["local_stays"] = predictions["local_stays"].fillna(0).astype(int)
        local_data_curve(predictions, lab.settings.intervals).write(folder)


def labelled(lab: Lab, results: Sequence[Result], labels: Sequence[str]) -> pd.DataFrame:
    """The results' predictions, with these fields of their records as columns."""
    columns = {label: [getattr(result.record, label) for result in results] for label in labels}
    return lab.predictions(results, **columns)
