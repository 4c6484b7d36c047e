"""How many local stays does it take? Each remedy against the amount of local data."""

from dataclasses import dataclass

import pandas as pd

from ood_icu.analysis.conclusions import NAMES, shared_level
from ood_icu.analysis.metrics import shortage
from ood_icu.analysis.runs import Seeds, columns, gain, line_up, spread
from ood_icu.analysis.settings import Intervals
from ood_icu.results.folder import RunFolder

#: A size is enough once it brings this share of the largest gain seen.
MOST_OF_THE_GAIN = 0.8


@dataclass(frozen=True)
class LocalData:
    """`table` has a row per `scenario` and `local_stays`, ERM's first, for the mean over `seeds`.

    Beside the columns that `runs.columns` describes, with differences from ERM, it has `auroc_sd`;
    `beats_erm`: whether the Brier score is clearly lower than ERM's, here and at every larger size;
    and `enough`: whether it is also lower, from here on, by 80% or more of the largest gain seen.
    """

    table: pd.DataFrame
    sentence: str

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"local_data": self.table}

    @property
    def facts(self) -> dict[str, str]:
        return {"local_data": self.sentence}

    def write(self, folder: RunFolder) -> None:
        folder.write_table("local_data", self.table)
        folder.update(local_data=self.sentence)


def local_data_curve(predictions: pd.DataFrame, intervals: Intervals) -> LocalData:
    """`predictions` has `scenario, local_stays, seed, stay_id, patient_id, environment, label,
    score`, all on one test set, with ERM as scenario `erm` at 0 local stays.

    The sentence rests on the Brier score, which discrimination and calibration both move.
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
    return LocalData(table, _sentence(table))


def _from_here_on(holds: pd.Series, scenario: pd.Series) -> pd.Series:
    return holds[::-1].groupby(scenario).cummin()


def _sentence(table: pd.DataFrame) -> str:
    unknown = "This study cannot tell how many local stays are enough"
    local = table.dropna(subset="brier_delta")
    if local.empty:
        return f"{unknown}: it needs ERM and a scenario that uses local stays."
    if short := shortage(local["test_events"].iloc[0], local["test_stays"].iloc[0]):
        return f"{unknown}: its test set has {short}."
    largest = local["local_stays"].max()
    if not local["beats_erm"].any():
        ceiling = -local["brier_delta_low"].min()
        bound = f"a gain above {ceiling:.4f}" if ceiling > 0 else "any gain"
        return (
            f"{unknown}: with up to {largest:,}, no remedy clearly improves on ERM's Brier score, "
            f"and {bound} is ruled out."
        )
    enough = local[local["enough"]]
    shown = enough if len(enough) else local[local["beats_erm"]]
    first = shown.sort_values(["local_stays", "brier_delta"]).iloc[0]
    change = (
        f"{NAMES.get(first.scenario, first.scenario)} lowers the Brier score by "
        f"{-first.brier_delta:.4f} (95% interval {-first.brier_delta_high:.4f} to "
        f"{-first.brier_delta_low:.4f})"
    )
    if enough.empty:
        return f"{unknown}: with {first.local_stays:,}, {change}, but more may do much better."
    if first.local_stays == largest:
        return f"It took all {largest:,} local stays, and more may help further: {change}."
    return (
        f"{first.local_stays:,} local stays were enough: {change}, at least "
        f"{MOST_OF_THE_GAIN:.0%} of the largest gain seen with up to {largest:,}."
    )
