"""Output folders of formats 1 to 3, converted to the current format as they are opened.

A converted result keeps every stored column, and the verdicts, advice and corrections that it was
given at the time: new ones would need stays or summaries that its tables do not hold.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.corrections import Correction, WorkedRisk, example_risks
from ood_icu.audit.decision import Advice, Decision, Decisions, RemedyResults, Step, Use
from ood_icu.audit.ranking import COLUMNS, LAST_COLUMNS
from ood_icu.audit.sites import NO_OUTCOMES, NOT_FOLLOWED
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS, Verdict
from ood_icu.drawing.words import listed
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.store import folder
from ood_icu.store.contents import Section
from ood_icu.store.facts import Design
from ood_icu.store.files import as_json

#: By format, the headline and the text of the warning at the top of the report.
CAVEATS = {
    1: (
        "These verdicts predate the current rules.",
        "They compared each site with all other patients pooled, and calibration only with theirs. "
        "Run the command again for today's verdicts, and for advice.",
    ),
    2: (
        "This advice predates the current rules.",
        "They did not ask whether the model is good enough to use, only whether it does worse at "
        "some sites than at others. Run the command again for each site's use.",
    ),
    3: (
        "These decisions predate the current rules.",
        "A correction was then given even where it was not likely to help. Run the command again.",
    ),
}
#: Format 1 kept no list of a folder's tables. Each of these that it wrote has a CSV twin.
FORMAT_1_TABLES = (
    *("attrition", "calibration", "comparisons", "coverage", "environments", "feature_shift"),
    *("funnel", "learning_curves", "local_data", "models", "ranking", "scenarios", "truth"),
)
#: Format 1 withheld no site, so this rule is applied on opening.
FORMAT_1_CONTROL = DisclosureControl(10)
#: An audit of format 1 drew these files with its smallest sites in them. Redrawing removes them.
FORMAT_1_UNSAFE_FIGURES = [
    f"{name}.{kind}" for name in ("suppl2_test_set", "suppl4_ranking") for kind in ("svg", "pdf")
]
#: Format 3 raised the corrected risks by about 0.45 events a site: under 2% from this many on.
ENOUGH_EVENTS = 25
INFLATED_CORRECTIONS = (
    "These corrections come from ood_icu 0.2, which got them wrong where sites have few events, "
    "as here: for a rare outcome they can raise the risks by 80%. Run audit or train again, and "
    "use the new ones."
)


def open_old_folder(path: Path, facts: Mapping[str, Any]) -> Section:
    """The facts and tables of a folder of format 1, 2 or 3, in the current format."""
    version = facts["format_version"]
    tables = folder.read_tables(path, _format_1_tables(path) if version == 1 else facts["tables"])
    if "ranking" not in facts:
        return from_format_3(facts, tables)
    section = Section(facts, tables)
    # A result that was opened and saved again keeps its version, but is converted already.
    # Release 0.2 stored its caveat under `wording`.
    is_converted = "caveat" in facts["ranking"] or "wording" in facts["ranking"]
    if version == 1 and not is_converted:
        section = _from_format_1(*section)
    if version == 2 and not is_converted:
        section = _from_format_2(*section)
    if version >= 2:
        section = from_format_3(*section)
    return _with_limits(*section)


def _with_limits(facts: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Section:
    """The result, with the facts that keep its report from claiming more than the old rules did."""
    version, ranking = facts["format_version"], tables["ranking"]
    headline, text = CAVEATS[version]
    summary = facts["ranking"] | {
        "design": _design(facts["ranking"]),
        "caveat": [headline, facts.get("outdated_corrections", text)],
        "records_basis": False,  # of whose stays each decision rests on
        "can_rerun": False,  # from its config.yaml
    }
    if version == 1:
        summary["calibration_against"] = "the other sites"
    # A withheld site was not yet given its region's decision, so it has no use to show.
    group = ranking.get("group", ranking["use"]).astype("str")
    ranking = ranking.assign(group=group.mask(ranking["withheld"].eq(True), "withheld"))
    return Section({**facts, "ranking": summary}, {**tables, "ranking": ranking})


def _design(summary: Mapping[str, Any]) -> Design:
    if "alarms" in summary:
        return Design.hourly
    return Design.weighted if summary.get("weighted") else Design.plain


def _with_columns(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """The table, with an empty column for each of `columns` that it lacks."""
    return table.reindex(columns=list(dict.fromkeys([*table, *columns])))


def _format_1_tables(path: Path) -> list[str]:
    names = {file.stem for file in (path / folder.TABLES).glob("*.parquet")}
    return sorted(names | {name for name in FORMAT_1_TABLES if (path / f"{name}.csv").exists()})


def _from_format_1(facts: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Section:
    """Format 1 gave only flags, so its sites are grouped by whether they are flagged."""
    summary, ranking = facts["ranking"], _format_1_ranking(tables["ranking"])
    tables = {**tables, "ranking": ranking}
    effects, calibration = summary["random_effects"], summary["calibration"] or {}
    if effects:
        tables["pooled"] = pd.DataFrame([effects | {"measure": "auroc"}])
    shown = ranking[~ranking["withheld"]]
    converted = dict(facts)
    converted["ranking"] = summary | {
        "min_stays": FORMAT_1_CONTROL.min_patients,
        "withheld": len(ranking) - len(shown),
        "totals": {name: int(shown[name].sum()) for name in ("stays", "events")},
        "typical": {
            "auroc": effects["mean"] if effects else None,
            "oe_ratio": calibration.get("oe_ratio"),
            "calibration_slope": calibration.get("slope"),
        },
        "chance": summary["chance"] and summary["chance"]["candidates"],
        "outdated_files": FORMAT_1_UNSAFE_FIGURES if facts["command"] == "audit" else [],
    }
    converted["scenario_answers"] = {
        split: _as_answer(sentence) for split, sentence in facts.get("conclusions", {}).items()
    }
    if "local_data" in facts:
        converted["curve_answer"] = _as_answer(facts["local_data"])
    return Section(converted, tables)


def _format_1_ranking(old: pd.DataFrame) -> pd.DataFrame:
    # Under `loho` every figure was of the ranked stays, so those are the counts to show.
    stays = old["ranked_stays"].fillna(old["stays"])
    events = old["ranked_events"].fillna(old["events"])
    is_flagged = old["verdict"].isin(DROPS) | old["calibration"].isin(MISCALIBRATIONS)
    return _with_columns(old, [*COLUMNS, *LAST_COLUMNS]).assign(
        withheld=~FORMAT_1_CONTROL.allows(stays),
        group=np.where(is_flagged, "flagged", "not_flagged"),
        judged_stays=stays,
        judged_events=events,
        typical_auroc=old["in_domain_auroc"],
        expected_events=events / old["oe_ratio"].replace(0, np.nan),
        unusual=pd.Series(dtype="str"),
    )


def _as_answer(sentence: str) -> dict[str, str]:
    """An answer from format 1's sentence, which has its conclusion before a colon."""
    headline, _, detail = sentence.removesuffix(".").partition(": ")
    return {"headline": headline, "detail": detail}


