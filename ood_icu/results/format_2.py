"""Folders of format version 2, converted as they are opened.

Their sites keep the advice that they were given, and get no `use`, which needs their summaries.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ood_icu.audit.ranking import COLUMNS, LAST_COLUMNS
from ood_icu.store.contents import Section

BANNER = [
    "This advice predates the current rules.",
    "They did not ask whether the model is good enough to use, only whether it does worse at some "
    "sites than at others. Run the command again for each site's use.",
]


def from_format_2(facts: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Section:
    if "ranking" not in facts or "wording" in facts["ranking"]:  # it may have been saved again
        return Section(facts, tables)
    old = tables["ranking"]
    ranking = old.reindex(columns=[*dict.fromkeys([*old, *COLUMNS, *LAST_COLUMNS])]).assign(
        group=old["advice"]
    )
    summary = facts["ranking"] | {"wording": {"banner": BANNER}}
    return Section({**facts, "ranking": summary}, {**tables, "ranking": ranking})
