"""Each site's correction for a final model, which has trained on the stays of them all."""

from dataclasses import replace

import numpy as np

from ood_icu.audit.deciding import decide_sites, recalibration_table
from ood_icu.audit.sites import Sites
from ood_icu.audit.summarising import summarise_sites
from ood_icu.config import Experiment
from ood_icu.config.keys import as_list
from ood_icu.data.reading.follow_up import judging_weights, with_weights
from ood_icu.protocol.environments import Environments
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.store.contents import Section
from ood_icu.study.remedies import PARTS, divide
from ood_icu.study.scored_stays import as_predictions
from ood_icu.training.job import Job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.weighting import obstacle


def final_corrections(
    runner: JobRunner, final: Job, environments: Environments, settings: Experiment
) -> Section:
    """Each site's correction for a final model, which has trained on the stays of all sites.

    The corrections come from scores that are cross-validated within sites, by models trained as
    `final` was. Like the final model, those have learnt part of each site's level of risk from its
    inputs. A model that left the site out has not, and its correction would overshoot.
    """
    cohort = runner.cohort
    part = divide(environments.patients, settings.split.seed)
    jobs = []
    for number in range(PARTS):
        train, val = (rows[part[rows] != number] for rows in (final.stays.train, final.stays.val))
        stays = StayRoles(train, val, val, np.flatnonzero(part == number))
        label = replace(final.label, stage="corrections", split=f"part {number + 1}")
        jobs.append(replace(final, stays=stays, label=label, tune={}))
    if any(obstacle(job, cohort) for job in jobs):
        return Section({}, {})
    folds = runner.fit("Learning each site's correction", jobs)
    if len(folds) < PARTS:
        return Section({}, {})
    score = np.empty(len(cohort))
    for fold in folds:
        score[fold.rows] = fold.scores
    table = cohort.stays[["site", "label"]].assign(score=score, patient=environments.patients)
    if cohort.horizon:
        weight = judging_weights(cohort.stays, cohort.horizon, table["site"].to_numpy())
        table = with_weights(table, weight, cohort.horizon)
    scored = as_predictions(table, groups=cohort.stays[as_list(settings.within)])
    sites = Sites.of(scored, points=False, policy=settings.privacy.policy)
    decisions = decide_sites(summarise_sites(sites, settings, ()), settings.tolerance).decisions
    return Section(
        {"decisions": decisions}, {"recalibration": recalibration_table(decisions.sites)}
    )