def _from_format_2(facts: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Section:
    """Format 2 gave advice and no use, so its sites are grouped by their advice."""
    ranking = _with_columns(tables["ranking"], [*COLUMNS, *LAST_COLUMNS])
    return Section(facts, {**tables, "ranking": ranking.assign(group=ranking["advice"])})


def from_format_3(facts: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Section:
    """The result, with a `Decision` that holds each site's use, next step and correction."""
    ranking = tables.get("ranking")
    if "decisions" in facts or (ranking is None and not facts.get("corrections")):
        return Section(facts, tables)
    lines = facts.get("corrections") or {"sites": {}, "regions": {}, "common": None}
    sites = {name: _decision_to_apply(line) for name, line in lines["sites"].items()}
    regions = {name: _decision_to_apply(line) for name, line in lines["regions"].items()}
    converted = dict(facts)
    if facts.get("corrections") and _has_few_events(facts, ranking):
        converted["outdated_corrections"] = INFLATED_CORRECTIONS
    if ranking is not None:
        sites |= _site_decisions(ranking, tables, lines["sites"])
        for row in tables.get("regions", pd.DataFrame()).to_dict("records"):
            decision = _decision_to_apply(lines["regions"].get(row["region"]), row)
            regions[row["region"]] = replace(decision, use=Use(row["use"]))
        tables = {**tables, "ranking": _with_columns(ranking, LAST_COLUMNS)}
    converted["decisions"] = as_json(Decisions(sites, regions, _decision_to_apply(lines["common"])))
    return Section(converted, tables)


def _has_few_events(facts: Mapping[str, Any], ranking: pd.DataFrame | None) -> bool:
    """Whether the sites have so few events, or non-events, that their corrections are inflated."""
    if ranking is None:  # a model's folder has only its totals
        rarer_class = min(facts["events"], facts["stays"] - facts["events"])
        return rarer_class < ENOUGH_EVENTS * len(facts["corrections"]["sites"])
    rarer = np.minimum(ranking["events"], ranking["stays"] - ranking["events"]).astype(float)
    return bool(rarer.mean() < ENOUGH_EVENTS or rarer.min() < FEWEST_EVENTS)


def _decision_to_apply(
    line: Sequence[float] | None, counts: Mapping[Any, Any] | None = None
) -> Decision:
    """The decision to apply an intercept and a slope. `counts` choose its worked examples."""
    if line is None:
        return Decision(Use.no, Step.replace_model, is_scored=False)
    correction = Correction(line[0], line[1])
    if counts and pd.notna(counts.get("expected_events")):
        risks = example_risks(counts["expected_events"] / counts["stays"])
        worked = map(WorkedRisk, risks.tolist(), correction.apply(risks).tolist())
        correction = replace(correction, worked_risks=tuple(worked))
    return Decision(Use.corrected, Step.apply_correction, correction=correction)


def _site_decisions(
    ranking: pd.DataFrame, tables: Mapping[str, pd.DataFrame], lines: Mapping[str, Any]
) -> dict[str, Decision]:
    if not lines and "recalibration" in tables:  # format 2 had the lines only in this table
        fitted = tables["recalibration"].dropna(subset="slope")
        lines = {row.environment: (row.intercept, row.slope) for row in fitted.itertuples()}
    remedies = RemedyResults.by_site(tables.get("remedies"), ranking)
    decisions = {}
    for row in ranking.dropna(subset="advice").to_dict("records"):
        name, step = row["environment"], _next_step(row)
        if row["advice"] == Advice.retrain and remedies.get(name, RemedyResults()).retraining_fails:
            step = Step.find_cause
        decisions[name] = replace(
            _decision_to_apply(lines.get(name), row),
            use=Use(row["use"]) if pd.notna(row["use"]) else Use.unknown,
            next_step=step,
            reasons=tuple(listed(row["concerns"])),
            stays_needed=int(row["stays_needed"]) if pd.notna(row["stays_needed"]) else None,
        )
    return decisions


def _next_step(row: Mapping[Any, Any]) -> Step:
    """The step that a site's `use` and `advice` stood for."""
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
