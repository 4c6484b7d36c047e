"""Each site's rows that trained the model, or that have no score or no label."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import pandas as pd

from ood_icu.audit.analysis import Count, Stored
from ood_icu.audit.sites import Sites, SiteSummaries, SiteSummary
from ood_icu.config import AuditOptions
from ood_icu.drawing import words
from ood_icu.drawing.exhibits import SITE, Column, Exhibit, Table
from ood_icu.questions.findings import Findings
from ood_icu.questions.question import Question
from ood_icu.store.contents import Section

#: Why a row is left out, in words. The causes are looked for in this order.
CAUSES = {
    "trained_on": "that the model was trained on",
    "no_score": "with no score",
    "no_label": "with no label",
    "too_late": "too late to warn of the event",
    "after_last_look": "that wait for their site's next monthly look",
}


class Rows(Stored):
    rows: Count
    trained_on: Count
    no_score: Count
    no_label: Count
    too_late: Count | None = None
    after_last_look: Count | None = None


class LeftOut(Question):
    name = "left_out"
    section = "cohort", "Cohort"
    entries: ClassVar = {"left_out": Rows}

    def measure(self, sites: Sites, admitted: Mapping[str, Any]) -> list[dict[str, Any]]:
        ledger = sites.predictions.ledger.rows
        if ledger.empty:
            return []
        small_sites = sites.withheld if sites.stays.stays[-1] else []
        rows = ledger.reindex(sites.names).to_dict("records")
        rows.append(ledger.reindex(small_sites).sum().to_dict())
        return [{"left_out": row} if any(row.get(c, 0) > 0 for c in CAUSES) else {} for row in rows]

    def check(self, site: SiteSummary) -> None:
        rows = _row_counts(site)
        if rows["rows"] - sum(rows.get(cause, 0) for cause in CAUSES) != site.count("rows"):
            raise ValueError(f"the rows left out at {site.name} are impossible")

    def combine(self, summaries: SiteSummaries, options: AuditOptions) -> Section:
        """left_out.csv, if any row was left out."""
        sites = summaries.sites + summaries.together
        sites = [site for site in sites if site.evidence or "left_out" in site.entries]
        totals = pd.DataFrame(map(_row_counts, sites), columns=[*CAUSES]).sum()
        if not totals.any():
            return Section({}, {})
        rows = [{} if site.withheld else _row_counts(site) for site in summaries.sites]
        table = pd.DataFrame(rows, columns=[*Rows.model_fields]).astype("Int64")
        table.insert(0, "environment", [site.name for site in summaries.sites])
        share = (table[[*CAUSES]].sum(axis=1) / table["rows"]).astype(float)
        unused = [cause for cause in ("too_late", "after_last_look") if not totals[cause]]
        table, totals = table.drop(columns=unused), totals.drop(unused)
        facts = {"left_out": totals.astype(int).to_dict()}
        return Section(facts, {"left_out": table.assign(share=share)})

    def notes(self, findings: Findings) -> Iterator[str]:
        counts = findings.summary.get("left_out")
        if not counts:
            return
        causes = CAUSES.copy()
        if findings.horizon:
            causes["no_label"] = "with no outcome, or at a site that follows too few that far"
        parts = [f"{words.counted(counts[c], 'row')} {causes[c]}" for c in causes if counts.get(c)]
        yield f"Left out: {words.joined(parts)}."

    def exhibits(self, findings: Findings) -> Iterator[Exhibit]:
        sites = findings.table("left_out")
        if sites is None:
            return
        yield Table(
            "left_out",
            "Rows left out",
            "Each site's rows that could not be judged. Where the share is large, its figures may "
            "describe only its better-recorded patients.",
            sites.sort_values("share", ascending=False, kind="stable"),
            [
                SITE,
                Column("rows", "Rows", ",.0f"),
                Column("trained_on", "Trained the model", ",.0f"),
                Column("no_score", "No score", ",.0f"),
                Column("no_label", "No label", ",.0f"),
                Column("too_late", "Too late", ",.0f"),
                Column("after_last_look", "Not yet looked at", ",.0f"),
                Column("share", "Share left out", ".1%"),
            ],
            sortable=True,
            folded=True,
        )


def _row_counts(site: SiteSummary) -> dict[str, float]:
    """The site's `Rows`. Its summary has that entry only if a row was left out."""
    none_left_out = dict.fromkeys(CAUSES, 0) | {"rows": site.count("rows") if site.evidence else 0}
    return site.entries.get("left_out") or none_left_out
