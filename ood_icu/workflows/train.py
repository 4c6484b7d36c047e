"""Train and test one model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.audit.site_statistics import OE, describe
from ood_icu.audit.sites import ALL, NOT_FOLLOWED, Sites
from ood_icu.config import Sampling, Scenario
from ood_icu.data.cohort.cohort import stored_cohort
from ood_icu.data.cohort.contents import AttritionStep
from ood_icu.data.cohort.input_schema import InputSchema
from ood_icu.data.predictions.predictions import Predictions
from ood_icu.errors import TrainingFailed, UserError
from ood_icu.protocol.environments import Environments
from ood_icu.protocol.splits import (
    Split,
    fold_split,
    named_lists,
    named_split,
    source_split,
    split_facts,
    write_split,
)
from ood_icu.questions.findings import Findings
from ood_icu.results.result import Result
from ood_icu.store import files
from ood_icu.store.store import Store
from ood_icu.study.algorithm_1 import TITLE, as_predictions, within_attribute
from ood_icu.study.cohort_tables import describe_cohort, describe_grouped
from ood_icu.study.jobs import scenario_job
from ood_icu.study.remedies import final_corrections
from ood_icu.training.cache import ModelCache
from ood_icu.training.handover import write_fingerprints
from ood_icu.training.job import Job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model_table import Scored, coefficient_table, predictions
from ood_icu.training.observer import Observer
from ood_icu.workflows.command import environments_of, run_command
from ood_icu.workflows.settings import Settings

FROM_RECORD = (
    "train_stays",
    "epochs",
    "parameters",
    "best_epoch",
    "stopped_on",
    "strength",
    "tuned",
)
NO_TEST = "no stays, as scenario=final trains on them all"


def train(settings: Settings, out: Path | str, observers: Sequence[Observer] = ()) -> Result:
    """Train and test one model, and write `metrics.json`, `predictions.parquet` and `model/`.

    Args:
        settings: The cohort, the model, the scenario and the split.
        out: The folder to write.
        observers: What hears of each model as it ends, such as a `WandbTracker`.

    Example:
        >>> from ood_icu.data.synthetic import Synthetic
        >>> from ood_icu.workflows.settings import Settings
        >>> settings = Settings(data=Synthetic(sites=4, stays=800), model="logistic")
        >>> scores = train(settings, "trained").predictions["predictions"]
    """
    settings.refuse_unused([settings.model])
    named = named_lists(settings)
    if settings.scenario is Scenario.final and (named or settings.sampling is Sampling.resampled):
        raise UserError(
            "scenario=final trains on every stay, and tests on none. Leave out holdout, "
            "split.test, split.file and sampling, or use scenario=merged."
        )
    config = settings.recorded("selection", "ranking", "tolerance")
    return run_command("train", _train_one, settings, config, out, observers)


def train_every_holdout(settings: Settings, observer: Observer) -> None:
    """In the first job of a sweep over environments, train every job's model into the store.

    The later jobs find their models there. Trained one at a time, each would use only one core.
    """
    if settings.scenario is Scenario.final or settings.split.val:
        return
    store = Store(settings.store)
    cohort, key, _ = stored_cohort(store, settings.data, settings.task)
    environments = environments_of(cohort, settings)
    if settings.holdout != environments.names[0]:
        return
    splits = (fold_split(environments.names, name) for name in environments.names)
    jobs = [scenario_job(settings, environments, split, "train") for split in splits]
    observer.start(Result({}))
    try:
        JobRunner(cohort, settings.trainer, ModelCache(store, key), observer).fit(TITLE, jobs)
    finally:
        observer.end(Result({}))


def _train_one(
    result: Result, runner: JobRunner, environments: Environments, settings: Settings
) -> Result:
    cohort, names = runner.cohort, environments.names
    settings = replace(settings, within=within_attribute(cohort, settings))
    if settings.scenario is Scenario.final:
        split, described = Split(names, (), ()), describe_cohort(cohort)
    else:
        named = named_lists(settings)
        split = named_split(names, named) if named else source_split(names, cohort.default_split)
        described = describe_grouped(cohort, environments, settings, _unlisted(environments, split))
    job = scenario_job(settings, environments, split, "train")
    fitted = runner.fit("Training", [job], keep_models=True)
    if not fitted:
        raise TrainingFailed(runner.records.failure_message())
    (scored,) = fitted
    assert scored.model

    stays = predictions(cohort, environments, fitted).drop(columns="part")
    metrics = _metrics(stays, scored, settings) | {"simulated": cohort.simulated}
    schema = InputSchema.of(cohort, (job.adapts or job).stays.train, settings.privacy.policy)
    model = replace(scored.model, recipe=schema.to_json())

    def write_files(folder: Path) -> None:
        model.save(folder / "model")
        files.write_json(folder / "metrics.json", metrics)
        write_fingerprints(folder, cohort, _rows_seen(job))

    result = result.add(
        described, coefficient_table(fitted), split=split_facts(environments, split)
    )
    result = result.with_attachment(write_files)
    if "coefficients" in result.tables:
        result = result.with_attachment(partial(_write_equation, result.findings))
    if not split.test:
        return result.add(final_corrections(runner, scored.job, environments, settings))
    stays = stays.astype(dict.fromkeys(stays.select_dtypes("category"), str))
    result = result.with_attachment(partial(write_split, split, cohort.simulated))
    return result.with_predictions(predictions=stays)


def _rows_seen(job: Job) -> NDArray:
    """The stays that trained, stopped or calibrated the job's model, or the one that it adapts."""
    jobs = [job, job.adapts] if job.adapts else [job]
    return np.concatenate([rows for each in jobs for rows in each.stays[:3]])


