"""Folders of formats 2 and 3, which get a `Decision` for each site as they are opened.

It holds the use, the next step and the correction that the site was given at the time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.corrections import Correction, WorkedRisk, example_risks
from ood_icu.audit.decision import Advice, Decision, Decisions, RemedyResults, Step, Use
from ood_icu.audit.ranking import LAST_COLUMNS
from ood_icu.audit.sites import NO_OUTCOMES, NOT_FOLLOWED
from ood_icu.audit.verdicts import Verdict
from ood_icu.drawing.words import listed
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.store.contents import Section
from ood_icu.store.files import as_json

#: Format 3 raised the corrected risks by about 0.45 events a site: under 2% from this many on.
ENOUGH_EVENTS = 25
INFLATED = (
    "These corrections come from ood_icu 0.2, which got them wrong where sites have few events, "
    "as here: for a rare outcome they can raise the risks by 80%. Run audit or train again, and "
    "use the new ones."
)
HEADLINE = "These decisions predate the current rules."
GIVEN_TOO_FREELY = (
    "A correction was then given even where it was not likely to help. Run the command again."
)


def from_format_3(facts: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Section:
    ranking = tables.get("ranking")
    if "decisions" in facts or (ranking is None and not facts.get("corrections")):
        return Section(facts, tables)
    given = facts.get("corrections") or {"sites": {}, "regions": {}, "common": None}
    sites = {name: _with_line(line) for name, line in given["sites"].items()}
    regions = {name: _with_line(line) for name, line in given["regions"].items()}
    new: dict[str, Any] = {}
    if facts.get("corrections") and _has_few_events(facts, ranking):
        new["outdated_corrections"] = INFLATED
    if ranking is not None:
        sites |= _of_sites(ranking, tables, given["sites"])
        for row in tables.get("regions", pd.DataFrame()).to_dict("records"):
            decision = _with_line(given["regions"].get(row["region"]), row)
            regions[row["region"]] = replace(decision, use=Use(row["use"]))
        wording = {"banner": [HEADLINE, new.get("outdated_corrections", GIVEN_TOO_FREELY)]}
        new["ranking"] = {"wording": wording} | facts["ranking"]
        columns = [*dict.fromkeys([*ranking, *LAST_COLUMNS])]
        tables = {**tables, "ranking": ranking.reindex(columns=columns)}
    new["decisions"] = as_json(Decisions(sites, regions, _with_line(given["common"])))
    return Section({**facts, **new}, tables)


def _has_few_events(facts: Mapping[str, Any], ranking: pd.DataFrame | None) -> bool:
    """A model's folder has only its totals."""
    if ranking is None:
        rarer_class = min(facts["events"], facts["stays"] - facts["events"])
        return rarer_class < ENOUGH_EVENTS * len(facts["corrections"]["sites"])
    rarer = np.minimum(ranking["events"], ranking["stays"] - ranking["events"]).astype(float)
    return bool(rarer.mean() < ENOUGH_EVENTS or rarer.min() < FEWEST_EVENTS)


def _with_line(line: Sequence[float] | None, counts: Mapping[Any, Any] | None = None) -> Decision:
    """The decision to apply this line. `counts` say which risks to work it out for."""
    if line is None:
        return Decision(Use.no, Step.replace_model, is_scored=False)
    correction = Correction(line[0], line[1])
    if counts and pd.notna(counts.get("expected_events")):
        risks = example_risks(counts["expected_events"] / counts["stays"])
        worked = map(WorkedRisk, risks.tolist(), correction.apply(risks).tolist())
        correction = replace(correction, worked_risks=tuple(worked))
    return Decision(Use.corrected, Step.apply_correction, correction=correction)


def _of_sites(
    ranking: pd.DataFrame, tables: Mapping[str, pd.DataFrame], lines: Mapping[str, Any]
) -> dict[str, Decision]:
    if not lines and "recalibration" in tables:  # format 2 had them only in this table
        known = tables["recalibration"].dropna(subset="slope")
        lines = {row.environment: (row.intercept, row.slope) for row in known.itertuples()}
    tried = RemedyResults.by_site(tables.get("remedies"), ranking)
    sites = {}
    for row in ranking.dropna(subset="advice").to_dict("records"):
        name, step = row["environment"], _step(row)
        if row["advice"] == Advice.retrain and tried.get(name, RemedyResults()).retraining_fails:
            step = Step.find_cause
        sites[name] = replace(
            _with_line(lines.get(name), row),
            use=Use(row["use"]) if pd.notna(row["use"]) else Use.unknown,
            next_step=step,
            reasons=tuple(listed(row["concerns"])),
            stays_needed=int(row["stays_needed"]) if pd.notna(row["stays_needed"]) else None,
        )
    return sites


def _step(row: Mapping[Any, Any]) -> Step:
    """The step that the row's `use` and `advice` stood for."""
    use, advice = row["use"], row["advice"]
    if advice == Advice.check_inputs:
        steps = {Verdict.reversed: Step.check_coding, Verdict.narrow_scores: Step.check_stuck_input}
        return steps.get(row["verdict"], Step.restore_inputs)
    if advice == Advice.investigate:
        return Step.investigate
    if advice == Advice.retrain:
        by_use = {Use.no: Step.replace_model, Use.corrected: Step.correct_then_retrain}
        return by_use.get(use, Step.retrain)
    if advice == Advice.recalibrate or use == Use.corrected:
        return Step.apply_correction
    if advice == Advice.holds:
        return Step.audit_on_change
    if row["reason"] in (NO_OUTCOMES, NOT_FOLLOWED):
        return Step.collect_outcomes
    if use in (Use.as_is, Use.ranking_only):
        return Step.audit_again if pd.notna(row["stays_needed"]) else Step.heed_shared_flags
    return Step.collect_stays
