"""From jobs to scores: tuning, adapting other jobs' models, and recording each model."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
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
from ood_icu.training.cache import Ended, ModelCache
from ood_icu.training.ensemble import combine, member_jobs
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.job import Failure, Job
from ood_icu.training.model import History, Model, defined_auroc
from ood_icu.training.model_table import Records, Scored, record_of
from ood_icu.training.observer import ModelLabel, Observer
from ood_icu.training.stack.scope import why_not_stacked
from ood_icu.training.weighting import obstacle, weighed, weights_at

Key = TypeVar("Key")
MOST_CANDIDATES = 1000
OPTIMISATION = ("optimizer", "scheduler", "loss")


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
        """The jobs that do not fail, in order. Their labels must differ.

        Models are dropped unless `keep_models`, as a forest for each of many sites is large.
        """
        for job in jobs:
            dispatch.check_inputs(job.model, self.imputed)
        parents = {job.adapts.label: job.adapts for job in jobs if job.adapts}
        first = parents | {job.label: job for job in jobs if not job.adapts}
        done = dict(self._kept)
        for label, best in self._tuned(title, [j for j in first.values() if j.label not in done]):
            if scored := self._scored(best, keep_models or label in parents):
                done[label] = scored
                if scored.model:
                    self._kept[label] = scored

        finetuning = []
        for job in jobs:
            if not job.adapts:
                continue
            parent = done.get(job.adapts.label)
            if not (parent and parent.model):
                self._scored(Ended(job, Failure("The ERM model that it starts from failed.")))
            elif not job.recalibrates:
                tuned = replace(job, model=parent.job.model, optimisation=parent.job.optimisation)
                finetuning.append(replace(tuned, start=parent.model))
            elif scored := self._recalibrated(job, parent.job, parent.model):
                done[job.label] = scored
        for label, best in self._tuned(f"{title}: fine-tuning", finetuning):
            if scored := self._scored(best, keep_models):
                done[label] = scored
        return [done[job.label] for job in jobs if job.label in done]

    def model(self, job: Job) -> Model:
        """The model of a job that has been fitted. With no cache, it is fitted once more."""
        (scored,) = self.fit("", [job], keep_models=True)
        assert scored.model
        return scored.model

    def _tuned(self, title: str, jobs: Sequence[Job]) -> Iterator[tuple[ModelLabel, Ended]]:
        """Each job's label and its best candidate on validation, once all have ended."""
        tried = {job.label: candidates(job) for job in jobs}
        ends = self._fit_all(title, [candidate for own in tried.values() for candidate in own])
        for label, own in _gathered(ends, tried):
            best = max(own, key=_val_score)
            for other in own:
                if other is not best:
                    self.records.add(record_of(*other))
            yield label, best

    def _fit_all(self, title: str, jobs: Sequence[Job]) -> Iterator[Ended]:
        """Each job as it ends, which an ensemble does with its last member."""
        members = {job: member_jobs(job) for job in jobs}
        ends = self._fit_each(title, [member for own in members.values() for member in own])
        for job, own in _gathered(ends, members):
            yield own[0] if job.model.ensemble == 1 else self._combined(job, own)

    def _fit_each(self, title: str, jobs: Sequence[Job]) -> Iterator[Ended]:
        typical = History(self.trainer.max_epochs, self.trainer.patience).likely_epochs_left
        progress, possible = StageProgress(title, jobs, typical, self.observer), []
        for job in jobs:
            if reason := job.obstacle(self.imputed.labels):
                progress.end(job)
                yield Ended(job, Failure(reason))
            else:
                self._explain(job)
                possible.append(job)
        arguments = possible, self.imputed, self.trainer, progress.advance
        ends = self.cache.fit_all(*arguments) if self.cache else dispatch.fit_all(*arguments)
        for end in ends:
            progress.end(end[0])
            yield Ended(*end)

    def _combined(self, job: Job, ends: Sequence[Ended]) -> Ended:
        """An ensemble fails if any of its members does."""
        models = {end.job: end.outcome for end in ends if isinstance(end.outcome, Model)}
        if failed := [end for end in ends if end.job not in models]:
            return Ended(job, failed[0].outcome)

        def log_odds(rows: Rows) -> NDArray:
            return np.mean([self._scorer(*each, rows)() for each in models.items()], axis=0)

        ensemble = combine(job, list(models.values()), log_odds, self.imputed.labels)
        return Ended(job, ensemble, all(end.reused for end in ends))

    def _explain(self, job: Job) -> None:
        reason = job.model.is_network and why_not_stacked(job, self.trainer)
        if reason and reason not in self._explained:
            self._explained.add(reason)
            self.observer.note(f"Training on the plain Lightning module, because of {reason}.")

    def _recalibrated(self, job: Job, parent: Job, model: Model) -> Scored | None:
        if reason := obstacle(job, self.cohort):
            return self._scored(Ended(job, Failure(reason)))
        local = job.stays.train
        if isinstance(raw := self._log_odds(parent, model, local), Failure):
            return self._scored(Ended(job, raw))
        weight = weights_at(weighed(job, self.cohort)[1], local)
        correction = recalibration(
            self.imputed.labels[local], model.calibration.probability(raw), weight
        )
        calibration = model.calibration.followed_by(*correction)
        model = replace(model, calibration=calibration, train_stays=len(local))
        return self._scored(Ended(job, model), keep_model=True, weights_of=parent)

    def _scored(
        self, end: Ended, keep_model: bool = False, weights_of: Job | None = None
    ) -> Scored | None:
        """Score a chosen model's stays, and record how it did. None if it failed."""
        job, model, reused = end
        if isinstance(model, Model):
            rows = job.scored
            log_odds = self._log_odds(weights_of or job, model, rows)
            if not isinstance(log_odds, Failure):
                figures = {"auroc": self._auroc(job, log_odds, job.stays.test)}
                if job.held_out is not None:
                    figures["held_out_auroc"] = self._auroc(job, log_odds, job.held_out)
                record = record_of(job, model, reused, chosen=True, **figures)
                self.records.add(record)
                linear, kept = coefficients(model, self.imputed), model if keep_model else None
                return Scored(job, record, rows, log_odds, model.calibration, linear, kept)
            model = log_odds
        self.records.add(record_of(job, model, chosen=True))
        return None

    def _auroc(self, job: Job, log_odds: NDArray, rows: Rows) -> float | None:
        """On some of the stays that the job scored, unless those are too few to show."""
        rows = rows if job.test_weights is None else rows[job.test_weights[rows] > 0]
        if not job.policy.allows(len(np.unique(self.imputed.patients[rows]))):
            return None
        outcomes = self.imputed.labels[rows], weights_at(job.test_weights, rows)
        return defined_auroc(log_odds[job.scored.searchsorted(rows)], *outcomes)

    def _log_odds(self, job: Job, model: Model, rows: Rows) -> NDArray | Failure:
        return dispatch.scores_or_failure(self._scorer(job, model, rows))

    def _scorer(self, job: Job, model: Model, rows: Rows) -> Callable[[], NDArray]:
        compute = partial(dispatch.log_odds, model, self.imputed, rows, self.trainer)
        if self.cache:
            return partial(self.cache.log_odds, job, self.trainer, rows, compute)
        return compute


