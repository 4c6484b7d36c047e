"""The plain sentence that answers "does local data help?"."""

from collections.abc import Mapping

from ood_icu.analysis.runs import Seeds, gain, reason
from ood_icu.stats.intervals import LEVEL, Interval
from ood_icu.stats.paired import SharedStays

#: The order of models, samplings, algorithms and scenarios in tables; other names follow.
ORDER = ("small", "large", "imbalanced", "erm", "erm_matched", "ermid", "merged")
NAMES = {
    "ermid": "ERMID",
    "merged": "ERMMerged",
    "finetune": "fine-tuning",
    "recalibrate": "recalibration",
}


def conclusion(gained: Interval) -> str:
    return "helps" if gained.low > 0 else "hurts" if gained.high < 0 else "cannot_tell"


def shared_level(comparisons: int) -> float:
    """Bonferroni's level, at which that many intervals all hold together 95% of the time."""
    return 1 - (1 - LEVEL) / comparisons


def local_data_sentence(stays: SharedStays, scenarios: Mapping[str, Seeds], setting: str) -> str:
    """Rests on within-site AUROC, against `scenarios["erm"]`. `setting` names any special case.

    One scenario is enough for "helps", so that claim pays for their number. "Hurts" and the gain
    ruled out are claims about every scenario at once, and need no such allowance.
    """
    unknown = "This study cannot tell whether local data helps"
    erm = scenarios.get("erm", {})
    local = {
        name: runs for name, runs in scenarios.items() if name != "erm" and runs.keys() & erm.keys()
    }
    if not local:
        return f"{unknown}: it needs ERM and a scenario that trains on local stays."
    if short := reason(stays):
        return f"{unknown}: its test set has {short}."
    # Recalibration keeps the order of the scores, so AUROC cannot show what it does.
    recalibrated = _recalibration(stays, local.pop("recalibrate", {}), erm)
    if not local:
        return f"Only recalibration was tried, which cannot change AUROC{recalibrated}."

    gains = {name: gain(stays, runs, erm, "within") for name, runs in local.items()}
    level = shared_level(len(local))
    sure = [name for name in local if gain(stays, local[name], erm, "within", level).low > 0]
    best = max(sure or gains, key=lambda name: gains[name].value)
    value, low, high = gains[best]
    ceiling = max(gained.high for gained in gains.values())
    change = (
        f"within-site AUROC by {value:+.3f} against ERM (95% interval {low:+.3f} to {high:+.3f})"
    )
    subject = NAMES.get(best, best)
    if len(local) > 1:
        subject = f"the best of {len(local)} scenarios, {subject},"
    found = f"{f'with {setting}, ' if setting else ''}{subject} changes {change}"
    if min(len(runs.keys() & erm.keys()) for runs in local.values()) == 1:
        found += " on a single training seed"
    ruled_out = f"a gain above {ceiling:.3f} is ruled out{' for each' if len(local) > 1 else ''}"
    if sure:
        return f"Local data helps: {found}, and {ruled_out}{recalibrated}."
    if ceiling < 0:
        return f"Local data hurts: {found}, and any gain is ruled out{recalibrated}."
    if low > 0:
        found += ", which could be the luck of trying several"
    return f"{unknown}: {found}, and {ruled_out}{recalibrated}."


def _recalibration(stays: SharedStays, runs: Seeds, erm: Seeds) -> str:
    if not runs:
        return ""
    value, low, high = gain(stays, runs, erm, "brier")
    effect = "improves" if high < 0 else "worsens" if low > 0 else "does not clearly change"
    return f"; recalibration {effect} the Brier score ({value:+.4f}, {low:+.4f} to {high:+.4f})"
