"""Train on each environment and test on every other, and see what training on more of them adds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import Experiment, Sampling, Scenario
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Part
from ood_icu.protocol.splits import Split, StayRoles
from ood_icu.stats.stays import Stays
from ood_icu.store.contents import Contents, Section
from ood_icu.study.causes import shared_stays
from ood_icu.study.cohort_tables import shows_test_part_counts
from ood_icu.study.jobs import scenario_job
from ood_icu.training.job import Job, obstacle
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model_table import Scored

#: Every model scores every stay, so the work grows as the square of the environments.
MOST_ENVIRONMENTS = 250
#: The curve is a mean over this many draws, each of which tests on a fifth of the environments.
DRAWS, TESTED_SHARE = 5, 0.2
COLUMNS = ("trained_on", "tested_on", "stays", "events", "auroc", "oe_ratio")


def check_transfer(environments: Environments) -> None:
    if len(environments.names) > MOST_ENVIRONMENTS:
        raise UserError(
            f"study.transfer takes up to {MOST_ENVIRONMENTS} environments, and there are "
            f"{len(environments.names)}. Raise environment.min_stays, or group them."
        )


def add_transfer(
    result: Contents, runner: JobRunner, environments: Environments, settings: Experiment
) -> Contents:
    """The result with `transfer` and `transfer_curve`. An environment too small to learn from
    leaves a gap."""
    settings = replace(settings, scenario=Scenario.erm, sampling=Sampling.imbalanced)
    not_withheld = result.sites.loc[result.sites["withheld"].ne(True), "environment"]
    names = sorted(set(not_withheld) - set(environments.short_follow_up))
    single_jobs = {name: _single_environment_job(settings, environments, name) for name in names}
    curve_jobs = dict(_curve_jobs(settings, environments, names))
    jobs = [job for job in [*single_jobs.values(), *curve_jobs] if not obstacle(job, runner.cohort)]
    # Tuning adds its choice to a job's label, so that is taken off again to find the job.
    scored = {
        replace(model.job.label, strength=0.0, tuned=None): model
        for model in runner.fit("Training on each environment", jobs)
    }

    labels = runner.imputed.labels
    shows_test_counts = shows_test_part_counts(result, environments)
    rows = [
        (name, *figures)
        for name, job in single_jobs.items()
        if job.label in scored
        for figures in _by_environment(scored[job.label], labels, environments, shows_test_counts)
    ]
    models = [(size, scored[job.label]) for job, size in curve_jobs.items() if job.label in scored]
    tables = {
        "transfer": pd.DataFrame(rows, columns=COLUMNS),
        "transfer_curve": _curve(models, labels, environments),
    }
    return result.add(Section({}, tables))


def _single_environment_job(settings: Experiment, environments: Environments, name: str) -> Job:
    """The job that trains on one environment, and tests on every patient whom it has not met."""
    job = scenario_job(settings, environments, Split((name,), (), ()), "transfer", f"only {name}")
    train, val = job.stays.train, job.stays.val
    is_met = np.isin(environments.patients, environments.patients[np.append(train, val)])
    test = np.flatnonzero(~is_met & (environments.codes >= 0))
    return replace(job, stays=StayRoles(train, val, val, test))


def _curve_jobs(
    settings: Experiment, environments: Environments, names: Sequence[str]
) -> Iterator[tuple[Job, int]]:
    """Each job, and how many environments it trains on. Within a draw, the smaller sets nest."""
    rng = np.random.default_rng(settings.split.seed)
    test_size = max(1, round(TESTED_SHARE * len(names)))
    most = len(names) - test_size
    if most <= 0:
        return
    sizes = sorted({most, *(2**i for i in range(most.bit_length()))})
    order = rng.permutation(len(names))
    for draw in range(min(DRAWS, len(names))):
        rotated = [names[i] for i in np.roll(order, -draw * test_size)]
        test = tuple(rotated[:test_size])
        train = tuple(rotated[test_size + i] for i in rng.permutation(most))
        for size in sizes:
            name = f"draw {draw + 1} of {size} sites"
            job = scenario_job(
                settings, environments, Split(train[:size], (), test), "transfer", name
            )
            yield replace(job, also_score=environments.rows(test)), size


def _by_environment(
    scored: Scored, labels: NDArray, environments: Environments, shows_test_counts: NDArray
) -> Iterator[tuple]:
    """One model's `tested_on, stays, events, auroc, oe_ratio` at each environment.

    The ranking has each site's counts, so counts of a part of a site could reveal the rest. They
    are given only for a whole site, or for its test stays where it `shows_test_counts`.
    """
    rows, names = scored.rows, environments.names
    patients, codes = environments.patients[rows], environments.codes[rows]
    stays = Stays.of(labels[rows], scored.scores, patients, codes, len(names))
    is_whole = stays.stays == list(environments.sizes().values())
    is_test_part = stays.total(environments.parts[rows][stays.row] != Part.test) == 0
    shows_counts = is_whole | (is_test_part & shows_test_counts)
    weighted = replace(stays, weight=environments.weights[rows][stays.row]).normalise_weights()
    is_shown = environments.policy.allows(weighted.patients)
    for i, name in enumerate(names):
        auroc = weighted.auroc[i] if is_shown[i] else np.nan
        if is_shown[i] and shows_counts[i]:
            yield name, int(stays.stays[i]), int(stays.events[i]), auroc, weighted.oe_ratio[i]
        else:
            yield name, np.nan, np.nan, auroc, np.nan


def _curve(
    models: Sequence[tuple[int, Scored]], labels: NDArray, environments: Environments
) -> pd.DataFrame:
    """The mean AUROC within test environments, by the number of `sites` that trained each model."""
    points = []
    for sites, model in models:
        stays = shared_stays(labels[model.rows], environments, model.rows)
        points.append(
            (sites, model.record.train_stays, stays.within_site_auroc(model.scores).value)
        )
    draws = (
        pd.DataFrame(points, columns=["sites", "train_stays", "auroc"]).dropna().groupby("sites")
    )
    curve = draws["auroc"].agg(auroc="mean", auroc_sd="std", draws="size")
    curve.insert(0, "train_stays", draws["train_stays"].mean().round().astype(int))
    return curve.reset_index()
