"""The whole study: rank the environments, find causes and remedies, and compare the scenarios."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import Sampling
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.errors import UserError, listing
from ood_icu.protocol.environments import Environments, Part
from ood_icu.protocol.splits import (
    Split,
    feature_splits,
    named_lists,
    named_split,
    source_split,
    split_facts,
)
from ood_icu.results.result import Result
from ood_icu.study.algorithm_1 import rank_environments, usual_subgroups, with_distinct_names
from ood_icu.study.causes import add_causes
from ood_icu.study.cohort_tables import shows_test_part_counts
from ood_icu.study.comparison import compare_scenarios, local_data_curve
from ood_icu.study.remedies import add_remedies
from ood_icu.study.transfer import add_transfer, check_transfer
from ood_icu.training.dispatch import check_inputs
from ood_icu.training.job import Job, check_takes_weights, obstacle
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model_table import Scored, predictions
from ood_icu.training.observer import Observer
from ood_icu.workflows.command import run_command
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.settings import Settings

COMPARED = "split", "scenario", "sampling", "model", "algorithm", "seed", "train_stays"


class ComparedSplit(NamedTuple):
    """A split, and the models that are compared on it."""

    name: str
    environments: Environments
    split: Split
    grid: Grid


def study(
    settings: Settings,
    out: Path | str,
    grid: Grid | None = None,
    observers: Sequence[Observer] = (),
) -> Result:
    """Rank the environments, find causes and remedies, and compare the paper's scenarios.

    Args:
        settings: The cohort, the model and how it is judged. The scenarios run on the ranking's
            split, unless these name another.
        out: The folder to write.
        grid: The scenarios, samplings, models and seeds to compare.
        observers: What hears of each model as it ends, such as a `WandbTracker`.

    Example:
        >>> from ood_icu.workflows.grid import Grid
        >>> from ood_icu.data.synthetic import Synthetic
        >>> from ood_icu.workflows.settings import Settings
        >>> settings = Settings(data=Synthetic(sites=4, stays=800), model="logistic")
        >>> comparisons = study(settings, "study", Grid(seeds=[0])).table("comparisons")
    """
    grid = grid or Grid()
    grid = replace(grid, models=grid.models or [settings.model])
    settings.refuse_unused([settings.model, *grid.models, *grid.rivals])
    grid = replace(grid, rivals=with_distinct_names(settings.model, grid.rivals))
    config = settings.recorded("scenario") | {"study": grid}
    workflow = partial(_study, grid)
    return run_command("study", workflow, settings, config, out, observers, report=True)


def _study(
    grid: Grid, result: Result, runner: JobRunner, environments: Environments, settings: Settings
) -> Result:
    # Whatever can be refused is refused before any model is trained.
    named = named_lists(settings)
    split = named_split(environments.names, named) if named else None
    splits = list(_paper_splits(runner.cohort, environments, settings, grid))
    for model in (*grid.models, *grid.rivals):
        check_inputs(model, runner.imputed)
        if environments.censoring is not None:
            check_takes_weights(model)
    if split and set(split.test) <= set(environments.short_follow_up):
        raise UserError(
            f"{listing(split.test)}: too few patients are followed to the horizon to test on. "
            "Name other environments, or a nearer horizon."
        )
    if grid.transfer:
        check_transfer(environments)

    by = settings.by or usual_subgroups(runner.cohort.stays, settings)
    result = rank_environments(result, runner, environments, settings, grid.rivals, by)
    result = result.add(model=settings.model.name)
    result = add_causes(result, runner, environments, settings)
    result = add_remedies(result, runner, environments, settings, split.test if split else ())
    if grid.transfer:
        result = add_transfer(result, runner, environments, settings)
    lists = named or result.facts["splits"].get("loho")
    if not lists:
        return compare(result, runner, splits, settings).add(main_split=None)
    split = named_split(environments.names, lists)
    main = ComparedSplit("given" if named else "loho", environments, split, grid)
    result = compare(result, runner, [main, *splits], settings)
    if grid.wants_local_curve:
        result = _add_local_curve(result, runner, main, settings)
    return result.add(main_split=main.name)


def compare(
    result: Result, runner: JobRunner, splits: Sequence[ComparedSplit], settings: Settings
) -> Result:
    """Add the comparison of the scenarios on each split."""
    jobs = []
    for name, environments, split, grid in splits:
        jobs += grid.jobs(settings, name, environments, split)
    roles = {each.name: split_facts(each.environments, each.split) for each in splits}
    result = result.add(splits=result.facts.get("splits", {}) | roles)
    # A test set of too few patients to show would give nothing but withheld figures.
    scored = runner.fit("Comparing scenarios", [job for job in jobs if not job.label.withheld])
    tables, shown = [], []
    for compared in splits:
        models = [each for each in scored if each.record.split == compared.name]
        if models:
            tables.append(_labelled(runner.cohort, compared.environments, models, COMPARED))
            shown.append(_may_show(result, compared, models))
    if not tables:
        return result
    stays = pd.concat(tables, ignore_index=True).astype(
        {"split": "category", "environment": "category"}
    )
    result = result.with_predictions(scenario_predictions=stays)
    stays = stays[np.concatenate(shown)]
    return result.add(compare_scenarios(stays, settings.intervals)) if len(stays) else result


def _may_show(result: Result, compared: ComparedSplit, scored: Sequence[Scored]) -> NDArray:
    """Whether each of the models' predictions may be shown, and so counts in the comparison.

    A site whose count of test stays is in the ranking may always be shown. The other test sites
    count only together, and only if both their test stays and their other stays hold enough
    patients that neither could be worked out by subtraction.
    """
    environments = compared.environments
    test = set(compared.split.test) - set(environments.short_follow_up)
    tested = environments.rows(test, Part.test)
    known = np.array(environments.names)[shows_test_part_counts(result, environments)]
    rest = test - set(known)
    parts = environments.rows(rest, Part.test), environments.rows(rest, Part.train, Part.val)
    if any(
        environments.policy.is_small_cell(environments.counted_patients(rows)) for rows in parts
    ):
        tested = np.setdiff1d(tested, parts[0])
    has_outcomes = len(environments.counted_patients(tested)) > 0
    return np.isin(np.concatenate([each.rows for each in scored]), tested) & has_outcomes


def _paper_splits(
    cohort: Cohort, environments: Environments, settings: Settings, grid: Grid
) -> Iterator[ComparedSplit]:
    """Appendix A.1's split, where the cohort has its hospitals, and Appendix D.3's test sets."""
    if not grid.paper_splits:
        return
    if not {"age", "gender"} <= set(cohort.stays):
        raise UserError("Appendix D.3's splits need age and gender. Set study.paper_splits=false.")
    names, published = environments.names, cohort.default_split
    if "train" in published and set(published["test"]) & set(names):
        yield ComparedSplit("appendix_a1", environments, source_split(names, published), grid)
    resampled = replace(grid, samplings=[Sampling.resampled], models=grid.models[:1])
    for name, bands, split in feature_splits(cohort, settings.split.seed, environments.policy):
        yield ComparedSplit(name, bands, split, resampled)


def _add_local_curve(
    result: Result, runner: JobRunner, compared: ComparedSplit, settings: Settings
) -> Result:
    # A few local stays may hold no death to learn from. That is a gap in the curve, not a failure.
    def is_gap(job: Job) -> bool:
        unlearnable = job.label.local_stays and obstacle(job, runner.cohort)
        return bool(unlearnable or job.label.withheld)

    name, environments, split, grid = compared
    jobs = [job for job in grid.curve_jobs(settings, name, environments, split) if not is_gap(job)]
    scored = runner.fit("Adding local data", jobs)
    if not scored:
        return result
    stays = _labelled(runner.cohort, environments, scored, ("scenario", "local_stays", "seed"))
    stays["local_stays"] = stays["local_stays"].fillna(0).astype(int)
    stays = stays[_may_show(result, compared, scored)]
    return result.add(local_data_curve(stays, settings.intervals)) if len(stays) else result


def _labelled(
    cohort: Cohort, environments: Environments, scored: Sequence[Scored], labels: Sequence[str]
) -> pd.DataFrame:
    """The models' predictions, with these fields of their records as columns."""
    columns = {label: [getattr(each.record, label) for each in scored] for label in labels}
    return predictions(cohort, environments, scored, **columns)
