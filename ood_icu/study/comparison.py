"""Whether local data helps, and how much it takes: paired comparisons on one test set."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ood_icu.audit.site_statistics import shortage
from ood_icu.config import Intervals
from ood_icu.data.reading.follow_up import WEIGHT
from ood_icu.stats.evidence import fitted_line
from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.store.contents import Section

#: The order of models, samplings, algorithms and scenarios in tables; other names follow.
ORDER = ("small", "large", "imbalanced", "erm", "erm_matched", "ermid", "merged")
LEADING_COLUMNS = """
    scenario sampling model seed train_stays auroc auroc_low auroc_high delta delta_low delta_high
    split algorithm
"""


@dataclass(frozen=True)
class Run:
    """One trained model's scores and figures on the test stays. `within` is within-site AUROC."""

    score: np.ndarray
    auroc: Estimate
    within: Estimate
    brier: Estimate
    auprc: float
    slope: float

    @classmethod
    def of(cls, score: np.ndarray, stays: SharedStays) -> Self:
        scored = stays.scored(score)
        estimates = stays.auroc(score), stays.within_site_auroc(score), stays.brier(score)
        return cls(score, *estimates, scored.auprc.item(), fitted_line(scored, True).slope.item())


#: The runs of one setting, by seed.
Seeds = Mapping[Hashable, Run]


def line_up(
    predictions: pd.DataFrame, keys: Sequence[str], intervals: Intervals
) -> tuple[SharedStays, dict[Any, dict[Hashable, Run]]]:
    """The test stays, and for each tuple of `keys`, in order of appearance, its runs by seed."""
    test_set = predictions.drop_duplicates("stay_id").sort_values("stay_id")
    site, patient = (
        pd.factorize(test_set[name].astype(str), sort=True)[0]
        for name in ("environment", "patient_id")
    )
    label = test_set["label"].fillna(0).to_numpy(bool)
    weight = test_set[WEIGHT].to_numpy() if WEIGHT in test_set else None
    stays = SharedStays(label, site, patient, intervals.bootstrap_draws, weight)
    settings: dict[Any, dict[Hashable, Run]] = {}
    for (*setting, seed), rows in predictions.groupby([*keys, "seed"], sort=False):
        score = rows.set_index("stay_id")["score"].reindex(test_set["stay_id"]).to_numpy(float)
        if np.isnan(score).any():
            raise ValueError(f"{setting}, seed {seed}, has not scored every test stay")
        settings.setdefault(tuple(setting), {})[seed] = Run.of(score, stays)
    return stays, {setting: dict(sorted(runs.items())) for setting, runs in settings.items()}


def gain(
    stays: SharedStays, runs: Seeds, baseline: Seeds, figure: str, level: float = LEVEL
) -> Interval:
    """The mean of `figure` less the baseline's, over the seeds that both have."""
    shared = [seed for seed in runs if seed in baseline]
    pairs = [getattr(runs[seed], figure) - getattr(baseline[seed], figure) for seed in shared]
    return stays.difference(pairs, level)


def figures(stays: SharedStays, runs: Seeds, baseline: Seeds) -> dict[str, Any]:
    """The figures of the mean over `runs`. Intervals cover the stays and, if several, the seeds.

    auroc              pooled over the test environments; also auroc_low, auroc_high
    delta              its paired difference from the baseline; also delta_low, delta_high
    within_auroc       AUROC within environments; also within_low, within_high
    within_delta       its paired difference; also within_delta_low, within_delta_high
    brier              also brier_low, brier_high
    brier_delta        its paired difference, where below 0 is better; also _low, _high
    oe_ratio           observed over predicted events; also oe_low, oe_high
    auprc, calibration_slope, test_stays, test_events
    reason             why a figure or an interval is missing; else null
    """
    return {
        **stays.auroc_interval([run.auroc for run in runs.values()]).columns("auroc"),
        **gain(stays, runs, baseline, "auroc").columns("delta"),
        **stays.auroc_interval([run.within for run in runs.values()]).columns(
            "within_auroc", "within"
        ),
        **gain(stays, runs, baseline, "within").columns("within_delta"),
        **stays.brier_interval([run.brier for run in runs.values()]).columns("brier"),
        **gain(stays, runs, baseline, "brier").columns("brier_delta"),
        **stays.oe_interval([run.score for run in runs.values()]).columns("oe_ratio", "oe"),
        "auprc": np.mean([run.auprc for run in runs.values()]),
        "calibration_slope": np.mean([run.slope for run in runs.values()]),
        "test_stays": stays.count,
        "test_events": int(stays.label.sum()),
        "reason": _missing_reason(stays),
    }


