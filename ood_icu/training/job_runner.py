"""From jobs to scores: tuning, ensembles, adapting other jobs' models, and recording each model.

An ensemble averages the log odds of networks that differ only in their seeds. Each member is a job
of its own, so it trains on the stack, stops and is stored as any other does.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ood_icu.config import TrainerSettings
from ood_icu.config.algorithm import ERM_TARGET
from ood_icu.config.model import LIGHTGBM
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.stats.regression import recalibration
from ood_icu.training import dispatch
from ood_icu.training.baselines import coefficients
from ood_icu.training.cache import FitResult, ModelCache
from ood_icu.training.calibration import calibrate
from ood_icu.training.job import Failure, Job, obstacle, weighed
from ood_icu.training.model import Epoch, History, Model, auroc_or_none, members
from ood_icu.training.model_table import Records, Scored, model_record
from ood_icu.training.observer import ModelLabel, Observer
from ood_icu.training.preprocessing import ImputedCohort
from ood_icu.training.stack.eligibility import why_not_stacked

Key = TypeVar("Key")
MAX_CANDIDATES = 1000
OPTIMISATION_PARTS = ("optimizer", "scheduler", "loss")


class JobRunner:
    """Fits models on one cohort. With no `cache`, it writes no file."""

    def __init__(
        self,
        cohort: Cohort,
        trainer: TrainerSettings,
        cache: ModelCache | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.cohort, self.imputed = cohort, ImputedCohort.of(cohort)
        self.trainer, self.cache, self.observer = trainer, cache, observer or Observer()
        self.records = Records(self.observer)
        self._explained: set[str] = set()
        self._kept: dict[ModelLabel, Scored] = {}

    def fit(self, title: str, jobs: Sequence[Job], keep_models: bool = False) -> list[Scored]:
        """The scores of the jobs that do not fail, in order. The jobs' labels must differ.

        Models are dropped unless `keep_models`, as a forest for each of many sites is large.
        """
        for job in jobs:
            dispatch.check_inputs(job.model, self.imputed)
        parents = {job.adapts.label: job.adapts for job in jobs if job.adapts}
        from_scratch = parents | {job.label: job for job in jobs if not job.adapts}
        done = dict(self._kept)
        unfitted = [job for label, job in from_scratch.items() if label not in done]
        for label, best in self._tune(title, unfitted):
            if scored := self._score(best, keep_models or label in parents):
                done[label] = scored
                if scored.model:
                    self._kept[label] = scored
        done |= self._adapt(title, jobs, keep_models)
        return [done[job.label] for job in jobs if job.label in done]

    def model(self, job: Job) -> Model:
        """The model of a job that has been fitted. With no cache, it is fitted once more."""
        (scored,) = self.fit("", [job], keep_models=True)
        assert scored.model
        return scored.model

    def _adapt(
        self, title: str, jobs: Sequence[Job], keep_models: bool
    ) -> dict[ModelLabel, Scored]:
        """Recalibrate or fine-tune a kept model, for each of the jobs that `adapts` one."""
        done, finetuning = {}, []
        for job in jobs:
            if not job.adapts:
                continue
            parent = self._kept.get(job.adapts.label)
            if not (parent and parent.model):
                self._record_failure(job, Failure("The ERM model that it starts from failed."))
            elif not job.recalibrates:
                tuned = replace(job, model=parent.job.model, optimisation=parent.job.optimisation)
                finetuning.append(replace(tuned, start=parent.model))
            else:
                result = FitResult(job, self._recalibrate(job, parent.job, parent.model))
                done[job.label] = self._score(result, keep_model=True, weights_of=parent.job)
        for label, best in self._tune(f"{title}: fine-tuning", finetuning):
            done[label] = self._score(best, keep_models)
        return {label: scored for label, scored in done.items() if scored}

    def _tune(self, title: str, jobs: Sequence[Job]) -> Iterator[tuple[ModelLabel, FitResult]]:
        """Each job's label and its best candidate on validation, once all of them have ended."""
        grids = {job.label: candidates(job) for job in jobs}
        results = self._fit_ensembles(title, list(chain(*grids.values())))
        for label, tried in _gather(results, grids):
            best = max(tried, key=_val_score)
            for other in tried:
                if other is not best:
                    self.records.add(model_record(*other))
            yield label, best

    def _fit_ensembles(self, title: str, jobs: Sequence[Job]) -> Iterator[FitResult]:
        """Each job as it ends. An ensemble ends with its last member, and fails if any does."""
        ensembles = {job: member_jobs(job) for job in jobs}
        results = self._fit_members(title, list(chain(*ensembles.values())))
        for job, fitted in _gather(results, ensembles):
            yield fitted[0] if job.model.ensemble == 1 else self._combine(job, fitted)

    def _fit_members(self, title: str, jobs: Sequence[Job]) -> Iterator[FitResult]:
        """Each single model as it ends, through the cache if there is one."""
        typical_epochs = History(self.trainer.max_epochs, self.trainer.patience).likely_epochs_left
        progress = StageProgress(title, jobs, typical_epochs, self.observer)
        possible = []
        for job in jobs:
            if reason := job.obstacle(self.imputed.labels):
                progress.end(job)
                yield FitResult(job, Failure(reason))
            else:
                self._explain_slow_path(job)
                possible.append(job)
        fit_all = self.cache.fit_all if self.cache else dispatch.fit_all
        for result in fit_all(possible, self.imputed, self.trainer, progress.advance):
            progress.end(result[0])
            yield FitResult(*result)

    def _combine(self, job: Job, fitted: Sequence[FitResult]) -> FitResult:
        """The ensemble of these members, or the first failure among them."""
        models = {}
        for member, outcome, _ in fitted:
            if isinstance(outcome, Failure):
                return FitResult(job, outcome)
            models[member] = outcome

        def mean_log_odds(rows: Rows) -> NDArray:
            return np.mean([self._log_odds(*member, rows) for member in models.items()], axis=0)

        ensemble = _ensemble_model(job, list(models.values()), mean_log_odds, self.imputed.labels)
        return FitResult(job, ensemble, all(result.reused for result in fitted))

    def _explain_slow_path(self, job: Job) -> None:
        """Tell the user why a network cannot train on the stack, once for each reason."""
        reason = job.model.is_network and why_not_stacked(job, self.trainer)
        if reason and reason not in self._explained:
            self._explained.add(reason)
            self.observer.note(f"Training on the plain Lightning module, because of {reason}.")

    def _recalibrate(self, job: Job, parent: Job, model: Model) -> Model | Failure:
        """The parent's model, with its level and slope refitted on the job's training stays."""
        if reason := obstacle(job, self.cohort):
            return Failure(reason)
        local = job.stays.train
        raw = dispatch.scores_or_failure(lambda: self._log_odds(parent, model, local))
        if isinstance(raw, Failure):
            return raw
        _, weights = weighed(job, self.cohort)
        risks = model.calibration.probability(raw)
        intercept, slope = recalibration(self.imputed.labels[local], risks, weights[local])
        calibration = model.calibration.followed_by(intercept, slope)
        return replace(model, calibration=calibration, train_stays=len(local))

    def _score(
        self, result: FitResult, keep_model: bool, weights_of: Job | None = None
    ) -> Scored | None:
        """Score a chosen model's stays, and record how it did. None if it failed.

        A recalibrated model shares its stored log odds with the job that it has the `weights_of`.
        """
        job, model, reused = result
        if isinstance(model, Failure):
            self._record_failure(job, model)
            return None
        rows = job.scored
        raw = dispatch.scores_or_failure(lambda: self._log_odds(weights_of or job, model, rows))
        if isinstance(raw, Failure):
            self._record_failure(job, raw)
            return None
        aurocs = {"auroc": self._auroc(job, raw, job.stays.test)}
        if job.held_out is not None:
            aurocs["held_out_auroc"] = self._auroc(job, raw, job.held_out)
        record = model_record(job, model, reused, chosen=True, **aurocs)
        self.records.add(record)
        kept = model if keep_model else None
        tabulate = coefficients(model, self.imputed)
        return Scored(job, record, rows, raw, model.calibration, tabulate, kept)

    def _record_failure(self, job: Job, failure: Failure) -> None:
        self.records.add(model_record(job, failure, chosen=True))

    def _auroc(self, job: Job, log_odds: NDArray, rows: Rows) -> float | None:
        """The AUROC on some of the job's scored stays, or None if they are too few to show."""
        weights = np.ones(len(self.cohort)) if job.test_weights is None else job.test_weights
        rows = rows[weights[rows] > 0]
        if not job.policy.allows(len(np.unique(self.imputed.patients[rows]))):
            return None
        scores = log_odds[job.scored.searchsorted(rows)]
        return auroc_or_none(scores, self.imputed.labels[rows], weights[rows])

    def _log_odds(self, job: Job, model: Model, rows: Rows) -> NDArray:
        compute = partial(dispatch.log_odds, model, self.imputed, rows, self.trainer)
        return self.cache.log_odds(job, self.trainer, rows, compute) if self.cache else compute()