def _write_equation(findings: Findings, folder: Path) -> None:
    """Write the table of a logistic model's coefficients. `train` has no report to hold it."""
    from ood_icu.reporting.cohort import coefficients
    from ood_icu.reporting.export import FIGURES, write_exhibits  # it takes a moment to load

    if table := coefficients(findings):
        write_exhibits([table], folder / FIGURES, findings.simulated)


def _metrics(stays: pd.DataFrame, scored: Scored, settings: Settings) -> dict[str, Any]:
    """What metrics.json holds: the figures on the test stays, and how training went."""
    policy = settings.privacy.policy
    tested = as_predictions(stays.assign(site=ALL)).stays
    weight = tested.get("weight")
    metrics = describe(
        tested["label"], tested["score"], tested["patient"], settings.intervals, weight
    )
    counted = tested["patient"] if weight is None else tested["patient"][weight > 0]
    if scored.record.withheld or policy.is_small_cell(counted):
        reason = f"{policy.too_few}, so its figures are withheld"
        metrics = dict.fromkeys(metrics) | {"reason": reason}
    elif settings.scenario is Scenario.final:
        metrics["reason"] = NO_TEST
    elif len(stays) and counted.empty:
        metrics = dict.fromkeys(metrics) | {"reason": NOT_FOLLOWED}
    elif weight is not None:  # as in an audit, the scores of the censored count too
        with_censored = Sites.of(Predictions.of(tested), points=False, policy=policy).with_censored
        assert with_censored is not None
        metrics |= {k: metrics[k] and metrics[k] / with_censored["score_factor"][0] for k in OE}
    return metrics | {name: getattr(scored.record, name) for name in FROM_RECORD}


def _unlisted(environments: Environments, split: Split) -> AttritionStep:
    """The step of attrition that drops the environments that the split does not list."""
    unlisted = split_facts(environments, split)["unlisted"]
    dropped = int(environments.countable[environments.rows(unlisted)].sum())
    note = f"{len(unlisted)} environments are not listed; {len(split.absent)} listed are absent"
    return AttritionStep("In the split", dropped, 0, note=note if unlisted or split.absent else "")
