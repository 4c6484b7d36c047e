"""What local stays mend at each site, and how many of them it takes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from ood_icu.audit.privacy import can_join_scores
from ood_icu.audit.summarising import shortage
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS
from ood_icu.config import Experiment, Intervals
from ood_icu.protocol.environments import Environments, Rows
from ood_icu.protocol.scenarios import StayRoles
from ood_icu.results.folder import Section
from ood_icu.results.result import Result
from ood_icu.stats.paired import gains
from ood_icu.stats.regression import log_odds_of, recalibration
from ood_icu.stats.stays import Stays
from ood_icu.study.comparison import Seeds, columns, gain, line_up, shared_level, spread
from ood_icu.study.jobs import fold_job
from ood_icu.training.fitter import Fitter
from ood_icu.training.job import Job
from ood_icu.training.objectives.algorithm import ERM

#: With no more sites than this, every one is retrained, flagged or not.
FEW_SITES = 4
PARTS = 5


class Remedy(StrEnum):
    recalibrate = "recalibrate"
    retrain = "retrain"


def add_remedies(
    result: Result,
    fitter: Fitter,
    environments: Environments,
    settings: Experiment,
    named: Collection[str] = (),
) -> Result:
    """Recalibrate at every site, and retrain at the flagged and the `named` ones."""
    ranking = result.sites.dropna(subset="expected_events")  # neither withheld nor failed
    flagged = ranking["verdict"].isin(DROPS) | ranking["calibration"].isin(MISCALIBRATIONS)
    retrain = flagged | ranking["environment"].isin(named) | (len(environments.names) <= FEW_SITES)
    before = _held_out_scores(result.predictions["loho_predictions"])
    rows = {name: environments.rows([name]) for name in ranking["environment"]}
    parts = {
        name: divide(environments.patients[own], settings.split.seed) for name, own in rows.items()
    }

    jobs: dict[str, list[Job]] = {}
    for name in ranking.loc[retrain, "environment"]:
        fold = fold_job(settings, environments, name)
        own = list(_retraining(fitter, fold, rows[name], parts[name], environments.patients))
        if not any(job.obstacle(fitter.imputed.labels) for job in own):
            jobs[name] = own
    after = np.full(len(fitter.cohort), np.nan)
    for scored in fitter.fit("Retraining at sites", [job for own in jobs.values() for job in own]):
        after[scored.rows] = scored.scores

    table = []
    for name, own_rows in rows.items():
        label, score, part = fitter.imputed.labels[own_rows], before[name], parts[name]
        patient = environments.patients[own_rows]
        stays = {"label": label, "score": score, "part": part, "patient": patient}
        tried = {
            Remedy.recalibrate: recalibrated(label, score, part),
            Remedy.retrain: after[own_rows],
        }
        for remedy, scores in tried.items():
            if not np.isnan(scores).any():
                table.append({"environment": name} | remedy_row(remedy, stays, scores))
    return result.add(Section({}, {"remedies": pd.DataFrame(table)})) if table else result


def _held_out_scores(stays: pd.DataFrame) -> dict[str, NDArray]:
    """Each site's scores from its own fold, in the cohort's order."""
    own = stays[stays["fold"].astype(str) == stays["environment"].astype(str)]
    return {str(name): scores.to_numpy() for name, scores in own.groupby("fold")["score"]}


def _retraining(
    fitter: Fitter, fold: Job, rows: Rows, parts: NDArray, patients: NDArray
) -> Iterator[Job]:
    """For each part: fine-tune a network on the others, or fit any other model with them added."""
    chosen = fitter.model(fold).spec if fold.tune or fold.model.is_network else fold.model
    for number in range(PARTS):
        test, local = rows[parts == number], rows[parts != number]
        stops = divide(patients[local], fold.seed + number) == 0
        train, val = local[~stops], local[stops]
        name = f"{fold.label.holdout} part {number + 1}"
        label = replace(fold.label, stage="remedies", split=name, scenario=Remedy.retrain.value)
        job = replace(fold, model=chosen, label=label, also_score=None, algorithm=ERM, tune={})
        if fold.model.is_network:
            yield replace(job, stays=StayRoles(train, val, val, test), adapts=fold)
        else:
            train, val = np.union1d(fold.stays.train, train), np.union1d(fold.stays.val, val)
            yield replace(job, stays=StayRoles(train, val, val, test))


def divide(patients: NDArray, seed: int) -> NDArray:
    """Each stay's part, by patient and at random.

    Giving each part its share of the events would tell the other parts this one's level of risk.
    """
    codes, names = pd.factorize(patients)
    return np.random.default_rng(seed).permutation(len(names))[codes] % PARTS


def recalibrated(label: NDArray, score: NDArray, part: NDArray) -> NDArray:
    """Each part's scores, corrected by an intercept and a slope from the other parts."""
    after = score.astype(float)
    for tested in (part == number for number in np.unique(part)):
        intercept, slope = recalibration(label[~tested], score[~tested])
        after[tested] = expit(intercept + slope * log_odds_of(score[tested]))
    return after


