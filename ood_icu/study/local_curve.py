"""How many local stays it takes to mend a model."""

from typing import Any

import pandas as pd

from ood_icu.audit.summarising import shortage
from ood_icu.config import Intervals
from ood_icu.store.contents import Section
from ood_icu.study.comparison import Seeds, bonferroni_level, figures, gain, line_up, sd_over_seeds

#: A size is enough once it brings this share of the largest gain seen.
MOST_OF_THE_GAIN = 0.8


def local_data_curve(predictions: pd.DataFrame, intervals: Intervals) -> Section:
    """The table `local_data`: a row per `scenario` and `local_stays`, for the mean over seeds.

    `predictions` has `scenario, local_stays, seed, stay_id, patient_id, environment, label, score`,
    all on one test set, with ERM as scenario `erm` at 0 local stays.

    Beside the `figures`, the table has `beats_erm`: whether the Brier score, which discrimination
    and calibration both move, is clearly lower than ERM's, here and at every larger size; and
    `enough`: whether it is also lower, from here on, by 80% or more of the largest gain seen.
    """
    stays, settings = line_up(predictions, ["scenario", "local_stays"], intervals)
    erm: Seeds = settings.get(("erm", 0), {})
    level = bonferroni_level(max(1, len({scenario for scenario, _ in settings} - {"erm"})))
    rows = []
    for scenario, size in sorted(settings, key=lambda key: (key[0] != "erm", key)):
        runs = settings[scenario, size]
        baseline = {} if scenario == "erm" else erm
        rows.append(
            {
                "scenario": scenario,
                "local_stays": size,
                "seeds": len(runs),
                **figures(stays, runs, baseline),
                "auroc_sd": sd_over_seeds([run.auroc.value for run in runs.values()]),
                "beats_erm": gain(stays, runs, baseline, "brier", level).high < 0,
            }
        )
    table = pd.DataFrame(rows).astype({"reason": "str"})
    gains_most = table["brier_delta"] <= MOST_OF_THE_GAIN * table["brier_delta"].min()
    # Testing from the largest size down, until one fails, needs no allowance for their number.
    table["beats_erm"] = _from_here_on(table["beats_erm"], table["scenario"])
    table["enough"] = table["beats_erm"] & _from_here_on(gains_most, table["scenario"])
    return Section({"curve_answer": _curve_answer(table)}, {"local_data": table})


def _from_here_on(holds: pd.Series, scenario: pd.Series) -> pd.Series:
    """Whether something holds at each size and at every larger size of the same scenario."""
    return holds[::-1].groupby(scenario).cummin()


def _curve_answer(table: pd.DataFrame) -> dict[str, Any]:
    """How many local stays were enough. Unknown keys are left out:

    shortage              why the test stays can give no answer
    largest               the most local stays that were tried
    ceiling               the gain in the Brier score that is ruled out, if no remedy shows one
    scenario, stays, gain the smallest size that does, and its gain as value, low, high
    enough                whether that size brings most of the largest gain
    """
    local = table.dropna(subset="brier_delta")
    if local.empty:
        return {}
    if reason := shortage(local["test_events"].iloc[0], local["test_stays"].iloc[0]):
        return {"shortage": reason}
    answer = {"largest": local["local_stays"].max()}
    if not local["beats_erm"].any():
        return answer | {"ceiling": -local["brier_delta_low"].min()}
    enough = local[local["enough"]]
    gaining = enough if len(enough) else local[local["beats_erm"]]
    first = gaining.sort_values(["local_stays", "brier_delta"]).iloc[0]
    return answer | {
        "scenario": first.scenario,
        "stays": first.local_stays,
        "gain": [-first.brier_delta, -first.brier_delta_high, -first.brier_delta_low],
        "enough": len(enough) > 0,
    }
