"""The table of ranking.csv, whose columns docs/verdicts.md explains."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ood_icu.analysis.decisions import worth_of_alerts
from ood_icu.analysis.metrics import shortage
from ood_icu.analysis.paper_ranking import candidates
from ood_icu.analysis.settings import Rules
from ood_icu.analysis.site_summary import SiteSummary
from ood_icu.stats.advice import Advice
from ood_icu.stats.evidence import FEWEST_EVENTS, FEWEST_FOR_SLOPE
from ood_icu.stats.verdicts import Verdict

COLUMNS = """
    environment stays events in_domain out_of_domain p_rank candidate p_value q_value expected
    verdict oe_ratio calibration_q calibration advice stays_needed in_domain_low in_domain_high
    out_of_domain_low out_of_domain_high ranked_stays ranked_events reason withheld auroc auroc_low
    auroc_high typical_auroc in_domain_auroc expected_p detectable_drop shrunken auprc brier
    expected_events oe_low oe_high relative_oe calibration_p intercept intercept_low intercept_high
    calibration_slope calibration_slope_low calibration_slope_high unusual missing_features
""".split()  # noqa: SIM905
COUNTS = ("stays", "events", "ranked_stays", "ranked_events", "stays_needed")
TEXT = ("environment", "verdict", "calibration", "advice", "reason", "unusual", "missing_features")


def site_table(
    summaries: Sequence[SiteSummary],
    judged: pd.DataFrame,
    further: Mapping[str, Mapping[str, object]],
    rules: Rules,
    probabilities: bool,
) -> pd.DataFrame:
    """A row per site, worst first; then those that cannot be judged, and the withheld ones last.

    `judged` has a row for each site that is not withheld. `further` has more columns, by site.
    """
    shown = [summary for summary in summaries if not summary.withheld]
    rows = [_row(summary, rules) | dict(further.get(summary.name, {})) for summary in shown]
    table = pd.concat([pd.DataFrame(rows), judged], axis=1).assign(withheld=False)
    table["reason"] = [
        _reason(summary.evidence, typical, probabilities)
        for summary, typical in zip(shown, judged["typical_auroc"], strict=True)
    ]
    hidden = withheld_rows([s.name for s in summaries if s.withheld], rules, probabilities)
    table = pd.concat([table, hidden], ignore_index=True)
    table = table.reindex(columns=COLUMNS + [name for name in table if name not in COLUMNS])
    table["candidate"] = candidates(table["p_rank"], rules.ranking)
    if len(summaries) == 1 and table["typical_auroc"].isna().all():
        table["verdict"] = None
    order = pd.DataFrame(
        {
            "withheld": table["withheld"],
            "unjudged": table["p_value"].isna(),
            "gain": -table["p_rank"].fillna(table["typical_auroc"] - table["auroc"]),
            "name": table["environment"],
        }
    )
    table = table.loc[order.sort_values(list(order)).index].reset_index(drop=True)
    whole = {name: "Int64" if table[name].isna().any() else int for name in COUNTS}
    return table.astype(dict.fromkeys(TEXT, "str") | whole | {"withheld": bool})


def withheld_rows(names: Sequence[str], rules: Rules, probabilities: bool) -> pd.DataFrame:
    return pd.DataFrame({"environment": list(names)}, dtype="str").assign(
        withheld=True,
        verdict=Verdict.too_few_events.value,
        calibration=Verdict.too_few_events.value if probabilities else None,
        advice=Advice.collect_more.value,
        reason=withheld_reason(rules.privacy.min_stays),
    )


def withheld_reason(min_stays: int) -> str:
    return f"withheld: fewer than {min_stays} patients"


def _row(summary: SiteSummary, rules: Rules) -> dict[str, object]:
    evidence = summary.evidence
    figures: dict[str, object] = dict(summary.figures)
    stays, events = int(evidence["stays"]), int(evidence["events"])
    del figures["outcome_effect"]
    if "alert_rate" in figures and rules.threshold and not np.isnan(evidence["expected_events"]):
        figures |= worth_of_alerts(summary, rules.threshold)
    counts = {"stays": stays, "events": events, "expected_events": evidence["expected_events"]}
    return {"environment": summary.name, **counts, **figures}


def _reason(evidence: Mapping[str, float], typical_auroc: float, probabilities: bool) -> str | None:
    """Why a figure or a verdict is missing."""
    if short := shortage(int(evidence["events"]), int(evidence["stays"])):
        return short
    if not evidence["enough"]:
        return f"its events, or its non-events, are of fewer than {FEWEST_EVENTS} patients"
    if np.isnan(typical_auroc):
        return f"no other sites with {FEWEST_EVENTS} events and non-events to compare with"
    if probabilities and np.isnan(evidence["slope"]):
        if evidence["patients"] < FEWEST_FOR_SLOPE:
            return f"a calibration slope needs {FEWEST_FOR_SLOPE} patients"
        return "no calibration slope fits scores that are constant or separate the classes"
    return None
