"""Does local data help? Trained models' scores on one test set, compared in pairs."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ood_icu.audit.summarising import shortage
from ood_icu.config import Intervals
from ood_icu.data.reading.follow_up import WEIGHT
from ood_icu.stats.evidence import fitted_line
from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.paired import Estimate, SharedStays
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.store.contents import Section

#: The order of models, samplings, algorithms and scenarios in tables; other names follow.
ORDER = ("small", "large", "imbalanced", "erm", "erm_matched", "ermid", "merged")
_FIRST = """
    scenario sampling model seed train_stays auroc auroc_low auroc_high delta delta_low delta_high
    split algorithm
"""


@dataclass(frozen=True)
class Run:
    """One trained model on the test stays."""

    score: np.ndarray
    auroc: Estimate
    within: Estimate
    brier: Estimate
    auprc: float
    slope: float

    @classmethod
    def of(cls, score: np.ndarray, stays: SharedStays) -> Self:
        own = stays.scored(score)
        estimates = stays.auroc(score), stays.within_site_auroc(score), stays.brier(score)
        return cls(score, *estimates, own.auprc.item(), fitted_line(own, True).slope.item())


#: The runs of one setting, by seed.
Seeds = Mapping[Hashable, Run]


def line_up(
    predictions: pd.DataFrame, keys: Sequence[str], intervals: Intervals
) -> tuple[SharedStays, dict[Any, dict[Hashable, Run]]]:
    """The test stays, and for each tuple of `keys`, in order of appearance, its runs by seed."""
    first = predictions.drop_duplicates("stay_id").sort_values("stay_id")
    site, patient = (
        pd.factorize(first[name].astype(str), sort=True)[0]
        for name in ("environment", "patient_id")
    )
    label, weight = first["label"].fillna(0), first[WEIGHT].to_numpy() if WEIGHT in first else None
    stays = SharedStays(label.to_numpy(bool), site, patient, intervals.bootstrap_draws, weight)
    settings: dict[Any, dict[Hashable, Run]] = {}
    for (*setting, seed), rows in predictions.groupby([*keys, "seed"], sort=False):
        score = rows.set_index("stay_id")["score"].reindex(first["stay_id"]).to_numpy(float)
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


def columns(stays: SharedStays, runs: Seeds, baseline: Seeds) -> dict[str, Any]:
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
    each = list(runs.values())
    return {
        **stays.auroc_interval([run.auroc for run in each]).columns("auroc"),
        **gain(stays, runs, baseline, "auroc").columns("delta"),
        **stays.auroc_interval([run.within for run in each]).columns("within_auroc", "within"),
        **gain(stays, runs, baseline, "within").columns("within_delta"),
        **stays.brier_interval([run.brier for run in each]).columns("brier"),
        **gain(stays, runs, baseline, "brier").columns("brier_delta"),
        **stays.oe_interval([run.score for run in each]).columns("oe_ratio", "oe"),
        "auprc": np.mean([run.auprc for run in each]),
        "calibration_slope": np.mean([run.slope for run in each]),
        "test_stays": stays.count,
        "test_events": int(stays.label.sum()),
        "reason": reason(stays),
    }


def reason(stays: SharedStays) -> str | None:
    """Why the test stays cannot give every figure, or None if they can."""
    if short := shortage(int(stays.label.sum()), len(stays.label)):
        return short
    mixed = stays.scored(np.zeros(stays.count), by_site=True)
    if (
        np.bincount(mixed.label[mixed.tally.shares[mixed.group] > 0], minlength=2).min()
        < FEWEST_EVENTS
    ):
        return "too few events and non-events in the same environment"
    return None


def spread(values: Sequence[float]) -> float:
    """The standard deviation over seeds; undefined for one."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else np.nan


class Setting(NamedTuple):
    scenario: str
    sampling: str
    model: str
    algorithm: str