def _missing_reason(stays: SharedStays) -> str | None:
    """Why the test stays cannot give every figure, or None if they can."""
    if reason := shortage(int(stays.label.sum()), len(stays.label)):
        return reason
    by_site = stays.scored(np.zeros(stays.count), by_site=True)
    at_site_with_both = by_site.tally.shares[by_site.group] > 0
    if np.bincount(by_site.label[at_site_with_both], minlength=2).min() < FEWEST_EVENTS:
        return "too few events and non-events in the same environment"
    return None


def sd_over_seeds(values: Sequence[float]) -> float:
    """The sample standard deviation, or NaN for a single seed."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else np.nan


class Setting(NamedTuple):
    """How a model was trained, apart from its seed."""

    scenario: str
    sampling: str
    model: str
    algorithm: str


def compare_scenarios(predictions: pd.DataFrame, intervals: Intervals) -> Section:
    """The tables `scenarios`, `comparisons` and `model_differences`, which the manual explains.

    `predictions` has `split, scenario, sampling, model, algorithm, seed, train_stays, stay_id,
    patient_id, environment, label, score`, and with a horizon `censoring_weight`. Within a split
    every model scores the same stays. The fact `scenario_answers` has a `scenario_answer` for each
    split, with the `model` and `sampling` that it rests on.
    """
    by_seed, over_seeds, answers = [], [], {}
    differences: list[dict[str, Any]] = []
    for split, rows in predictions.groupby("split", sort=False):
        stays, runs = line_up(rows, Setting._fields, intervals)
        settings = {Setting(*key): runs[key] for key in sorted(runs, key=_table_order)}
        sizes = rows.groupby([*Setting._fields, "seed"])["train_stays"].first().to_dict()
        for setting in settings:
            seed_rows, mean_row = _setting_rows(str(split), setting, settings, stays, sizes)
            by_seed += seed_rows
            over_seeds.append(mean_row)
        differences += _between_models(str(split), stays, settings, rows["model"].iloc[0])
        answers[str(split)] = _headline_answer(stays, settings)
    table = pd.DataFrame(by_seed).astype({"baseline": "str", "reason": "str"})
    text = dict.fromkeys(("baseline", "reason", "conclusion"), "str")
    tables = {
        "scenarios": table[list(dict.fromkeys([*LEADING_COLUMNS.split(), *table]))],
        "comparisons": pd.DataFrame(over_seeds).astype(text),
    }
    if differences:
        tables["model_differences"] = pd.DataFrame(differences)
    return Section({"scenario_answers": answers}, tables)


def _setting_rows(
    split: str,
    setting: Setting,
    settings: Mapping[Setting, Seeds],
    stays: SharedStays,
    train_stays: Mapping[Any, int],
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """One setting's row for each seed, and its row for the mean over the seeds."""
    runs = settings[setting]
    algorithm, baseline = _baseline(setting, settings)
    names: dict[str, Any] = {"split": split, **setting._asdict(), "baseline": algorithm}
    sizes = {seed: train_stays[*setting, seed] for seed in runs}
    seed_rows = [
        names | {"seed": seed, "train_stays": sizes[seed]} | figures(stays, {seed: run}, baseline)
        for seed, run in runs.items()
    ]
    over_seeds = {
        "seeds": len(runs),
        "train_stays": round(np.mean(list(sizes.values()))),
        "auroc_sd": sd_over_seeds([run.auroc.value for run in runs.values()]),
        "within_sd": sd_over_seeds([run.within.value for run in runs.values()]),
        "conclusion": _conclusion(gain(stays, runs, baseline, "within")) if baseline else None,
    }
    return seed_rows, names | over_seeds | figures(stays, runs, baseline)


def _between_models(
    split: str, stays: SharedStays, settings: Mapping[Setting, Seeds], first: str
) -> Iterator[dict[str, Any]]:
    """Each other model's figures less the `first` model's, where both were trained alike."""
    for setting, runs in settings.items():
        baseline = settings.get(setting._replace(model=first), {})
        if setting.model != first and runs.keys() & baseline.keys():
            yield {
                "split": split,
                **setting._asdict(),
                "against": first,
                **gain(stays, runs, baseline, "auroc").columns("delta"),
                **gain(stays, runs, baseline, "within").columns("within_delta"),
                **gain(stays, runs, baseline, "brier").columns("brier_delta"),
            }