def _gather(
    results: Iterable[FitResult], groups: Mapping[Key, Sequence[Job]]
) -> Iterator[tuple[Key, list[FitResult]]]:
    """Each group's results, in the order of its jobs, as soon as its last job has ended."""
    group_of = {job: key for key, jobs in groups.items() for job in jobs}
    ended: dict[Job, FitResult] = {}
    for result in results:
        ended[result.job] = result
        key = group_of[result.job]
        if all(job in ended for job in groups[key]):
            yield key, [ended.pop(job) for job in groups[key]]


def _val_score(result: FitResult) -> float:
    return result.outcome.validation.val_score if isinstance(result.outcome, Model) else -np.inf


class StageProgress:
    """Tells an observer how far a stage has come, in stays trained on, unless it has no title.

    Each job is taken to need `epochs`, until its own training gives a better guess.
    """

    def __init__(self, title: str, jobs: Sequence[Job], epochs: float, observer: Observer) -> None:
        self.title, self.observer, self.count = title, observer, len(jobs)
        self.work_left = {job: epochs * len(job.stays.train) for job in jobs}
        self.work_done = 0.0
        self._report()

    def advance(self, job: Job, epochs_done: float, epochs_left: float) -> None:
        self.work_done += epochs_done * len(job.stays.train)
        self.work_left[job] = epochs_left * len(job.stays.train)
        self._report()

    def end(self, job: Job) -> None:
        del self.work_left[job]
        self._report()

    def _report(self) -> None:
        if not (self.title and self.count):
            return
        ended = self.count - len(self.work_left)
        left = sum(self.work_left.values())
        share = self.work_done / (self.work_done + left) if left else 0
        # Baselines, and models in other processes, report nothing until they end.
        self.observer.progress(self.title, max(share, ended / self.count), ended, self.count)


