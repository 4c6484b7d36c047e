"""Folders of format version 1, converted as they are opened. Nothing further in knows of it.

Their verdicts stand as they were given: the stays that new ones would need are not in the tables.
Every stored column is kept, and those that a report needs are added.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.ranking import COLUMNS, LAST_COLUMNS
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.store import files, folder
from ood_icu.store.contents import Section

#: Format 1 kept no list of a folder's tables. Each of these that it wrote has a CSV twin.
FORMAT_1_TABLES = (
    *("attrition", "calibration", "comparisons", "coverage", "environments", "feature_shift"),
    *("funnel", "learning_curves", "local_data", "models", "ranking", "scenarios", "truth"),
)

POLICY = DisclosureControl(10)
WORDING = {
    "banner": [
        "These verdicts predate the current rules.",
        "They compared each site with all other patients pooled, and calibration only with theirs. "
        "Run the command again for today's verdicts, and for advice.",
    ],
    "overpredicts": "Overstated, compared with the other sites",
    "underpredicts": "Understated, compared with the other sites",
}
#: An audit drew these, with its smallest sites in them, and no longer does.
OUTDATED_IN_AUDITS = [
    f"{name}.{kind}" for name in ("suppl2_test_set", "suppl4_ranking") for kind in ("svg", "pdf")
]


def open_format_1(path: Path, facts: dict[str, Any]) -> Section:
    names = {file.stem for file in (path / folder.TABLES).glob("*.parquet")}
    names |= {name for name in FORMAT_1_TABLES if (path / f"{name}.csv").exists()}
    tables = folder.read_tables(path, sorted(names))
    if "ranking" not in facts or "wording" in facts["ranking"]:  # it may have been saved again
        return Section(facts, tables)
    with files.reading(path, folder.RESTORE):
        return _converted(facts, tables)


def _converted(facts: dict[str, Any], tables: dict[str, pd.DataFrame]) -> Section:
    old, summary = tables["ranking"], facts["ranking"]
    # Under `loho` every figure was of the ranked stays, so those are the counts to show.
    stays, events = (old[f"ranked_{count}"].fillna(old[count]) for count in ("stays", "events"))
    withheld = ~POLICY.allows(stays)
    flagged = old["verdict"].isin(DROPS) | old["calibration"].isin(MISCALIBRATIONS)
    tables["ranking"] = old.reindex(
        columns=[*dict.fromkeys([*old, *COLUMNS, *LAST_COLUMNS])]
    ).assign(
        withheld=withheld,
        group=np.where(flagged, "flagged", "not_flagged"),
        judged_stays=stays,
        judged_events=events,
        typical_auroc=old["in_domain_auroc"],
        expected_events=events / old["oe_ratio"].replace(0, np.nan),
        unusual=pd.Series(dtype="str"),
    )
    if effects := summary["random_effects"]:
        tables["pooled"] = pd.DataFrame([effects | {"measure": "auroc"}])
    calibration, shown = summary["calibration"] or {}, old[~withheld]
    summary = summary | {
        "min_stays": POLICY.min_patients,
        "withheld": int(withheld.sum()),
        "totals": {name: int(shown[name].sum()) for name in ("stays", "events")},
        "typical": {
            "auroc": effects["mean"] if effects else None,
            "oe_ratio": calibration.get("oe_ratio"),
            "calibration_slope": calibration.get("slope"),
        },
        "chance": summary["chance"] and summary["chance"]["candidates"],
        "wording": WORDING,
        "outdated_files": OUTDATED_IN_AUDITS if facts["command"] == "audit" else [],
    }
    said = facts.get("conclusions", {})
    answers: dict[str, Any] = {
        "scenario_answers": {split: _as_answer(said[split]) for split in said}
    }
    if "local_data" in facts:
        answers["curve_answer"] = _as_answer(facts["local_data"])
    return Section(facts | answers | {"ranking": summary}, tables)


def _as_answer(sentence: str) -> dict[str, str]:
    """Version 1 stored only a sentence, with its conclusion before a colon."""
    headline, _, detail = sentence.removesuffix(".").partition(": ")
    return {"headline": headline, "detail": detail}
