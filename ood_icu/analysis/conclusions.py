"""Whether local data helps, as the paper asks it: by its scenarios, on one test set."""

from collections.abc import Mapping
from typing import Any

from ood_icu.analysis.runs import Seeds, gain, reason
from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.paired import SharedStays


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
