"""Which models a study compares on a split."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from ood_icu.config import Comparisons, Experiment, Sampling, Scenario
from ood_icu.config.algorithm import ERM, Algorithm
from ood_icu.config.model import ModelSpec
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Environments, Part
from ood_icu.protocol.splits import Split
from ood_icu.study.jobs import check_model_supports, scenario_job
from ood_icu.training.job import Job

FEWEST_LOCAL_STAYS = 50


class Grid(Comparisons):
    """What a study compares, and the jobs that train it.

    Args:
        **keys: Those under `study`, such as `scenarios`, `samplings`, `models` and `seeds`.

    Example:
        >>> Grid(scenarios=["erm", "finetune"], seeds=[0]).wants_local_curve
        True
    """

    def check(self) -> None:
        for model, (scenario, algorithm) in product(self.models, self._methods()):
            check_model_supports(model, scenario, algorithm)

    @property
    def wants_local_curve(self) -> bool:
        adapts = any(scenario.adapts_erm for scenario in self.scenarios)
        return adapts if self.local_curve is None else self.local_curve

    def jobs(
        self, settings: Experiment, name: str, environments: Environments, split: Split
    ) -> list[Job]:
        choices = product(self.models, self.samplings, self._methods(), self.seeds)
        variants = [
            _variant(settings, model, seed, scenario, sampling, algorithm)
            for model, sampling, (scenario, algorithm), seed in choices
        ]
        return [scenario_job(each, environments, split, "scenarios", name) for each in variants]

    def curve_jobs(
        self, settings: Experiment, name: str, environments: Environments, split: Split
    ) -> list[Job]:
        """ERM, and each remedy on 50, 100, 200 ... and all of the local training stays."""
        model = self.models[0]
        total = len(environments.rows(split.test, Part.train))
        doublings = (FEWEST_LOCAL_STAYS * 2**i for i in range(total.bit_length()))
        sizes = [*(size for size in doublings if size < total), total]
        remedies = [Scenario.recalibrate, Scenario.finetune, Scenario.ermid]
        if not model.is_network:
            remedies.remove(Scenario.finetune)
        points = [(Scenario.erm, None), *product(remedies, sizes if total else [])]
        jobs = []
        for (scenario, size), seed in product(points, self.seeds):
            variant = _variant(settings, model, seed, scenario, Sampling.imbalanced, ERM)
            jobs.append(scenario_job(variant, environments, split, "local_data", name, size))
        return jobs

    def _methods(self) -> Iterator[tuple[Scenario, Algorithm]]:
        """The pairs of a scenario and an algorithm to compare.

        Scenarios train with ERM. Any other algorithm stands in for ERM on the training
        environments, beside an ERM that draws the same batches.
        """
        if ERM in self.algorithms or len(self.scenarios) > 1:
            for scenario in self.scenarios:
                yield scenario, ERM
        others = [algorithm for algorithm in self.algorithms if algorithm != ERM]
        if not others:
            return
        if len({algorithm.environments for algorithm in others}) > 1:
            raise UserError("study.algorithms must all draw from as many environments a step.")
        if Scenario.erm not in self.scenarios:
            raise UserError(f"{others[0].name} trains in scenario erm. Add it to study.scenarios.")
        for algorithm in (others[0].matched_erm(), *others):
            yield Scenario.erm, algorithm


def _variant(
    settings: Experiment,
    model: ModelSpec,
    seed: int,
    scenario: Scenario,
    sampling: Sampling,
    algorithm: Algorithm,
) -> Experiment:
    """The settings of one compared model. `tune.*` applies only to the main model."""
    return replace(
        settings,
        model=model,
        seed=seed,
        scenario=scenario,
        sampling=sampling,
        algorithm=algorithm,
        tune=settings.tune if model == settings.model else {},
    )