def candidates(job: Job) -> list[Job]:
    """A job for each combination of the algorithm's strengths and the values in `tune`."""
    grid = dict(_flattened(job.tune))
    strengths = grid.pop("strength", None)
    if strengths and job.algorithm.target == ERM_TARGET:
        raise UserError("tune.strength is an algorithm's setting, and ERM has none. Leave it out.")
    strengths = strengths or job.algorithm.strengths
    count = len(strengths) * prod(map(len, grid.values()))
    if count > MAX_CANDIDATES:
        raise UserError(f"tune.* gives {count:,} combinations; the limit is {MAX_CANDIDATES:,}.")
    jobs = []
    for strength, *values in product(strengths, *grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        tuned = " ".join(f"{key}={value}" for key, value in chosen.items()) or None
        label = replace(job.label, strength=float(strength), tuned=tuned)
        candidate = replace(job, strength=float(strength), tune={}, label=label)
        for key, value in chosen.items():
            candidate = _with_setting(candidate, key, value)
        jobs.append(candidate)
    return jobs


def _flattened(tune: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Sequence[Any]]]:
    """Each dotted key of `tune`, and its values."""
    for name, values in tune.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{prefix}{name}.")
        elif isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise UserError(
                f"tune.{prefix}{name} is {values}. List the values to try, as in [1,2]."
            )
        else:
            yield f"{prefix}{name}".removeprefix("model."), list(values)


