"""What local stays mend at each site."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from ood_icu.audit.assessing import Circumstances, judge
from ood_icu.audit.deciding import with_decisions
from ood_icu.audit.decision import Decisions, RemedyResults, after_remedies
from ood_icu.audit.posteriors import SitePosteriors
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS, UNFIT
from ood_icu.config import Experiment, Tolerance
from ood_icu.config.algorithm import ERM
from ood_icu.privacy.rare_outcomes import has_enough_events
from ood_icu.protocol.environments import Environments, Rows, union
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.stats.evidence import Evidence
from ood_icu.stats.intervals import Z
from ood_icu.stats.paired import gains
from ood_icu.stats.stays import Stays, ratio
from ood_icu.stats.testing import FALSE_DISCOVERY_RATE, q_values
from ood_icu.store.contents import Contents
from ood_icu.study.jobs import fold_job
from ood_icu.training.job import Job
from ood_icu.training.job_runner import JobRunner
from ood_icu.training.weighting import obstacle

#: With no more sites than this, every one is retrained, flagged or not.
FEW_SITES = 4
PARTS = 5
#: A change in AUROC of under this share of `tolerance.auroc` is not worth a retraining.
NEGLIGIBLE = 0.2


class Remedy(StrEnum):
    recalibrate = "recalibrate"
    retrain = "retrain"


def add_remedies(
    result: Contents,
    runner: JobRunner,
    environments: Environments,
    settings: Experiment,
    named: Collection[str] = (),
) -> Contents:
    """Test each correction that was given, and retraining at the flagged and `named` sites."""
    ranking = result.sites.dropna(subset="expected_events")  # neither withheld nor failed
    flagged = ranking["verdict"].isin(UNFIT + DROPS) | ranking["calibration"].isin(MISCALIBRATIONS)
    retrain = flagged | ranking["environment"].isin(named) | (len(environments.names) <= FEW_SITES)
    names, count = list(ranking["environment"]), len(runner.cohort)
    label, patient = runner.imputed.labels, environments.patients
    rows = {name: environments.rows([name]) for name in names}
    held_out = _held_out_scores(result.predictions["loho_predictions"])
    before, site, part = np.full(count, np.nan), np.full(count, -1), np.full(count, -1)
    for place, (name, own) in enumerate(rows.items()):
        before[own], site[own] = held_out[name], place
        part[own] = divide(patient[own], settings.split.seed)

    after = {remedy: np.full(count, np.nan) for remedy in Remedy}
    jobs: list[Job] = []
    for name in ranking.loc[retrain, "environment"]:
        fold = fold_job(settings, environments, name)
        parts = list(_retraining(runner, fold, rows[name], part[rows[name]], patient))
        jobs += [] if any(obstacle(job, runner.cohort) for job in parts) else parts
    for scored in runner.fit("Retraining at sites", jobs):
        after[Remedy.retrain][scored.rows] = scored.scores
    judged = np.flatnonzero(site >= 0)
    columns = label[judged], before[judged], patient[judged], site[judged]
    sites = Stays.of(*columns, len(names), environments.weights(judged))
    regions = [region if isinstance(region, str) else None for region in ranking["region"]]
    after[Remedy.recalibrate][judged] = cross_corrected(
        sites, part[judged], regions, settings.tolerance
    )
    decisions = Decisions.from_json(result.facts["decisions"])
    for name in names:
        if decisions.sites[name].correction is None:
            after[Remedy.recalibrate][rows[name]] = np.nan

    def tested(remedy: Remedy, own: Rows) -> dict[str, Any]:
        stays = {
            "label": label[own],
            "score": before[own],
            "part": part[own],
            "patient": patient[own],
        } | ({} if (weight := environments.weights(own)) is None else {"weight": weight})
        return remedy_row(remedy, stays, after[remedy][own], NEGLIGIBLE * settings.tolerance.auroc)

    table = pd.DataFrame(
        {"environment": name} | tested(remedy, own)
        for name, own in rows.items()
        for remedy in Remedy
        if not np.isnan(after[remedy][own]).any()
    )
    if table.empty:
        return result
    result = with_remedies(result, table)
    # Only over the sites that show their own figures, or the rest could be had by subtraction.
    shown = table.loc[
        (table["remedy"] == Remedy.recalibrate) & table["brier"].notna(), "environment"
    ]
    if shown.empty:
        return result
    return result.add(correction_gain=tested(Remedy.recalibrate, environments.rows(shown)))


def with_remedies(result: Contents, remedies: pd.DataFrame) -> Contents:
    """The result with remedies.csv, and with each site's decision revised by its rows."""
    remedies = _allowing_for_sites(remedies)
    decisions = Decisions.from_json(result.facts["decisions"])
    tried = RemedyResults.by_site(remedies, result.sites)
    revised = {name: after_remedies(decisions.sites[name], tried[name]) for name in tried}
    decisions = replace(decisions, sites={**decisions.sites, **revised})
    tables = result.tables | {"remedies": remedies}
    return result.add(with_decisions(result.facts["ranking"], tables, decisions))


