"""A table of scores, read as a finished run read its own, and corrected as that run advises."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.applying import apply_decisions
from ood_icu.audit.decision import Decisions
from ood_icu.commands import check_keys
from ood_icu.config import Columns, ParseOptions
from ood_icu.data.parsing.formats import Frame
from ood_icu.data.parsing.input_table import InputTable
from ood_icu.data.parsing.outcomes import read_log_odds, read_scores
from ood_icu.data.parsing.scan import TableSource, read_header, read_table
from ood_icu.errors import UserError
from ood_icu.reporting.findings import Findings

COLUMN = "corrected_score"


def correct_frame(learnt: Findings, frame: pd.DataFrame, keys: Mapping[str, Any]) -> pd.DataFrame:
    table, found = applied(learnt, Frame(frame, "The DataFrame"), keys, whole=False)
    if outdated := learnt.facts.get("outdated_corrections"):
        warnings.warn(outdated, stacklevel=3)
    scores = np.full(len(frame), np.nan)
    scores[table.rows] = found[COLUMN]
    return frame.assign(**{COLUMN: scores})


def applied(
    learnt: Findings, source: TableSource, keys: Mapping[str, Any], whole: bool
) -> tuple[InputTable, pd.DataFrame]:
    """What was read of the table, which may be the `whole`, and what `apply_decisions` gives."""
    decisions, config = _decisions_of(learnt), learnt.facts["config"]
    keys = dict(keys)
    named = dict(keys.pop("columns", {})) | {k: keys.pop(k) for k in ("site", "score") if k in keys}
    check_keys("correct", [*keys.items(), ("columns", named)])
    columns = replace(Columns.of(config.get("columns")), **named)
    reading = ParseOptions.among(config.get("reading", {}) | keys)
    within, score = keys.get("within", config.get("within")), columns.scores[0]

    is_folds = "selection" in learnt.facts.get("ranking", {})
    site = "environment" if is_folds else columns.site
    needs_site = site and len(decisions.sites) > 1
    required = [*filter(None, [score, site if needs_site else None, keys.get("within")])]
    others = read_header(source, [score], reading) if whole else [site, within, "fold"]
    table = read_table(source, [score], [*filter(None, [*required, *others])], reading)
    if is_folds and "fold" not in table:
        raise UserError(
            "That run's corrections are each for the model that left one site out, and would "
            "overshoot on any other. Train scenario=final, whose predict applies its own."
        )
    for name in required:
        if name not in table:
            raise UserError(
                f"{table.origin} has no column {name!r}. Name its own with columns.site or within. "
                "If all its rows are from a site that the run never saw, set columns.site=null."
            )
    if site and site in table:
        sites = table.text(site, allow_missing=True)
    else:  # the rows are the run's one site's, or a new one's
        only = next(iter(decisions.sites)) if len(decisions.sites) == 1 else None
        sites = pd.Series(only, range(len(table)), dtype="str")
    risks = read_scores(table, score, sites)
    table.refuse(score, (risks < 0) | (risks > 1), "is no risk. Say what it is with scale.")
    log_odds = read_log_odds(table, score)
    regions = table.text(within, allow_missing=True) if within and within in table else None
    found = apply_decisions(decisions, risks, sites, regions, log_odds)
    if is_folds:  # a fold's correction is for the site that it left out
        found[COLUMN] = found[COLUMN].where((table.text("fold") == sites).to_numpy())
    return table, found


def _decisions_of(learnt: Findings) -> Decisions:
    if not learnt.facts.get("ranking", {}).get("probabilities", True):
        raise UserError("That run judged scores that are not risks, which have no correction.")
    if learnt.decisions is None or learnt.facts["format_version"] < 3:
        raise UserError(
            "That run holds no corrections. Give a folder of audit or of train scenario=final. If "
            "an earlier release wrote it, run its command again."
        )
    return learnt.decisions