def remedy_row(remedy: Remedy, stays: Mapping[str, NDArray], after: NDArray) -> dict[str, Any]:
    """A row of `remedies.csv`. `stays` has one site's `label, score, patient` and `part`.

    Retraining is judged by the order of the patients, and recalibration, which keeps that order,
    by the Brier score.
    """
    label, before = stays["label"], stays["score"]
    auroc, brier = gains(label, stays["part"], stays["patient"], before, after)
    low, high = (auroc.low, auroc.high) if remedy is Remedy.retrain else (-brier.high, -brier.low)
    own = Stays.of(label, before, stays["patient"])
    row = {"remedy": remedy.value, "stays": len(label), "events": int(label.sum())}
    figures = {"auroc": own.auroc.item(), "brier": own.brier.item()}
    figures |= auroc.columns("delta_auroc") | brier.columns("delta_brier")
    if np.isnan(brier.low) or not can_join_scores(own).item():
        figures = dict.fromkeys(figures, np.nan)
    return row | figures | {"helps": bool(low > 0), "hurts": bool(high < 0)}


#: A size is enough once it brings this share of the largest gain seen.
MOST_OF_THE_GAIN = 0.8


def local_data_curve(predictions: pd.DataFrame, intervals: Intervals) -> Section:
    """`predictions` has `scenario, local_stays, seed, stay_id, patient_id, environment, label,
    score`, all on one test set, with ERM as scenario `erm` at 0 local stays.

    The table has a row per `scenario` and `local_stays`, for the mean over seeds. Beside
    `comparison.columns` it has `beats_erm`: whether the Brier score, which discrimination and
    calibration both move, is clearly lower than ERM's, here and at every larger size; and `enough`:
    whether it is also lower, from here on, by 80% or more of the largest gain seen.
    """
    stays, settings = line_up(predictions, ["scenario", "local_stays"], intervals)
    erm: Seeds = settings.get(("erm", 0), {})
    level = shared_level(max(1, len({scenario for scenario, _ in settings} - {"erm"})))
    rows = []
    for scenario, size in sorted(settings, key=lambda key: (key[0] != "erm", key)):
        runs, baseline = settings[scenario, size], {} if scenario == "erm" else erm
        rows.append(
            {
                "scenario": scenario,
                "local_stays": size,
                "seeds": len(runs),
                **columns(stays, runs, baseline),
                "auroc_sd": spread([run.auroc.value for run in runs.values()]),
                "beats_erm": gain(stays, runs, baseline, "brier", level).high < 0,
            }
        )
    table = pd.DataFrame(rows).astype({"reason": "str"})
    most = table["brier_delta"] <= MOST_OF_THE_GAIN * table["brier_delta"].min()
    # Testing from the largest size down, until one fails, needs no allowance for their number.
    table["beats_erm"] = _from_here_on(table["beats_erm"], table["scenario"])
    table["enough"] = table["beats_erm"] & _from_here_on(most, table["scenario"])
    return Section({"curve_answer": _answer(table)}, {"local_data": table})


def _from_here_on(holds: pd.Series, scenario: pd.Series) -> pd.Series:
    return holds[::-1].groupby(scenario).cummin()


def _answer(table: pd.DataFrame) -> dict[str, Any]:
    """Its keys, as far as they are known:

    shortage              why the test stays can give no answer
    largest               the most local stays that were tried
    ceiling               the gain in the Brier score that is ruled out, if no remedy shows one
    scenario, stays, gain the smallest size that does, and its gain as value, low, high
    enough                whether that size brings most of the largest gain
    """
    local = table.dropna(subset="brier_delta")
    if local.empty:
        return {}
    if short := shortage(local["test_events"].iloc[0], local["test_stays"].iloc[0]):
        return {"shortage": short}
    found = {"largest": local["local_stays"].max()}
    if not local["beats_erm"].any():
        return found | {"ceiling": -local["brier_delta_low"].min()}
    enough = local[local["enough"]]
    shown = enough if len(enough) else local[local["beats_erm"]]
    first = shown.sort_values(["local_stays", "brier_delta"]).iloc[0]
    return found | {
        "scenario": first.scenario,
        "stays": first.local_stays,
        "gain": [-first.brier_delta, -first.brier_delta_high, -first.brier_delta_low],
        "enough": len(enough) > 0,
    }