def _with_setting(job: Job, key: str, value: Any) -> Job:
    """The job with one setting changed: of `model.*`, or in full as `optimizer.*` and the like."""
    model = job.model
    part, _, subkey = key.partition(".")
    if key == "masks" or (model.is_network and key in ("learning_rate", "batch_size", "ensemble")):
        return replace(job, model=replace(model, **{key: value}))
    if model.is_network and part in OPTIMISATION_PARTS and subkey:
        config = getattr(job.optimisation, part)
        if not isinstance(config, Mapping):
            raise UserError(f"tune.{key} needs the {part} as a config, not as an object.")
        changed: dict[str, Any] = {part: _with_key(config, subkey, value)}
        return replace(job, optimisation=replace(job.optimisation, **changed))
    if model.target == LIGHTGBM:  # an option replaces the parameter, under whichever of its names
        key = key.removeprefix("parameters.")
    elif key in model.options.get("parameters", ()):
        key = f"parameters.{key}"
    return replace(job, model=replace(model, options=_with_key(model.options, key, value)))


def _with_key(config: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of `config` in which a dotted key has this value."""
    name, _, rest = key.partition(".")
    return {**config, name: _with_key(config.get(name, {}), rest, value) if rest else value}


def member_jobs(job: Job) -> list[Job]:
    """An ensemble's members, of which the first has the job's seed. Any other job is its own."""
    count = job.model.ensemble
    if count == 1:
        return [job]
    # Not seed + 1 and so on, or the ensembles of a study's seeds would share their members.
    seeds = [job.seed, *np.random.SeedSequence(job.seed).generate_state(count - 1).tolist()]
    starts: Sequence[Model | None] = members(job.start) if job.start else [None] * count
    single = replace(job.model, ensemble=1)
    return [
        replace(job, model=single, seed=seed, start=start, member=number)
        for number, (seed, start) in enumerate(zip(seeds, starts, strict=True), 1)
    ]


def _ensemble_model(
    job: Job, models: Sequence[Model], log_odds: Callable[[Rows], NDArray], labels: NDArray
) -> Model:
    """The ensemble of these members, given the mean of their `log_odds`.

    Its weights are named as in a `ModuleList`. Its curve is the mean of the members that were still
    training, and ends with its own figures.
    """
    stays = job.stays
    epochs = max(model.epochs for model in models)
    curve = [
        _mean_epoch([model.curve[i] for model in models if i < len(model.curve)])
        for i in range(max(len(model.curve) for model in models))
    ]
    return replace(
        models[0],
        spec=job.model,
        weights={f"{i}.{k}": w for i, model in enumerate(models) for k, w in model.weights.items()},
        parameters=sum(model.parameters or 0 for model in models),
        epochs=epochs,
        best_epoch=epochs + 1,
        curve=[*curve, Epoch.of(log_odds(stays.val), labels[stays.val])],
        calibration=calibrate(
            log_odds(stays.calibration), labels[stays.calibration], labels[stays.train]
        ),
    )


def _mean_epoch(epochs: Sequence[Epoch]) -> Epoch:
    """Each figure's mean over the members, or None if one of them lacks it."""
    means: list[Any] = [
        None if None in figures else float(np.mean(figures))
        for figures in zip(*epochs, strict=True)
    ]
    return Epoch(*means)
