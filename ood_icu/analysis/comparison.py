"""Does local data help? The training scenarios, compared in pairs on one test set."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ood_icu.analysis.conclusions import conclusion, scenario_answer
from ood_icu.analysis.runs import Seeds, columns, gain, line_up, spread
from ood_icu.analysis.settings import Intervals

#: The order of models, samplings, algorithms and scenarios in tables; other names follow.
ORDER = ("small", "large", "imbalanced", "erm", "erm_matched", "ermid", "merged")
_FIRST = """
    scenario sampling model seed train_stays auroc auroc_low auroc_high delta delta_low delta_high
    split algorithm
"""


class Setting(NamedTuple):
    scenario: str
    sampling: str
    model: str
    algorithm: str


@dataclass(frozen=True)
class Comparison:
    """Both tables have the columns that `runs.columns` describes, and `split, scenario, sampling,
    model, algorithm, train_stays` and `baseline`: the algorithm of the ERM run that differences
    are taken from. Differences are null for `erm` itself, and where the baseline was not run.

    `runs` has a row per `seed`. `summary` has a row for the mean over seeds, with `seeds` (how
    many), `auroc_sd`, `within_sd`, and `conclusion`: helps, hurts or cannot_tell, by the interval
    of `within_delta` alone. `answers` has a `scenario_answer` for each split, which allows for
    multiplicity, with the `model` and `sampling` that it rests on.
    """

    runs: pd.DataFrame
    summary: pd.DataFrame
    answers: dict[str, dict[str, Any]]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"scenarios": self.runs, "comparisons": self.summary}

    @property
    def facts(self) -> dict[str, Any]:
        return {"scenario_answers": self.answers}


def compare_scenarios(predictions: pd.DataFrame, intervals: Intervals) -> Comparison:
    """`predictions` has `split, scenario, sampling, model, algorithm, seed, train_stays, stay_id,
    patient_id, environment, label, score`. Within a split every model scores the same stays.
    """
    runs, summary, answers = [], [], {}
    for split, rows in predictions.groupby("split", sort=False):
        stays, found = line_up(rows, Setting._fields, intervals)
        settings = {Setting(*key): found[key] for key in sorted(found, key=_place)}
        sizes = rows.groupby([*Setting._fields, "seed"])["train_stays"].first().to_dict()
        for setting, seeds in settings.items():
            algorithm, baseline = _baseline(setting, settings)
            names: dict[str, Any] = {"split": split, **setting._asdict(), "baseline": algorithm}
            for seed, run in seeds.items():
                size = {"seed": seed, "train_stays": sizes[*setting, seed]}
                runs.append(names | size | columns(stays, {seed: run}, baseline))
            over_seeds = {
                "seeds": len(seeds),
                "train_stays": round(np.mean([sizes[*setting, seed] for seed in seeds])),
                "auroc_sd": spread([run.auroc.value for run in seeds.values()]),
                "within_sd": spread([run.within.value for run in seeds.values()]),
                "conclusion": algorithm and conclusion(gain(stays, seeds, baseline, "within")),
            }
            summary.append(names | over_seeds | columns(stays, seeds, baseline))
        family, basis = _headline(settings)
        answers[str(split)] = scenario_answer(stays, family) | basis
    table = pd.DataFrame(runs).astype({"baseline": "str", "reason": "str"})
    first = _FIRST.split()
    text = dict.fromkeys(("baseline", "reason", "conclusion"), "str")
    return Comparison(
        table[first + [name for name in table if name not in first]],
        pd.DataFrame(summary).astype(text),
        answers,
    )


def _baseline(setting: Setting, settings: dict[Setting, Any]) -> tuple[str | None, Seeds]:
    """The ERM run to pair with: for another algorithm, the one that drew the same batches."""
    plain = setting._replace(scenario="erm", algorithm="erm")
    matched = plain._replace(algorithm="erm_matched")
    other_algorithm = setting.algorithm not in ("erm", "erm_matched")
    baseline = matched if other_algorithm and matched in settings else plain
    if baseline == setting or not settings.get(baseline, {}).keys() & settings[setting].keys():
        return None, {}
    return baseline.algorithm, settings[baseline]


def _headline(settings: dict[Setting, Any]) -> tuple[dict[str, Seeds], dict[str, str]]:
    """The scenarios that the answer rests on, chosen without a look at any result.

    They are the first model's that has ERM and another scenario, on all the data if that was run.
    """
    plain = {setting: seeds for setting, seeds in settings.items() if setting.algorithm == "erm"}
    for setting in sorted(plain, key=lambda setting: setting.sampling != "imbalanced"):
        family = {other.scenario: plain[other] for other in plain if other[1:] == setting[1:]}
        if "erm" in family and len(family) > 1:
            return family, {"model": setting.model, "sampling": setting.sampling}
    return {}, {}


def _place(key: tuple[str, ...]) -> tuple[tuple[int, str], ...]:
    """Sorts settings as the paper's tables do, whatever the order of the rows."""
    scenario, sampling, model, algorithm = key
    return tuple(
        (ORDER.index(name) if name in ORDER else len(ORDER), name)
        for name in (model, sampling, algorithm, scenario)
    )