def _gathered(
    ends: Iterable[Ended], groups: Mapping[Key, Sequence[Job]]
) -> Iterator[tuple[Key, list[Ended]]]:
    """Each group's ends, in its own order, as soon as its last job has ended."""
    owner = {job: key for key, jobs in groups.items() for job in jobs}
    ended: dict[Key, dict[Job, Ended]] = defaultdict(dict)
    for end in ends:
        key = owner[end.job]
        ended[key][end.job] = end
        if len(ended[key]) == len(groups[key]):
            own = ended.pop(key)
            yield key, [own[job] for job in groups[key]]


def _val_score(end: Ended) -> float:
    return end.outcome.validation.val_score if isinstance(end.outcome, Model) else -np.inf


class StageProgress:
    """Each job is taken to need `epochs`, until its own training gives a better guess.

    A stage with no title is not shown.
    """

    def __init__(self, title: str, jobs: Sequence[Job], epochs: float, observer: Observer) -> None:
        self.title, self.observer, self.count = title, observer, len(jobs)
        self.ahead = {job: epochs * len(job.stays.train) for job in jobs}
        self.behind = 0.0
        self._report()

    def advance(self, job: Job, epochs_done: float, epochs_left: float) -> None:
        self.behind += epochs_done * len(job.stays.train)
        self.ahead[job] = epochs_left * len(job.stays.train)
        self._report()

    def end(self, job: Job) -> None:
        del self.ahead[job]
        self._report()

    def _report(self) -> None:
        if not (self.title and self.count):
            return
        done, left = self.count - len(self.ahead), sum(self.ahead.values())
        # Baselines, and models in other processes, report nothing until they end.
        share = max(self.behind / (self.behind + left) if left else 0, done / self.count)
        self.observer.progress(self.title, share, done, self.count)


def candidates(job: Job) -> list[Job]:
    grid = dict(_flattened(job.tune))
    strengths = grid.pop("strength", None)
    if strengths and job.algorithm.target == ERM_TARGET:
        raise UserError("tune.strength is an algorithm's setting, and ERM has none. Leave it out.")
    strengths = strengths or job.algorithm.strengths
    if (count := len(strengths) * prod(map(len, grid.values()))) > MOST_CANDIDATES:
        raise UserError(f"tune.* gives {count:,} combinations; the limit is {MOST_CANDIDATES:,}.")
    found = []
    for strength, *values in product(strengths, *grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        tuned = " ".join(f"{key}={value}" for key, value in chosen.items()) or None
        label = replace(job.label, strength=float(strength), tuned=tuned)
        candidate = replace(job, strength=float(strength), tune={}, label=label)
        for key, value in chosen.items():
            candidate = _with_setting(candidate, key, value)
        found.append(candidate)
    return found


def _flattened(tune: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Sequence[Any]]]:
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
    """A key is one of `model.*`, or of `optimizer.*`, `scheduler.*` or `loss.*` spelled in full."""
    model, (group, _, rest) = job.model, key.partition(".")
    if key == "masks" or (model.is_network and key in ("learning_rate", "batch_size", "ensemble")):
        return replace(job, model=replace(model, **{key: value}))
    if model.is_network and group in OPTIMISATION and rest:
        if not isinstance(config := getattr(job.optimisation, group), Mapping):
            raise UserError(f"tune.{key} needs the {group} as a config, not as an object.")
        changed: dict[str, Any] = {group: _nested(config, rest, value)}
        return replace(job, optimisation=replace(job.optimisation, **changed))
    if model.target == LIGHTGBM:  # an option replaces the parameter, under whichever of its names
        key = key.removeprefix("parameters.")
    elif key in model.options.get("parameters", ()):
        key = f"parameters.{key}"
    return replace(job, model=replace(model, options=_nested(model.options, key, value)))


def _nested(config: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    name, _, rest = key.partition(".")
    return {**config, name: _nested(config.get(name, {}), rest, value) if rest else value}