def _baseline(setting: Setting, settings: Mapping[Setting, Seeds]) -> tuple[str | None, Seeds]:
    """The algorithm and runs of the ERM to pair with, if there is one.

    For another algorithm that is the matched ERM, which drew the same batches.
    """
    plain = setting._replace(scenario="erm", algorithm="erm")
    matched = plain._replace(algorithm="erm_matched")
    other_algorithm = setting.algorithm not in ("erm", "erm_matched")
    baseline = matched if other_algorithm and matched in settings else plain
    if baseline == setting or not settings.get(baseline, {}).keys() & settings[setting].keys():
        return None, {}
    return baseline.algorithm, settings[baseline]


def _headline_answer(stays: SharedStays, settings: Mapping[Setting, Seeds]) -> dict[str, Any]:
    """The `scenario_answer` of one model and sampling, chosen without a look at any result.

    That is the first model that has ERM and another scenario, on all the data if that was run.
    """
    plain = [setting for setting in settings if setting.algorithm == "erm"]
    for _, sampling, model, _ in sorted(
        plain, key=lambda setting: setting.sampling != "imbalanced"
    ):
        alike = [other for other in plain if (other.sampling, other.model) == (sampling, model)]
        scenarios = {other.scenario: settings[other] for other in alike}
        if "erm" in scenarios and len(scenarios) > 1:
            return scenario_answer(stays, scenarios) | {"model": model, "sampling": sampling}
    return scenario_answer(stays, {})


def _table_order(key: tuple[str, ...]) -> tuple[tuple[int, str], ...]:
    """A key that sorts settings as the paper's tables do, whatever the order of the rows."""
    scenario, sampling, model, algorithm = key
    return tuple(
        (ORDER.index(name) if name in ORDER else len(ORDER), name)
        for name in (model, sampling, algorithm, scenario)
    )


def _conclusion(gained: Interval) -> str:
    if gained.low > 0:
        return "helps"
    return "hurts" if gained.high < 0 else "cannot_tell"


def bonferroni_level(comparisons: int) -> float:
    """Bonferroni's level, at which that many intervals all hold together 95% of the time."""
    return 1 - (1 - LEVEL) / comparisons


def scenario_answer(stays: SharedStays, scenarios: Mapping[str, Seeds]) -> dict[str, Any]:
    """Whether local data raises within-site AUROC above ERM's. Unknown keys are left out:

    answer         helps, hurts or cannot_tell
    shortage       why the test stays can give no answer
    recalibration  its change in the Brier score, as value, low, high: it cannot change AUROC
    tried, best    the other scenarios that use local stays, and the one that gains most
    gain           that one's, as value, low, high
    ceiling        the gain that is ruled out for every scenario
    seeds          the fewest that any pair of scenarios shares

    One scenario is enough for "helps", so that claim allows for their number. "Hurts" and the gain
    ruled out are claims about every scenario at once, and need no such allowance.
    """
    answer: dict[str, Any] = {"answer": "cannot_tell"}
    erm = scenarios.get("erm", {})
    local = {
        name: runs for name, runs in scenarios.items() if name != "erm" and runs.keys() & erm.keys()
    }
    reason = _missing_reason(stays)
    if local and reason:
        return answer | {"shortage": reason}
    if "recalibrate" in local:
        answer["recalibration"] = gain(stays, local.pop("recalibrate"), erm, "brier")
    if not local:
        return answer

    gains = {name: gain(stays, runs, erm, "within") for name, runs in local.items()}
    level = bonferroni_level(len(local))
    helpful = [name for name in local if gain(stays, local[name], erm, "within", level).low > 0]
    best = max(helpful or gains, key=lambda name: gains[name].value)
    ceiling = max(gained.high for gained in gains.values())
    if helpful:
        answer["answer"] = "helps"
    elif ceiling < 0:
        answer["answer"] = "hurts"
    return answer | {
        "tried": list(local),
        "best": best,
        "gain": gains[best],
        "ceiling": ceiling,
        "seeds": min(len(runs.keys() & erm.keys()) for runs in local.values()),
    }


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