def compare_scenarios(predictions: pd.DataFrame, intervals: Intervals) -> Section:
    """`predictions` has `split, scenario, sampling, model, algorithm, seed, train_stays, stay_id,
    patient_id, environment, label, score`. Within a split every model scores the same stays.
    With a horizon it has their `censoring_weight` too.

    The manual explains the tables. `scenario_answers` has a `scenario_answer` for each split,
    with the `model` and `sampling` that it rests on.
    """
    runs, summary, differences, answers = [], [], [], {}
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
        first = rows["model"].iloc[0]
        differences += [{"split": split} | row for row in _between_models(stays, settings, first)]
        family, basis = _headline(settings)
        answers[str(split)] = scenario_answer(stays, family) | basis
    table = pd.DataFrame(runs).astype({"baseline": "str", "reason": "str"})
    leading = _FIRST.split()
    text = dict.fromkeys(("baseline", "reason", "conclusion"), "str")
    table = table[leading + [name for name in table if name not in leading]]
    tables = {"scenarios": table, "comparisons": pd.DataFrame(summary).astype(text)}
    if differences:
        tables["model_differences"] = pd.DataFrame(differences)
    return Section({"scenario_answers": answers}, tables)


def _between_models(
    stays: SharedStays, settings: Mapping[Setting, Seeds], first: str
) -> Iterator[dict[str, Any]]:
    """Each other model less the `first`, where both were trained in the same way."""
    for setting, runs in settings.items():
        baseline = settings.get(setting._replace(model=first), {})
        if setting.model != first and runs.keys() & baseline.keys():
            row: dict[str, Any] = {**setting._asdict(), "against": first}
            for figure, name in (
                ("auroc", "delta"),
                ("within", "within_delta"),
                ("brier", "brier_delta"),
            ):
                row |= gain(stays, runs, baseline, figure).columns(name)
            yield row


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


def conclusion(gained: Interval) -> str:
    return "helps" if gained.low > 0 else "hurts" if gained.high < 0 else "cannot_tell"


def shared_level(comparisons: int) -> float:
    """Bonferroni's level, at which that many intervals all hold together 95% of the time."""
    return 1 - (1 - LEVEL) / comparisons


def scenario_answer(stays: SharedStays, scenarios: Mapping[str, Seeds]) -> dict[str, Any]:
    """Rests on within-site AUROC, against `scenarios["erm"]`. Its keys, as far as they are known:

    answer         helps, hurts or cannot_tell
    shortage       why the test stays can give no answer
    recalibration  its change in the Brier score, as value, low, high: it cannot change AUROC
    tried, best    the other scenarios that use local stays, and the one that gains most
    gain           that one's, as value, low, high
    ceiling        the gain that is ruled out for every scenario
    seeds          the fewest that any pair of scenarios shares

    One scenario is enough for "helps", so that claim pays for their number. "Hurts" and the gain
    ruled out are claims about every scenario at once, and need no such allowance.
    """
    found: dict[str, Any] = {"answer": "cannot_tell"}
    erm = scenarios.get("erm", {})
    local = {
        name: runs for name, runs in scenarios.items() if name != "erm" and runs.keys() & erm.keys()
    }
    if local and (short := reason(stays)):
        return found | {"shortage": short}
    if recalibrated := local.pop("recalibrate", None):
        found["recalibration"] = gain(stays, recalibrated, erm, "brier")
    if not local:
        return found

    gains = {name: gain(stays, runs, erm, "within") for name, runs in local.items()}
    level = shared_level(len(local))
    sure = [name for name in local if gain(stays, local[name], erm, "within", level).low > 0]
    best = max(sure or gains, key=lambda name: gains[name].value)
    ceiling = max(gained.high for gained in gains.values())
    return found | {
        "answer": "helps" if sure else "hurts" if ceiling < 0 else "cannot_tell",
        "tried": list(local),
        "best": best,
        "gain": gains[best],
        "ceiling": ceiling,
        "seeds": min(len(runs.keys() & erm.keys()) for runs in local.values()),
    }
