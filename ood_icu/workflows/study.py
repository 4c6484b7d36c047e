"""The whole study: rank the environments, find causes and remedies, and compare the scenarios."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ood_icu.analysis.comparison import compare_scenarios
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.local_data import local_data_curve
from ood_icu.data.cohort import Cohort
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.protocol.feature_splits import feature_splits
from ood_icu.protocol.scenarios import Sampling
from ood_icu.protocol.splits import Split, named_split, source_split
from ood_icu.results.observer import Observer
from ood_icu.results.result import Result
from ood_icu.training.fitter import Fitter
from ood_icu.training.fitting import check_inputs
from ood_icu.training.job import Job
from ood_icu.training.scores import Scored, predictions
from ood_icu.workflows.causes import add_causes
from ood_icu.workflows.command import run_command
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.loho import rank_environments
from ood_icu.workflows.remedies import add_remedies
from ood_icu.workflows.rivals import rival_scores, subgroups
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.train import split_facts
from ood_icu.workflows.transfer import add_transfer, check_transfer

COMPARED = "split", "scenario", "sampling", "model", "algorithm", "seed", "train_stays"


class Contest(NamedTuple):
    """A split, and the models that are compared on it."""

    name: str
    environments: Environments
    split: Split
    grid: Grid


def study(
    settings: Settings, out: Path, grid: Grid | None = None, observers: Sequence[Observer] = ()
) -> Result:
    """The scenarios run on the ranking's split, unless `settings` name another."""
    grid = grid or Grid()
    grid = replace(grid, models=grid.models or [settings.model])
    settings.refuse_unused([settings.model, *grid.models, *grid.rivals])
    if settings.model.name in [rival.name for rival in grid.rivals]:
        raise UserError(f"study.rivals lists {settings.model.name}, the model itself. List others.")
    config = settings.config("scenario") | {"study": grid}
    workflow = partial(_study, grid)
    return run_command("study", workflow, settings, config, out, observers, report=True)


def _study(
    grid: Grid, result: Result, fitter: Fitter, environments: Environments, settings: Settings
) -> Result:
    # Whatever can be refused is refused before any model is trained.
    named = settings.split.lists(settings.holdout)
    split = named_split(environments.names, named) if named else None
    contests = list(_paper_contests(fitter.cohort, environments, settings, grid))
    for model in (*grid.models, *grid.rivals):
        check_inputs(model, fitter.imputed)
    if grid.transfer:
        check_transfer(environments)

    rivals = rival_scores(grid.rivals, fitter, environments, settings)
    groups = subgroups(fitter.cohort.stays, settings)

    def extras_of(rows: Rows) -> Extras:
        return Extras.of(settings.rules, rivals.iloc[rows], groups.iloc[rows])

    result = rank_environments(result, fitter, environments, settings, extras_of)
    result = result.add(model=settings.model.name)
    result = add_causes(result, fitter, environments, settings)
    result = add_remedies(result, fitter, environments, settings, split.test if split else ())
    if grid.transfer:
        result = add_transfer(result, fitter, environments, settings)
    if not split and (ranked := result.facts["splits"].get("loho")):
        split = named_split(environments.names, ranked)
    main = split and Contest("given" if named else "loho", environments, split, grid)
    result = compare(result, fitter, [main, *contests] if main else contests, settings)
    if main and grid.wants_local_curve:
        result = _add_local_curve(result, fitter, main, settings)
    return result.add(main_split=main and main.name)


def compare(
    result: Result, fitter: Fitter, contests: Sequence[Contest], settings: Settings
) -> Result:
    """Add the comparison of the scenarios on each split."""
    jobs = [j for c in contests for j in c.grid.jobs(settings, c.name, c.environments, c.split)]
    splits = {each.name: split_facts(each.environments, each.split) for each in contests}
    result = result.add(splits=result.facts.get("splits", {}) | splits)
    # A test set of too few patients to show would give nothing but withheld figures.
    scored = fitter.fit("Comparing scenarios", [job for job in jobs if not job.label.withheld])
    tables = []
    for contest in contests:
        if own := [each for each in scored if each.record.split == contest.name]:
            tables.append(_labelled(fitter.cohort, contest.environments, own, COMPARED))
    if not tables:
        return result
    stays = pd.concat(tables, ignore_index=True).astype(
        {"split": "category", "environment": "category"}
    )
    result = result.with_predictions(scenario_predictions=stays)
    return result.add(compare_scenarios(stays, settings.intervals))


def _paper_contests(
    cohort: Cohort, environments: Environments, settings: Settings, grid: Grid
) -> Iterator[Contest]:
    """Appendix A.1's split, where the cohort has its hospitals, and Appendix D.3's test sets."""
    if not grid.paper_splits:
        return
    if not {"age", "gender"} <= set(cohort.stays):
        raise UserError("Appendix D.3's splits need age and gender. Set study.paper_splits=false.")
    names, published = environments.names, cohort.default_split
    if "train" in published and set(published["test"]) & set(names):
        yield Contest("appendix_a1", environments, source_split(names, published), grid)
    resampled = replace(grid, samplings=[Sampling.resampled], models=grid.models[:1])
    for name, bands, split in feature_splits(cohort, settings.split.seed):
        yield Contest(name, bands, split, resampled)


def _add_local_curve(
    result: Result, fitter: Fitter, contest: Contest, settings: Settings
) -> Result:
    # A few local stays may hold no death to learn from. That is a gap in the curve, not a failure.
    def is_gap(job: Job) -> bool:
        unlearnable = job.label.local_stays and job.obstacle(fitter.imputed.labels)
        return bool(unlearnable or job.label.withheld)

    name, environments, split, grid = contest
    jobs = [job for job in grid.curve_jobs(settings, name, environments, split) if not is_gap(job)]
    if not (scored := fitter.fit("Adding local data", jobs)):
        return result
    stays = _labelled(fitter.cohort, environments, scored, ("scenario", "local_stays", "seed"))
    stays["local_stays"] = stays["local_stays"].fillna(0).astype(int)
    return result.add(local_data_curve(stays, settings.intervals))


def _labelled(
    cohort: Cohort, environments: Environments, scored: Sequence[Scored], labels: Sequence[str]
) -> pd.DataFrame:
    """The models' predictions, with these fields of their records as columns."""
    columns = {label: [getattr(each.record, label) for each in scored] for label in labels}
    return predictions(cohort, environments, scored, **columns)
