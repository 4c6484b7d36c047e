"""Results of format version 1, whose verdicts were given by other rules, as a report needs them.

Their verdicts stand as they were given: the stays that new ones would need are not in the tables.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.analysis.privacy import withhold
from ood_icu.analysis.settings import Privacy
from ood_icu.analysis.site_table import COLUMNS, withheld_reason
from ood_icu.results.result import Result

MIN_STAYS = Privacy().min_stays
#: An audit drew these, with its smallest sites in them, and no longer does.
OUTDATED_IN_AUDITS = [
    f"{name}.{kind}" for name in ("suppl2_test_set", "suppl4_ranking") for kind in ("svg", "pdf")
]


def predates_rules(result: Result) -> bool:
    return result.facts["format_version"] == 1 and "ranking" in result.facts


def in_todays_form(result: Result) -> Result:
    old, facts = result.tables["ranking"], result.facts
    # Under `loho` every figure was of the ranked stays, so those are the counts to show and judge.
    ranked = old[["ranked_stays", "ranked_events"]].set_axis(["stays", "events"], axis=1)
    ranking = old.assign(**ranked.fillna(old[["stays", "events"]]))
    withheld = ranking["stays"] < MIN_STAYS
    ranking = ranking.reindex(columns=[*dict.fromkeys([*COLUMNS, *old])]).assign(
        withheld=withheld,
        typical_auroc=old["in_domain_auroc"],
        expected_events=ranking["events"] / old["oe_ratio"].replace(0, np.nan),
        reason=old["reason"].mask(withheld, withheld_reason(MIN_STAYS)),
        unusual=pd.Series(dtype="str"),
    )
    # A withheld site's place in the order would be a figure too.
    last = ranking[withheld].sort_values("environment").assign(candidate=False)
    tables = result.tables | {"ranking": pd.concat([ranking[~withheld], last], ignore_index=True)}
    small = set(old.loc[withheld, "environment"])
    tables = {name: withhold(table, small) for name, table in tables.items()}
    summary, shown = facts["ranking"], old[~withheld]
    if effects := summary["random_effects"]:
        tables["pooled"] = pd.DataFrame([effects | {"measure": "auroc"}])
    calibration = summary["calibration"] or {}
    summary = summary | {
        "min_stays": MIN_STAYS,
        "withheld": len(small),
        "totals": {name: int(shown[name].sum()) for name in ("stays", "events")},
        "typical": {
            "auroc": effects["mean"] if effects else None,
            "oe_ratio": calibration.get("oe_ratio"),
            "calibration_slope": calibration.get("slope"),
        },
        "chance": summary["chance"] and summary["chance"]["candidates"],
    }
    answers: dict[str, Any] = {
        "scenario_answers": {
            split: _as_answer(sentence) for split, sentence in facts.get("conclusions", {}).items()
        }
    }
    if "local_data" in facts:
        answers["curve_answer"] = _as_answer(facts["local_data"])
    return replace(result, facts=facts | answers | {"ranking": summary}, tables=tables)


def _as_answer(sentence: str) -> dict[str, str]:
    """Version 1 stored only a sentence, with its conclusion before a colon."""
    headline, _, detail = sentence.removesuffix(".").partition(": ")
    return {"headline": headline, "detail": detail}