def _allowing_for_sites(remedies: pd.DataFrame) -> pd.DataFrame:
    """A correction that `hurts` is taken back. Among many sites, a few would seem to by chance."""
    is_correction = remedies["remedy"] == Remedy.recalibrate
    change = remedies["delta_brier"].where(is_correction)
    z = ratio(Z * change.to_numpy(), (change - remedies["delta_brier_low"]).to_numpy())
    is_clear = q_values(2 * ndtr(-z)) <= FALSE_DISCOVERY_RATE
    return remedies.assign(hurts=remedies["hurts"] & (is_clear | ~is_correction))


def _held_out_scores(stays: pd.DataFrame) -> dict[str, NDArray]:
    """Each site's scores from its own fold, in the cohort's order."""
    own = stays[stays["fold"].astype(str) == stays["environment"].astype(str)]
    return {str(name): scores.to_numpy() for name, scores in own.groupby("fold")["score"]}


def _retraining(
    runner: JobRunner, fold: Job, rows: Rows, parts: NDArray, patients: NDArray
) -> Iterator[Job]:
    """For each part: fine-tune a network on the others, or fit any other model with them added."""
    chosen = runner.model(fold).spec if fold.tune or fold.model.is_network else fold.model
    for number in range(PARTS):
        test, local = rows[parts == number], rows[parts != number]
        stops = divide(patients[local], fold.seed + number) == 0
        train, val = local[~stops], local[stops]
        name = f"{fold.label.holdout} part {number + 1}"
        label = replace(fold.label, stage="remedies", split=name, scenario=Remedy.retrain.value)
        job = replace(fold, model=chosen, label=label, algorithm=ERM, tune={})
        job = replace(job, also_score=None, held_out=None)
        if fold.model.is_network:
            yield replace(job, stays=StayRoles(train, val, val, test), adapts=fold)
        else:
            train, val = union(fold.stays.train, train), union(fold.stays.val, val)
            yield replace(job, stays=StayRoles(train, val, val, test))


def divide(patients: NDArray, seed: int) -> NDArray:
    """Each stay's part, by patient and at random.

    Giving each part its share of the events would tell the other parts this one's level of risk.
    """
    codes, names = pd.factorize(patients)
    return np.random.default_rng(seed).permutation(len(names))[codes] % PARTS


def cross_corrected(
    stays: Stays, part: NDArray, regions: Sequence[str | None], tolerance: Tolerance
) -> NDArray:
    """Each part's scores, after any correction that all the sites' other parts would give.

    `part`, and what is returned, are in the order in which the stays were given.
    """
    after = np.empty(len(part))
    for number in np.unique(part):
        is_tested = part[stays.row] == number
        tested, others = stays.where(is_tested), stays.where(~is_tested).rescaled()
        after[tested.row] = tested.score
        present = np.flatnonzero(others.stays).tolist()
        region_of = [regions[site] for site in present] if regions else []
        learnt = SitePosteriors.of(Evidence.of(others, True)[present], tolerance, region_of)
        for site, told in zip(present, judge(learnt, Circumstances()).decisions, strict=False):
            if told.correction:
                rows = tested.slices[site]
                after[tested.row[rows]] = told.correction.apply(tested.score[rows])
    return after


def remedy_row(
    remedy: Remedy, stays: Mapping[str, NDArray], after: NDArray, negligible: float
) -> dict[str, Any]:
    """A row of `remedies.csv`, from one site's `label, score, patient, part` and any `weight`.

    Retraining is judged by the order of the patients, and recalibration, which keeps that order,
    by the Brier score. A change in AUROC of under `negligible` neither helps nor hurts.
    """
    label, before, weight = stays["label"], stays["score"], stays.get("weight")
    auroc, brier = gains(label, stays["part"], stays["patient"], before, after, weight)
    low, high = (auroc.low, auroc.high) if remedy is Remedy.retrain else (-brier.high, -brier.low)
    matters = remedy is Remedy.recalibrate or abs(auroc.value) >= negligible
    own = Stays.of(label, before, stays["patient"], weight=weight).rescaled()
    row = {"remedy": remedy.value, "stays": len(label), "events": int(label.sum())}
    figures = {"auroc": own.auroc.item(), "brier": own.brier.item()}
    figures |= auroc.columns("delta_auroc") | brier.columns("delta_brier")
    if np.isnan(brier.low) or not has_enough_events(own).item():
        figures = dict.fromkeys(figures, np.nan)
        matters = False
    return row | figures | {"helps": bool(matters and low > 0), "hurts": bool(matters and high < 0)}
