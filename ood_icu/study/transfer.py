"""Train on each environment and test on every other, and see what training on more of them adds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.config import Experiment, Sampling, Scenario
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Part
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.protocol.splits import Split
from ood_icu.stats.paired import SharedStays
from ood_icu.stats.stays import Stays
from ood_icu.store.contents import Contents, Section
from ood_icu.study.cohort_tables import shows_parts
from ood_icu.study.jobs import scenario_job
from ood_icu.training.job import Job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.model_table import Scored
from ood_icu.training.observer import ModelLabel
from ood_icu.training.weighting import obstacle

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
    """Add `transfer` and `transfer_curve`. Environments too small to learn from leave gaps."""
    settings = replace(settings, scenario=Scenario.erm, sampling=Sampling.imbalanced)
    passed = result.sites.loc[result.sites["withheld"].ne(True), "environment"]
    shown = sorted(set(passed) - set(environments.short))
    alone = {name: _alone(settings, environments, name) for name in shown}
    drawn = dict(_curve_jobs(settings, environments, shown))
    jobs = [job for job in [*alone.values(), *drawn] if not obstacle(job, runner.cohort)]
    scored = {_untuned(each): each for each in runner.fit("Training on each environment", jobs)}

    divisible = shows_parts(result, environments)
    rows = [
        (name, *figures)
        for name, job in alone.items()
        if job.label in scored
        for figures in _by_environment(scored[job.label], runner, environments, divisible)
    ]
    points = [
        (sites, each.record.train_stays, _within_auroc(each, runner, environments))
        for job, sites in drawn.items()
        if (each := scored.get(job.label))
    ]
    by_size = (
        pd.DataFrame(points, columns=["sites", "train_stays", "auroc"]).dropna().groupby("sites")
    )
    curve = by_size["auroc"].agg(auroc="mean", auroc_sd="std", draws="size")
    curve.insert(0, "train_stays", by_size["train_stays"].mean().round().astype(int))
    tables = {
        "transfer": pd.DataFrame(rows, columns=COLUMNS),
        "transfer_curve": curve.reset_index(),
    }
    return result.add(Section({}, tables))


def _alone(settings: Experiment, environments: Environments, name: str) -> Job:
    """A model of one environment. It is tested on every patient whom it has not met."""
    job = scenario_job(settings, environments, Split((name,), (), ()), "transfer", f"only {name}")
    train, val = job.stays.train, job.stays.val
    met = np.isin(environments.patients, environments.patients[np.append(train, val)])
    return replace(
        job, stays=StayRoles(train, val, val, np.flatnonzero(~met & (environments.codes >= 0)))
    )


def _curve_jobs(
    settings: Experiment, environments: Environments, names: Sequence[str]
) -> Iterator[tuple[Job, int]]:
    """Each job, and how many environments it trains on. Within a draw, the smaller sets nest."""
    rng = np.random.default_rng(settings.split.seed)
    tested = max(1, round(TESTED_SHARE * len(names)))
    order, most = rng.permutation(len(names)), len(names) - tested
    sizes = sorted({most, *(2**i for i in range(most.bit_length()))}) if most > 0 else []
    for draw in range(min(DRAWS, len(names))):
        turned = [names[i] for i in np.roll(order, -draw * tested)]
        test, rest = tuple(turned[:tested]), [turned[i] for i in tested + rng.permutation(most)]
        for size in sizes:
            split, name = Split(tuple(rest[:size]), (), test), f"draw {draw + 1} of {size} sites"
            job = scenario_job(settings, environments, split, "transfer", name)
            yield replace(job, also_score=environments.rows(test)), size


def _untuned(scored: Scored) -> ModelLabel:
    return replace(scored.job.label, strength=0.0, tuned=None)


def _by_environment(
    scored: Scored, runner: JobRunner, environments: Environments, divisible: NDArray
) -> Iterator[tuple]:
    """The ranking has each site's counts, so those of only some of its stays may be withheld.

    `divisible` says of each site whether its test stays may be counted.
    """
    rows, names, codes = scored.rows, environments.names, environments.codes
    labels, patients = runner.imputed.labels[rows], environments.patients[rows]
    stays = Stays.of(labels, scored.scores, patients, codes[rows], len(names))
    is_whole = stays.stays == [*environments.sizes().values()]
    is_test_part = stays.total(environments.parts[rows][stays.row] != Part.test) == 0
    counts = is_whole | (is_test_part & divisible)
    weighed = replace(stays, weight=environments.weights(rows[stays.row])).rescaled()
    is_shown = environments.policy.allows(weighed.patients)
    for i, name in enumerate(names):
        auroc = weighed.auroc[i] if is_shown[i] else np.nan
        if is_shown[i] and counts[i]:
            yield name, int(stays.stays[i]), int(stays.events[i]), auroc, weighed.oe_ratio[i]
        else:
            yield name, np.nan, np.nan, auroc, np.nan


def _within_auroc(scored: Scored, runner: JobRunner, environments: Environments) -> float:
    rows = scored.rows
    codes, patients = environments.codes[rows], environments.patients[rows]
    stays = SharedStays(
        runner.imputed.labels[rows], codes, patients, None, environments.weights(rows)
    )
    return stays.within_site_auroc(scored.scores).value
